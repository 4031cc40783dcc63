"""Telling a change of a column's units from drift."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from daskcluster.features.baseline import Marginal, Values

# Columns whose factors are within this ratio of each other may have had the same conversion.
_SAME_FACTOR = 1.15


def unit_changes(
    columns: Mapping[str, Values], marginals: Mapping[str, Marginal], chance: float
) -> dict[str, float]:
    """Return the factor of each column whose values look like the earlier ones, all multiplied by it.

    A cluster that comes or goes can have that look too, but it changes the other columns as well. So the
    factor must explain more of a column's change than any column without it has changed, and than `chance`.
    """
    earlier = {name: np.array(marginals[name].quantiles) for name in columns}
    changes = {name: column.distance(earlier[name]) for name, column in columns.items()}
    factors = {name: _factor(columns[name], earlier[name]) for name in columns if changes[name] > chance}
    found = {}
    for name, factor in factors.items():
        left = columns[name].distance(factor * earlier[name])
        others = [
            changes[other] for other in factors if abs(np.log(factors[other] / factor)) > np.log(_SAME_FACTOR)
        ]
        if changes[name] - left > max([left, chance, *others]) and _is_even(
            columns[name], earlier[name], factor
        ):
            found[name] = factor
    return found


def _factor(column: Values, earlier: np.ndarray) -> float:
    """Return the median ratio of the quantiles, in which those near zero count least."""
    before, now = earlier[1:-1], column.quantiles()[1:-1]
    if not (usable := np.sign(before) * np.sign(now) > 0).any():
        return 1.0
    weights = np.abs(before[usable])
    return float(np.quantile(now[usable] / before[usable], 0.5, weights=weights, method="inverted_cdf"))


def _is_even(column: Values, earlier: np.ndarray, factor: float) -> bool:
    """Return whether the quantiles' spacing has changed by the factor too, unlike when a cluster moves."""
    before, now = np.diff(earlier), np.diff(column.quantiles())
    if not (apart := (before > 0) & (now > 0)).any():
        return False
    return bool(abs(np.log(np.median(now[apart] / before[apart]) / factor)) < abs(np.log(factor)) / 2)
