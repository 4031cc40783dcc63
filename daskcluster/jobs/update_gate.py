"""The gate's figures for an update, which compare its new rows with the past.

One bad day hardly moves a year's model, so the two models say nothing. The new rows are not fitted either:
they may be few, or come from only some of the clusters.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from daskcluster.features.baseline import LEAST_ROWS, Baseline, Cells, Marginal
from daskcluster.features.inspection import Inspector
from daskcluster.features.survey import Survey
from daskcluster.jobs import gate

if TYPE_CHECKING:
    from daskcluster.engine.sampling import Sample
    from daskcluster.model.base import Model

_PLACED_ROWS = 500
# Fewer rows than this may all be outliers by chance.
_LEAST_PLACED = 5
# Rows are judged by the quarter that fits best, so that a new population may be most of them.
_BEST = 0.25


def measure(batch: Model, earlier: Model, partitions: Collection[str]) -> dict[str, Any]:
    """Return the figures of what `Update.of_new_rows` gives. `partitions` may change freely."""
    own, schema, sample = batch.provenance, batch.schema, batch.sample
    rise = gate.missing_rise(own, earlier.provenance) - 1 / np.sqrt(own.n_rows + own.n_dropped)
    figures: dict[str, Any] = {"rows": own.n_rows, "missing_rise": max(0.0, float(rise))}
    figures |= gate.score_drop(batch, earlier)
    if schema.sparse:
        return figures
    if schema.embedding:
        survey = Survey(len(sample), np.zeros(len(schema.columns)), sample.values, sample.weights)
        faults = Inspector.of(earlier).faults(survey)
        return figures | ({"foreign_rows": faults} if faults else {})
    cells = Cells.of(schema, sample.values, sample.weights)
    before, now = Baseline.restore(earlier.provenance.baseline), Baseline.restore(own.baseline)
    before = replace(
        before,
        columns=tuple(name for name in before.columns if name not in partitions),
        marginals={name: item for name, item in before.marginals.items() if name not in partitions},
    )
    varied = gate.varying_columns(earlier, own.n_rows).intersection(schema.numeric) - set(partitions)
    if stuck := [name for name in own.constant_columns if name in varied]:
        figures["stuck_columns"] = stuck
    figures |= gate.column_faults(earlier, before, cells, now)
    if len(sample) < _LEAST_PLACED:
        return figures
    ignored = {*earlier.provenance.constant_columns, *partitions}
    deviations = _deviations(earlier, sample.thin(_PLACED_ROWS, np.random.default_rng(0)), ignored)
    figures["shift"] = float(np.quantile(np.nan_to_num(deviations).max(axis=1, initial=0), _BEST))
    ratios = {
        name: _spread_ratio(deviations[:, place], now.marginals[name], before.marginals[name])
        for place, name in enumerate(schema.numeric)
        if name in varied and name in now.marginals and name in before.marginals
    }
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        figures["spread_ratio"], figures["spread_column"] = ratios[worst], worst
    return figures


def _deviations(earlier: Model, sample: Sample, ignored: Collection[str]) -> np.ndarray:
    """Return how many deviations each numeric cell is from its row's nearest cluster, or NaN if unknown."""
    table, numeric = earlier.tables["components"], earlier.schema.numeric
    prefix = "transformed_" if earlier.schema.transforms else ""
    centres, variances = (np.array(table[prefix + name].tolist(), float) for name in ("centre", "variance"))
    usable = (variances > 0) & [name not in ignored for name in numeric]
    values = sample.values[:, : len(numeric)]
    nearest, least = np.full(values.shape, np.nan), np.full(len(values), np.inf)
    for centre, deviation in zip(centres, np.sqrt(np.where(usable, variances, np.nan)), strict=True):
        own = np.abs(values - centre) / deviation
        closer = (farthest := np.nan_to_num(own).max(axis=1, initial=0)) < least
        nearest[closer], least[closer] = own[closer], farthest[closer]
    return nearest


def _spread_ratio(deviations: np.ndarray, now: Marginal, before: Marginal) -> float:
    """Return the factor by which a column has widened or narrowed, both within the clusters and in all."""
    known, width, earlier_width = deviations[~np.isnan(deviations)], gate.width(now), gate.width(before)
    if len(known) < LEAST_ROWS or min(width, earlier_width) <= 0:
        return 1.0
    shares, whole = np.array([_BEST, 1 - _BEST]), width / earlier_width
    low, high = np.quantile(known, shares) / ndtri((1 + shares) / 2)
    return float(max(1.0, min(whole, low), 1 / max(whole, high)))
