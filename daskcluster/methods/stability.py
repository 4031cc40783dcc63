"""Cluster-wise stability under resampling.

See Hennig (2007), Cluster-wise assessment of cluster stability,
Computational Statistics & Data Analysis 52(1).
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.moments import share

# The share of the rows that a bootstrap sample holds.
_DRAWN = 1 - np.exp(-1)


def resample(pool: Sample, most: int, generator: np.random.Generator) -> Sample:
    """The rows of a bootstrap sample, and fewer if those would be over `most`.

    A row that is drawn twice counts once, as in Hennig's `clusterboot`, since repeated rows look like small
    clusters. A weight counts copies, of which each is drawn or not.
    """
    chance, copies = min(_DRAWN, most / len(pool)), np.clip(pool.weights.round(), 1, 2**53)
    weights = pool.weights * generator.binomial(copies.astype(np.int64), chance) / copies
    return replace(pool, weights=weights).take(weights > 0)


def best_jaccards(ours: np.ndarray, theirs: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """(k,) for each of our clusters, the highest Jaccard index with one of theirs; NaN if it has no rows.

    The label −1 is no cluster.
    """
    table = coo_array((weights, (ours + 1, theirs + 1)), shape=(k + 1, theirs.max() + 2))
    table.sum_duplicates()
    sizes, their_sizes = table.sum(axis=1), table.sum(axis=0)
    indices = share(table.data, sizes[table.row] + their_sizes[table.col] - table.data) * (table.col > 0)
    best = np.zeros(k + 1)
    np.maximum.at(best, table.row, indices)
    return np.where(sizes > 0, best, np.nan)[1:]
