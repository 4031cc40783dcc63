"""Bringing back the rows that a mixture explains worst, so that a sample cannot hide a rare cluster."""

from dataclasses import dataclass

import numpy as np

from daskcluster.algorithms.mixture.moves import N_WORST
from daskcluster.engine.chunks import Chunk
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.mixture import Mixture, Statistics


@dataclass(frozen=True)
class Findings:
    """A mixture's statistics, with the rows of lowest density."""

    statistics: Statistics
    worst: Sample
    densities: np.ndarray

    def merge(self, other: "Findings") -> "Findings":
        """The findings over both sets of rows."""
        densities = np.concatenate([self.densities, other.densities])
        kept = _lowest(densities)
        worst = Sample.join([self.worst, other.worst]).take(kept)
        return Findings(self.statistics.merge(other.statistics), worst, densities[kept])

    def enrich(self, sample: Sample, mixture: Mixture) -> Sample:
        """Replace the sample's own tail with the true one, at its true share of the weight."""
        cutoff = self.densities.max()
        tail = self.worst.take(self.densities < cutoff)
        body = sample.take(mixture.classify(sample.values)[1] >= cutoff)
        share = sample.total_weight / self.statistics.moments.counts.sum()
        return Sample.join([body, tail.times(share)])


@dataclass(frozen=True)
class Scout:
    """The question: an E-step that also keeps the worst-explained rows."""

    mixture: Mixture

    def __call__(self, chunk: Chunk) -> Findings:
        densities = np.empty(len(chunk.values))
        statistics = self.mixture.summarize(chunk.values, chunk.weights, densities)
        kept = _lowest(densities)
        return Findings(statistics, Sample.of(chunk, kept), densities[kept])


def _lowest(densities: np.ndarray) -> np.ndarray:
    """One row more than a birth looks at, since the last only marks the cutoff."""
    if len(densities) <= N_WORST + 1:
        return np.arange(len(densities))
    return np.sort(np.argpartition(densities, N_WORST)[: N_WORST + 1])
