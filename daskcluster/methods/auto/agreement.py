"""What the views agree on: of whole partitions, of single rows, and of pairs of rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from daskcluster.kernels.partition_kernel import sum_disagreements
from daskcluster.methods.auto.partitions import crossed, rand_indices, renumbered
from daskcluster.methods.auto.views import View


class Ensemble:
    """The partitions of several views."""

    def __init__(self, views: Sequence[View]) -> None:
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
            table = crossed(match, labels)
            votes += (table / table.sum(axis=1, keepdims=True))[match]
        return renumbered(votes.argmax(axis=1))

    @cached_property
    def disagreements(self) -> np.ndarray:
        """The (n, n) share of the partitions that part two rows. Those that are agreed on count most."""
        standing = np.maximum(self.agreements, 1e-9)
        votes = np.ceil(100 * (standing / standing.max()) ** 4).astype(np.int16)
        sums = np.empty((self.partitions.shape[1],) * 2, np.float32)
        sum_disagreements(self.partitions.T, votes, sums)
        sums /= votes.sum()
        return sums

    def _best_matches(self, partitions: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(rand_indices(partitions, self.partitions), self._starts, axis=1)
