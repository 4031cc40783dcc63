"""Mixtures from which EM can start."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.kmeans.growing import Points
from daskcluster.methods.kmeans.lloyd import descend
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus, random_rows
from daskcluster.methods.loop import run_on
from daskcluster.methods.mixture.em import MANY


def group(sample: Sample, family: Family, labels: np.ndarray, k: int) -> Statistics:
    """Return the statistics of a sample's rows by label. An empty group gets a faint copy of the largest."""
    sizes = np.bincount(labels, minlength=k)
    places = (sizes > 0).cumsum() - 1
    found = family.group(sample.values, sample.weights, places[labels], places[-1] + 1)
    if sizes.all():
        return found
    return found.take(np.where(sizes > 0, places, places[sizes.argmax()])).times(np.where(sizes > 0, 1, 1e-6))


def whole(sample: Sample, family: Family) -> Statistics:
    """Return the statistics of a whole sample as one component."""
    return group(sample, family, np.zeros(len(sample), int), 1)


def _standardized(sample: Sample, family: Family) -> tuple[Sample, np.ndarray]:
    points, scale = family.embed(sample.values, sample.weights)
    return replace(sample, values=points), scale


def _whitened(sample: Sample, family: Family) -> tuple[Sample, np.ndarray]:
    white = family.update(whole(sample, family), None).whiten(sample.values, 0)
    return replace(sample, values=white), np.ones(white.shape[1])


def _kmeans(sample: Sample, k: int, scale: np.ndarray, generator: np.random.Generator) -> Centroids:
    if k > MANY and not np.isnan(sample.values).any():
        # Among many centres, Lloyd's algorithm leaves many misplaced, and here they are cheap to mend.
        points = Points.of(replace(sample, values=sample.values.copy()), scale, sample.values.std(axis=0))
        return Centroids(
            points.search(k, None, 0.5, 20, map, [int(generator.integers(2**31))]).centres, scale
        )
    return run_on(sample, descend(kmeans_plus_plus(sample, k, scale, generator), 1e-3, 20)).centroids


#: The coordinates of each kind of start but "random", and how it places centres in them.
_STARTS: dict[str, tuple[Callable[..., tuple[Sample, np.ndarray]], Callable[..., Centroids]]] = {
    "kmeans": (_standardized, _kmeans),
    "whitened": (_whitened, _kmeans),
    "k-means++": (_standardized, kmeans_plus_plus),
    "random_from_data": (_standardized, random_rows),
}


def start_statistics(
    sample: Sample, k: int, family: Family, kind: str, generator: np.random.Generator
) -> Statistics:
    """Partition the sample in the way that `kind` names, and return the statistics of its parts."""
    if k == 1 or kind == "random":
        return group(sample, family, generator.integers(k, size=len(sample)), k)
    coordinates, place = _STARTS[kind]
    points, scale = coordinates(sample, family)
    return group(sample, family, place(points, k, scale, generator).labels(points.values), k)


@dataclass(frozen=True)
class GivenStart:
    """The parts of a start that the user supplied."""

    weights: np.ndarray | None
    arrays: Mapping[str, np.ndarray]  #: some of `Components.arrays`
    noise: float = 0.0  #: its weight, beside `weights`

    def complete(
        self, sample: Sample, k: int, family: Family, kind: str, generator: np.random.Generator
    ) -> Mixture:
        """Take the other parts from the rows nearest each given mean, or else from a start of `kind`."""
        if (means := self.arrays.get("means")) is None or not means.size:
            statistics = start_statistics(sample, k, family, kind, generator)
        else:
            (points, scale), d = _standardized(sample, family), means.shape[1]
            statistics = group(
                sample, family, Centroids(means, scale[:d]).classify(points.values[:, :d])[0], k
            )
        try:
            components = family.restore(self.arrays)
        except KeyError:
            components = family.restore({**family.update(statistics, None).arrays(), **self.arrays})
        return family.mixture(
            components, statistics.counts if self.weights is None else self.weights, self.noise
        )
