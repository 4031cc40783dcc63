"""K-means: search on a sample, finish with Lloyd on all rows."""
