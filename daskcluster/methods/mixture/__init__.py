"""Gaussian mixtures: search on a sample, finish on all rows."""
