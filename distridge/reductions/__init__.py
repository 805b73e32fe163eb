"""Summaries of rows that merge across chunks. NumPy and SciPy only."""
