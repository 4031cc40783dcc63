"""What the rows of each cluster hold: the moments of their numbers, and the counts of their levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.kernels.moments import Moments, share


def count_levels(
    block: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, k: int, n_levels: Sequence[int]
) -> tuple[np.ndarray, ...]:
    """For each of the block's last columns, which hold codes, the (K, L) weight of each label and level."""
    tables = []
    for column, n in enumerate(n_levels, block.shape[1] - len(n_levels)):
        # Gaps are counted as one more level, which is then cut off.
        cells = labels * (n + 1) + np.nan_to_num(block[:, column], nan=n).astype(np.intp)
        tables.append(np.bincount(cells, weights, k * (n + 1)).reshape(k, -1)[:, :n].astype(np.float64))
    return tuple(tables)


@dataclass(frozen=True)
class Tally:
    """Of K clusters, over the values that their rows have."""

    sizes: np.ndarray  #: (K,) summed weights
    observed: Moments  #: of the numeric columns, with (K, d) counts
    levels: tuple[np.ndarray, ...]  #: (K, L) for each categorical column

    @staticmethod
    def of(
        block: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, k: int, n_levels: Sequence[int]
    ) -> "Tally":
        """From encoded rows and their labels."""
        numbers = block[:, : block.shape[1] - len(n_levels)]
        moments = Moments.by_label(numbers, weights, labels, k)
        if np.isnan(moments.means).any():
            observed = Moments.observed(numbers, weights, labels, k)
        else:
            observed = replace(moments, counts=moments.counts[:, None] * np.ones(moments.means.shape))
        return Tally(moments.counts, observed, count_levels(block, weights, labels, k, n_levels))

    def merge(self, other: "Tally") -> "Tally":
        """The tally of both sets of rows."""
        levels = tuple(map(np.add, self.levels, other.levels))
        return Tally(self.sizes + other.sizes, self.observed.merge(other.observed), levels)

    @property
    def means(self) -> np.ndarray:
        """(K, d) of each cluster's values, or of all values where it has none."""
        counts, means = self.observed.counts, self.observed.means
        overall = (share(counts, counts.sum(axis=0)) * means).sum(axis=0)
        return np.where(counts > 0, means, overall)

    @property
    def shares(self) -> np.ndarray:
        """(K, all levels) summing to one for each column. A cluster with no value has the overall shares."""
        tables = [np.where(item.any(axis=1, keepdims=True), item, item.sum(axis=0)) for item in self.levels]
        return np.hstack([share(table, table.sum(axis=1, keepdims=True)) for table in tables])
