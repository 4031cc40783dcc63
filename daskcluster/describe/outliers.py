"""What a fit records so that any row can be given an outlier score, and the functions that give it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.describe.arrivals import Arrival
from daskcluster.describe.margins import FEWEST
from daskcluster.describe.ordinary_rows import calibrated, learn_yardstick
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
# Rows that are odder than all others make a yardstick stale once they have this share of the weight.
_STALE = 0.05


def with_oddness(model: Model, rows: Rows) -> Model:
    """Return a model that has just been fitted to `rows`, with the record of how odd they are."""
    return _recorded(model, rows.n_rows)


def with_updated_oddness(model: Model, arrival: Arrival, renews: bool) -> Model:
    """Return a model that has just taken in some rows, with the record of how odd all of its rows are.

    The new rows' oddness joins the ranks. The yardstick is learnt again if it `renews` that from a sample of
    its own, or once the new rows have been so odd that stand-ins for the earlier ones do better.
    """
    n_rows, batch, share = model.provenance.n_rows, arrival.batch, arrival.share
    if model.sample is not None and (renews or arrival.earlier.fitted.oddness is None):
        return _recorded(model, n_rows)
    if (stored := arrival.earlier.fitted.oddness) is not None:
        record = FittedOddness.restore(stored)
        if yardstick := record.yardstick:
            groups = yardstick.groups.with_levels(model.schema.n_levels)
            record = replace(record, yardstick=yardstick.changed(groups=groups))
        else:
            table = model.tables.get("mixture", model.tables["components"])
            record = replace(record, usual=usual_places(table["size"].to_numpy()))
        values = Oddness(model, record, compiled_predictor(model).distances).values(batch.values)
        excess = 2 * np.average(record.ranks.of(values), weights=batch.weights) - 1
        staleness = float((1 - share) * record.staleness + share * excess)
        if not yardstick or arrival.stand_ins is None or staleness < _STALE or n_rows < _LEAST_LEARNT:
            ranks = _merged(record.ranks, values, batch.weights, share, adds_levels=renews)
            return model.with_fitted(
                oddness=_plain(replace(record, ranks=ranks, staleness=staleness).stored())
            )
    if arrival.stand_ins is None:
        return model.with_fitted(oddness=None)
    both = Sample.join([arrival.stand_ins, batch])
    both = both.times(max(len(both), _RANKED * _LEARNT_ROWS) / both.total_weight)
    drawn = both.split(min(len(both), _LEARNT_ROWS), np.random.default_rng(n_rows))[0]
    return replace(_recorded(replace(model, sample=drawn), n_rows), sample=model.sample)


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


def _merged(ranks: Ranks, oddness: np.ndarray, weights: np.ndarray, share: float, adds_levels: bool) -> Ranks:
    """Return the ranks of the earlier rows and of new ones that have this `share` of the weight."""
    levels, order = ranks.levels, oddness.argsort()
    if adds_levels := adds_levels and len(oddness) >= FEWEST**2:
        levels = np.union1d(levels, _ranks(oddness, weights).levels)
    below = np.r_[0, weights[order].cumsum()] / weights.sum()
    # Half a row more leaves room at the top, as in a fit.
    room = 1 - share * weights.min() / weights.sum() / 2
    own = np.minimum(below[np.searchsorted(oddness[order], levels)], room)
    shares = (1 - share) * ranks.of(levels) + share * own
    if adds_levels:
        marks = np.r_[np.arange(_STEPS) / _STEPS, 1 - 0.1 * _FINER ** np.arange(_STEPS)]
        above = np.minimum(np.searchsorted(shares, marks), len(levels) - 1)
        # Both sides of a leap stay.
        leaps = np.flatnonzero(np.diff(shares) > 2 / _STEPS)
        kept = np.unique(np.r_[above, leaps, leaps + 1, len(levels) - 1])
        levels, shares = levels[kept], shares[kept]
    return replace(ranks, levels=levels, shares=shares)


def usual_places(sizes: np.ndarray) -> np.ndarray:
    """Return the positions of the clusters that have rows enough to be measured from."""
    return np.flatnonzero(sizes >= _SMALL_CENTRE * sizes.mean())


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
    usual = usual_places(sizes)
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
