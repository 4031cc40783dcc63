"""What a fit records so that any row can be given an outlier score, and the functions that give it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.describe.margins import FEWEST
from daskcluster.describe.ordinary_rows import calibrated, learn_yardstick
from daskcluster.describe.subject import sample_to_show
from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.threads import one_blas_thread
from daskcluster.methods.method import Predictor
from daskcluster.methods.registry import compiled_predictor
from daskcluster.model.base import Model
from daskcluster.model.oddness import FittedOddness, Oddness, Ranks, centre_distances, goes_by_centres

# A yardstick is learnt from at most this many rows and values, and never from fewer rows than the third.
_LEARNT_ROWS, _LEARNT_VALUES, _LEAST_LEARNT = 2500, 2**16, 256
# The ranks are those of at most this many times as many rows.
_RANKED = 2
# A centre is no place for an ordinary row if it has under this share of the rows of an average centre.
_SMALL_CENTRE = 0.2
# The ranks are stored at so many even steps, and then at ever finer ones towards the oddest rows.
_STEPS, _FINER = 40, 0.8
# A level is rounded to this many decimals, so that it shows no row, unless several rows share it.
_DECIMALS = 3
# The oddness of equal rows may differ by this much, as when they come in single precision.
_SLACK = 1e-4
# A stream's record is made anew whenever its rows have grown by this factor.
_GROWTH = 1.2


def with_oddness(model: Model, rows: Rows) -> Model:
    """Return a model that has just been fitted to `rows`, with the record of how odd they are."""
    return _recorded(model, rows.n_rows)


def with_streamed_oddness(model: Model, earlier: Model | None, rows: Rows) -> Model:
    """Return a model that has just taken in a batch of `rows`, with a sample and a record of its stream.

    A loaded model has no sample of its rows, so it keeps its record until a batch outweighs them all.
    """
    after = model.provenance
    sample = sample_to_show(rows, after.seed + after.n_rows)
    if earlier is not None:
        before, record = earlier.provenance, earlier.fitted.oddness
        share = 1 - before.total_weight / after.total_weight
        if earlier.sample is not None:
            sample = _joined(earlier.sample, sample, share, np.random.default_rng(after.n_rows))
        elif record is not None and share < 0.5:
            return model.with_fitted(oddness=record)
        stages = {math.floor(math.log(max(1, side.n_rows), _GROWTH)) for side in (before, after)}
        if record is not None and len(stages) == 1:
            return replace(model, sample=sample).with_fitted(oddness=record)
    return _recorded(replace(model, sample=sample), after.n_rows)


def outlier_function(predictor: Predictor) -> RowFunction:
    """Return the function that gives each row's outlier score."""
    return RowFunction(Oddness.of(predictor.model, predictor.distances).scores)


def reason_function(predictor: Predictor) -> RowFunction:
    """Return the function that gives the place in `reason_names` of each row's oddest column.

    It gives −1 for a row that is dropped, and for all rows of a model of sparse rows or of distances.
    """
    return RowFunction(Oddness.of(predictor.model, predictor.distances).reasons, np.int64)


def reason_names(model: Model) -> tuple[str, ...]:
    """Return the names of the columns that can be a row's reason."""
    return model.schema.columns


def _recorded(model: Model, n_rows: int) -> Model:
    with one_blas_thread():
        fitted = _by_centres(model) if goes_by_centres(model) else _by_columns(model, n_rows)
    return model.with_fitted(oddness=_plain(fitted.stored()))


def _joined(earlier: Sample, batch: Sample, share: float, generator: np.random.Generator) -> Sample:
    """Return a bounded sample of a stream, in which the `batch` has this share of the weight."""
    size = min(len(earlier) + len(batch), max(len(earlier), len(batch), _LEARNT_ROWS))
    n_new = len(batch) if size == len(earlier) + len(batch) else math.ceil(size * share)
    n_new = min(len(batch), max(1, min(n_new, size - 1)))
    sides = [(earlier, size - n_new, 1 - share), (batch, n_new, share)]
    taken = [(side.take(np.sort(generator.permutation(len(side))[:n])), weight) for side, n, weight in sides]
    return Sample.join(side.times(size * weight / side.total_weight) for side, weight in taken)


def _by_columns(model: Model, n_rows: int) -> FittedOddness:
    size = max(_LEAST_LEARNT, min(_LEARNT_ROWS, _LEARNT_VALUES // len(model.schema.columns)))
    generator = np.random.default_rng(model.provenance.seed)
    ranked = model.sample.thin(_RANKED * size, generator)
    learnt = np.zeros(len(ranked), bool)
    learnt[generator.permutation(len(ranked))[:size]] = True
    yardstick = learn_yardstick(ranked.values[learnt], ranked.weights[learnt], model.schema.n_levels)
    # The rows that taught the yardstick suit it best, so they count only for their share of all rows.
    taught = learnt.sum() / max(n_rows, len(ranked))
    weights = ranked.weights * np.where(learnt, taught / learnt.sum(), (1 - taught) / max(1, (~learnt).sum()))
    yardstick, oddness = calibrated(yardstick, ranked.values, weights)
    return FittedOddness(ranks=_ranks(oddness, weights), yardstick=yardstick)


def _by_centres(model: Model) -> FittedOddness:
    sample = model.sample.thin(_LEARNT_ROWS, np.random.default_rng(model.provenance.seed))
    distances = centre_distances(model, compiled_predictor(model).distances, sample.values)
    sizes = np.bincount(distances.argmin(axis=1), sample.weights, distances.shape[1])
    usual = np.flatnonzero(sizes >= _SMALL_CENTRE * sizes.mean())
    return FittedOddness(ranks=_ranks(distances[:, usual].min(axis=1), sample.weights), usual=usual)


def _ranks(oddness: np.ndarray, weights: np.ndarray) -> Ranks:
    """Return the distribution of the rows' oddness, at levels that stop short of the oddest few."""
    order, n = oddness.argsort(), len(oddness)
    values, sums = oddness[order], np.r_[0, weights[order].cumsum()]
    # Half a row more leaves room at the top, in which rows beyond all fitted ones still rank.
    below, last = sums / (sums[-1] + weights.min() / 2), max(0, n - FEWEST)
    finer = 0.1 * _FINER ** np.arange(math.ceil(math.log(n, 1 / _FINER)))
    marks = np.searchsorted(below, np.r_[np.arange(_STEPS) / _STEPS, 1 - finer], side="right") - 1
    marked = values[np.unique(np.minimum(np.r_[marks, last], last))]
    # Distances may have any scale, and surprises come in nats.
    unit = min(1.0, values[last] - values[0]) or 1.0
    slack, step = _SLACK * unit, 10.0 ** (math.floor(math.log10(unit)) - _DECIMALS)
    starts, ends = np.searchsorted(values, [marked - slack, marked + slack])
    shared, rounded = ends - starts >= FEWEST, np.floor(marked / step) * step
    # Just past a value that many rows share, the share of less odd rows leaps.
    levels = np.r_[rounded, marked[shared] + slack, marked[shared] + 2 * slack]
    shares = below[np.r_[np.searchsorted(values, rounded - slack), starts[shared], ends[shared]]]
    levels, firsts = np.unique(levels, return_index=True)
    # The pace of the tail is that with which the oddest rows thinned out just before the last level.
    inner = max(0, n - FEWEST**2)
    tail = (values[last] - values[inner]) / max(1.0, math.log((n - inner) / (n - last)))
    return Ranks(
        levels=levels, shares=np.maximum.accumulate(shares[firsts]), tail=round(tail / step) * step or unit
    )


def _plain(stored: Any) -> Any:
    """Return a stored record in JSON's types, as a loaded model has it."""
    if isinstance(stored, dict):
        return {name: _plain(value) for name, value in stored.items()}
    return stored.tolist() if isinstance(stored, np.ndarray) else stored
