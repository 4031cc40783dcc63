"""K-medoids: FasterPAM on samples, then refinement on all rows."""
