"""Mathematics on arrays in memory. NumPy and SciPy only."""
