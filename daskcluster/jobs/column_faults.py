"""Faults in how a night's table was put together, found by comparing its rows with an earlier fit's.

Drift moves clusters, adds them and takes them away. Each test here looks for the mark that one fault leaves
and that drift does not, so that a large change alone is never taken for a fault.
"""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from daskcluster.features.baseline import (
    LEAST_ROWS,
    LINKED_SHARE,
    Baseline,
    Cells,
    chance,
    dependences,
    level_shares,
)
from daskcluster.features.units import unit_changes

if TYPE_CHECKING:
    from daskcluster.store.result import FitResult

# Columns are copies where they are equal in this share of the rows, and were not if it was below the second.
_COPIED, _ALIKE = 0.99, 0.9
# A cluster that comes or goes changes a dependence by up to this many times the change in its columns.
_BY_DRIFT = 3.5
# A bad join leaves less than this share of a dependence.
_LEFT = 1 / 3
# A column's levels have been replaced where more than this share of its cells has new ones.
_REPLACED = 0.75
# A value that was already a third as frequent is one of a few that the column has, and no filler.
_FILLER_GROWTH = 3


def measure(result: FitResult, previous: FitResult) -> dict[str, Any]:
    """Return the gate's figures for the columns that both fits have. A fault that is absent has none."""
    before, now = Baseline.restore(previous.provenance), Baseline.restore(result.provenance)
    if result.sample is None or min(before.n_rows, now.n_rows) < LEAST_ROWS:
        return {}
    cells = Cells.of(result.schema, result.sample.values, result.sample.weights)
    comparison = _Comparison(previous, before, cells, now)
    faults = {
        "swapped_columns": comparison.swapped(),
        "copied_columns": comparison.copied(),
        "misjoined_columns": comparison.misjoined(),
        "recoded_columns": comparison.recoded(),
    }
    return (
        {name: found for name, found in faults.items() if found} | comparison.repeats() | comparison.units()
    )


class _Comparison:
    def __init__(self, previous: FitResult, before: Baseline, cells: Cells, now: Baseline) -> None:
        self.before, self.now, self.cells = before, now, cells
        self.chance = chance(before.n_rows, now.n_rows)
        self.numeric = [name for name in before.marginals if name in now.marginals]
        self.levels = {
            name: levels
            for name, levels in previous.schema.categorical.items()
            if name in cells.schema.categorical and name in before.columns and len(cells.column(name))
        }
        self.shares = level_shares(previous.schema, previous.tables["components"])
        self.values = {name: cells.column(name) for name in (*self.numeric, *self.levels)}
        self.change = {name: self.distance(name, name) for name in self.values}

    def distance(self, name: str, earlier: str) -> float:
        """Return how far, from 0 to 1, a column's distribution is from that which the `earlier` one had."""
        if (name in self.levels) != (earlier in self.levels):
            return 1.0
        if name in self.levels:
            return float(1 - np.minimum(self._as_levels_of(name, earlier), self.shares[earlier]).sum())
        return self.values[name].distance(np.array(self.before.marginals[earlier].quantiles))

    def swapped(self) -> list[str]:
        """Return the pairs of columns of which each has changed, and is now far more like the other was."""
        changed = [name for name, change in self.change.items() if change > self.chance]
        return [
            f"{one} and {other}"
            for one, other in combinations(changed, 2)
            if self.distance(one, other) < self.change[one] / 2
            if self.distance(other, one) < self.change[other] / 2
        ]

    def copied(self) -> list[str]:
        """Return the pairs of columns that have become equal."""
        alike = {name for link in self.before.links if link.equal >= _ALIKE for name in link.columns}
        return [
            " and ".join(link.columns)
            for link in self.now.links
            if link.equal >= _COPIED and self.values.keys() >= set(link.columns)
            if not alike.issuperset(link.columns)
        ]

    def misjoined(self) -> list[str]:
        """Return the pairs that are no longer dependent, even by way of others, though each is as it was."""
        if not (links := [link for link in self.before.links if self.values.keys() >= set(link.columns)]):
            return []
        names = list(self.values)
        # A value that has only become rarer must still count.
        strengths, found = dependences(self.cells, names, LINKED_SHARE / 5), []
        for link in links:
            one, other = map(names.index, link.columns)
            drift = max(self.change[name] for name in link.columns) - self.chance / 2
            # A column that has lost its rarer values can show no more dependence than it has on itself.
            possible = min(link.dependence, strengths[one, one], strengths[other, other])
            if possible - strengths[one, other] < max(2 * self.chance, _BY_DRIFT * drift):
                continue
            sides = connected_components(
                strengths > max(_LEFT * link.dependence, self.chance), directed=False
            )[1]
            if sides[one] != sides[other]:
                found.append(" and ".join(link.columns))
        return found

    def recoded(self) -> list[str]:
        """Return the categorical columns of which nearly all cells have new levels."""
        return [name for name in self.levels if 1 - self._as_levels_of(name, name).sum() > _REPLACED]

    def repeats(self) -> dict[str, Any]:
        """Return the greatest rise, beyond chance, in the share of one repeated row or one column's value."""
        pairs = {None: (self.before.commonest_row, self.now.commonest_row)} | {
            name: (self.before.marginals[name].commonest, self.now.marginals[name].commonest)
            for name in self.numeric
        }
        if self.before.columns != self.now.columns:
            del pairs[None]
        rises = {
            name: max(0.0, share - earlier - self.chance / 2) * (share > _FILLER_GROWTH * earlier)
            for name, (earlier, share) in pairs.items()
        }
        if not any(rises.values()):
            return {}
        worst = max(rises, key=rises.__getitem__)
        return {"repeat_rise": float(rises[worst]), "repeat_column": worst}

    def units(self) -> dict[str, Any]:
        """Return the greatest factor by which a column has changed its units."""
        columns = {name: self.values[name] for name in self.numeric}
        factors = unit_changes(columns, self.before.marginals, self.chance)
        ratios = {name: max(factor, 1 / factor) for name, factor in factors.items()}
        if not ratios:
            return {}
        worst = max(ratios, key=ratios.__getitem__)
        return {"unit_ratio": ratios[worst], "unit_column": worst}

    def _as_levels_of(self, name: str, earlier: str) -> np.ndarray:
        """Return a column's share of each level that the `earlier` one had. New levels are in none."""
        levels, column = self.levels[earlier], self.values[name]
        codes = np.array([levels.code(label) for label in self.cells.schema.categorical[name].labels])
        places = codes[column.values.astype(np.intp)]
        known = ~np.isnan(places)
        sums = np.bincount(places[known].astype(np.intp), column.weights[known], len(levels))
        return sums / column.weights.sum()
