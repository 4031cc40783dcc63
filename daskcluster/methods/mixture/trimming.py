"""An E-step that also gives the statistics without the outliers, so that those stretch no component."""

from dataclasses import dataclass

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.features.chunk import Chunk


@dataclass(frozen=True)
class Trimmed:
    """An E-step over all rows, and the statistics of those that are no outliers."""

    whole: EStep
    usual: Statistics

    @staticmethod
    def of(mixture: Mixture, rows: Chunk | Sample, whole: EStep, usual: np.ndarray) -> "Trimmed":
        """Return the mixture's `whole` E-step of the rows, with the statistics of the `usual` ones."""
        if usual.all():
            return Trimmed(whole, whole.statistics)
        if not usual.any():
            return Trimmed(whole, whole.statistics.times(0.0))
        weights = None if rows.weights is None else rows.weights[usual]
        return Trimmed(whole, mixture.summarize(rows.values[usual], weights).statistics)

    def merge(self, other: "Trimmed") -> "Trimmed":
        return Trimmed(self.whole.merge(other.whole), self.usual.merge(other.usual))
