"""Sources of rows: a reader per format, and the choice of columns."""
