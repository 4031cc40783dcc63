"""The projections of rows on low-rank components, at O(d × rank) for each row and component."""

from typing import Any

import numpy as np

from daskcluster.kernels.compiling import inlined, kernel, reads, writes
from daskcluster.kernels.simd import PANEL_BYTES, fill_panel, if_less, load_panel, store, total
from daskcluster.kernels.tiles import load_tile, workspace

_LANES = PANEL_BYTES // 8


def project(block: np.ndarray, means: np.ndarray, directions: np.ndarray, precisions: np.ndarray) -> tuple:
    """Return two summaries of the offsets x − μ_k, in which gaps count as zero.

    The first (K, n) sums their squares, weighted by `precisions` (K, d). The second (K, m, n) holds their
    products with `directions` (K, d, m), where m is a multiple of four.
    """
    (k, d, m), n = directions.shape, len(block)
    squares, products = np.empty((k, n + -n % _LANES)), np.empty((k * m, n + -n % _LANES))
    _project(block, means, directions, precisions, workspace(d, _LANES, np.float64), squares, products)
    return squares[:, :n], products.reshape(k, m, -1)[:, :, :n]


@inlined
def _column_sums(tile: Any) -> Any:
    sums = fill_panel(tile, 0.0)
    for j in range(len(tile)):
        sums += load_panel(tile, j, 0)
    return sums


@kernel(lambda _: (reads(2), reads(3), reads(2), writes(2), writes(2), writes(2)))
def _project(
    block: Any, means: Any, directions: Any, precisions: Any, tile: Any, squares: Any, products: Any
) -> None:
    n_components, d, m = directions.shape
    for start in range(0, len(block), _LANES):
        load_tile(block, start, min(_LANES, len(block) - start), tile)
        gaps = np.isnan(total(_column_sums(tile)))
        for k in range(n_components):
            square = fill_panel(tile, 0.0)
            for four in range(m // 4):
                i = 4 * four
                z0 = z1 = z2 = z3 = fill_panel(tile, 0.0)
                for j in range(d):
                    x = load_panel(tile, j, 0) - means[k, j]
                    x = if_less(-np.inf, x, x, 0.0) if gaps else x
                    if four == 0:
                        square += x * precisions[k, j] * x
                    z0 += x * directions[k, j, i]
                    z1 += x * directions[k, j, i + 1]
                    z2 += x * directions[k, j, i + 2]
                    z3 += x * directions[k, j, i + 3]
                store(products, k * m + i, start, z0)
                store(products, k * m + i + 1, start, z1)
                store(products, k * m + i + 2, start, z2)
                store(products, k * m + i + 3, start, z3)
            store(squares, k, start, square)
