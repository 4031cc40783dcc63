"""Hierarchical clustering: build the tree on a sample, cut it, and assign all other rows."""
