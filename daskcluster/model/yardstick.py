"""The description of a table's ordinary rows, against which each cell of any row gets its surprise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.model.records import Floats, Integers, Record

#: Standardised values are drawn in beyond about this size, so that one cell cannot make its others look odd.
REACH = 3.0
#: The degrees of freedom of a group's Student-t distribution.
DEGREES = 8.0
# A cell beyond a fence costs this many nats for each length of the tail, up to about so many lengths.
_TAIL_PRICE, _TAIL_REACH = 6.0, 10.0
# In a column that had one value, any other counts as this many spreads away.
_NOVEL = 10.0
_LARGEST = 1e150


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
        return _TAIL_PRICE * _TAIL_REACH * np.log1p((excess / _TAIL_REACH * _SHARP) ** _POWER)


_SHARP, _POWER = 1.0, 2


def standardised(numbers: np.ndarray, centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return each number's offset from its column's centre, in spreads."""
    with np.errstate(over="ignore"):
        values = (numbers - centres) / np.where(spreads > 0, spreads, 1.0)
    if (constant := spreads == 0).any():
        # A constant may come back in single precision.
        same = np.isclose(numbers[:, constant], centres[constant], rtol=1e-6, atol=0)
        values[:, constant] = np.where(same, 0, _NOVEL * np.sign(values[:, constant]))
    return np.clip(values, -_LARGEST / 1e10, _LARGEST / 1e10, out=values)


def drawn_in(values: np.ndarray) -> np.ndarray:
    return REACH * np.arcsinh(values / REACH)


@dataclass(frozen=True, kw_only=True, eq=False)
class Groups(Record):
    """G large groups of rows, each a factor model of the numbers times independent levels.

    In units of a group's `deviations`, its covariance is I + W Wᵀ for the `loadings` W.
    """

    means: Floats  #: (G, d)
    deviations: Floats  #: (G, d)
    loadings: Floats  #: (G, rank, d)
    costs: Floats  #: (G, d) what any number costs in a group, for the group's size and width
    level_costs: Floats  #: (G, levels) of all categorical columns side by side
    n_levels: Integers  #: of each categorical column

    def surprises(self, points: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cheapest group (n,), and the (n, columns) cost of its cells there.

        A number's part in the squared Mahalanobis distance is its Shapley value (Mayrhofer and Filzmoser,
        2023, Multivariate outlier explanations using Shapley values and Mahalanobis distances).
        """
        seen = ~np.isnan(points)
        gapped, n_seen = np.flatnonzero(~seen.all(axis=1)), seen.sum(axis=1)
        cells = np.where(np.isnan(codes), -1, codes + self.n_levels.cumsum() - self.n_levels).astype(np.intp)
        level_costs = np.pad(self.level_costs, ((0, 0), (0, 1)))[:, cells]
        offsets = (points - self.means[:, None]) / self.deviations[:, None]
        if len(gapped):
            offsets[:, ~seen] = 0
        factors = offsets @ self._readers
        if len(gapped) and factors.shape[2]:
            factors[:, gapped] = self._factors(offsets[:, gapped], seen[gapped])
        squares = offsets * (offsets - factors @ self._loadings)
        distances = np.maximum(squares @ np.ones(points.shape[1]), 1e-300)
        costs = (DEGREES + n_seen) / 2 * np.log1p(distances / DEGREES)
        best = (costs + self.costs @ seen.T + level_costs.sum(axis=2)).argmin(axis=0)
        own = best, np.arange(len(best))
        # The cost of an average distance is taken off, as it does not grow in step with the number of values.
        average = (DEGREES + n_seen) / 2 * np.log1p(n_seen / DEGREES) / np.maximum(n_seen, 1)
        numbers = squares[own] * (costs[own] / distances[own])[:, None]
        numbers += (self.costs[best] - average[:, None]) * seen
        return best, np.hstack([numbers, level_costs[own]])

    def _factors(self, offsets: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Return the (G, n, rank) expected factors of rows with gaps, given the values that they have."""
        factors, rank = offsets @ self._loadings.swapaxes(1, 2), self._loadings.shape[1]
        for own, loadings in zip(factors, self._loadings, strict=True):
            products = (loadings[:, None] * loadings).reshape(rank**2, -1)
            matrices = (seen @ products.T).reshape(-1, rank, rank) + np.eye(rank)
            own[:] = np.linalg.solve(matrices, own[:, :, None])[:, :, 0]
        return factors

    @cached_property
    def _loadings(self) -> np.ndarray:
        """The loadings in their shape, which JSON forgets where there are none."""
        g, d = self.means.shape
        return self.loadings.reshape(g, self.loadings.size // max(1, g * d), d)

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

    def surprises(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, columns) surprise of each cell in nats, which is zero for a gap."""
        d = len(self.margins.centres)
        values = self.margins.standardised(rows[:, :d])
        surprises = self.groups.surprises(drawn_in(values), rows[:, d:])[1]
        surprises[:, :d] += self.margins.surprises(values)
        return surprises

    def parts(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, columns) parts of the rows' oddness."""
        return beyond_usual(self.surprises(rows), self.usual, ~np.isnan(rows))


def beyond_usual(surprises: np.ndarray, usual: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the surprises less the usual ones, so scaled that their sum varies alike whatever the gaps."""
    return (surprises - usual) * seen / seen.mean(axis=1, keepdims=True) ** _GP
_GP=.5
