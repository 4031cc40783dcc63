"""Lloyd's algorithm."""

from dataclasses import dataclass

import numpy as np

from daskcluster.algorithms.loop import Fit
from daskcluster.numerics.centroids import Centroids, Partition


@dataclass(frozen=True)
class Clustering:
    """Centres with their own exact partition."""

    centroids: Centroids
    partition: Partition
    converged: bool
    inertias: tuple[float, ...]  #: of the start, then after each iteration


def lloyd(start: Centroids, min_gain: float, max_iter: int) -> Fit[Clustering]:
    """Iterate until moving the centres would lower the inertia by at most the share `min_gain`."""
    centroids = start
    partition: Partition = yield centroids
    inertias = [partition.inertia]
    while True:
        moments = partition.moments
        shifts = (((moments.means - centroids.centres) / centroids.scale) ** 2).sum(axis=1)
        converged = moments.counts @ shifts <= min_gain * partition.inertia
        if converged or len(inertias) > max_iter:
            return Clustering(centroids, partition, bool(converged), tuple(inertias))
        centroids = Centroids(
            np.where(moments.counts[:, None] > 0, moments.means, centroids.centres), start.scale
        )
        partition = yield centroids
        inertias.append(partition.inertia)
