"""The topics of a batch that a model has not seen, and the clusters that they form or join."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.hierarchy import Hierarchy
from daskcluster.kernels.moments import Moments, grouping, share
from daskcluster.methods.auto.topic_pipeline import batch_communities
from daskcluster.model.automatic import AutoModel, ComponentRows
from daskcluster.model.spheres import Spheres

#: A new topic needs so many rows in one batch.
LEAST_TOPIC_ROWS = 20
# A community is new if one centre leaves less than this share of its squared distances from the model's,
# and those are this many times what the earlier rows had. A finer cut of an old topic meets only the first.
_LEFT, _UNUSUAL = 0.92, 1.2
# It joins an earlier cluster only if it is nearly as like that cluster's components as those are alike.
_AT_HOME = 0.9
# A model with so many components gains no more.
_MOST_COMPONENTS = 2000


def newcomers(rows: Rows, spheres: Spheres, parts: ComponentRows, rows_per_weight: float) -> Moments:
    """Return the moments of the batch's communities that are new, at the weight that they stand for."""
    none = Moments(np.empty(0), *np.empty((2, 0, spheres.means.shape[1])))
    if rows.n_rows < LEAST_TOPIC_ROWS or len(parts.sizes) >= _MOST_COMPONENTS:
        return none
    values, labels = batch_communities(rows)
    nearest = np.concatenate([scores.log_odds.argmax(axis=1) for _, scores in spheres.scored(values)])
    squares = np.bincount(labels, ((values - spheres.means[nearest]) ** 2).sum(axis=1))
    own = Moments.by_label(values, None, labels, len(squares))
    # A mean lies nearer to its own rows than to later ones.
    counts = np.maximum(parts.sizes * min(1.0, rows_per_weight), 2)
    usual = np.bincount(labels, (parts.variances.sum(axis=1) * (counts + 1) / (counts - 1))[nearest])
    left = own.scatter.sum(axis=1) * share(own.counts + 1, own.counts - 1)
    new = (own.counts >= LEAST_TOPIC_ROWS) & (left < _LEFT * squares) & (squares > _UNUSUAL * usual)
    # Weights may repeat a few rows many times, and those are no topic.
    distinct = np.unique(np.c_[labels, values.sum(axis=1)], axis=0)[:, 0].astype(np.intp)
    new &= np.bincount(distinct) >= LEAST_TOPIC_ROWS
    return own.take(np.flatnonzero(new)).times(rows.total_weight / len(values))


@dataclass(frozen=True)
class Linkage:
    """The clusters and the hierarchy of a model's components, with new ones after its own."""

    groups: np.ndarray  #: (M,) numbered in the order of their first components
    merges: np.ndarray  #: (M − 1, 3)
    n_forced: int  #: the joins that only a stated K called for

    @staticmethod
    def of(earlier: AutoModel, components: Moments, k: int | None) -> Linkage:
        """Join new components where they are as alike as those of one cluster, and then cut at any `k`."""
        n_old, m, old = len(earlier.groups), len(components.counts), earlier.merges
        groups, merges = np.arange(m), list[list[float]]()

        def join(one: float, other: float, closeness: float) -> None:
            first, second = sorted(groups[[int(one), int(other)]])
            if first != second:
                groups[groups == second] = first
                merges.append([one, other, min(closeness, merges[-1][2] if merges else 1.0)])

        n_within = n_old - len(earlier.cluster_ids)
        for merge in old[:n_within]:
            join(*merge)
        likeness = _Likeness(components)
        least = likeness.usual_within(earlier.groups)
        while pair := likeness.closest(groups, n_old, least):
            join(*pair, 1.0)
        n_found = m - len(merges)
        for _ in range(n_forced := max(0, n_found - (k or m))):
            join(*likeness.cheapest(groups), 1.0)
        for merge in old[n_within:]:
            join(*merge)
        for component in range(n_old, m):
            join(0, component, 0.0)
        hierarchy = Hierarchy(np.array(merges, float).reshape(-1, 3), min(k or n_found, m))
        return Linkage(hierarchy.cut(hierarchy.n_clusters), hierarchy.merges, n_forced)


class _Likeness:
    """The cosines between components, as seen from the middle of all rows."""

    def __init__(self, components: Moments) -> None:
        self._components = components
        offsets = components.means - components.pooled().means
        offsets = share(offsets, np.linalg.norm(offsets, axis=1, keepdims=True))
        self._cosines = offsets @ offsets.T
        np.fill_diagonal(self._cosines, 0)

    def usual_within(self, groups: np.ndarray) -> float:
        """Return the likeness half way between that within a cluster and that of neighbouring clusters."""
        means, sizes = self._between(groups), np.bincount(groups)
        if len(sizes) == 1 or not (several := sizes > 1).any():
            return np.inf
        within = np.average((means.diagonal() * share(sizes, sizes - 1))[several], weights=sizes[several])
        np.fill_diagonal(means, -np.inf)
        return float(within + np.median(means.max(axis=1))) / 2

    def closest(self, groups: np.ndarray, n_old: int, least: float) -> tuple[int, int] | None:
        """Return the likest two groups of which one has only new components, if they are alike enough."""
        firsts, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        means, new = self._between(places), firsts >= n_old
        own = np.where(sizes > 1, means.diagonal() * share(sizes, sizes - 1), 1.0)
        allowed = np.tri(len(firsts), k=-1, dtype=bool) & new[:, None] & (means > least)
        allowed &= new | (means > _AT_HOME * own)
        one, other = np.unravel_index(np.where(allowed, means, -np.inf).argmax(), means.shape)
        return (firsts[one], firsts[other]) if allowed.any() else None

    def cheapest(self, groups: np.ndarray) -> tuple[int, int]:
        """Return the two groups whose joining adds least to the squared distances from the groups' means."""
        firsts, places = np.unique(groups, return_inverse=True)
        members = grouping(places, self._components.counts, len(firsts))
        sizes = members.sum(axis=1)
        means = members @ (self._components.means - self._components.means[0]) / sizes[:, None]
        products = means @ means.T
        costs = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
        costs /= np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        one, other = np.unravel_index(costs.argmin(), costs.shape)
        return firsts[one], firsts[other]

    def _between(self, places: np.ndarray) -> np.ndarray:
        """Return the mean cosine between the components of each two groups."""
        n = len(places)
        members = grouping(places, 1 / np.bincount(places)[places], places.max() + 1)
        return members @ (members @ self._cosines[:n, :n]).T
