"""Choosing rows of a sample as centres."""

import math
from collections.abc import Callable

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.kernels.centroid_kernel import partial_squares
from daskcluster.kernels.moments import Moments

#: From some rows' places and all rows' squared distances so far, the best seed and the distances to it.
_Choice = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def draw(odds: np.ndarray, size: int, generator: np.random.Generator) -> np.ndarray:
    """Draw `size` indices with replacement, in proportion to `odds`. If all are zero, it is the last."""
    cumulative = odds.cumsum()
    marks = generator.random(size) * cumulative[-1]
    return np.minimum(np.searchsorted(cumulative, marks, side="right"), len(odds) - 1)


def random_rows(sample: Sample, k: int, scale: np.ndarray, generator: np.random.Generator) -> Centroids:
    """Draw rows by weight as centres, without repeats while there are enough."""
    order = np.argsort(generator.exponential(size=len(sample)) / sample.weights)
    seeds = sample.values[np.resize(order, k)]
    if np.isnan(seeds).any():
        seeds = _Donors(sample.take(order[: _pool_size(k)]), scale).fill(seeds)
    return Centroids(seeds, scale)


def kmeans_plus_plus(sample: Sample, k: int, scale: np.ndarray, generator: np.random.Generator) -> Centroids:
    """Seed by greedy K-means++: each step draws a few rows by squared distance, and takes the best."""
    sample = sample.thin(_pool_size(k), generator)
    choose = (_among_incomplete if np.isnan(sample.values).any() else _among_complete)(sample, scale)
    seeds, nearest = [], np.full(len(sample), np.inf)
    trials = draw(sample.weights, 1, generator)
    for _ in range(k):
        seed, distances = choose(trials, nearest)
        seeds.append(seed)
        nearest = np.minimum(nearest, distances)
        trials = draw(nearest * sample.weights, 2 + int(math.log(k)), generator)
    return Centroids(np.array(seeds), scale)


def _pool_size(k: int) -> int:
    return max(4096, 32 * k)


def _among_complete(sample: Sample, scale: np.ndarray) -> _Choice:
    points = (sample.values - sample.values[len(sample) // 2]) / scale
    norms = (points * points).sum(axis=1)

    def choose(trials: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = np.minimum(nearest, norms - 2 * points[trials] @ points.T + norms[trials, None])
        best = trials[(distances @ sample.weights).argmin()]
        # The expansion above only ranks the trials. Odds must be exact, and zero at a chosen row.
        offsets = points - points[best]
        return sample.values[best], np.einsum("ij,ij->i", offsets, offsets)

    return choose


def _among_incomplete(sample: Sample, scale: np.ndarray) -> _Choice:
    donors = _Donors(sample, scale)

    def choose(trials: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seeds = donors.fill(sample.values[trials])
        distances = partial_squares(sample.values, seeds, scale).T
        best = (np.minimum(nearest, distances) @ sample.weights).argmin()
        return seeds[best], distances[best]

    return choose


class _Donors:
    """Rows that lend their values to seeds. The columns' means would put a seed between the clusters."""

    def __init__(self, sample: Sample, scale: np.ndarray) -> None:
        self._values, self._scale = sample.values, scale
        self._gaps = np.ascontiguousarray(np.isnan(sample.values).T)
        self._columns = Moments.observed(sample.values, sample.weights, np.zeros(len(sample), np.intp), 1)

    def fill(self, rows: np.ndarray) -> np.ndarray:
        """Fill each gap from the nearest donor that has a value there, or with zero if none has."""
        filled, columns = rows.copy(), self._columns
        # A donor's own gap counts as a random value, or those with the fewest values would be the nearest.
        expected = np.nan_to_num((rows - columns.means) ** 2 + columns.covariances) / self._scale**2
        distances = partial_squares(self._values, rows, self._scale).T + expected @ self._gaps
        for row, from_row in zip(filled, distances, strict=True):
            wanted = np.flatnonzero(np.isnan(row))
            row[wanted] = self._values[np.where(self._gaps[wanted], np.inf, from_row).argmin(axis=1), wanted]
        return np.nan_to_num(filled)


SEEDINGS = {"k-means++": kmeans_plus_plus, "random": random_rows}
