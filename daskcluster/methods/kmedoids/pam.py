"""The search for medoids among rows whose dissimilarities are all in memory.

See Schubert and Rousseeuw (2021), Fast and eager k-medoids clustering, Information Systems 101.
"""

import math
from collections.abc import Sequence

import numpy as np

from daskcluster.engine.memory import USABLE_SHARE
from daskcluster.engine.sampling import Sample
from daskcluster.kernels import dissimilarity_kernel
from daskcluster.kernels.dissimilarity_kernel import TIE
from daskcluster.kernels.distances import Metric
from daskcluster.methods.kmeans.seeding import draw

# A descent reads the matrix a few times. A search makes as many as read about this many entries each time.
_ENTRIES = 64_000_000
_LEAST_DESCENTS, _MOST_DESCENTS = 8, 200
_MOST_MOVED = 6
_SLICE = 256
_N_NEIGHBOURS = 20
_FEW_GAPS_SHARE = 0.25
# Gaps are usual if over this share of the neighbours have them. A mere majority comes about by chance.
_USUAL_GAPS_SHARE = 0.85
_ROWS_AT_ONCE = 128


def first_best(costs: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the first index along the last axis whose cost is the least, to within rounding."""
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
    """Return the ascending rows (K,) of the best medoids found. `matrix[c, o]` is row o's cost under c.

    Only the first `len(matrix)` rows are candidates.

    FasterPAM stops where no single swap helps. So several medoids are drawn anew, and it descends again;
    `share` is this search's part of the usual effort. With fewer rows than K, medoids repeat. With `build`,
    the first descent starts from PAM's greedy choice.
    """
    n = len(weights)
    if len(matrix) <= k:
        return np.arange(k) % len(matrix)
    scratch = np.empty((2, n), np.int64), np.empty((2, n)), np.empty((dissimilarity_kernel.N_LOSS_LINES, k))
    best = (
        _build(matrix, weights, k)
        if build
        else _draw_missing_medoids(matrix, weights, np.empty(0, np.int64), k, generator)
    )
    least = dissimilarity_kernel.descend(matrix, weights, best, *scratch)
    # With one medoid, every choice is a single swap away.
    n_descents = int(share * np.clip(_ENTRIES // n**2, _LEAST_DESCENTS, _MOST_DESCENTS)) if k > 1 else 1
    for _ in range(n_descents - 1):
        n_moved = generator.integers(2, min(k, _MOST_MOVED) + 1)
        medoids = _draw_missing_medoids(matrix, weights, generator.permutation(best)[n_moved:], k, generator)
        cost = dissimilarity_kernel.descend(matrix, weights, medoids, *scratch)
        if cost < least * (1 - TIE):
            best, least = medoids, cost
    return np.sort(best)


def _build(matrix: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Choose medoids by PAM's BUILD, in which each next one is the row that leaves the least cost."""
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


def _draw_missing_medoids(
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


def largest_matrix(n_bytes: float) -> int:
    """Return the most rows whose float64 matrix of distances may be allocated from `n_bytes` of memory."""
    return math.isqrt(int(USABLE_SHARE * n_bytes) // 8)


def eligible(sample: Sample, metric: Metric, k: int, fullest: float = 0.5) -> np.ndarray:
    """Return (n,) whether each row may be a medoid or a leaf. At least K may, if there are so many.

    A row with few values is close to most rows, yet describes none. So a row must be among the `fullest`
    share of the rows, or have only the gaps that are usual around it.
    """
    gaps = np.isnan(sample.values)
    counts = gaps.sum(axis=1)
    few = np.searchsorted(np.bincount(counts, sample.weights).cumsum(), sample.total_weight * (fullest - TIE))
    allowed = counts <= min(few, _FEW_GAPS_SHARE * gaps.shape[1])
    doubtful = np.flatnonzero(~allowed)
    # Neighbours count by weight, since a cluster may be many copies of one row.
    enough = min(_N_NEIGHBOURS * np.median(sample.weights), sample.total_weight / k) * (1 - TIE)
    for start in range(0, len(doubtful), _ROWS_AT_ONCE):
        some = doubtful[start : start + _ROWS_AT_ONCE]
        # Rows that have all of a row's columns are compared on just those, so gaps make none of them nearer.
        covers = (~gaps[some]).astype(np.float32) @ gaps.T.astype(np.float32) == 0
        distances = np.where(covers, metric.pairwise(sample.values[some], sample.values), np.inf)
        order = distances.argsort(axis=1)
        last = (sample.weights[order].cumsum(axis=1) >= enough).argmax(axis=1, keepdims=True)
        reach = np.take_along_axis(distances, np.take_along_axis(order, last, axis=1), axis=1)
        near = covers & (distances <= reach * (1 + TIE))
        alike = near & (counts == counts[some, None])
        allowed[some] = alike @ sample.weights > (_USUAL_GAPS_SHARE + TIE) * (near @ sample.weights)
    if (n_short := min(k, len(sample)) - allowed.sum()) > 0:
        allowed |= counts <= np.sort(counts[~allowed])[n_short - 1]
    return np.asarray(allowed)
