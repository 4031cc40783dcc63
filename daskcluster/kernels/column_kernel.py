"""The weighted sums and squares of each column, in one scan of a block."""

from typing import Any

import numpy as np

from daskcluster.kernels.compiling import kernel, reads, writes
from daskcluster.kernels.moments import Moments
from daskcluster.kernels.simd import fill_panel, load_panel, panel_lanes, total
from daskcluster.kernels.tiles import load_tile, workspace

_TILE_ROWS, _TILE_COLUMNS = 256, 8


def column_moments(block: np.ndarray, weights: np.ndarray | None) -> Moments:
    """Of all rows as one group. They are not finite if a value or weight is not, or a square overflows."""
    d = block.shape[1]
    if not len(block):
        return Moments(np.zeros(1), np.zeros((1, d)), np.zeros((1, d)))
    # A median of a few rows is a centre near enough to square about, and exact for a constant.
    few = np.sort(block[:: max(1, len(block) // 15)], axis=0)
    centre, sums = few[None, len(few) // 2].astype(np.float64), np.zeros((2, d))
    weights = np.empty(0) if weights is None else np.ascontiguousarray(weights)
    _sum_columns(block, weights, centre, workspace(1 + _TILE_COLUMNS, _TILE_ROWS, np.float64), sums)
    with np.errstate(over="ignore", invalid="ignore"):
        count = weights.sum() if len(weights) else float(len(block))
        return Moments.about(centre, np.array([count]), sums[:1], sums[1:])


@kernel(lambda element: (reads(1), reads(2), writes(2), writes(2)))
def _sum_columns(block: Any, weights: Any, centre: Any, work: Any, sums: Any) -> None:
    """`work` has a line of weights, and then one for each of a few columns."""
    tile, step = work[1:], panel_lanes(work)
    for start in range(0, len(block), _TILE_ROWS):
        n_rows = min(_TILE_ROWS, len(block) - start)
        for t in range(n_rows if len(weights) or not start else 0):
            work[0, t] = weights[np.uintp(start + t)] if len(weights) else 1.0
        work[0, n_rows:] = 0.0
        for base in range(0, block.shape[1], len(tile)):
            columns = block[:, base : base + len(tile)]
            load_tile(columns, start, n_rows, tile, centre[0, base:])
            for j in range(columns.shape[1]):
                tile[j, n_rows:] = 0.0
                first = second = fill_panel(work, 0.0)
                for t in range(0, n_rows, step):
                    offsets = load_panel(tile, j, t)
                    weighted = offsets * load_panel(work, 0, t)
                    first, second = first + weighted, second + weighted * offsets
                sums[0, base + j] += total(first)
                sums[1, base + j] += total(second)
