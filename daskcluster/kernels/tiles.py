"""Scratch space in which kernels hold a few hundred rows, transposed."""

import ctypes
from typing import Any

import numpy as np

from daskcluster.kernels.compiling import inlined, routine
from daskcluster.kernels.simd import evens, high_halves, load_quad, low_halves, odds, store

_CACHE_LINE = 64


def workspace(n_lines: int, length: int, dtype: np.dtype | type) -> np.ndarray:
    """Return zeroed scratch lines that start on cache lines, each longer than `length` by one of them.

    The slack keeps lines whose length is a power of two from competing for the same cache sets.
    """
    width = length * np.dtype(dtype).itemsize + _CACHE_LINE
    raw = np.zeros(n_lines * width + _CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _CACHE_LINE
    return (
        raw[start : start + n_lines * width].view(dtype).reshape(n_lines, width // np.dtype(dtype).itemsize)
    )


@routine
def tile_rows(work: Any) -> int:
    """Return the `length` that a workspace was made for."""
    return work.shape[1] - _CACHE_LINE // work.itemsize


@inlined
def _put(tile: Any, j: int, t: int, values: Any, origin: Any) -> None:
    store(tile, j, t, values if origin is None else values - origin[np.uintp(j)])


@routine
def load_tile(block: Any, start: int, n_rows: int, tile: Any, origin: Any = None) -> None:
    """Copy `block[start : start + n_rows]` into `tile`, a column to a line, less any `origin` (d,)."""
    d, n_done, width_done = block.shape[1], n_rows & -4, 0
    if block.strides[0] == block.itemsize:
        width_done = d
        for j in range(d):
            for four in range(n_done // 4):
                _put(tile, j, 4 * four, load_quad(block, start + 4 * four, j), origin)
    elif block.strides[1] == block.itemsize:
        width_done = d & -4
    # Short runs of rows stay in the cache from one column to the next, however wide the block is.
    for first in range(0, n_rows, 32):
        for j in range(0, width_done if block.strides[0] != block.itemsize else 0, 4):
            for t in range(first, min(first + 32, n_done), 4):
                a, b = load_quad(block, start + t, j), load_quad(block, start + t + 1, j)
                c, e = load_quad(block, start + t + 2, j), load_quad(block, start + t + 3, j)
                _put(tile, j, t, low_halves(evens(a, b), evens(c, e)), origin)
                _put(tile, j + 1, t, low_halves(odds(a, b), odds(c, e)), origin)
                _put(tile, j + 2, t, high_halves(evens(a, b), evens(c, e)), origin)
                _put(tile, j + 3, t, high_halves(odds(a, b), odds(c, e)), origin)
        last = min(first + 32, n_rows)
        for j in range(width_done if last <= n_done else 0, d):
            for t in range(n_done if j < width_done else first, last):
                value = float(block[np.uintp(start + t), j])
                tile[j, np.uintp(t)] = value if origin is None else value - origin[j]
