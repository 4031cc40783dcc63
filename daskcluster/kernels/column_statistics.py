"""Statistics of single columns: moments, extremes, how finely they are recorded, and common values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.kernels.compiling import kernel, reads, routine, writes
from daskcluster.kernels.moments import Moments
from daskcluster.kernels.simd import fill_panel, load_panel, panel_lanes, total
from daskcluster.kernels.tiles import load_tile, workspace

_TILE_ROWS, _TILE_COLUMNS = 256, 8
#: Values this close, relative to their size, differ by floating-point rounding alone.
SAME = 8 * np.finfo(np.float64).eps
# A value that fills this share of its column is a spike.
_COMMON = 0.05


def column_moments(block: np.ndarray, weights: np.ndarray | None) -> Moments:
    """Return the moments of all rows as one group. A NaN, an infinity or an overflow spreads to them."""
    d = block.shape[1]
    if not len(block):
        return Moments(np.zeros(1), np.zeros((1, d)), np.zeros((1, d)))
    # A median of a few rows is a centre near enough to square about, and exact for a constant.
    few = np.sort(block[:: max(1, len(block) // 15)], axis=0)
    centre, sums = few[None, len(few) // 2].astype(np.float64), np.zeros((2, d))
    weights = np.empty(0) if weights is None else np.ascontiguousarray(weights)
    _sum_columns(block, weights, centre, workspace(1 + _TILE_COLUMNS, _TILE_ROWS, np.float64), sums)
    with np.errstate(over="ignore", invalid="ignore"):
        count = weights.sum() if len(weights) else float(len(block))
        return Moments.about(centre, np.array([count]), sums[:1], sums[1:])


@routine
def _clear(lines: Any, line: int, start: int) -> None:
    for t in range(start, lines.shape[1]):
        lines[line, t] = 0.0


@kernel(lambda _: (reads(1), reads(2), writes(2), writes(2)))
def _sum_columns(block: Any, weights: Any, centre: Any, work: Any, sums: Any) -> None:
    """Add the weighted offsets from `centre`, and their squares, to `sums` (2, d).

    `work` has a line of weights, and then one for each of a few columns.
    """
    tile, step = work[1:], panel_lanes(work)
    for start in range(0, len(block), _TILE_ROWS):
        n_rows = min(_TILE_ROWS, len(block) - start)
        for t in range(n_rows if len(weights) or not start else 0):
            work[0, t] = weights[np.uintp(start + t)] if len(weights) else 1.0
        _clear(work, 0, n_rows)
        for base in range(0, block.shape[1], len(tile)):
            columns = block[:, base : base + len(tile)]
            load_tile(columns, start, n_rows, tile, centre[0, base:])
            for j in range(columns.shape[1]):
                _clear(tile, j, n_rows)
                first = second = fill_panel(work, 0.0)
                for t in range(0, n_rows, step):
                    offsets = load_panel(tile, j, t)
                    weighted = offsets * load_panel(work, 0, t)
                    first, second = first + weighted, second + weighted * offsets
                sums[0, base + j] += total(first)
                sums[1, base + j] += total(second)


@dataclass(frozen=True)
class Extremes:
    """Each column's least and greatest value. Gaps do not count, and a column of gaps alone has NaN."""

    least: np.ndarray  #: (d,)
    greatest: np.ndarray  #: (d,)

    @staticmethod
    def of(block: np.ndarray) -> "Extremes":
        """Return the extremes of a block that has at least one row."""
        return Extremes(np.fmin.reduce(block).astype(np.float64), np.fmax.reduce(block).astype(np.float64))

    def merge(self, other: "Extremes") -> "Extremes":
        """Return the extremes of both sets of rows."""
        return Extremes(np.fmin(self.least, other.least), np.fmax(self.greatest, other.greatest))

    @property
    def ranges(self) -> np.ndarray:
        return self.greatest - self.least


def column_steps(values: np.ndarray, weights: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return the (d,) distance between neighbouring values, from a sample (n, d) with `deviation`.

    Where most rows repeat a value, the column is rounded and its step is the usual gap. Elsewhere it is
    one of the smallest gaps, so that it binds no real cluster. A constant has no step of its own, and any
    serves; the widest column's deviation follows the data's units.
    """
    steps = np.where(deviation > 0, deviation, deviation.max(initial=0) or 1.0)
    n_rows = max(len(values), weights.sum())
    n_seen = n_rows * (1 - np.isnan(values).mean(axis=0))
    for j, column in enumerate(np.sort(values.T, axis=1)):
        gaps = np.diff(column)
        gaps = np.sort(gaps[gaps > SAME * np.abs(column[1:])])
        if len(gaps):
            rounded = 2 * len(gaps) < n_seen[j]
            steps[j] = gaps[(len(gaps) - 1) // (2 if rounded else 20)]
    return steps


def grid_excess(variances: np.ndarray) -> np.ndarray:
    """Return the log of a normal density's sum over the integers, if its mean is one of them.

    Probabilities would sum to one, so this bounds what each row gains from rounding alone.
    """
    wide = 1 + 2 * np.exp(-2 * np.pi**2 * variances) + 2 * np.exp(-8 * np.pi**2 * variances)
    return np.log(np.maximum(wide, 1 / np.sqrt(2 * np.pi * variances)))


def spikes(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (3, d) each column's commonest value, its share and its reach, or zeros unless it is common.

    A value's excess is its number of rows less three times that of the nearest other value. Its reach is the
    distance within which lie half as many other rows as the excess, or at most half of all the others.
    """
    found = np.zeros((3, values.shape[1]))
    for j, column in enumerate(values.T):
        seen = ~np.isnan(column)
        points, places = np.unique(column[seen], return_inverse=True)
        counts = np.bincount(places, weights[seen])
        if len(points) > 1 and counts.max() > max(_COMMON * counts.sum(), 3 * np.median(weights)):
            top, shares = counts.argmax(), counts / counts.sum()
            distances = np.abs(points - points[top])
            others = np.argsort(distances, kind="stable")[1:]
            excess = min(shares[top] - 3 * shares[others[0]], 1 - shares[top])
            last = np.searchsorted(shares[others].cumsum(), excess / 2)
            found[:, j] = points[top], shares[top], distances[others[min(last, len(others) - 1)]]
    return found
