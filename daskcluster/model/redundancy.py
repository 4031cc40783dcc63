"""Columns that are constant or follow from others, and that a mixture is therefore fitted without.

In such a direction every row lies at the centre of every component. That would make tails look heavy, hide
noise, and charge the criteria for parameters that nothing estimates.
"""

from dataclasses import dataclass

import numpy as np

from daskcluster.model.records import Floats, Integers, Record


@dataclass(frozen=True, eq=False)
class Redundancy(Record):
    """Each derived column is a constant plus a weighted sum of some free columns, its sources."""

    derived: Integers  #: (m,) places among the numeric columns
    sources: Integers  #: (s,) likewise
    slopes: Floats  #: (m, s)
    intercepts: Floats  #: (m,)
    slack: Floats  #: (m,) the nominal variance about that sum, which keeps covariances invertible

    def take(self, relations: np.ndarray) -> "Redundancy":
        """Return the redundancy of some of the derived columns."""
        used = self.slopes[relations].any(axis=0)
        own = self.slopes[relations][:, used], self.intercepts[relations], self.slack[relations]
        return Redundancy(self.derived[relations], self.sources[used], *own)

    def free(self, width: int) -> np.ndarray:
        """Return the places of the other columns, among `width` of them."""
        return np.delete(np.arange(width), self.derived)

    def implied(self, block: np.ndarray) -> np.ndarray:
        """Return the (n, m) values that the rows' sources give the derived columns; NaN where one lacks."""
        gaps = np.isnan(sources := block[:, self.sources])
        values = self.intercepts + np.where(gaps, 0, sources) @ self.slopes.T
        return np.where(gaps @ (self.slopes.T != 0), np.nan, values) if gaps.any() else values

    def narrow(self, block: np.ndarray) -> np.ndarray:
        """Return the free columns. A gap that a derived column settles is filled, so that nothing is lost."""
        if np.isnan(block[:, self.sources]).any():
            block = block.copy()
            for j in np.flatnonzero(self.slopes.any(axis=1)):
                places, slopes = self.sources[self.slopes[j] != 0], self.slopes[j, self.slopes[j] != 0]
                gaps = np.isnan(block[:, places])
                rows, lacking = np.nonzero(gaps & (gaps.sum(axis=1, keepdims=True) == 1))
                others = self.intercepts[j] + np.nan_to_num(block[np.ix_(rows, places)]) @ slopes
                block[rows, places[lacking]] = (block[rows, self.derived[j]] - others) / slopes[lacking]
        return np.delete(block, self.derived, axis=1)

    def widen(self, rows: np.ndarray) -> np.ndarray:
        """Return rows of the free columns with the derived ones put back."""
        block = self.spaced(rows)
        block[:, self.derived] = self.implied(block)
        return block

    def spaced(self, values: np.ndarray) -> np.ndarray:
        """Return an array with the free columns on its second axis, and zeros for the derived ones."""
        return np.insert(values, self.derived - np.arange(len(self.derived)), 0, axis=1).astype(np.float64)
