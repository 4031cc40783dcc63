"""Passes over all rows, on Dask's threads or a cluster."""
