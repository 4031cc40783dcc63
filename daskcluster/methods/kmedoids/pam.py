"""The search for medoids among rows whose dissimilarities are all in memory."""

from collections.abc import Sequence

import numpy as np

from daskcluster.kernels import pam_kernel
from daskcluster.kernels.pam_kernel import TIE
from daskcluster.methods.kmeans.seeding import draw

# A descent reads the matrix a few times. A search makes as many as read about this many entries each time.
_ENTRIES = 64_000_000
_LEAST_DESCENTS, _MOST_DESCENTS = 8, 200
_MOST_MOVED = 6
_SLICE = 256


def first_best(costs: Sequence[float] | np.ndarray) -> np.ndarray:
    """Along the last axis, the first index whose cost is the least to within rounding."""
    values = np.asarray(costs)
    least = values.min(axis=-1, keepdims=True)
    return (values <= least + TIE * np.abs(least)).argmax(axis=-1)


def search(
    matrix: np.ndarray,
    weights: np.ndarray,
    k: int,
    generator: np.random.Generator,
    share: float = 1.0,
    build: bool = False,
) -> np.ndarray:
    """The rows (K,) that are the best medoids found, ascending. `matrix[c, o]` is row o's cost under c.

    Only the first `len(matrix)` rows are candidates.

    FasterPAM stops where no single swap helps. So several medoids are drawn anew, and it descends again;
    `share` is this search's part of the usual effort. With fewer rows than K, medoids repeat. With `build`,
    the first descent starts from PAM's greedy choice.
    """
    n = len(weights)
    if len(matrix) <= k:
        return np.arange(k) % len(matrix)
    scratch = np.empty((2, n), np.int64), np.empty((2, n)), np.empty((pam_kernel.N_LOSS_LINES, k))
    best = (
        _build(matrix, weights, k)
        if build
        else _complete(matrix, weights, np.empty(0, np.int64), k, generator)
    )
    least = pam_kernel.descend(matrix, weights, best, *scratch)
    # With one medoid, every choice is a single swap away.
    n_descents = int(share * np.clip(_ENTRIES // n**2, _LEAST_DESCENTS, _MOST_DESCENTS)) if k > 1 else 1
    for _ in range(n_descents - 1):
        n_moved = generator.integers(2, min(k, _MOST_MOVED) + 1)
        medoids = _complete(matrix, weights, generator.permutation(best)[n_moved:], k, generator)
        cost = pam_kernel.descend(matrix, weights, medoids, *scratch)
        if cost < least * (1 - TIE):
            best, least = medoids, cost
    return np.sort(best)


def _build(matrix: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """PAM's BUILD: each next medoid is the row that leaves the least cost."""
    totals, costs, medoids = matrix @ weights, np.full(len(weights), np.inf), np.empty(k, np.int64)
    for slot in range(k):
        line = matrix[chosen := first_best(totals)]
        # Only the rows that move to the new medoid change what each candidate would leave.
        moved = np.flatnonzero(line < costs)
        for some in np.split(moved, range(_SLICE, len(moved), _SLICE)):
            part = matrix[:, some]
            totals -= (np.minimum(part, costs[some]) - np.minimum(part, line[some])) @ weights[some]
        medoids[slot], totals[chosen], costs[moved] = chosen, np.inf, line[moved]
    return medoids


def _complete(
    matrix: np.ndarray, weights: np.ndarray, kept: np.ndarray, k: int, generator: np.random.Generator
) -> np.ndarray:
    """Add distinct rows to `kept` until there are K, each drawn by what it costs so far."""
    matrix, weights = matrix[:, : len(matrix)], weights[: len(matrix)]
    medoids = list(kept) or [draw(weights, 1, generator)[0]]
    costs = matrix[medoids].min(axis=0)
    while len(medoids) < k:
        odds = weights * costs
        odds[medoids] = 0
        if not odds.any():
            odds = np.isin(np.arange(len(weights)), medoids, invert=True).astype(float)
        medoids.append(draw(odds, 1, generator)[0])
        costs = np.minimum(costs, matrix[medoids[-1]])
    return np.array(medoids, np.int64)
