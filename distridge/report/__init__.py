"""The page that `write_report` makes."""
