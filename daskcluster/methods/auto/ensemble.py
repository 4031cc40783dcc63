"""Comparing partitions, each of which is an array of labels that count from zero."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import entr

from daskcluster.kernels.moments import grouping
from daskcluster.kernels.partition_kernel import count_shared_pairs, sum_disagreements
from daskcluster.methods.linkage.tree import tree_of_distances


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Return the same partition with no unused label."""
    return (np.bincount(labels) > 0).cumsum()[labels] - 1


def entropy(labels: np.ndarray) -> float:
    """Return the entropy of the clusters' shares, in nats."""
    return float(entr(np.bincount(labels) / len(labels)).sum())


def contingency_table(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the contingency table of two partitions."""
    shape = int(first.max()) + 1, int(second.max()) + 1
    cells = first.astype(np.intp) * shape[1] + second
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def rand_indices(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (p, q) adjusted Rand indices of the partitions in `first` (p, n) and `second` (q, n)."""
    first, second = (np.ascontiguousarray(side, np.int16) for side in (first, second))
    both, n = np.empty((len(first), len(second))), first.shape[1]
    width = int(second.max()) + 1
    count_shared_pairs(first, second, width, np.zeros((int(first.max()) + 1) * width, np.int32), both)
    ours, theirs = (
        np.array([(sizes * (sizes - 1) / 2).sum() for sizes in map(np.bincount, side)])
        for side in (first, second)
    )
    expected = np.outer(ours, theirs) / max(n * (n - 1) / 2, 1)
    room = np.add.outer(ours, theirs) / 2 - expected
    return np.divide(both - expected, room, out=np.ones(both.shape), where=room > 0)


def means_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (K, d) means of the rows of `values` (n, d) that have each label."""
    sizes = np.bincount(labels)
    return grouping(labels, 1 / sizes[labels], len(sizes)) @ values


def squared_distances(points: np.ndarray) -> np.ndarray:
    """Return the (n, n) squared Euclidean distances, in float32."""
    squares, distances = (points**2).sum(axis=1), points @ points.T
    distances *= -2
    distances += squares
    distances += squares[:, None]
    return np.maximum(distances, 0, out=distances).astype(np.float32)


def upper_triangle(matrix: np.ndarray) -> np.ndarray:
    """Return the entries above the diagonal row by row, which is SciPy's condensed form of distances."""
    return np.concatenate([row[i + 1 :] for i, row in enumerate(matrix)])


def ward_tree(squares: np.ndarray) -> np.ndarray:
    """Return Ward's tree of the rows that have these (n, n) squared distances."""
    return tree_of_distances(
        np.sqrt(upper_triangle(squares), dtype=np.float64), np.ones(len(squares)), ward=True
    )


class Ensemble:
    """The partitions of several views, and how far they agree on partitions, rows and pairs of rows."""

    def __init__(self, views: Sequence[np.ndarray]) -> None:
        self.partitions = np.concatenate(views)  #: (p, n)
        self._owners = np.repeat(np.arange(len(views)), [len(view) for view in views])
        self._starts = np.flatnonzero(np.diff(self._owners, prepend=-1))

    def agreement(self, partitions: np.ndarray) -> np.ndarray:
        """Return each partition's adjusted Rand index with its best match in a view, averaged over views."""
        return self._best_matches(partitions).mean(axis=1)

    @cached_property
    def agreements(self) -> np.ndarray:
        """The (p,) agreement of the other views with each of the ensemble's own partitions."""
        others = self._best_matches(self.partitions).sum(axis=1) - 1
        return others / max(len(self._starts) - 1, 1)

    def voted(self, labels: np.ndarray) -> np.ndarray:
        """Return the partition with each row where the views' best matches put it."""
        indices = rand_indices(labels[None], self.partitions)[0]
        votes = np.zeros((len(labels), labels.max() + 1))
        for own in np.split(np.arange(len(indices)), self._starts[1:]):
            match = self.partitions[own[indices[own].argmax()]]
            table = contingency_table(match, labels)
            votes += (table / table.sum(axis=1, keepdims=True))[match]
        return renumbered(votes.argmax(axis=1))

    @cached_property
    def disagreements(self) -> np.ndarray:
        """The (n, n) share of the partitions that part two rows. Those that are agreed on count most."""
        standing = np.maximum(self.agreements, 1e-9)
        votes = np.ceil(100 * (standing / standing.max()) ** 4).astype(np.int16)
        sums = np.empty((self.partitions.shape[1],) * 2, np.float32)
        sum_disagreements(self.partitions, votes, np.empty(self.partitions.T.shape, np.int16), sums)
        sums /= votes.sum()
        return sums

    def _best_matches(self, partitions: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(rand_indices(partitions, self.partitions), self._starts, axis=1)
