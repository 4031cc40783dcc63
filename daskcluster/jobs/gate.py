"""Whether a new model may become the latest: checks of its fit, and of its data against the last one's."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from daskcluster.features.attributes import FOLLOWS
from daskcluster.features.baseline import (
    LEAST_ROWS,
    LINKED_SHARE,
    Baseline,
    Cells,
    Marginal,
    chance,
    dependences,
    level_shares,
    unit_changes,
)
from daskcluster.features.interpretation import ONE_HOT
from daskcluster.features.level_counts import PERSONAL
from daskcluster.features.roles import CALENDAR, CODE, ID
from daskcluster.io.columns import PARTITION_KEY, TIMES
from daskcluster.wording import abridge

if TYPE_CHECKING:
    from daskcluster.jobs.config import GateOptions
    from daskcluster.model.base import Model, Provenance

# A column in which fewer rows than this are expected to have an unusual value may have none by chance.
_LEAST_UNUSUAL = 15


def measure(result: Model, previous: Model | None) -> dict[str, Any]:
    """Return the figures that the thresholds apply to, leaving out those that cannot be measured."""
    if previous is None or not result.provenance.refit:
        return {"rows": result.provenance.n_rows}
    figures = row_figures(result.provenance, previous.provenance)
    sparse = [side.schema.sparse for side in (result, previous)]
    if all(sparse) or set(result.schema.columns) & set(previous.schema.columns):
        drift = result.tables["drift"]
        figures["vanished_weight"] = float(drift["previous_weight"][drift["status"] == "vanished"].sum())
    # Sparse columns are too many to watch, and a projection's are new in every fit.
    if not any(sparse):
        figures |= _column_figures(result, previous)
    return figures | score_drop(result, previous)


def row_figures(now: Provenance, before: Provenance) -> dict[str, Any]:
    """Return the figures of how many rows an input has, and of how complete they are."""
    return {
        "rows": now.n_rows,
        "row_ratio": now.n_rows / before.n_rows,
        "missing_rise": missing_rise(now, before),
    }


def score_drop(result: Model, previous: Model) -> dict[str, float]:
    """Return how much worse the previous model scores on the new rows than on its own, if that is known."""
    refit, weight = result.provenance.refit, previous.provenance.total_weight
    if not refit or (now := refit["previous_score"]) is None:
        return {}
    if refit["measure"].startswith("log"):
        return {"score_drop": previous.scores["log_likelihood"] / weight - now}
    if now > 0 and previous.scores["inertia"] > 0:
        return {"score_drop": float(np.log(now * weight / previous.scores["inertia"]))}
    return {}


def _column_figures(result: Model, previous: Model) -> dict[str, Any]:
    figures: dict[str, Any] = {
        name: found for name, found in _failed_columns(result, previous).items() if found
    }
    if set(result.schema.columns) & set(previous.schema.columns):
        drift = result.tables["drift"]
        shifts = _shifts_beyond_chance(drift, result, previous)
        figures["shift"] = float(_median(shifts[:, None], drift["previous_weight"].to_numpy())[0])
    if result.sample is not None:
        before, now = (Baseline.restore(side.provenance.baseline) for side in (previous, result))
        cells = Cells.of(result.schema, result.sample.values, result.sample.weights)
        figures |= column_faults(previous, before, cells, now)
    ratios = _spread_ratios(result, previous)
    if len(ratios := ratios[ratios.index.isin(varying_columns(previous, result.provenance.n_rows))]):
        figures["spread_ratio"], figures["spread_column"] = float(ratios.max()), ratios.idxmax()
    return figures


def objections(figures: dict[str, Any], gate: GateOptions) -> Iterator[str]:
    """Yield each threshold that the figures break, as a clause."""
    for name, (key, wording) in _FAILURES.items():
        if name in figures and getattr(gate, key) is not None and getattr(gate, key) is not False:
            yield f"{wording}: {abridge(figures[name])} ({key} is on)"
    for key, wording in _WORDING.items():
        limit, (side, _, name) = getattr(gate, key), key.partition("_")
        if limit is None or name not in figures:
            continue
        if figures[name] < limit if side == "min" else figures[name] > limit:
            column = figures.get("repeat_column")
            repeated = "row" if column is None else f"value of {column!r}"
            yield f"{wording.format(**figures, repeated=repeated)} ({key} is {limit:g})"


def chose_alike(first: dict[str, Any] | None, second: dict[str, Any] | None) -> bool:
    """Return whether two jobs have the same `column_choice`, in whatever order they list the names."""
    ours, theirs = (
        {key: set(value) if isinstance(value, list) else value for key, value in (side or {}).items()}
        for side in (first, second)
    )
    return ours == theirs


_WORDING = {
    "min_rows": "it has only {rows:,} rows",
    "min_row_ratio": "its {rows:,} rows are only {row_ratio:.1%} of the previous model's",
    "max_missing_rise": "the share of missing values rose by {missing_rise:.2g}",
    "max_repeat_rise": "the share of one repeated {repeated} rose by {repeat_rise:.2g}",
    "max_vanished_weight": "clusters with {vanished_weight:.0%} of the previous weight vanished",
    "max_lost_groups": "groups with {lost_groups:.0%} of the previous rows no longer have a model",
    "max_shift": "most of the weight shifted by {shift:.3g} deviations or more",
    "max_spread_ratio": "the spread of {spread_column!r} changed by a factor of {spread_ratio:.3g}",
    "max_unit_ratio": "{unit_column!r} seems to have changed its units, by a factor of {unit_ratio:.3g}",
    "max_score_drop": "the previous model's score on this data is {score_drop:.3g} worse than on its own",
}
#: Columns that are beyond any value of a threshold.
_FAILURES = {
    "lost_columns": (
        "max_missing_rise",
        "columns of the previous model are absent, empty or of another kind",
    ),
    "recoded_columns": ("max_missing_rise", "columns hold hardly any of their previous levels"),
    "stuck_columns": ("max_spread_ratio", "columns that varied are now constant"),
    "foreign_rows": ("max_shift", "the new rows are unlike the model's"),
    "swapped_columns": ("mixed_up_columns", "columns seem to have been swapped"),
    "copied_columns": ("mixed_up_columns", "one column has become a copy of another"),
    "misjoined_columns": (
        "mixed_up_columns",
        "columns no longer go together, as after a join to the wrong rows",
    ),
}


def _shifts_beyond_chance(drift: pd.DataFrame, result: Model, previous: Model) -> np.ndarray:
    """Return each cluster's shift, less what sampling alone gives, which is much in many columns."""
    sides = (("weight", result), ("previous_weight", previous))
    sizes = np.array([drift[name] * side.provenance.n_rows for name, side in sides])
    noise = len(result.schema.numeric) * (1 / np.maximum(sizes, 1)).sum(axis=0)
    return np.sqrt(np.maximum(drift["shift"].fillna(0.0).to_numpy() ** 2 - noise, 0))


def varying_columns(previous: Model, n_rows: int) -> set[str]:
    """Return the previous model's columns in which so many rows cannot all be alike or empty by chance."""
    provenance, marginals = previous.provenance, Baseline.restore(previous.provenance.baseline).marginals
    usual = {name: item.commonest for name, item in marginals.items()}
    usual |= {
        name: item.max()
        for name, item in level_shares(previous.schema, previous.tables["components"]).items()
    }
    usual |= dict.fromkeys(provenance.constant_columns, 1.0)
    gaps = provenance.missing_shares
    # The previous share is itself an estimate, so the smaller of the two tables counts.
    rows = min(n_rows, provenance.n_rows)
    return {
        name
        for name in previous.schema.columns
        if rows * (1 - gaps.get(name, 0)) * (1 - usual.get(name, 0)) >= _LEAST_UNUSUAL
    }


def _failed_columns(result: Model, previous: Model) -> dict[str, list[str]]:
    """Return the columns that became constant, and those that were lost though the job chose alike."""
    now, before = (
        {name: name in side.schema.numeric for name in side.schema.columns} for side in (result, previous)
    )
    alike = chose_alike(result.provenance.column_choice, previous.provenance.column_choice)
    varied = varying_columns(previous, result.provenance.n_rows)
    needed = varied - _reinterpreted_columns(result, previous) if alike else set()
    return {
        "lost_columns": [name for name in before if name in needed and now.get(name) != before[name]],
        "stuck_columns": [name for name in result.provenance.constant_columns if name in varied],
    }


def _reinterpreted_columns(result: Model, previous: Model) -> set[str]:
    """Return the columns that the previous model used only because it did not know their roles."""
    left_out, misleading = result.provenance.left_out or {}, (ID, TIMES, PERSONAL, CALENDAR, CODE)
    if previous.provenance.roles:
        return {name for name, why in left_out.items() if why in misleading}
    reasons = (*misleading, ONE_HOT, FOLLOWS, f"a {PARTITION_KEY}")
    codes = {name for name, item in result.provenance.roles.items() if item["role"] == "code"}
    indicators = {name for levels in result.schema.levels for name in levels.indicators}
    return codes | indicators | {name for name, why in left_out.items() if why.startswith(reasons)}


def missing_rise(now: Provenance, before: Provenance) -> float:
    """Return the greatest rise in the share of missing values, among the rows or in any one column."""
    rows = [
        (side.n_dropped + (side.n_incomplete or 0)) / (side.n_rows + side.n_dropped) for side in (now, before)
    ]
    # A model from before the shares were recorded had no more in a column than in its rows.
    earlier, otherwise = before.missing_shares, 0.0 if before.missing_shares else rows[1]
    rises = [share - earlier.get(name, otherwise) for name, share in now.missing_shares.items()]
    return max([rows[0] - rows[1], *rises])


def _spread_ratios(result: Model, previous: Model) -> pd.Series:
    """Return each column's factor by which both the median cluster and all rows widened or narrowed.

    Other units change both. Another K changes only the first, and a cluster far away only the second.
    """
    (within, whole), (within_before, whole_before) = map(_log_spreads, (result, previous))
    # Outliers change a standard deviation many times over, so all rows are measured by quantiles if possible.
    widths = (_log_widths(result) - _log_widths(previous)).reindex(whole.index).fillna(whole - whole_before)
    logs = pd.DataFrame({"within": within - within_before, "whole": widths}).dropna()
    return np.exp(logs.abs().min(axis=1) * (logs.prod(axis=1) > 0))


def _log_widths(result: Model) -> pd.Series:
    """Return the logarithm of each column's width, where it has one."""
    marginals = Baseline.restore(result.provenance.baseline).marginals
    widths = pd.Series({name: width(item) for name, item in marginals.items()}, dtype=float)
    return np.log(widths[widths > 0])


def width(column: Marginal) -> float:
    """Return the range that holds nine tenths of a column's values."""
    return column.quantiles[-2] - column.quantiles[1]


def _log_spreads(result: Model) -> tuple[pd.Series, pd.Series]:
    """Return each column's log standard deviation in the median cluster, and in all rows.

    A column in which most clusters have no spread is left out. The figures are in the input's units, as a
    logarithmic transform would turn a change of units into a shift.
    """
    table, columns = result.tables["components"], pd.Index(result.schema.numeric, object)
    centres, variances = (np.array(table[name].tolist(), float) for name in ("centre", "variance"))
    weights = table["weight"].to_numpy() / table["weight"].sum()
    spreads = _median(variances, weights), weights @ (variances + (centres - weights @ centres) ** 2)
    varies = (spreads[0] > 0) & ~columns.isin(result.provenance.constant_columns)
    within, whole = (pd.Series(np.log(spread[varies]) / 2, columns[varies]) for spread in spreads)
    return within, whole


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted median of each column of (K, d) values."""
    return np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")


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


def column_faults(previous: Model | None, before: Baseline, cells: Cells, now: Baseline) -> dict[str, Any]:
    """Return the figures of faults in how the table was put together. A fault that is absent has none.

    Drift moves clusters, adds them and takes them away. Each test looks for the mark that one fault leaves
    and that drift does not, so that a large change alone is never taken for a fault. Without the
    `previous` model, whose baseline is `before`, only the numeric columns are compared.
    """
    if min(before.n_rows, now.n_rows) < LEAST_ROWS:
        return {}
    comparison = _ColumnComparison(previous, before, cells, now)
    faults = {
        "swapped_columns": comparison.swapped(),
        "copied_columns": comparison.copied(),
        "misjoined_columns": comparison.misjoined(),
        "recoded_columns": comparison.recoded(),
    }
    return (
        {name: found for name, found in faults.items() if found} | comparison.repeats() | comparison.units()
    )


class _ColumnComparison:
    """The columns that two fits share: their recorded distributions, and a sample of the new rows."""

    def __init__(self, previous: Model | None, before: Baseline, cells: Cells, now: Baseline) -> None:
        self.before, self.now, self.cells = before, now, cells
        self.chance = chance(before.n_rows, now.n_rows)
        self.numeric = [name for name in before.marginals if name in now.marginals]
        self.levels = {
            name: levels
            for name, levels in (previous.schema.categorical if previous else {}).items()
            if name in cells.schema.categorical and name in before.columns and len(cells.column(name))
        }
        self.shares = level_shares(previous.schema, previous.tables["components"]) if previous else {}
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
