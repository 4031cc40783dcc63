"""Each column's least and greatest value."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Extremes:
    """Gaps do not count, and a column with nothing else has NaN."""

    least: np.ndarray  #: (d,)
    greatest: np.ndarray  #: (d,)

    @staticmethod
    def of(block: np.ndarray) -> "Extremes":
        """Of at least one row."""
        return Extremes(np.fmin.reduce(block).astype(np.float64), np.fmax.reduce(block).astype(np.float64))

    def merge(self, other: "Extremes") -> "Extremes":
        """The extremes of both sets of rows."""
        return Extremes(np.fmin(self.least, other.least), np.fmax(self.greatest, other.greatest))

    @property
    def ranges(self) -> np.ndarray:
        """(d,)"""
        return self.greatest - self.least
