"""Files, pipelines and Dask."""
