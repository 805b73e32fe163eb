"""Where work runs. The only importer of Dask."""
