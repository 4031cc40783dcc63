"""Whether clusters lie apart, or are slices of one cloud, judged on a small sample of labelled rows.

Silhouettes alone cannot tell. They are low for long or curved clusters and in many columns, however clear the
gaps are, and high for the halves of a long cloud. So each pair of clusters is also searched for a gap.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.criteria import silhouette_widths
from daskcluster.kernels.moments import Moments, grouping, share
from daskcluster.methods.samples import central_range

#: Kaufman and Rousseeuw (1990) see no substantial structure under this mean silhouette.
WEAK = 0.25
#: The rows that are measured. The cost grows with their square.
N_ROWS = 1024
# The density between two clusters, as a share of the lower peak. Below the first a gap parts them. Above the
# second, weak silhouettes are believed, and above the third there is no valley at all. Equal Gaussians give
# these at about 4, 3.5 and 3 standard deviations.
_GAP, _SHALLOW, _FLAT = 0.45, 0.6, 0.85
# The kernel's width, in the standard deviations of the narrower cluster.
_BANDWIDTH = 0.4
# Curved clusters are apart if under this share of the smaller one's nearest neighbours lie in the other.
_N_NEIGHBOURS, _MIXED = 5, 0.01
# Above this silhouette, clusters may be cuts across a line, which few neighbours straddle either.
_COMPACT = 0.45
# A cluster with fewer sampled rows is not judged. Nor are any, if those that are hold too few of the rows.
_LEAST_ROWS, _LEAST_JUDGED = 10, 0.8
_MOST_CLUSTERS, _MOST_COLUMNS = 40, 128
# A column's usual range leaves out one value in this many at each end.
_TAIL = 50


@dataclass(frozen=True)
class Separation:
    """How the clusters of one labelling lie to each other."""

    silhouettes: np.ndarray  #: (K,) the mean width of each one's rows, or NaN if it has none
    clouds: list[list[int]]  #: the groups of clusters that no valley parts, where they have several
    apart: bool | None  #: whether a gap parts every pair, or None if the rows are too few to say
    n_judged: int  #: the clusters that have enough rows to be searched for gaps

    def stored(self, ids: np.ndarray) -> dict[str, Any]:
        """Return the provenance's `separation`, given each cluster's id."""
        return {
            "silhouettes": [
                None if np.isnan(width) else round(width, 3) for width in self.silhouettes.tolist()
            ],
            "clouds": [ids[cloud].tolist() for cloud in self.clouds],
            "apart": self.apart,
            "n_judged": self.n_judged,
        }


class Neighbourhood:
    """Sampled rows and their distances, on which any number of labellings can be judged."""

    def __init__(self, sample: Sample, distances: np.ndarray, steps: np.ndarray) -> None:
        """`steps` are the resolutions of the leading columns, which hold numbers."""
        self.sample, self._distances = sample, distances
        self._all_numbers = len(steps) == sample.values.shape[1]
        # A copy of a row is no neighbour, as it has the row's label wherever the border runs.
        others = np.where(distances > 0, distances, np.inf)
        np.fill_diagonal(others, np.inf)
        self._neighbours = np.argpartition(others, min(_N_NEIGHBOURS, len(sample) - 1))[:, :_N_NEIGHBOURS]
        # One far outlier would hide a gap in its column, and rounding would cut one between any two values.
        generator, numbers = np.random.default_rng(0), sample.values[:, : len(steps)]
        low, high = central_range(numbers, _TAIL)
        reach = np.where(high > low, high - low, np.inf)
        jitter = steps * generator.uniform(-0.5, 0.5, numbers.shape)
        self._points = np.clip(numbers, low - reach, high + reach) + jitter
        self._folds = generator.permutation(len(sample)) % 2 == 0

    def separation(self, places: np.ndarray, k: int) -> Separation | None:
        """Judge `k` clusters, given each row's place among them or −1. It is None unless two have rows."""
        used = np.flatnonzero(places >= 0)
        labels, weights = places[used], self.sample.weights[used]
        if len(np.unique(labels)) < 2:
            return None
        distances = self._distances if len(used) == len(places) else self._distances[np.ix_(used, used)]
        [widths] = silhouette_widths(weights, [labels], lambda some: distances[:, some].copy())
        sizes, mean = np.bincount(labels, weights, k), float(np.average(widths, weights=weights))
        means = np.where(sizes > 0, share(np.bincount(labels, weights * widths, k), sizes), np.nan)
        judged = np.flatnonzero(np.bincount(labels, minlength=k) >= _LEAST_ROWS)
        if not 1 < len(judged) <= _MOST_CLUSTERS or sizes[judged].sum() < _LEAST_JUDGED * sizes.sum():
            return Separation(means, [], None, 0)
        members = places[:, None] == judged
        valleys = _valley_levels(self._points, self.sample.weights, members, self._folds)
        apart = valleys < _GAP
        if mean < _COMPACT or not self._all_numbers:
            mixed = (members.T * self.sample.weights) @ members[self._neighbours].mean(axis=1)
            apart |= (mixed + mixed.T) / 2 < _MIXED * np.minimum.outer(sizes[judged], sizes[judged])
        # Clusters may differ in their levels alone, so the lack of a valley in their numbers is not enough.
        joined = ~apart & (valleys > _SHALLOW if mean < WEAK else (valleys > _FLAT) & self._all_numbers)
        groups = connected_components(joined, directed=False)[1]
        clouds = [judged[groups == group].tolist() for group in np.flatnonzero(np.bincount(groups) > 1)]
        return Separation(means, clouds, bool(apart[np.triu_indices(len(judged), 1)].all()), len(judged))


def _valley_levels(
    points: np.ndarray, weights: np.ndarray, members: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return the (K, K) lowest density between two clusters along their discriminant, over the lower peak.

    Each half of the rows is placed by the discriminants of the other half, since in many columns some
    direction parts any rows that it was fitted to.
    """
    k, used = members.shape[1], members.any(axis=1)
    valleys = np.ones((k, k))
    if not points.size:
        return valleys
    points, weights, labels, folds = points[used], weights[used], members[used].argmax(axis=1), folds[used]
    own, whole = (Moments.observed(points, weights, by, k) for by in (labels, 0 * labels))
    within = own.scatter.sum(axis=0)
    columns = np.argsort(np.where(within > 0, share(within, whole.scatter[0]), np.inf))[:_MOST_COLUMNS]
    # A gap takes its cluster's mean, as a row may be placed by columns that it has, and no others.
    filled = np.where(np.isnan(points), own.means[labels], points) - whole.means[0]
    points = share(filled, np.sqrt(within / weights.sum()))[:, columns]
    scores = np.empty((len(points), k))
    for fold in (folds, ~folds):
        sizes = np.bincount(labels[~fold], weights[~fold], k)
        means = share(grouping(labels[~fold], weights[~fold], k) @ points[~fold], sizes[:, None])
        residuals = points[~fold] - means[labels[~fold]]
        covariance = (residuals.T * weights[~fold]) @ residuals / sizes.sum()
        ridge = (4 * len(columns) / len(residuals)) ** 2
        directions = np.linalg.solve(covariance + ridge * np.eye(len(columns)), means.T)
        scores[fold] = points[fold] @ directions - (means * directions.T).sum(axis=1) / 2
    for i, j in zip(*np.triu_indices(k, 1), strict=True):
        pair = (labels == i) | (labels == j)
        valleys[i, j] = valleys[j, i] = _valley_level(
            scores[pair, i] - scores[pair, j], weights[pair], labels[pair] == i
        )
    return valleys


def _valley_level(places: np.ndarray, weights: np.ndarray, first: np.ndarray) -> float:
    """Return the deepest dip in the density between two groups on a line, as a share of the lower peak."""
    sides = [np.sort(places[side]) for side in (first, ~first)]
    low, middle, high = np.array([side[len(side) * np.arange(1, 4) // 4] for side in sides]).T
    # The quartiles of a Gaussian are 1.35 deviations apart.
    width = max(_BANDWIDTH * (high - low).min() / 1.35, abs(middle[1] - middle[0]) / 32)
    if not width > 0:
        return 1.0
    stops = np.linspace(middle[0], middle[1], 17)
    density = np.exp(-0.5 * ((places - stops[:, None]) / width) ** 2) @ weights
    return float((density / lower_peaks(density)).min())


def lower_peaks(density: np.ndarray) -> np.ndarray:
    """Return, at each stop along the last axis, the lower of the highest densities on its two sides."""
    from_right = np.maximum.accumulate(density[..., ::-1], axis=-1)[..., ::-1]
    return np.minimum(np.maximum.accumulate(density, axis=-1), from_right)
