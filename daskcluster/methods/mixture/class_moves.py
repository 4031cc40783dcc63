"""The moves of an update where a mixture has known classes. Components are added, and none is rearranged."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.known.guidance import Guided, shrunk_m_step
from daskcluster.methods.known.samples import KnownRows, codes_of
from daskcluster.methods.known.succession import Holdings
from daskcluster.methods.mixture.pool import Pool, remoteness
from daskcluster.model.classes import UNKNOWN

# A class with fewer known rows than this has all of them in the batch's sample.
_RARE_ROWS = 64
# The steps of EM in which a new class's component finds its rows.
_N_STEPS = 5


@dataclass(frozen=True)
class ClassMoves:
    holdings: Holdings
    known: KnownRows | None  #: of the batch

    @staticmethod
    def of(holdings: Holdings, rows: Rows) -> "ClassMoves":
        """Collect the batch's known rows, which takes a pass if it has their column."""
        return ClassMoves(holdings, KnownRows.of(rows) if rows.source.known is not None else None)

    def enriched(self, batch: Sample) -> Sample:
        """Return a sample of the batch that has every row of the rare classes, at its own weight."""
        if self.known is None:
            return batch
        known = self.known.known
        rare = known.take(self.known.counts[codes_of(known)] < _RARE_ROWS)
        rest = batch.take(~np.isin(batch.row_numbers, rare.row_numbers))
        return Sample.join([rest, replace(rare, classes=self.known.in_codes(codes_of(rare)))])

    def moved(self, start: Mixture, searched: Mixture, pool: Pool, family: Family) -> tuple[Guided, Holdings]:
        """Return the `start` with the components that the search added, and with one for each new class."""
        holdings, mixture, total = self.holdings, start, pool.sample.total_weight
        if searched is not start and len(born := np.flatnonzero(pool.heirs(start, searched) < 0)):
            mixture = _with_components(start, searched.implied(total).take(born), total, family)
            holdings = holdings.extended(np.full(len(born), UNKNOWN))
        doubted = np.unique(holdings.owners[holdings.owners != UNKNOWN])
        if (known := self.known) is None:
            return Guided(mixture, holdings.owners, doubted), holdings
        sample, plain = known.known, replace(mixture, noise=None)
        # Known rows that lie far outside a component are a population beside it, and give it no class.
        inside = remoteness(plain, sample.values, pool.hidden)[1] <= 1
        sizes = plain.summarize(pool.batch.values, pool.batch.weights).statistics.counts
        holdings = holdings.claimed(known, plain.posteriors(sample.values) * inside[:, None], sizes)
        if not len(homeless := holdings.homeless(known)):
            return Guided(mixture, holdings.owners, doubted), holdings
        sample, holdings = (
            sample.take(np.isin(codes_of(sample), homeless)),
            holdings.extended(known.codes[homeless]),
        )
        seeds = family.group(
            sample.values, sample.weights, np.searchsorted(homeless, codes_of(sample)), len(homeless)
        )
        grown = _with_components(mixture, plain.components.transplant(plain.weights, seeds), total, family)
        for _ in range(_N_STEPS):
            guided = Guided(grown, holdings.owners, doubted)
            statistics = guided(pool.past).merge(guided(pool.batch)).statistics
            shrunk = shrunk_m_step(family, statistics, grown, len(pool.steps) + 2).implied(statistics.total)
            grown = _with_components(mixture, shrunk.take(np.arange(len(mixture), len(grown))), total, family)
        return Guided(grown, holdings.owners, doubted), holdings


def _with_components(mixture: Mixture, others: Statistics, total: float, family: Family) -> Mixture:
    """Return the mixture with further components, which have those rows out of the `total` weight."""
    return family.m_step(Statistics.join([mixture.implied(max(total - others.total, 1e-3 * total)), others]))
