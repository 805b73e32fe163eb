"""Runs in memory and on disk. The only importer of Zarr."""
