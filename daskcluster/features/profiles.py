"""What some columns hold in each cluster, as sums that merge and do not grow with the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskcluster.features.levels import Level, LevelCounts, Levels
from daskcluster.kernels.moments import Moments


@dataclass(frozen=True)
class Crosstab:
    """The weight of a column's levels in each of K clusters."""

    counts: LevelCounts  #: of all clusters. It decides which levels are kept track of.
    table: np.ndarray  #: (m + 1, K) in the order of `counts.spellings`, and last all other levels

    @staticmethod
    def of(
        values: list[Level | None], places: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
    ) -> "Crosstab":
        """`values` and `places` are what `distinct` gives."""
        counts = LevelCounts().merge(LevelCounts.of(values, places, weights, None))
        levels = _tracked(counts)
        codes = np.array(list(map(levels.code, values)))[places]
        seen = ~np.isnan(codes)
        cells = codes[seen].astype(np.intp) * k + labels[seen]
        return Crosstab(counts, np.bincount(cells, weights[seen], len(levels) * k).reshape(-1, k))

    def merge(self, other: "Crosstab") -> "Crosstab":
        """The weights in both sets of rows."""
        counts = self.counts.merge(other.counts)
        return Crosstab(counts, self._by(_tracked(counts)) + other._by(_tracked(counts)))

    def shares(self) -> tuple[list[Level], np.ndarray]:
        """The levels, with rare ones pooled, and their (K, m) shares of the cells with a value."""
        levels = self.counts.levels()
        table = self._by(Levels(levels.values, pooled=True))
        with np.errstate(invalid="ignore"):
            return levels.labels, (table[: len(levels)] / table.sum(axis=0)).T

    def _by(self, levels: Levels) -> np.ndarray:
        table = np.zeros((len(levels), self.table.shape[1]))
        codes = [*map(levels.code, self.counts.spellings.values()), len(levels) - 1]
        np.add.at(table, np.array(codes, np.intp), self.table)
        return table


@dataclass(frozen=True)
class Profile:
    """The rows of K clusters."""

    sizes: np.ndarray  #: (K,)
    moments: Moments  #: of each numeric column's values
    crosstabs: Mapping[str, Crosstab]

    def merge(self, other: "Profile") -> "Profile":
        """The profile of both sets of rows."""
        crosstabs = {name: item.merge(other.crosstabs[name]) for name, item in self.crosstabs.items()}
        return Profile(self.sizes + other.sizes, self.moments.merge(other.moments), crosstabs)


def _tracked(counts: LevelCounts) -> Levels:
    return Levels(tuple(counts.spellings.values()), pooled=True)
