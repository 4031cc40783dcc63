"""Whether the density falls between two groups of rows, and how surely."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from daskcluster.methods.auto.ensemble import contingency_table
from daskcluster.methods.separation import lower_peaks

# The density is estimated at 17 stops between two places, with Gaussian kernels of three widths, from a
# histogram that reaches as far again on each side. Lengths are shares of the distance between the places.
_EDGES, _STOPS = np.linspace(-1, 2, 193), np.linspace(0, 1, 17)
_KERNELS = np.exp(
    -0.5 * (((_EDGES[1:] + _EDGES[:-1]) / 2 - _STOPS[:, None]) * np.array([5, 8, 14])[:, None, None]) ** 2
)
# The root of such a count has a variance of 1 / (4√2), so this is the error of a difference of two roots.
_ERROR = 2**-0.75


class Valley(NamedTuple):
    """The most significant dip in a density along a line."""

    significance: float  #: in standard errors
    level: float  #: the density there, as a share of the lower of the peaks on its two sides
    place: float


def adjusted_threshold(errors: float, n_tries: float) -> float:
    """Return the standard errors that are as unlikely in the best of `n_tries` as `errors` are in one."""
    return math.sqrt(errors**2 + 2 * math.log(max(n_tries, 1)))


def valley_between(places: np.ndarray, start: float, end: float) -> Valley:
    """Return the valley in the density of `places` (n,) that lies between `start` and `end`."""
    if start == end:
        return Valley(0.0, 1.0, start)
    bins = np.clip((places - start) / (end - start) * 64 + 64, 0, len(_EDGES) - 2).astype(np.intp)
    counts = _KERNELS @ np.bincount(bins, minlength=len(_EDGES) - 1) + 1e-9
    peaks = lower_peaks(counts)
    depths = (np.sqrt(peaks) - np.sqrt(counts)) / _ERROR
    best = np.unravel_index(depths.argmax(), depths.shape)
    return Valley(depths[best], counts[best] / peaks[best], float(start + _STOPS[best[1]] * (end - start)))


def valley_along(places: np.ndarray, first: np.ndarray) -> Valley:
    """Return the valley between two groups' medians. Places beyond the length of `first` are in neither."""
    own = places[: len(first)]
    start, end = (np.sort(side)[len(side) // 2] for side in (own[first], own[~first]))
    return valley_between(places, start, end)


def discriminant(points: np.ndarray, first: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Return each row's place on Fisher's discriminant of the rows that are `first` and the rest.

    Each row is left out of its own discriminant, since in many columns some direction parts any rows. After
    them come the places of those `others` that lie as near to the line between the groups as their own rows.
    """
    n, d = points.shape
    ours, theirs = points[first].mean(axis=0), points[~first].mean(axis=0)
    residuals, offsets = points - np.where(first[:, None], ours, theirs), points - (ours + theirs) / 2
    scatter = residuals.T @ residuals
    precision = np.linalg.inv(
        scatter + np.diag(scatter.diagonal() * d / n + 1e-9 * np.trace(scatter) + 1e-12)
    )
    direction, pulls = precision @ (ours - theirs), residuals @ precision
    # Sherman and Morrison's formula takes the row out of the scatter, and `shifts` out of its group's mean.
    shifts = np.where(first, 1 / max(first.sum() - 1, 1), -1 / max((~first).sum() - 1, 1))
    leverages, reaches = (pulls * residuals).sum(axis=1), (pulls * offsets).sum(axis=1)
    scales, along = 1 + np.abs(shifts), residuals @ direction
    own = (along - shifts * leverages) / np.maximum(1 - scales * leverages, 0.05)
    places = offsets @ direction + reaches * (scales * own - shifts)
    if others is None:
        return places
    others, length = others - (ours + theirs) / 2, direction @ (ours - theirs) + 1e-300
    across = ((others @ precision) * others).sum(axis=1) - (others @ direction) ** 2 / length
    radius = np.sort(leverages - along**2 / length)[9 * n // 10]
    return np.r_[places, others[across <= radius] @ direction]


@dataclass(frozen=True)
class Borders:
    """The valleys between the neighbouring clusters of one partition."""

    labels: np.ndarray  #: (n,)
    pairs: np.ndarray  #: (m, 2) of clusters
    significances: np.ndarray  #: (m,) of each pair's valley
    levels: np.ndarray  #: (m,) the density at each pair's border, as a share of the lower peak

    @staticmethod
    def of(points: np.ndarray, squares: np.ndarray, labels: np.ndarray) -> "Borders":
        """Measure the borders, given the rows and their (n, n) squared distances.

        Each pair is placed on two lines. Fisher's discriminant works in any number of columns, but sees a
        valley wherever one cluster bends. The distance from the other cluster follows a bend, but sees a
        valley wherever the columns are many. So a valley counts only as far as both show it.
        """
        k = labels.max() + 1
        distances = np.sqrt([squares[labels == label].min(axis=0) for label in range(k)])
        nearest = np.where(labels == np.arange(k)[:, None], np.inf, distances).argmin(axis=0)
        facing = contingency_table(labels, nearest)
        # In many columns a cluster may face dozens of others, and none with a tenth of its rows. It then
        # borders on the first three, or it would pass for an island.
        leading = np.sort(facing, axis=1)[:, -3:]
        least = np.minimum(facing.sum(axis=1) / 10, np.maximum(leading[:, 0], leading[:, -1] / 2))
        pairs = np.argwhere(facing >= least[:, None])
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
        significances, levels = np.empty(len(pairs)), np.empty(len(pairs))
        for place, (i, j) in enumerate(pairs):
            both = (labels == i) | (labels == j)
            first = labels[both] == i
            # Two cells of a tiling have a waist where they meet, which the cells around them fill.
            around = points[~both & ((nearest == i) | (nearest == j))]
            straight = valley_along(discriminant(points[both], first, around), first)
            bent = valley_along((distances[i] - distances[j])[both], first)
            significances[place], levels[place] = min(straight.significance, bent.significance), bent.level
        return Borders(labels, pairs, significances, levels)

    def unsure(self, errors: float) -> np.ndarray:
        """Return whether each valley has under so many standard errors, allowing for the many tries."""
        return self.significances < adjusted_threshold(errors, (self.labels.max() + 1) / 2)

    def joined(self, where: np.ndarray) -> np.ndarray:
        """Return the labels after joining the pairs for which `where` (m,) holds."""
        k, pairs = self.labels.max() + 1, self.pairs[where]
        links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(k, k))
        return connected_components(links, directed=False)[1][self.labels]
