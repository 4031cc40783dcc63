"""The last pass of a fit: exact statistics of the final medoids, and where in the input they are."""

from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.medoids import Cost, Medoids
from daskcluster.estimation.statistics import Tally
from daskcluster.features.chunk import Chunk
from daskcluster.kernels.distances import same_rows

_UNSEEN = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Chosen:
    """The model of an outcome."""

    rows: np.ndarray  #: (K, all columns) the medoids
    row_numbers: np.ndarray  #: (K,) theirs in the input
    tally: Tally


@dataclass(frozen=True)
class Assigned:
    """Some rows, summed up by their nearest medoid."""

    cost: Cost
    tally: Tally
    row_numbers: np.ndarray  #: (K,) of the first row of the input that equals each medoid

    def merge(self, other: "Assigned") -> "Assigned":
        """The sums of both sets of rows."""
        row_numbers = np.minimum(self.row_numbers, other.row_numbers)
        return Assigned(self.cost.merge(other.cost), self.tally.merge(other.tally), row_numbers)


@dataclass(frozen=True)
class Assign:
    """The aggregation that assigns every row."""

    medoids: Medoids

    def __call__(self, chunk: Chunk) -> Assigned:
        centres = self.medoids.centres
        labels, distances = self.medoids.classify(chunk.values)
        row_numbers = np.full(len(centres), _UNSEEN)
        # Distance zero is not enough: under the cosine, say, a medoid's multiples have it too.
        close = np.flatnonzero(distances == 0)
        owners = self.medoids.classify(centres)[0]
        for k in np.flatnonzero(np.isin(owners, labels[close])):
            members = close[labels[close] == owners[k]]
            if len(equal := members[same_rows(chunk.values[members], centres[k])]):
                row_numbers[k] = chunk.row_numbers(equal[:1])[0]
        tally = Tally.of(chunk.values, chunk.weights, labels, len(centres), self.medoids.metric.n_levels)
        return Assigned(Cost.of(distances, chunk.weights), tally, row_numbers)
