"""What the first pass learns about the rows while it reads them."""

from dataclasses import dataclass

import numpy as np

from daskcluster.numerics.moments import Moments


@dataclass(frozen=True)
class Survey:
    """Counts, and the columns' weighted means and variances over the usable rows."""

    n_input: int
    n_rows: int  #: usable: complete and of positive weight
    n_dropped: int  #: for missing values
    gaps: np.ndarray  #: (d,) missing values in each column
    moments: Moments  #: one group, by column

    @staticmethod
    def empty(n_columns: int) -> "Survey":
        """The survey of no rows."""
        moments = Moments(np.zeros(1), np.zeros((1, n_columns)), np.zeros((1, n_columns)))
        return Survey(0, 0, 0, np.zeros(n_columns, np.int64), moments)

    def merge(self, other: "Survey") -> "Survey":
        """The survey of both sets of rows."""
        # Squares that overflow are reported by column once the pass is over.
        with np.errstate(over="ignore", invalid="ignore"):
            moments = self.moments.merge(other.moments)
        counts = (self.n_input + other.n_input, self.n_rows + other.n_rows, self.n_dropped + other.n_dropped)
        return Survey(*counts, self.gaps + other.gaps, moments)

    @property
    def total_weight(self) -> float:
        """The number of rows, counting each as often as its weight says."""
        return float(self.moments.counts[0])

    @property
    def mean(self) -> np.ndarray:
        """(d,)"""
        return self.moments.means[0]

    @property
    def deviation(self) -> np.ndarray:
        """(d,) standard deviations, cut to 40 bits so that the order of summation does not show."""
        mantissa, exponent = np.frexp(np.sqrt(np.maximum(self.moments.covariances[0], 0)))
        return np.ldexp(np.round(mantissa * 2.0**40), exponent - 40)
