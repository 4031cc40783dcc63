"""The state from which an update sets out: a model's memory and families, in the columns of a new batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.constraints import CONSTRAINTS
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.extended import Extended
from daskcluster.estimation.family import Calibration, Family
from daskcluster.estimation.mixture import Mixture, Noise
from daskcluster.estimation.statistics import Statistics
from daskcluster.features.chunk import Chunk, column_resolutions
from daskcluster.kernels.column_statistics import spikes
from daskcluster.kernels.moments import Moments, diagonals, outer
from daskcluster.methods.mixture.elliptical_methods import LOW_RANK, GaussianMethod
from daskcluster.methods.mixture.memory import MEMORY, Memory
from daskcluster.methods.samples import Samples
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.redundancy import Redundancy
from daskcluster.model.schema import Schema

# A batch shows a column's resolution if it has so many values, of which so many are not the middle one.
_LEAST_MEASURED, _LEAST_VARIED = 50, 10
# Until then, the resolution is taken for this share of the column's deviation.
_UNMEASURED = 0.01
# Stand-ins are drawn under a floor this many times narrower, so that they keep to a column's few values.
_SHARPER = 32
_N_CORRECTIONS = 6


def memory_of(method: GaussianMethod, model: EllipticalModel, tables: Any) -> tuple[Memory, Mixture, bool]:
    """Return a model's memory, its mixture of the free columns, and whether the memory is only implied."""
    mixture = method.mixture(model)
    mixture = mixture.core if isinstance(mixture, Extended) else mixture
    if MEMORY in tables:
        return Memory.restore(tables[MEMORY]), mixture, False
    provenance, d = model.provenance, mixture.components.means.shape[1]
    names = [model.schema.columns[j] for j in model.free_places[:d]]
    statistics = mixture.implied(provenance.total_weight)
    # A constant's variance is the floor, which no row has shown.
    varies, moments = ~np.isin(names, provenance.constant_columns), statistics.moments
    moments = replace(moments, scatter=moments.scatter * outer(varies[None], moments.scatter))
    seen = [
        1.0,
        *(1 - provenance.missing_shares.get(name, 0.0) * (model.schema.missing == "keep") for name in names),
    ]
    support = np.outer(mixture.weights * provenance.n_rows, seen)
    return Memory.implied(replace(statistics, moments=moments), support), mixture, True


def lasting(redundancy: Redundancy | None, rows: Rows) -> Redundancy | None:
    """Return the relations between columns that hold in the new rows too. Any with slopes take a pass."""
    if redundancy is None:
        return None
    statistics, derived, sloped = rows.statistics, redundancy.derived, redundancy.slopes.any(axis=1)
    same = np.isclose(statistics.mean[derived], redundancy.intercepts, rtol=1e-12, atol=0)
    held = (statistics.moments.counts[0, derived] == 0) | (same & (statistics.deviation[derived] == 0))
    if sloped.any():
        # The slack is the variance of the summed rounding errors, which no row exceeds by so much.
        [misses] = rows.aggregate([_Relations(redundancy)])
        held = np.where(sloped, misses.largest <= 2 * np.sqrt(12 * redundancy.slack), held)
    return redundancy if held.all() else redundancy.take(held) if held.any() else None


@dataclass(frozen=True)
class _Misses:
    largest: np.ndarray

    def merge(self, other: "_Misses") -> "_Misses":
        return _Misses(np.maximum(self.largest, other.largest))


@dataclass(frozen=True)
class _Relations:
    redundancy: Redundancy

    def __call__(self, chunk: Chunk) -> _Misses:
        errors = np.abs(chunk.values[:, self.redundancy.derived] - self.redundancy.implied(chunk.values))
        return _Misses(np.fmax.reduce(errors, axis=0, initial=0))


def column_moments(statistics: Statistics) -> Moments:
    """Return the mean and the variance of each numeric column, over the rows of all components."""
    pooled = replace(statistics.moments, scatter=diagonals(statistics.moments.scatter)).pooled()
    return replace(pooled, counts=pooled.counts[:, None] * np.ones(pooled.means.shape))


def measured(memory: Memory, rows: Rows, sample: Sample, widen_spikes: bool) -> tuple[Memory, Moments]:
    """Return the memory with the resolutions that the batch shows, and the columns' moments over all rows."""
    d, past = len(memory.steps), column_moments(memory.statistics)
    batch = rows.statistics.moments
    whole = past.merge(Moments(batch.counts[:, :d], batch.means[:, :d], batch.scatter[:, :d]))
    overall = Moments(np.ones(1), whole.means, np.maximum(whole.covariances, 0))
    deviation, flat = np.sqrt(overall.scatter[0]), ~(past.scatter[0] > 0)
    numbers = sample.values[:, :d]
    n_seen = np.count_nonzero(~np.isnan(numbers), axis=0)
    middle = np.where(flat, past.means[0], np.sort(numbers, axis=0)[n_seen // 2 % len(numbers), np.arange(d)])
    varied = np.count_nonzero(np.abs(numbers - middle) > 0, axis=0) >= _LEAST_VARIED
    shown = varied & (n_seen >= np.maximum(_LEAST_MEASURED, 2 * memory.n_measured))
    # A power of two tells nothing of the one row that may have made the deviation.
    spread = np.where(flat, deviation, np.sqrt(np.abs(past.covariances[0])))
    guess = np.ldexp(0.5, np.frexp(_UNMEASURED * spread)[1])
    steps = np.where(deviation > 0, guess, deviation.max(initial=0) or 1.0)
    if shown.any():
        # The past of a column that was constant is one more value of it.
        values = np.r_[numbers, np.where(flat, past.means, np.nan)]
        statistics = replace(rows.statistics, moments=overall)
        found = column_resolutions(rows.schema, values, np.r_[sample.weights, 1.0], statistics)
        if widen_spikes:
            found = np.maximum(found, 3**0.5 * spikes(numbers, sample.weights)[2])
        steps = np.where(shown, found, steps)
    # The floor so far was no wider than the narrowest component.
    narrowest = diagonals(memory.statistics.moments.covariances).min(axis=0)
    capped = np.minimum(steps, np.sqrt(12 * np.abs(narrowest)))
    steps = np.where((narrowest > 0) & (memory.n_measured == 0), capped, steps)
    if widen_spikes:
        steps = np.where(memory.n_measured > 0, np.minimum(steps, memory.steps), steps)
    steps = np.where(shown | (memory.n_measured == 0), steps, memory.steps)
    return replace(memory, steps=steps, n_measured=np.where(shown, n_seen, memory.n_measured)), overall


@dataclass(frozen=True)
class Families:
    """Makes the families of one update, for the free columns of all rows so far."""

    method: GaussianMethod
    name: str
    schema: Schema
    steps: np.ndarray
    overall: Moments

    def of_cells(self, sharp: bool = False) -> Family:
        """Return the family in which each component has a covariance of its own, and no prior."""
        options = replace(self.method.options, prior=False, reg_covar="auto")
        name = (
            self.name if self.name == LOW_RANK else "full" if CONSTRAINTS[self.name].form is Dense else "diag"
        )
        steps, none = self.steps / (_SHARPER if sharp else 1), np.empty((0, len(self.steps)))
        family = type(self.method)(options).family(name, self.schema)
        return family.calibrated(Calibration(steps, self.overall, none, none[:, :0]))

    def of_model(self, sample: Sample, noise: Noise | None) -> Family:
        """Return the model's family. Any prior and noise cover the sample, apart from its extreme rows."""
        options, d = self.method.options, len(self.steps)
        if options.prior or noise:
            sample = Samples(sample, sample, sample, sample, True).trimmed(d).large
        if noise and len(real := sample.values[sample.row_numbers >= 0, :d]):
            low, high = np.fmin.reduce(real) - self.steps / 2, np.fmax.reduce(real) + self.steps / 2
            noise = replace(
                noise, bounds=np.array([np.fmin(noise.bounds[0], low), np.fmax(noise.bounds[1], high)])
            )
        starts = (options.weights_init, options.means_init, options.precisions_init)
        exact = not isinstance(options.tol, str) or any(start is not None for start in starts)
        data = Calibration(self.steps, self.overall, sample.values[:, :d], sample.weights, exact)
        return replace(self.method.family(self.name, self.schema).calibrated(data), noise=noise)


def unbiased(statistics: Statistics, family: Family, cells: Family) -> Statistics:
    """Return the statistics from which the family's M-step gives the parameters that imply these.

    Otherwise a ridge, a prior or the widening of coarse columns would count twice.
    """
    counts, found = statistics.counts, statistics
    wanted = cells.estimate(statistics).implied(counts).moments.scatter
    for _ in range(_N_CORRECTIONS):
        excess = family.update(found, None).implied(counts).moments.scatter - wanted
        if (np.abs(diagonals(excess)) <= 1e-9 * diagonals(wanted)).all():
            break
        found = replace(found, moments=replace(found.moments, scatter=found.moments.scatter - excess))
    if found is statistics:
        return found
    scatter = found.moments.scatter
    if scatter.ndim == 2:
        return replace(found, moments=replace(found.moments, scatter=np.maximum(scatter, 0)))
    frame = np.maximum(diagonals(wanted), 1e-300) ** 0.5
    widths, axes = np.linalg.eigh(scatter / outer(frame, scatter))
    scatter = Dense.from_spectra(np.maximum(widths, 0), axes * frame[:, :, None])
    return replace(found, moments=replace(found.moments, scatter=scatter))
