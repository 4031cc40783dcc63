"""Inputs that are not paths: arrays, tables, Arrow datasets and Dask collections."""
