"""Matching the clusters of two models, to carry ids over, and to measure drift and stability."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from daskcluster.kernels.distances import euclidean
from daskcluster.kernels.moments import share

# A cluster is still itself after moving this share of the way to its nearest neighbour, or this many
# standard deviations if that is more. Any farther, one cluster has vanished and another is new.
_GAP_SHARE, _DEVIATIONS = 0.7, 2.5
# A retired cluster must be back within this many, as something else may since have come to its region.
_RETURN_DEVIATIONS = 5.0
# A shift of fewer standard deviations than this, beyond sampling noise, is not called a move.
_LEAST_MOVE = 0.5


@dataclass(frozen=True)
class Profiles:
    """The sizes, centres and variances of clusters, which every method can give."""

    sizes: np.ndarray  #: (K,)
    centres: np.ndarray  #: (K, d)
    variances: np.ndarray  #: (K, d)

    @property
    def usual_spread(self) -> np.ndarray:
        """The standard deviation (d,) within clusters; where that is zero, that between them, or one."""
        within, between = np.sqrt(np.average(self.variances, 0, self.sizes)), self.centres.std(axis=0)
        return np.where(within > 1e-6 * between, within, np.where(between > 0, between, 1.0))


def match(before: Profiles, after: Profiles, retired: Profiles) -> np.ndarray:
    """Return the place of each cluster of `after` in `before` followed by `retired`, or -1 if it is new.

    `before` lists the oldest cluster first, and `retired` holds those that vanished from earlier models.
    Spreads count beside centres (Wasserstein's distance), which tells concentric clusters apart.
    """
    matched, n_living = np.full(len(after.sizes), -1), len(before.sizes)
    if before.centres.shape[1] == 0:
        return matched
    metric = euclidean(np.tile(before.usual_spread, 2))
    living, gone, new = (
        np.hstack([side.centres, np.sqrt(side.variances)]) for side in (before, retired, after)
    )
    old = np.vstack([living, gone])
    gaps = (metric.pairwise(old, living) + np.where(np.eye(len(old), n_living), np.inf, 0)).min(axis=1)
    distances = metric.pairwise(new, old)
    reach = np.maximum(np.minimum(_GAP_SHARE * gaps, 2 * distances[:, :n_living].max()), _DEVIATIONS)
    likeness = np.maximum(0, 1 - distances / reach)
    likeness[:, n_living:] *= distances[:, n_living:] < _RETURN_DEVIATIONS
    # A cluster that drifts over a retired one's place keeps its own id.
    likeness[distances[:, :n_living].min(axis=1) < _DEVIATIONS, n_living:] *= 1e-3
    # SciPy's optimisers are slow to import, and only a refit needs one.
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(likeness, maximize=True)
    alike = likeness[rows, columns] > 0
    matched[rows[alike]] = columns[alike]
    # Where a cluster was split for a while and is whole again, its own id stays, not that of the other half.
    for place in np.setdiff1d(np.arange(n_living), matched):
        row = int(distances[:, place].argmin())
        halves = place < matched[row] < n_living and 2 * before.sizes[place] > before.sizes[matched[row]]
        if halves and distances[row, place] < _DEVIATIONS:
            matched[row] = place
    return matched


def shifts(
    before: Profiles, after: Profiles, old: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each pair's centre went, in its own standard deviations, and whether that is a move."""
    spreads = np.maximum(np.sqrt(before.variances[old]), 0.1 * before.usual_spread)
    lengths = np.linalg.norm((after.centres[new] - before.centres[old]) / spreads, axis=1)
    inverse_size = 1 / np.maximum(before.sizes[old], 1) + 1 / np.maximum(after.sizes[new], 1)
    return lengths, lengths > _LEAST_MOVE + 2 * np.sqrt(before.centres.shape[1] * inverse_size)


def best_jaccards(ours: np.ndarray, theirs: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Return each of our `k` clusters' highest Jaccard index with one of theirs, or NaN if it has no rows.

    The label −1 is no cluster. See Hennig (2007), Cluster-wise assessment of cluster stability, Computational
    Statistics & Data Analysis 52(1).
    """
    table = coo_array((weights, (ours + 1, theirs + 1)), shape=(k + 1, theirs.max() + 2))
    table.sum_duplicates()
    sizes, their_sizes = table.sum(axis=1), table.sum(axis=0)
    indices = share(table.data, sizes[table.row] + their_sizes[table.col] - table.data) * (table.col > 0)
    best = np.zeros(k + 1)
    np.maximum.at(best, table.row, indices)
    return np.where(sizes > 0, best, np.nan)[1:]
