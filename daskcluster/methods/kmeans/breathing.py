"""Escaping local optima of K-means on a sample, by Fritzke's breathing.

A breath splits the clusters that gain most by it, lets all centres settle, and removes the least useful.
"""

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.kernels.moments import grouping, share
from daskcluster.methods.kmeans.lloyd import Clustering, descend
from daskcluster.methods.loop import run_on

_MAX_BREATHS = 200
_POWER_STEPS = 4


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
        current = settle(_exhale(settle(_inhale(sample, current, depth, generator)), k))
        if current.inertia > best.inertia * (1 - 10 * precision):
            depth -= 1
        if current.inertia < best.inertia * (1 - 1e-9):
            best = current
    return best


def _inhale(sample: Sample, clustering: Clustering, n: int, generator: np.random.Generator) -> Centroids:
    """Cut `n` clusters across their longest axes.

    Fritzke picks those with the largest errors, but in many columns these are large round clusters, which
    a cut barely helps.
    """
    centroids, k = clustering.centroids, len(clustering.centroids)
    labels = centroids.labels(sample.values)
    offsets = (sample.values - clustering.partition.moments.means[labels]) / centroids.scale
    gaps = np.isnan(offsets)
    offsets[gaps] = 0.0
    axes = generator.standard_normal(centroids.centres.shape)
    for _ in range(_POWER_STEPS):
        axes = share(axes, np.abs(axes).max(axis=1, keepdims=True))
        along = np.einsum("ij,ij->i", offsets, axes[labels])
        axes = grouping(labels, sample.weights * along, k) @ offsets
    halves = grouping(labels + k * (along > 0), sample.weights, 2 * k)
    counts = halves @ ~gaps if gaps.any() else halves.sum(axis=1)[:, None]
    shifts = share(halves @ offsets, counts)
    gains = (counts * shifts**2).sum(axis=1).reshape(2, k).sum(axis=0)
    # Some chance keeps a failed breath from being repeated.
    chosen = np.argsort(-gains * generator.lognormal(0, 0.2, k), kind="stable")[:n]
    pairs = clustering.partition.moments.means[chosen] + shifts.reshape(2, k, -1)[:, chosen] * centroids.scale
    centres = np.concatenate([centroids.centres, pairs[1]])
    centres[chosen] = pairs[0]
    return centroids.at(centres)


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
        distances = (((centres - centres[index]) / scale) ** 2).sum(axis=1)
        distances[removed] = np.inf
        spared.add(int(distances.argmin()))
    places = np.arange(k)
    places[[index for index in removed if index < k]] = np.setdiff1d(np.arange(k, len(centres)), removed)
    return clustering.centroids.at(centres[places])
