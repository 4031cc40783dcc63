"""Mixtures from which EM can start."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskcluster.algorithms.kmeans.lloyd import descend
from daskcluster.algorithms.kmeans.seeding import kmeans_plus_plus, random_rows
from daskcluster.algorithms.loop import run_on
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.centroids import Centroids
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.mixture import Mixture
from daskcluster.numerics.moments import Moments


def group_moments(sample: Sample, labels: np.ndarray, k: int, diagonal: bool) -> Moments:
    """The moments of a sample's rows by label. An empty group gets a faint copy of the largest."""
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.searchsorted(labels[order], np.arange(1, k)))
    largest = max(groups, key=len)
    parts = []
    for rows in groups:
        chosen = rows if len(rows) else largest
        weights = sample.weights[chosen] * (1.0 if len(rows) else 1e-6)
        centre = sample.values[chosen[0]]
        offsets = sample.values[chosen] - centre
        shift = weights @ offsets / weights.sum()
        scaled = (offsets - shift) * np.sqrt(weights)[:, None]
        scatter = np.einsum("ij,ij->j", scaled, scaled) if diagonal else scaled.T @ scaled
        parts.append(Moments(weights.sum(keepdims=True), (centre + shift)[None], scatter[None]))
    return Moments.join(parts)


def spread(sample: Sample) -> np.ndarray:
    """Each column's standard deviation, or one where it is constant."""
    deviation = np.sqrt(group_moments(sample, np.zeros(len(sample), int), 1, diagonal=True).covariances[0])
    return np.where(deviation > 0, deviation, 1.0)


def _kmeans(sample: Sample, k: int, scale: np.ndarray, generator: np.random.Generator) -> Centroids:
    return run_on(sample, descend(kmeans_plus_plus(sample, k, scale, generator), 1e-3, 20)).centroids


def _nearest(seed: Callable[..., Centroids]) -> Callable[..., np.ndarray]:
    def labels(sample: Sample, k: int, whole: Mixture, generator: np.random.Generator) -> np.ndarray:
        return seed(sample, k, spread(sample), generator).classify(sample.values)[0]

    return labels


def _whitened(sample: Sample, k: int, whole: Mixture, generator: np.random.Generator) -> np.ndarray:
    white = Sample(whole.whiten(sample.values, 0), sample.weights, sample.row_numbers)
    return _kmeans(white, k, np.ones(white.values.shape[1]), generator).classify(white.values)[0]


#: (sample, K, the one-component fit, generator) → a label for each row
STARTS: dict[str, Callable[..., np.ndarray]] = {
    "kmeans": _nearest(_kmeans),
    "whitened": _whitened,
    "k-means++": _nearest(kmeans_plus_plus),
    "random_from_data": _nearest(random_rows),
    "random": lambda sample, k, whole, generator: generator.integers(k, size=len(sample)),
}


def start_moments(
    sample: Sample, k: int, maximize: Maximizer, kind: str, generator: np.random.Generator
) -> Moments:
    """The moments of a partition of the sample. `kind` is a key of `STARTS`."""
    diagonal = maximize.family.diagonal
    whole = group_moments(sample, np.zeros(len(sample), int), 1, diagonal)
    if k == 1:
        return whole
    return group_moments(sample, STARTS[kind](sample, k, maximize(whole), generator), k, diagonal)


@dataclass(frozen=True)
class GivenStart:
    """The parts of a start that the user supplied, in `Mixture`'s shapes."""

    weights: np.ndarray | None
    means: np.ndarray | None
    covariances: np.ndarray | None

    def complete(
        self, sample: Sample, k: int, maximize: Maximizer, kind: str, generator: np.random.Generator
    ) -> Mixture:
        """Take the other parts from the rows nearest each given mean, or else from a start of `kind`."""
        if self.weights is not None and self.means is not None and self.covariances is not None:
            return Mixture.of(self.weights, self.means, self.covariances)
        if self.means is None:
            guess = maximize(start_moments(sample, k, maximize, kind, generator))
        else:
            labels = Centroids(self.means, spread(sample)).classify(sample.values)[0]
            guess = maximize(group_moments(sample, labels, k, maximize.family.diagonal))
        pairs = (
            (self.weights, guess.weights),
            (self.means, guess.means),
            (self.covariances, guess.covariances),
        )
        return Mixture.of(*(guessed if given is None else given for given, guessed in pairs))
