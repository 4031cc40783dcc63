"""Sizes far above real use, which are refused at once rather than left to exhaust the machine."""

MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 2**24
MAX_K = 100_000
#: The values of K in a sweep.
MAX_SWEEP = 1_000
MAX_MODEL_BYTES = 10**9
#: The distinct keys of a grouped fit.
MAX_GROUPS = 100_000
