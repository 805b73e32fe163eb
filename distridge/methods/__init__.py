"""The algorithms. They reach the rows through a `reduce` callable and know no store or scheduler."""
