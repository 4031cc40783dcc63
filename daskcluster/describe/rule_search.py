"""Finding the few conditions that best pick out some rows, by the F1 score.

A rule grows by the gain of FOIL (Quinlan, 1990, Learning logical definitions from relations), on histograms
of the columns. Each condition is then exchanged for the best that there is beside the others, and last its
threshold is placed on the rows' own values and rounded.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from daskcluster.describe.conditions import Bound, Cells, Condition, Conjunction, Membership, all_hold
from daskcluster.methods.mixture.cells import LEAST_ROWS

MOST_CONDITIONS = 4
_MOST_LISTED = 5
# The slots of a column's histogram. The last is for gaps, and for levels that no rule may name.
_SLOTS = 32
_QUANTILE_ROWS = 1024
# What a condition must add to the F1 score, and the part of that for each further level or a clause on gaps.
_CONDITION_COST, _CLAUSE_SHARE = 0.004, 0.5
# It must also be worth this many of the cluster's rows.
_ROW_COST = 0.5
# What a threshold may lose in F1 for each digit less, and for lying off centre by the spread of the rows.
_DIGIT_COST, _OFF_CENTRE_COST = 0.006, 0.03
_STEPS = np.tile([1.0, 2.0, 5.0], 6) * np.repeat(10.0 ** np.arange(6), 3)


@dataclass(frozen=True)
class Effort:
    """The bounds on a search."""

    n_rows: int  #: to learn from
    n_counted: int  #: the rows, in and outside the cluster each, on which conditions are compared
    n_columns: int
    n_sweeps: int  #: how often each condition may be exchanged
    n_starts: int  #: the rules that are grown for a cluster, each from another first condition


class RuleSearch:
    """Rows in random order, binned once for the rules of any number of clusters."""

    def __init__(
        self,
        cells: Cells,
        weights: np.ndarray,
        groups: np.ndarray,
        usable: Mapping[int, Collection[int] | None],
        effort: Effort,
    ) -> None:
        """`usable` has the columns that a rule may test, each with the codes that it may name, if any.

        Where there are too many columns or levels, those are kept that best tell the rows' `groups` apart.
        """
        self.cells, self.weights, self.effort = cells, weights, effort
        self.total_weight, self.least_weight = weights.sum(), (LEAST_ROWS - 0.5) * weights.min(initial=np.inf)
        numeric = [j for j, codes in usable.items() if codes is None]
        self.numeric = _telling_columns(cells, numeric, groups, effort.n_columns)
        levels = {
            j: _telling_levels(cells[j], codes, groups)
            for j, codes in usable.items()
            if codes and len(weights)
        }
        ranked = sorted((j for j in levels if len(levels[j][0])), key=lambda j: -levels[j][1])
        self.levels = {j: levels[j][0] for j in sorted(ranked[: effort.n_columns])}
        self.edges = [_edges(cells[j]) for j in self.numeric]
        slots = [
            *(_numeric_slots(cells[j], edges) for j, edges in zip(self.numeric, self.edges, strict=True)),
            *(_level_slots(cells[j], codes) for j, codes in self.levels.items()),
        ]
        self.slots = np.array(slots, np.intp).reshape(len(slots), len(weights)).T.copy()
        has_gaps = (self.slots[:, : len(self.numeric)] == _SLOTS - 1).any()
        self.slots += np.arange(len(slots)) * _SLOTS
        n_edges = np.array(list(map(len, self.edges)))
        beyond = np.where(np.arange(_SLOTS - 1) < n_edges[:, None], 0, np.inf)
        #: (2 or 4, d, slots − 1) the extra clauses of: below, above, and both with gaps
        self.bound_clauses = beyond + np.array([0, 0, 1, 1][: 4 if has_gaps else 2])[:, None, None]
        listed = np.broadcast_to(np.arange(_MOST_LISTED), (2, len(self.levels), _MOST_LISTED))
        # Of two equal conditions, the one that says what a level is reads better.
        listed = listed + np.array([0, 0.01])[:, None, None]
        self.clauses = np.r_[self.bound_clauses.ravel(), listed.ravel()]
        #: the column of each of those conditions
        self.columns = np.r_[
            np.tile(np.repeat(self.numeric, _SLOTS - 1), len(self.bound_clauses)),
            np.tile(np.repeat(list(self.levels), _MOST_LISTED), 2),
        ]

    def rule_for(self, own: np.ndarray) -> Conjunction:
        """Return the best rule for the rows that are marked. It is empty if no condition helps."""
        if not self.slots.size or not LEAST_ROWS <= np.count_nonzero(own) <= len(own) - LEAST_ROWS:
            return ()
        return _Target(self, own).best_rule()

    def histogram(self, rows: np.ndarray) -> np.ndarray:
        """Return the (d, slots) weight of some rows, as estimated from the first of them."""
        weights, d = self.weights[rows], self.slots.shape[1]
        n = self.effort.n_counted
        counted = weights if len(rows) <= n else weights[:n] * (weights.sum() / weights[:n].sum())
        return np.bincount(self.slots.take(rows[:n], axis=0).ravel(), counted.repeat(d), d * _SLOTS).reshape(
            d, _SLOTS
        )


@dataclass(frozen=True)
class _Choices:
    """Every condition that could join a rule, with the weights that would then meet the rule."""

    hits: np.ndarray  #: of the cluster's rows
    strays: np.ndarray  #: of the other rows
    costs: np.ndarray  #: beyond that of a plain condition, and infinite where one is not allowed
    before: tuple[float, float]  #: both weights without a further condition
    orders: np.ndarray | None  #: (2, d, listed) the slots of the levels to take in, and to leave out


class _Target:
    """The search for one cluster's rule."""

    def __init__(self, search: RuleSearch, own: np.ndarray) -> None:
        self._search, self._own, self._others = search, own, ~own
        self._size = float(search.weights[own].sum())
        # A few rows show less, and a cluster of nearly all rows has little F1 to gain.
        room = min(1.0, search.total_weight / self._size - 1)
        self._room, self._cost = room, (_CONDITION_COST + _ROW_COST / np.count_nonzero(own)) * room
        self._least = search.least_weight
        self._known: dict[frozenset[Condition], _Choices] = {}

    def best_rule(self) -> Conjunction:
        rules: list[Conjunction] = []
        for start in range(self._search.effort.n_starts):
            # Growing by F1 itself is short-sighted, but it is right where few conditions will do.
            used = {condition.column for rule in rules for condition in rule} if start > 1 else set()
            rules.append(self._exchanged(self._grown(start != 1, used)))
        finished = list(map(self._finished, dict.fromkeys(rules)))
        return max(finished, key=self._merit) if len(finished) > 1 else finished[0]

    def _f1(self, hits: np.ndarray | float, strays: np.ndarray | float) -> np.ndarray:
        return np.asarray(2 * hits / (self._size + hits + strays))

    def _score(self, chosen: np.ndarray) -> float:
        weights = self._search.weights[rows := chosen.nonzero()[0]]
        return 2 * (weights @ self._own[rows]) / (self._size + weights.sum())

    def _merit(self, rule: Conjunction) -> float:
        return self._score(all_hold(rule, self._search.cells)) - self._cost * len(rule)

    def _grown(self, by_gain: bool, avoided: Collection[int]) -> Conjunction:
        """Return a rule whose first condition is on none of the `avoided` columns."""
        rule: Conjunction = ()
        while len(rule) < MOST_CONDITIONS and (condition := self._best_beside(rule, by_gain, avoided)):
            rule, avoided = (*rule, condition), ()
        return rule

    def _exchanged(self, rule: Conjunction) -> Conjunction:
        for _ in range(self._search.effort.n_sweeps):
            before = rule
            for old in before:
                rule = tuple(condition for condition in rule if condition is not old)
                rule += tuple(filter(None, [self._best_beside(rule, False)]))
            if len(rule) < MOST_CONDITIONS:
                rule += tuple(filter(None, [self._best_beside(rule, False)]))
            if set(rule) == set(before):
                break
        return rule

    def _best_beside(
        self, rule: Conjunction, by_gain: bool, avoided: Collection[int] = ()
    ) -> Condition | None:
        """Return the condition that adds most to a rule, if any is worth its cost."""
        if (choices := self._known.get(frozenset(rule))) is None:
            choices = self._known[frozenset(rule)] = self._choices(rule)
        (hits, strays), tiny = choices.before, 1e-9 * self._least
        if by_gain:
            precisions = (choices.hits + tiny) / (choices.hits + choices.strays + tiny)
            gains = choices.hits / self._size * np.log(precisions * ((hits + strays + tiny) / (hits + tiny)))
        else:
            gains = self._f1(choices.hits, choices.strays) - self._f1(hits, strays)
        gains -= choices.costs
        if avoided:
            gains[np.isin(self._search.columns, list(avoided))] = -np.inf
        best = int(gains.argmax())
        return self._condition(best, choices) if gains[best] > self._cost else None

    def _choices(self, rule: Conjunction) -> _Choices:
        search, d, orders = self._search, len(self._search.numeric), None
        chosen = all_hold(rule, search.cells)
        sums = np.array(
            [search.histogram((chosen & side).nonzero()[0]) for side in (self._own, self._others)]
        )
        whole = sums[:, 0].sum(axis=1)
        below = sums[:, :d, :-1].cumsum(axis=2)
        sides = [below, below[..., -1:] - below]
        if len(search.bound_clauses) > 2:
            sides += [side + sums[:, :d, -1:] for side in sides]
        if search.levels:
            orders, taken = _ranked_levels(sums[:, d:, :-1], self._least)
            sides += [taken[:, 0], whole[:, None, None] - taken[:, 1]]
        hits, strays = np.maximum(np.concatenate([side.reshape(2, -1) for side in sides], axis=1), 0)
        costs = search.clauses * (_CLAUSE_SHARE * self._cost)
        costs[(hits < self._least) | (hits + strays > whole.sum() - self._least)] = np.inf
        return _Choices(hits, strays, costs, (whole[0], whole[1]), orders)

    def _condition(self, index: int, choices: _Choices) -> Condition:
        search = self._search
        if index < search.bound_clauses.size:
            kind, place = divmod(index, search.bound_clauses[0].size)
            j, edge = divmod(place, _SLOTS - 1)
            above = bool(kind % 2)
            return Bound(search.numeric[j], float(search.edges[j][edge]), above, above, kind > 1)
        assert choices.orders is not None
        negated, j, last = np.unravel_index(index - search.bound_clauses.size, choices.orders.shape)
        column = list(search.levels)[j]
        codes = search.levels[column][choices.orders[negated, j, : last + 1]]
        return Membership(column, tuple(sorted(codes.tolist())), bool(negated))

    def _finished(self, rule: Conjunction) -> Conjunction:
        """Round the thresholds, and drop the conditions that then add little or turn on a few rows."""
        cells, rounded = self._search.cells, list(rule)
        holding, everyone = [condition.holds(cells) for condition in rule], np.ones(len(self._own), bool)

        def others(place: int) -> np.ndarray:
            return reduce(np.logical_and, holding[:place] + holding[place + 1 :], everyone)

        for place in reversed(range(len(rule))):
            if isinstance(bound := rounded[place], Bound):
                if (placed := self._placed(bound, others(place))) is None:
                    del rounded[place], holding[place]
                else:
                    rounded[place], holding[place] = placed, placed.holds(cells)
        while rounded:
            chosen = reduce(np.logical_and, holding)
            if np.count_nonzero(chosen & self._own) < LEAST_ROWS:
                return ()
            score, n_chosen = self._score(chosen), np.count_nonzero(chosen)
            rests = list(map(others, range(len(rounded))))
            gains = [score - self._score(rest) for rest in rests]
            for place, rest in enumerate(rests):
                if np.count_nonzero(rest) < n_chosen + LEAST_ROWS:
                    gains[place] = min(gains[place], self._cost)
            if min(gains) > self._cost:
                return tuple(rounded[place] for place in np.argsort(gains)[::-1])
            del rounded[place := gains.index(min(gains))], holding[place]
        return ()

    def _placed(self, bound: Bound, chosen: np.ndarray) -> Bound | None:
        """Return the bound at its best round threshold among the chosen rows, or None if none helps."""
        rows, sign = chosen.nonzero()[0], -1 if bound.above else 1
        values = sign * self._search.cells[bound.column][rows]
        order, n = values.argsort(), len(rows) - np.count_nonzero(np.isnan(values))
        if n < 2 * LEAST_ROWS:
            return None
        values, rows = values[order[:n]], rows[order]
        weights = np.zeros((2, len(rows) + 1))
        weights[1, 1:] = self._search.weights[rows]
        weights[0, 1:] = weights[1, 1:] * self._own[rows]
        if bound.takes_gaps:
            weights[:, 0] = weights[:, n + 1 :].sum(axis=1)
        hits, taken = weights[:, : n + 1].cumsum(axis=1)
        # The score of taking so many of the lowest values.
        scores = 2 * hits / ((self._size + taken) * self._room)
        scores[:LEAST_ROWS] = scores[n + 1 - LEAST_ROWS :] = -np.inf
        scores[1:n][values[1:] == values[:-1]] = -np.inf
        without = 2 * weights[0, 1:].sum() / (self._size + weights[1, 1:].sum())
        if scores.max() * self._room <= without or (found := _round_threshold(values, scores)) is None:
            return None
        threshold, strict = found
        if values.dtype.type(threshold) not in values:
            # Either sign does, and with these the rules of neighbouring clusters do not overlap.
            strict = bound.above == (threshold == 0)
        return bound._replace(threshold=sign * threshold + 0.0, strict=strict)


def _round_threshold(values: np.ndarray, scores: np.ndarray) -> tuple[float, bool] | None:
    """Return a round upper bound on ascending values, and whether it is strict.

    Its last digit is no finer than the span of the five rows on one side of it, so it shows none of them.
    """
    best = int(scores.argmax())
    first, low, high, last = values[[best - LEAST_ROWS, best - 1, best, best + LEAST_ROWS - 1]].tolist()
    spread = float(values[-1 - len(values) // 10]) - float(values[len(values) // 10]) or high - low
    whole = low % 1 == high % 1 == first % 1 == last % 1 == 0
    finest = max(min(low - first, last - high), (high - low) / 5, 1e-12 * abs(low), 1e-290, whole)
    # Dividing by a whole power of ten gives the very number that its digits spell.
    exponent = math.floor(math.log10(finest))
    up, down = 10.0 ** max(exponent, 0), 10.0 ** max(-exponent, 0)
    steps = _STEPS[0.999 * finest * down / up <= _STEPS]
    steps = steps[: max(1, np.count_nonzero(steps <= spread * down / up))]
    # Where many rows are zero, that is the natural place to part them from the others.
    centre = 0.0 if 0 in (abs(first) + abs(low), abs(high) + abs(last)) else low / 2 + high / 2
    thresholds = (np.floor(centre * down / up / steps) + np.array([[0], [1]])) * steps * up / down
    merits = _DIGIT_COST * np.log10(steps) - _OFF_CENTRE_COST * np.minimum(
        np.abs(thresholds - centre) / spread, 1
    )
    with np.errstate(over="ignore"):
        typed = thresholds.astype(values.dtype)
    merits = (
        merits + scores[np.array([values.searchsorted(typed, "right"), values.searchsorted(typed, "left")])]
    )
    strict, place = divmod(int(merits.argmax()), thresholds.size)
    return (float(f"{thresholds.flat[place]:.15g}"), bool(strict)) if merits.max() > -np.inf else None


def _ranked_levels(sums: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, d, listed) levels that are most and least the cluster's, and their running weights.

    A list that would name a level with too few rows gets weights that rule it out.
    """
    sizes = sums.sum(axis=0)
    shares = sums[0] / np.maximum(sizes, least)
    keys = np.where(sizes >= least, np.array([-shares, shares]), np.inf)
    orders, columns = keys.argsort(axis=2, kind="stable")[..., :_MOST_LISTED], np.arange(len(sizes))[:, None]
    return orders, sums[:, columns, orders].cumsum(axis=3) * (sizes[columns, orders] >= least)


def _edges(values: np.ndarray) -> np.ndarray:
    """Return the thresholds to try first: every value of a column that has few, and else its quantiles."""
    values = np.sort(values[:_QUANTILE_ROWS])
    values = values[~np.isnan(values)]
    firsts = (values[1:] != values[:-1]).nonzero()[0]
    if len(firsts) > _SLOTS - 2:
        # Ties take the place of several quantiles, so the distinct values have a say too.
        ranks = firsts / len(values) + np.arange(len(firsts)) / len(firsts)
        marks = np.linspace(ranks[0], ranks[-1], _SLOTS)[1:-1]
        firsts = np.unique(firsts[ranks.searchsorted(marks)])
    return values[firsts]


def _numeric_slots(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), _SLOTS - 1, (values > edges[:, None]).sum(axis=0, dtype=np.uint8))


def _level_slots(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    places = np.minimum(codes.searchsorted(values), len(codes) - 1)
    return np.where(codes[places] == values, places, _SLOTS - 1)


def _telling_columns(cells: Cells, columns: list[int], groups: np.ndarray, most: int) -> list[int]:
    """Let the groups take turns to pick the column in which their mean stands out most."""
    if len(columns) <= most:
        return columns
    sizes, contrasts = np.maximum(np.bincount(groups), 1), []
    for j in columns:
        values = cells[j].astype(np.float64)
        seen = ~np.isnan(values)
        values = np.where(seen, values - values[seen].sum() / max(1, seen.sum()), 0)
        contrasts.append(np.abs(np.bincount(groups, values)) / sizes / (np.abs(values).mean() or 1))
    turns = np.argsort(-np.array(contrasts), axis=0, kind="stable").ravel()
    return sorted(columns[j] for j in list(dict.fromkeys(turns.tolist()))[:most])


def _telling_levels(
    values: np.ndarray, codes: Collection[int], groups: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the codes that have enough rows and best mark some group, and the best one's contrast."""
    sizes, seen, m = np.bincount(groups), values <= max(codes), max(codes) + 1
    counts = np.bincount(groups[seen] * m + values[seen].astype(np.intp), minlength=len(sizes) * m)
    counts = counts.reshape(-1, m)
    totals = counts.sum(axis=0)
    contrasts = np.abs(counts / np.maximum(sizes, 1)[:, None] - totals / len(values))[sizes > 0].max(axis=0)
    ranked = sorted((code for code in codes if totals[code] >= LEAST_ROWS), key=lambda code: -contrasts[code])
    return np.array(sorted(ranked[: _SLOTS - 1]), np.intp), contrasts[ranked[0]] if ranked else 0.0
