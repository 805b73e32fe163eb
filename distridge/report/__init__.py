"""Results as HTML: the page that `write_report` makes, and tables for notebooks."""
