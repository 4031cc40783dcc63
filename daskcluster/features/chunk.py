"""Encoded rows, and what the first pass learns about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from daskcluster.kernels.moments import Moments


@dataclass(frozen=True)
class Chunk:
    """The usable rows of some consecutive input: of positive weight, and complete unless gaps are kept."""

    values: np.ndarray  #: (n, d); never empty in a pass
    weights: np.ndarray | None  #: (n,), or None when all are one
    start: int = 0  #: the input's row number at which the chunk begins
    skipped: np.ndarray | None = None  #: for each row left out, how many usable rows precede it

    @staticmethod
    def join(chunks: Sequence["Chunk"]) -> "Chunk":
        """Consecutive chunks as one."""
        if len(chunks) == 1:
            return chunks[0]
        befores = accumulate((len(chunk.values) for chunk in chunks), initial=0)
        skipped = [c.skipped + n for c, n in zip(chunks, befores, strict=False) if c.skipped is not None]
        weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
        return Chunk(
            np.concatenate([chunk.values for chunk in chunks]),
            np.concatenate(weights) if weights else None,
            chunks[0].start,
            np.concatenate(skipped) if skipped else None,
        )

    def between(self, start: int, stop: int) -> "Chunk":
        """The values of the chunk's input rows from `start` to before `stop`, numbered from there."""
        skipped = np.empty(0, np.intp) if self.skipped is None else self.skipped
        low, high = np.searchsorted(skipped + np.arange(len(skipped)), [start, stop])
        return Chunk(self.values[start - low : stop - high], None, 0, skipped[low:high] - (start - low))

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """The input's row numbers, counting dropped rows too, of the rows at `positions`."""
        before = 0 if self.skipped is None else np.searchsorted(self.skipped, positions, side="right")
        return self.start + positions + before


@dataclass(frozen=True)
class ColumnStatistics:
    """Counts, and the encoded columns' weighted means and variances over the usable rows."""

    n_input: int
    n_rows: int  #: usable
    n_dropped: int  #: for missing values
    total_weight: float  #: the number of rows, counting each as often as its weight says
    log_jacobian: float  #: of the transforms, summed
    gaps: np.ndarray  #: (d,) missing values in each column of the input
    moments: Moments  #: one group, with a count for each column
    n_incomplete: int = 0  #: usable rows with a gap

    @staticmethod
    def empty(n_columns: int) -> "ColumnStatistics":
        """The statistics of no rows."""
        return ColumnStatistics(
            0, 0, 0, 0.0, 0.0, np.zeros(n_columns, np.int64), Moments(*np.zeros((3, 1, n_columns)))
        )

    def merge(self, other: "ColumnStatistics") -> "ColumnStatistics":
        """The statistics of both sets of rows."""
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if name != "moments"}
        # Squares that overflow are reported by column once the pass is over.
        with np.errstate(over="ignore", invalid="ignore"):
            return ColumnStatistics(**sums, moments=self.moments.merge(other.moments))

    @property
    def mean(self) -> np.ndarray:
        """(d,)"""
        return self.moments.means[0]

    @property
    def deviation(self) -> np.ndarray:
        """(d,) standard deviations, cut to 40 bits so that the order of summation does not show."""
        mantissa, exponent = np.frexp(np.sqrt(np.maximum(self.moments.covariances[0], 0)))
        return np.ldexp(np.round(mantissa * 2.0**40), exponent - 40)
