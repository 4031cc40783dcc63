"""Fitted models as typed, immutable data that scores rows. This package imports nothing but NumPy."""
