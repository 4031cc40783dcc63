"""Bringing back the rows that a mixture explains worst, so that a sample cannot hide a rare cluster."""

from dataclasses import dataclass

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep
from daskcluster.features.chunk import Chunk
from daskcluster.methods.mixture.moves import N_WORST


@dataclass(frozen=True)
class Tail:
    """A mixture's E-step, with the rows of lowest density."""

    e_step: EStep
    worst: Sample
    densities: np.ndarray

    def merge(self, other: "Tail") -> "Tail":
        """The tail of both sets of rows."""
        densities = np.concatenate([self.densities, other.densities])
        kept = _lowest(densities)
        worst = Sample.join([self.worst, other.worst]).take(kept)
        return Tail(self.e_step.merge(other.e_step), worst, densities[kept])

    def enrich(self, sample: Sample) -> Sample:
        """Replace the sample's own tail with the true one, at its true share of the weight."""
        tail = self.worst.take(self.densities < self.densities.max())
        body = sample.take(~np.isin(sample.row_numbers, tail.row_numbers))
        share = sample.total_weight / self.e_step.statistics.total
        return Sample.join([body, tail.times(share)])


@dataclass(frozen=True)
class Scout:
    """The aggregation: an E-step that also keeps the worst-explained rows."""

    mixture: Mixture

    def __call__(self, chunk: Chunk) -> Tail:
        densities = np.empty(len(chunk.values))
        e_step = self.mixture.summarize(chunk.values, chunk.weights, densities)
        kept = _lowest(densities)
        return Tail(e_step, Sample.of(chunk, kept), densities[kept])


def _lowest(densities: np.ndarray) -> np.ndarray:
    """One row more than a birth looks at, since the last only marks the cutoff."""
    if len(densities) <= N_WORST + 1:
        return np.arange(len(densities))
    return np.sort(np.argpartition(densities, N_WORST)[: N_WORST + 1])
