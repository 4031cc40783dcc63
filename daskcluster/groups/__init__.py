"""Fitting a model to each group of an input's rows."""
