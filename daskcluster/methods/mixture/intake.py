"""The statistics that an update adds up: those of the batch, and those of earlier rows as parameters move."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.features.chunk import Chunk
from daskcluster.kernels.moments import effective_size, share
from daskcluster.methods.known.guidance import Guided
from daskcluster.methods.mixture.cells import LEAST_EFFECTIVE_SIZE, LEAST_ROWS
from daskcluster.methods.mixture.pool import remoteness
from daskcluster.methods.mixture.strays import blurred, secret_generator
from daskcluster.methods.mixture.trimming import Trimmed

# Corrected statistics must fit the stand-ins nearly as well as before, to within so many nats a row.
_ASTRAY = 0.1


@dataclass(frozen=True)
class Intake:
    """The E-step of an update, which is also an aggregation."""

    mixture: Mixture
    hidden: np.ndarray
    limit: float  #: the `remoteness` beyond which a row does not count
    guided: Guided | None = None  #: the same mixture with its classes, by which the known rows count

    def __call__(self, rows: Chunk | Sample) -> Trimmed:
        whole = self.mixture.summarize(rows.values, rows.weights)
        if self.guided and (classes := rows.classes) is not None:
            usual = remoteness(self.mixture, rows.values, self.hidden)[1] <= self.limit
            counted = usual * (1.0 if rows.weights is None else rows.weights)
            return Trimmed(whole, self.guided.of_rows(rows.values, counted, classes).statistics)
        if self.limit == np.inf:
            return Trimmed(whole, whole.statistics)
        usual = remoteness(self.mixture, rows.values, self.hidden)[1] <= self.limit
        return Trimmed.of(self.mixture, rows, whole, usual)


def supported(
    intake: Intake, taken: Trimmed, batch: Sample, past: np.ndarray, support: np.ndarray, blur: bool
) -> tuple[Trimmed, np.ndarray]:
    """Return what was `taken` of a batch, and the components' `support` with the rows of its sample.

    With `blur`, a component that has few rows, or few values in a column, gets those blurred. So does one
    in which a row outweighs both the others and the weight (K,) of the `past`.
    """
    mixture, d = intake.mixture, len(intake.hidden)
    if intake.limit < np.inf:
        batch = batch.take(remoteness(mixture, batch.values, intake.hidden)[1] <= intake.limit)
    if not len(batch):
        return taken, support
    posteriors = mixture.posteriors(batch.values)[:, : len(mixture)]
    seen = np.c_[np.ones(len(batch)), ~np.isnan(batch.values[:, :d])]
    before, support = support, support + posteriors.T @ seen
    if not blur:
        return taken, support
    # The earlier rows count as if they all weighed the same.
    usual = share(past[:, None], before[:, :1])
    parts = posteriors.T * batch.weights
    sums = before * usual + parts @ seen, before * usual**2 + (parts * batch.row_weights(d)) @ seen
    scarce = (support < LEAST_ROWS - 0.5) | (effective_size(*sums) < LEAST_EFFECTIVE_SIZE)
    if not scarce.any():
        return taken, support
    hosts = posteriors.argmax(axis=1)
    moved = blurred(batch.values, mixture, hosts, secret_generator(batch.values))
    # Each component sees blurred values in the columns in which it has few, whatever the rows' own are.
    parts = [taken.usual.take([k]) for k in range(len(mixture))]
    for k in np.flatnonzero(scarce.any(axis=1)):
        columns = np.r_[scarce[k, 1:], np.full(moved.shape[1] - d, scarce[k, 0])]
        alone = replace(mixture.take(np.array([k])), noise=None)
        weights = batch.weights * posteriors[:, k] + 1e-300
        parts[k] = alone.summarize(np.where(columns, moved, batch.values), weights).statistics
    return replace(taken, usual=replace(Statistics.join(parts), noise=taken.usual.noise)), support


def shifted(
    loose: Family, exact: Statistics, before: Statistics, after: Statistics, heirs: np.ndarray
) -> Statistics:
    """Return the earlier rows' statistics under new parameters, given the stand-ins' under both.

    A component gets its `exact` statistics plus the change in its stand-ins'. One that is new, or for
    which that sum is far from any rows', gets the stand-ins' own.
    """
    noise, k = max(exact.noise + after.noise - before.noise, exact.noise / 4), len(heirs)
    exact, before = exact.take(olds := np.maximum(heirs, 0)), before.take(olds)
    found = exact.merge(after).merge(before.times(-1.0))
    found = replace(found, sums=np.maximum(found.sums, 0))

    def chosen(where: np.ndarray, ours: Statistics, others: Statistics) -> Statistics:
        return Statistics.join([ours, others]).take(np.where(where, 0, k) + np.arange(k))

    # A component without stand-ins, such as one of weight zero, has nothing to go by.
    idle = (heirs >= 0) & (np.maximum(before.counts, after.counts) < 1e-6 * exact.counts)
    sound = (
        (heirs >= 0) & (found.counts > exact.counts / 4) & (found.moments.counts > exact.moments.counts / 4)
    )
    if loose.linear:
        found = chosen(sound, found, after)
        sound &= _misfit(loose, found, after) < _misfit(loose, exact, before) + _ASTRAY
    else:
        # The factors of two fits differ, so their statistics cannot be added.
        found, sound = exact, sound & (np.abs(after.counts - before.counts) < _ASTRAY**2 * before.counts)
    return replace(chosen(idle, exact, chosen(sound, found, after)), noise=noise)


def _misfit(loose: Family, fitted: Statistics, rows: Statistics) -> np.ndarray:
    """Return the nats that each component's `rows` lose on average, under the parameters of `fitted`."""
    own, other = (loose.estimate(side).expectation(rows) for side in (rows, fitted))
    return (own - other) / np.maximum(rows.counts, 1e-300)
