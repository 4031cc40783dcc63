"""Finding where the bulk of each column lies, and how quickly its tails thin out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskcluster.model.yardstick import Margins, standardised

#: No stored figure rests on fewer rows than this.
FEWEST = 5
# A tail is followed outwards through the points beyond which these shares of the rows lie.
_DEPTHS = np.array([0.5, 0.25, 0.1, 0.04, 0.016])
# It ends where it would grow longer by more than this factor, since what lies further out stands apart.
_LEAP = 4.0
# No tail is shorter than this many spreads, however sharply the bulk ends, or than a step between values.
_SHORTEST_TAIL = 0.25
# The outer tenths of a Gaussian are this many deviations apart.
_TENTHS_APART = 2.563


@dataclass(frozen=True)
class _Sorted:
    """Each column's values in ascending order, and then its gaps."""

    values: np.ndarray  #: (d, n)
    sums: np.ndarray | None  #: (d, n) the weight up to each, or None where all rows weigh the same
    counts: np.ndarray  #: (d, 1) of values

    @staticmethod
    def of(numbers: np.ndarray, weights: np.ndarray) -> _Sorted:
        columns = np.ascontiguousarray(numbers.T)
        counts = (~np.isnan(columns)).sum(axis=1, keepdims=True)
        if (weights == weights[0]).all():
            return _Sorted(np.sort(columns, axis=1), None, counts)
        order = columns.argsort(axis=1)
        values = np.take_along_axis(columns, order, axis=1)
        return _Sorted(values, (weights[order] * ~np.isnan(values)).cumsum(axis=1), counts)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Return the (m, d) quantiles, or zeros for a column of too few values.

        Each is the mean of a few neighbours in the order, without the two at either end, so it shows no row.
        """
        if self.sums is None:
            places = (self.counts * shares).astype(np.intp)
        else:
            places = (self.sums[:, None] <= (self.sums[:, -1:] * shares)[:, :, None]).sum(axis=2)
        half, last = FEWEST // 2, np.maximum(self.counts - 1, 0)
        margin = np.minimum(2 * half, last // 2)
        near = np.clip(places, margin, last - margin)[:, :, None] + np.arange(-half, half + 1)
        found = self.values[np.arange(len(near))[:, None, None], np.clip(near, 0, last[:, :, None])]
        # Averaging offsets keeps exact a value that all the neighbours share.
        means = found[:, :, half] + (found - found[:, :, half, None]).mean(axis=2)
        return np.where(self.counts >= FEWEST, means, 0).T

    def steps(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the (d,) mean distance between successive distinct values from `low` to `high`."""
        before, after = self.values[:, :-1], self.values[:, 1:]
        rises = (after > before) & (after > low[:, None]) & (before < high[:, None])
        return (high - low) / np.maximum(rises.sum(axis=1), 1)


def learn_margins(numbers: np.ndarray, weights: np.ndarray) -> tuple[Margins, np.ndarray]:
    """Return the margins of the numeric columns, and the (d,) standardised steps between their values."""
    columns = _Sorted.of(numbers, weights)
    marks = columns.quantiles(np.r_[_DEPTHS, 1 - _DEPTHS])
    lower, upper = np.split(marks, 2)
    centres, spreads = lower[0], (upper[2] - lower[2]) / _TENTHS_APART
    steps = columns.steps(lower[2], upper[2])
    if (crowded := lower[1] == upper[1]).any():
        # Where most rows share one value, the usual distance of the others from it serves as both.
        offsets = np.abs(numbers[:, crowded] - centres[crowded])
        others = _Sorted.of(np.where(offsets > 0, offsets, np.nan), weights)
        spreads[crowded] = steps[crowded] = others.quantiles(_DEPTHS[:1])[0]
    steps = np.divide(steps, spreads, out=np.ones(len(steps)), where=spreads > 0)
    marks, shortest = standardised(marks, centres, spreads), np.maximum(_SHORTEST_TAIL, steps)
    (low, below), (high, above) = (
        _tail(np.abs(side), shortest, columns.counts[:, 0]) for side in np.split(marks, 2)
    )
    fences, tails = np.array([-low, high]), np.array([below, above])
    return Margins(centres=centres, spreads=spreads, fences=fences, tails=tails), steps


def _tail(marks: np.ndarray, shortest: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (d,) fences and tail lengths on one side, from the distances to its marks at `_DEPTHS`."""
    nats, each = -np.log(_DEPTHS), np.arange(marks.shape[1])
    lengths = np.maximum(np.diff(marks, axis=0) / np.diff(nats)[:, None], shortest)
    goes_on = (lengths[2:] <= _LEAP * lengths[1:-1]) & (counts * _DEPTHS[3:, None] >= FEWEST)
    last = 2 + np.logical_and.accumulate(goes_on).sum(axis=0)
    length = (marks[last, each] - marks[last - 2, each]) / (nats[last] - nats[last - 2])
    return marks[last, each], np.maximum(length, shortest)
