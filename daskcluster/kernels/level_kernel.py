"""Looking up and adding up lines of components by the level codes of each row.

`starts` gives each column's first line, and a NaN code is skipped. Lines are padded as in `gap_kernel`.
"""

from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import kernel, reads, writes
from daskcluster.kernels.gap_kernel import LANES
from daskcluster.kernels.simd import fill_register, load_register, store


@kernel(lambda _: (reads(1, types.int64), reads(2), writes(2)))
def look_up(codes: Any, starts: Any, table: Any, sums: Any) -> None:
    """Fill each row's line of `sums` with the sum of its levels' lines. The table's last is zeros."""
    lines = np.empty(codes.shape[1], np.int64)
    for t in range(len(codes)):
        for j in range(codes.shape[1]):
            lines[j] = starts[j] + np.int64(codes[t, j]) if codes[t, j] >= 0 else len(table) - 1
        for k in range(0, sums.shape[1], LANES):
            total = fill_register(table, 0.0)
            for j in range(codes.shape[1]):
                total += load_register(table, lines[j], k)
            store(sums, t, k, total)


@kernel(lambda _: (reads(1, types.int64), reads(2), writes(2)))
def add_up(codes: Any, starts: Any, shares: Any, table: Any) -> None:
    """Add each row's line of `shares` to its levels' lines. The table ends with a line for the gaps."""
    for t in range(len(codes)):
        for j in range(codes.shape[1]):
            line = starts[j] + np.int64(codes[t, j]) if codes[t, j] >= 0 else len(table) - 1
            for k in range(0, table.shape[1], LANES):
                store(table, line, k, load_register(table, line, k) + load_register(shares, t, k))
