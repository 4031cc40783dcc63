"""Escaping local optima of K-means on a sample, by Fritzke's breathing.

A breath adds centres beside those with the largest errors, lets all settle, and removes the least useful.
"""

import numpy as np

from daskcluster.algorithms.kmeans.lloyd import Clustering, descend
from daskcluster.algorithms.loop import run_on
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.centroids import Centroids

_MAX_BREATHS = 200


def breathe(
    sample: Sample, start: Centroids, depth: int, max_iter: int, generator: np.random.Generator
) -> Clustering:
    """Trade `depth` centres at a time, and one fewer after each breath that gains nothing.

    Centres that stay keep their places in the list.
    """
    k = len(start)
    # A misplaced centre costs about 1/K of the inertia, so the thresholds shrink as K grows.
    precision = min(1e-4, 5e-3 / k)

    def settle(centroids: Centroids) -> Clustering:
        return run_on(sample, descend(centroids, precision, max_iter))

    best = current = settle(start)
    depth = min(depth, k, len(sample) - k) if k > 1 else 0
    for _ in range(_MAX_BREATHS):
        if depth <= 0 or best.inertia == 0:
            break
        current = settle(_exhale(settle(_inhale(current, depth, generator)), k))
        if current.inertia > best.inertia * (1 - 10 * precision):
            depth -= 1
        if current.inertia < best.inertia * (1 - 1e-9):
            best = current
    return best


def _inhale(clustering: Clustering, n: int, generator: np.random.Generator) -> Centroids:
    centroids, partition = clustering.centroids, clustering.partition
    worst = np.argsort(-partition.errors, kind="stable")[:n]
    spreads = np.sqrt(np.maximum(partition.moments.covariances[worst], 0))
    twins = centroids.centres[worst] + 0.1 * spreads * generator.standard_normal(spreads.shape)
    return centroids.at(np.concatenate([centroids.centres, twins]))


def _exhale(clustering: Clustering, k: int) -> Centroids:
    centres, scale = clustering.centroids.centres, clustering.centroids.scale
    removed: list[int] = []
    spared: set[int] = set()
    for index in np.argsort(clustering.partition.utilities, kind="stable"):
        if index in spared:
            continue
        removed.append(index)
        if len(centres) - len(removed) == k:
            break
        # Two close centres each look useless, but only one of them is.
        gaps = (((centres - centres[index]) / scale) ** 2).sum(axis=1)
        gaps[removed] = np.inf
        spared.add(int(gaps.argmin()))
    places = np.arange(k)
    places[[index for index in removed if index < k]] = np.setdiff1d(np.arange(k, len(centres)), removed)
    return clustering.centroids.at(centres[places])
