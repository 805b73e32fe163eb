"""Tables of runs: text, Parquet and NumPy files, read and written a block of rows at a time."""
