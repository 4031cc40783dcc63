"""The description of a table's ordinary rows, against which each cell of any row gets its surprise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.model.records import Floats, Integers, Record
from daskcluster.model.sparse import unpacked

# Standardised values are drawn in beyond about this size, so that one cell cannot make its others look odd.
_REACH = 3.0
# The degrees of freedom of a group's Student-t distribution.
_DEGREES = 8.0
# A cell that lies t lengths of the tail beyond its fence costs price × ln(1 + (t / bend)²) nats. That is
# little for a cell that the tail could have given, and outweighs a whole row for a gross error.
_TAIL_PRICE, _TAIL_BEND = 60.0, 10.0
# The sum of independent parts varies with the root of their number, and that of equal ones with the number.
_GAP_POWER = 0.6
# In a column that had one value, any other counts as this many spreads away.
_NOVEL = 10.0
# Standardised values are cut off here, so that their squares are finite.
_LARGEST = 1e140
# Rows are judged in slices whose arrays hold about this many values, which fit a processor's cache.
_SLICE_VALUES = 2**16


@dataclass(frozen=True, kw_only=True, eq=False)
class Margins(Record):
    """Where the bulk of each numeric column lies."""

    centres: Floats  #: (d,)
    spreads: Floats  #: (d,) zero for a column that has one value in all but a few rows
    fences: Floats  #: (2, d) the standardised values at which the lower and the upper tail begin
    tails: Floats  #: (2, d) the standardised length over which each tail thins by the factor e

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        return standardised(numbers, self.centres, self.spreads)

    def surprises(self, values: np.ndarray) -> np.ndarray:
        """Return the (n, d) cost of standardised values for lying beyond their column's fences."""
        below, above = (self.fences[0] - values) / self.tails[0], (values - self.fences[1]) / self.tails[1]
        excess = np.fmax(np.maximum(below, above), 0)
        return _TAIL_PRICE * np.log1p((excess / _TAIL_BEND) ** 2)


def standardised(numbers: np.ndarray, centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return each number's offset from its column's centre, in spreads."""
    with np.errstate(over="ignore"):
        values = (numbers - centres) / np.where(spreads > 0, spreads, 1.0)
    if (constant := spreads == 0).any():
        # A constant may come back in single precision.
        same = np.isclose(numbers[:, constant], centres[constant], rtol=1e-6, atol=0)
        values[:, constant] = np.where(same, 0, _NOVEL * np.sign(values[:, constant]))
    return np.clip(values, -_LARGEST, _LARGEST, out=values)


def drawn_in(values: np.ndarray) -> np.ndarray:
    """Return standardised values with the far ones brought nearer, in the same order."""
    return _REACH * np.arcsinh(values / _REACH)


@dataclass(frozen=True, kw_only=True, eq=False)
class Groups(Record):
    """G large groups of rows, each a factor model of the numbers times independent levels.

    In units of a group's `deviations`, its covariance is I + W Wᵀ for the `loadings` W.
    """

    means: Floats  #: (G, d)
    deviations: Floats  #: (G, d)
    loadings: dict[str, Any]  #: (G, rank, d) `packed`
    costs: Floats  #: (G, d) what any number costs in a group, for the group's size and width
    level_costs: Floats  #: (G, levels) of all categorical columns side by side
    n_levels: Integers  #: of each categorical column

    def surprises(self, points: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the (n, columns) cost of each row's cells in the group that suits the row best.

        A number's part in the squared Mahalanobis distance is its Shapley value (Mayrhofer and Filzmoser,
        2023, Multivariate outlier explanations using Shapley values and Mahalanobis distances).
        """
        gaps = np.isnan(points)
        seen, n_seen = 1.0 - gaps, points.shape[1] - gaps.sum(axis=1)
        offsets = np.where(gaps, 0, points) - self.means[:, None]
        offsets *= 1 / self.deviations[:, None]
        if gaps.any():
            offsets *= seen
        factors = offsets @ self._readers
        self._allow_for_gaps(factors, gaps)
        residuals = np.subtract(offsets, explained := factors @ self._loadings, out=explained)
        squares = np.maximum(np.einsum("gnd,gnd->gn", offsets, residuals), 1e-300)
        costs = (_DEGREES + n_seen) / 2 * np.log1p(squares / _DEGREES)

        cells = np.where(np.isnan(codes), -1, codes + self.n_levels.cumsum() - self.n_levels).astype(np.intp)
        level_costs = np.hstack([self.level_costs, np.zeros((len(self.means), 1))])[:, cells]
        totals = costs + self.costs @ seen.T + level_costs.sum(axis=2)
        own = (best := totals.argmin(axis=0)), np.arange(len(points))
        # The cost of an average distance is taken off, as it does not grow in step with the number of values.
        average = (_DEGREES + n_seen) / 2 * np.log1p(n_seen / _DEGREES) / np.maximum(n_seen, 1)
        numbers = offsets[own] * residuals[own] * (costs[own] / squares[own])[:, None]
        numbers += (self.costs[best] - average[:, None]) * seen
        # The other groups add to the row's density too, which all its values share evenly.
        support, known = np.log(np.exp(totals[own] - totals).sum(axis=0)), np.hstack([seen, cells >= 0])
        return np.hstack([numbers, level_costs[own]]) - known * (support / known.sum(axis=1))[:, None]

    def with_levels(self, n_levels: tuple[int, ...]) -> Groups:
        """Return the groups with more levels in each column, which cost as much as its rarest one does."""
        if tuple(self.n_levels) == n_levels:
            return self
        tables = np.split(self.level_costs, self.n_levels.cumsum()[:-1], axis=1)
        widened = [
            np.c_[table, np.tile(table.max(axis=1, keepdims=True), n - table.shape[1])]
            for table, n in zip(tables, n_levels, strict=True)
        ]
        return self.changed(level_costs=np.hstack(widened), n_levels=n_levels)

    def _allow_for_gaps(self, factors: np.ndarray, gaps: np.ndarray) -> None:
        """Turn the (G, n, rank) factors of rows with zeros in their gaps into those given their values."""
        counts, rank = gaps.sum(axis=1), factors.shape[2]
        for m in np.unique(counts[counts > 0]) if rank else ():
            rows = np.flatnonzero(counts == m)
            places = gaps[rows].nonzero()[1].reshape(-1, m)
            readers, loadings = self._readers[:, places], self._loadings.swapaxes(1, 2)[:, places]
            start, back = factors[:, rows, :, None], readers.swapaxes(2, 3)
            # By Woodbury's identity, the smaller of two systems will do.
            if m < rank:
                found = start + back @ np.linalg.solve(np.eye(m) - loadings @ back, loadings @ start)
            else:
                found = np.linalg.solve(np.eye(rank) - back @ loadings, start)
            factors[:, rows] = found[..., 0]

    @cached_property
    def _loadings(self) -> np.ndarray:
        return unpacked(self.loadings).astype(np.float64)

    @cached_property
    def _readers(self) -> np.ndarray:
        """The (G, d, rank) maps from a complete row's offsets to its expected factors."""
        loadings = self._loadings
        matrices = loadings @ loadings.swapaxes(1, 2) + np.eye(loadings.shape[1])
        return np.linalg.solve(matrices, loadings).swapaxes(1, 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Yardstick(Record):
    """A cell is surprising for lying far out in its column, and for not suiting the rest of its row."""

    margins: Margins
    groups: Groups
    usual: Floats  #: (columns,) the surprise of an ordinary cell
    #: (2, columns) what gives rows the usual oddness if they lack only that column, and if they have only it
    gap_shifts: Floats | None = None

    def surprises(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, columns) surprise of each cell in nats, which is zero for a gap."""
        d, surprises = len(self.margins.centres), np.empty(rows.shape)
        step = max(64, _SLICE_VALUES // (rows.shape[1] * len(self.groups.means)))
        for start in range(0, len(rows), step):
            some = slice(start, start + step)
            values = self.margins.standardised(np.ascontiguousarray(rows[some, :d]))
            surprises[some] = self.groups.surprises(drawn_in(values), rows[some, d:])
            surprises[some, :d] += self.margins.surprises(values)
        return surprises

    def parts(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, columns) parts of the rows' oddness."""
        return self.parts_of(self.surprises(rows), ~np.isnan(rows))

    def parts_of(self, surprises: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Return the parts of rows that have these surprises, in the cells that are `seen`."""
        parts = beyond_usual(surprises, self.usual, seen)
        if self.gap_shifts is None or seen.all():
            return parts
        # Single gaps add up. What a lone value needs beyond that comes in with the pairs of gaps.
        (lacking, alone), d, n_seen = self.gap_shifts, seen.shape[1], seen.sum(axis=1)
        pairs = (d - n_seen) * (d - n_seen - 1) / max(1, (d - 1) * (d - 2))
        shifts = ~seen @ lacking + pairs * (seen @ (alone - lacking.sum() + lacking)) / n_seen**2
        return parts + seen * (shifts / n_seen)[:, None]


def beyond_usual(surprises: np.ndarray, usual: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the surprises less the usual ones, so scaled that their sum varies alike whatever the gaps."""
    return (surprises - usual) * seen / seen.mean(axis=1, keepdims=True) ** _GAP_POWER
