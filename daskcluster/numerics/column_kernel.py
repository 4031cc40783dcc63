"""The weighted sums and squares of each column, in one scan of a block."""

from typing import Any

import numpy as np

from daskcluster.numerics.compiling import kernel, reads, writes
from daskcluster.numerics.moments import Moments
from daskcluster.numerics.simd import load_quad, quad, total

_TILE_ROWS = 256


def column_moments(block: np.ndarray, weights: np.ndarray | None) -> Moments:
    """Of all rows as one group. They are not finite if a value or weight is not, or a square overflows."""
    d = block.shape[1]
    if not len(block):
        return Moments(np.zeros(1), np.zeros((1, d)), np.zeros((1, d)))
    # A median of a few rows is a centre near enough to square about, and exact for a constant.
    few = np.sort(block[:: max(1, len(block) // 15)], axis=0)
    centre, sums = few[None, len(few) // 2].astype(np.float64), np.zeros((2, d))
    weights = np.empty(0) if weights is None else np.ascontiguousarray(weights)
    _sum_columns(block, weights, centre, np.ones((1, _TILE_ROWS)), sums)
    with np.errstate(over="ignore", invalid="ignore"):
        count = weights.sum() if len(weights) else float(len(block))
        return Moments.about(centre, np.array([count]), sums[:1], sums[1:])


@kernel(lambda element: (reads(1), reads(2), writes(2), writes(2)))
def _sum_columns(block: Any, weights: Any, centre: Any, tile_weights: Any, sums: Any) -> None:
    """Rows go in fours. Past the end, the last row stands in with no weight."""
    last = np.uintp(len(block) - 1)
    for start in range(0, len(block), _TILE_ROWS):
        n_rows = min(_TILE_ROWS, len(block) - start)
        for t in range(n_rows if len(weights) else 0):
            tile_weights[0, t] = weights[start + t]
        for t in range(n_rows, _TILE_ROWS):
            tile_weights[0, t] = 0.0
        for j in range(block.shape[1]):
            first = second = quad(0.0, 0.0, 0.0, 0.0)
            middle = centre[0, j]
            for four in range((n_rows + 3) // 4):
                a = start + 4 * four
                b, c, d = min(np.uintp(a + 1), last), min(np.uintp(a + 2), last), min(np.uintp(a + 3), last)
                offsets = quad(block[np.uintp(a), j], block[b, j], block[c, j], block[d, j]) - middle
                weighted = offsets * load_quad(tile_weights, 0, 4 * four)
                first += weighted
                second += weighted * offsets
            sums[0, j] += total(first)
            sums[1, j] += total(second)
