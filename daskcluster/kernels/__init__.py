"""Mathematics on one block in memory, with NumPy and numba only."""
