"""What a fit records so that any row can be given an outlier score, and the functions that give it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from daskcluster.describe.ordinary_rows import FEWEST, learn_yardstick, usual_surprises
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.threads import one_blas_thread
from daskcluster.methods.method import Predictor
from daskcluster.methods.prediction import MatchedInput
from daskcluster.model.base import Model
from daskcluster.model.oddness import FittedOddness, Oddness, Ranks, centre_distances, has_columns
from daskcluster.model.yardstick import beyond_usual

# A yardstick is learnt from at most this many rows and values, and never from fewer rows than the third.
_LEARNT_ROWS, _LEARNT_VALUES, _LEAST_LEARNT = 2500, 2**16, 256
# The ranks are those of at most this many times as many rows.
_RANKED = 2
# A centre is no place for an ordinary row if it has under this share of the rows of an average centre.
_SMALL_CENTRE = 0.2
# The ranks are stored at so many even steps, and then at ever finer ones towards the oddest rows.
_STEPS, _FINER = 40, 0.8


def with_oddness(model: Model, rows: Rows) -> Model:
    """Return a model that has just been fitted to `rows`, with the record of how odd they are."""
    with one_blas_thread():
        fitted = _by_columns(model, rows.n_rows) if has_columns(model) else _by_centres(model)
    return model.with_fitted(oddness=_plain(fitted.stored()))


def outlier_function(predictor: Predictor) -> RowFunction:
    """Return the function that gives each row's outlier score."""
    return RowFunction(Oddness.of(predictor.model).scores)


def reason_function(predictor: Predictor) -> RowFunction:
    """Return the function that gives the place in `reason_names` of each row's oddest column.

    It gives −1 for a row that is dropped, and for all rows where no column means anything by itself.
    """
    return RowFunction(Oddness.of(predictor.model).reasons, np.int64)


def reason_names(model: Model) -> tuple[str, ...]:
    return model.schema.columns


def explain(matched: MatchedInput) -> Any:
    raise NotImplementedError


def _by_columns(model: Model, n_rows: int) -> FittedOddness:
    size = max(_LEAST_LEARNT, min(_LEARNT_ROWS, _LEARNT_VALUES // len(model.schema.columns)))
    generator = np.random.default_rng(model.provenance.seed)
    ranked: Sample = model.sample.thin(_RANKED * size, generator)
    learnt = np.zeros(len(ranked), bool)
    learnt[generator.permutation(len(ranked))[:size]] = True
    yardstick = learn_yardstick(ranked.values[learnt], ranked.weights[learnt], model.schema.n_levels)
    # The rows that taught the yardstick suit it best, so they count only for their share of all rows.
    taught = learnt.sum() / max(n_rows, len(ranked))
    weights = ranked.weights * np.where(learnt, taught / learnt.sum(), (1 - taught) / max(1, (~learnt).sum()))
    surprises, seen = yardstick.surprises(ranked.values), ~np.isnan(ranked.values)
    usual = usual_surprises(surprises, seen, weights)
    oddness = beyond_usual(surprises, usual, seen).sum(axis=1)
    return FittedOddness(ranks=_ranks(oddness, weights), yardstick=yardstick.changed(usual=usual))


def _by_centres(model: Model) -> FittedOddness:
    sample = model.sample.thin(_LEARNT_ROWS, np.random.default_rng(model.provenance.seed))
    distances = centre_distances(model, sample.values)
    sizes = np.bincount(distances.argmin(axis=1), sample.weights, distances.shape[1])
    usual = np.flatnonzero(sizes >= _SMALL_CENTRE * sizes.mean())
    return FittedOddness(ranks=_ranks(distances[:, usual].min(axis=1), sample.weights), usual=usual)


def _ranks(oddness: np.ndarray, weights: np.ndarray) -> Ranks:
    """Return the distribution of the rows' oddness, at levels that stop short of the oddest few."""
    values, places, counts = np.unique(oddness.round(9), return_inverse=True, return_counts=True)
    below = np.r_[0, np.bincount(places, weights).cumsum()[:-1]] / weights.sum()
    last = max(0, (counts[::-1].cumsum() >= FEWEST).sum() - 1)
    finer = 0.1 * _FINER ** np.arange(math.ceil(math.log(len(oddness), 1 / _FINER)))
    marks = np.searchsorted(below, np.r_[np.arange(_STEPS) / _STEPS, 1 - finer], side="right") - 1
    # Many rows may share one value, and then the share leaps before the next.
    marks = np.unique(np.minimum(np.r_[marks, marks[counts[marks] > 1] + 1, last], last))
    tail = float(np.diff(np.quantile(values[: last + 1], [0.75, 0.95]))[0]) / math.log(5)
    return Ranks(levels=values[marks], shares=below[marks], tail=tail or 1.0)


def _plain(stored: Any) -> Any:
    """Return a stored record in JSON's types, as a loaded model has it."""
    if isinstance(stored, dict):
        return {name: _plain(value) for name, value in stored.items()}
    return stored.tolist() if isinstance(stored, np.ndarray) else stored
