"""The clusters of embedded points: the communities of their graph that halves of the points find again.

The test by halves is that of Ben-Hur, Elisseeff and Guyon (2002), A stability based method for discovering
structure in clustered data. Pieces are joined as in Bonald, Charpentier, Galland and Hollocou (2018),
Hierarchical graph clustering using node pair sampling.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from daskcluster.kernels.moments import Moments, share
from daskcluster.methods.auto.communities import (
    community_path,
    cut_shares,
    graph_among,
    nearest_neighbours,
    resolutions_up_to,
)
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.ensemble import (
    entropy,
    means_by_label,
    rand_indices,
    renumbered,
    squared_distances,
)
from daskcluster.methods.auto.selection import MOST_RESOLUTIONS, Nesting
from daskcluster.methods.auto.views import Mapper, louvain, members
from daskcluster.methods.loop import perform
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.model.spheres import Spheres

# The times that the points are dealt into two halves.
_N_SPLITS = 3
# The agreement that a nat of entropy is worth.
_DETAIL = 0.04
# Points that lie this many standard deviations from the rest of their cluster are a cluster too.
_APART = 6.5
# The points are cut into twice as many pieces as clusters and at least so many, if each has so many rows.
_LEAST_PIECES, _PIECE_ROWS = 256, 25
# Of two resolutions that are offered, one has at least this many times the other's clusters.
_RESOLUTION_RATIO = 1.8
# The bound on the product of the two shares that show a cluster to be new. Both are near one for an old one.
_NEW = 0.55


@dataclass(frozen=True)
class EarlierTopics:
    """How an earlier model sees the rows behind the points."""

    values: np.ndarray  #: (n, d) those rows
    labels: np.ndarray  #: (n,)
    squares: np.ndarray  #: (n,) each row's squared distance from its nearest component
    surplus: np.ndarray  #: (n,) the share of that component's rows that is beyond what its weight foretells

    @staticmethod
    def of(spheres: Spheres, values: np.ndarray) -> "EarlierTopics":
        nearest = np.concatenate([scores.log_odds.argmax(axis=1) for _, scores in spheres.scored(values)])
        squares = ((values - spheres.means.astype(values.dtype)[nearest]) ** 2).sum(axis=1)
        surplus = 1 - spheres.weights[nearest] * len(values) / np.bincount(nearest)[nearest]
        return EarlierTopics(values, renumbered(spheres.positions(values)), squares, np.maximum(surplus, 0))

    def with_newcomers(self, fresh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels with those of the `fresh` clusters that are new, and which rows are in none such.

        A cluster is new if its one centre lies nearer to its rows than all the model's components do, and
        either it lies much nearer or those components have many more rows than the model expected.
        """
        sizes = np.bincount(fresh)
        own = Moments.by_label(self.values, None, fresh, len(sizes)).scatter.sum(axis=1)
        left = share(own * (sizes + 1), np.bincount(fresh, self.squares) * (sizes - 1))
        expected = 1 - np.bincount(fresh, self.surplus) / sizes
        new = ((left < 1) & (left * expected < _NEW))[fresh]
        return renumbered(np.where(new, self.labels.max() + 1 + fresh, self.labels)), ~new


class TopicSearch:
    """The communities of all points and of several halves of them, at every resolution."""

    def __init__(self, points: np.ndarray, most: int, constants: Constants, mapper: Mapper) -> None:
        """There must be at least two `points`. `most` is the largest number of clusters that is asked for."""
        n = len(points)
        self._points, self._constants, self._mapper = points, constants, mapper
        self._k = k = int(np.clip(n // 12, min(4, n // 2), constants.neighbours))
        neighbours = nearest_neighbours(points, min(2 * k, n - 1), mapper)
        self._graph, self._resolutions = (
            graph_among(neighbours, k),
            resolutions_up_to(max(4, n / 250, most / 4)),
        )
        sides = [np.random.default_rng(seed).permutation(n) % 2 == 0 for seed in range(_N_SPLITS)]
        self._halves = [*sides, *(~side for side in sides)]
        graphs = [self._graph, *(graph_among(neighbours, -(-2 * k // 3), half) for half in self._halves)]
        self._path, *self._half_paths = mapper(
            community_path, [(graph, self._resolutions) for graph in graphs]
        )

    def agreement(self, partitions: np.ndarray) -> np.ndarray:
        """Return each partition's adjusted Rand index with its best match in a half, averaged over halves."""
        pairs = zip(self._halves, self._half_paths, strict=True)
        return np.mean([rand_indices(partitions[:, half], path).max(axis=1) for half, path in pairs], axis=0)

    def natural(self, previous: EarlierTopics | None, may_be_one_cloud: bool) -> np.ndarray:
        """Return the clusters that the points show, which may be one."""
        labels = self._best(self._path)
        if may_be_one_cloud and labels.any() and self._is_one_cloud(labels):
            return np.zeros_like(labels)
        pieces = self._pieces(labels := self._without_small(labels), least=LEAST_ROWS)
        return self._following(previous, self._apart(pieces, labels)[pieces])

    def with_count(self, k: int, previous: EarlierTopics | None) -> np.ndarray:
        """Return the best partition into exactly `k` clusters, which must be no more than the points."""
        sound = np.array([self._without_small(labels) for labels in self._path])
        finer, resolution = [*sound[sound.max(axis=1) + 1 >= k][-3:]], self._resolutions[0]
        while not finer:
            labels = louvain(self._graph, resolution := 2 * resolution)
            if labels.max() + 1 >= k:
                finer.append(labels)
        joined = [self._nesting(labels, labels * 0).hierarchy.cut(k)[labels] for labels in finer]
        return self._following(previous, self._best(np.array(joined)), k)

    def nest(self, labels: np.ndarray) -> tuple[np.ndarray, Nesting]:
        """Return each point's piece, and the best distinct resolutions, of which `labels` is the default."""
        pieces, k = self._pieces(labels, least=2 * LEAST_ROWS), labels.max() + 1
        alone = self._nesting(pieces, labels)
        others = np.geomspace(2, max(2, len(alone.sizes)), 24).round().astype(int)
        counts = np.unique(np.r_[k, others[others <= len(alone.sizes)]])
        cuts = np.array([alone.hierarchy.cut(count) for count in counts])
        agreements = np.where(cuts.any(axis=1), np.clip(self.agreement(cuts[:, pieces]), 0, 1), 1.0)
        offered = [chosen := int(np.searchsorted(counts, k))]
        for place in np.argsort(-agreements, kind="stable").tolist():
            distinct = np.abs(np.log(counts[offered] / counts[place])).min() >= np.log(_RESOLUTION_RATIO)
            if distinct and len(offered) < MOST_RESOLUTIONS:
                likeness = rand_indices(cuts[[place]][:, pieces], cuts[offered][:, pieces]).max()
                if likeness < self._constants.distinct:
                    offered.append(place)
        offered.sort()
        nesting = replace(alone, levels=cuts[offered], agreements=agreements[offered])
        return pieces, replace(nesting, chosen=offered.index(chosen))

    def _best(self, partitions: np.ndarray) -> np.ndarray:
        return partitions[self._scores(partitions).argmax()]

    def _following(
        self, previous: EarlierTopics | None, fresh: np.ndarray, k: int | None = None
    ) -> np.ndarray:
        """Return an earlier model's clusters and any new ones, unless the `fresh` ones are much better."""
        if previous is None:
            return fresh
        followed, known = previous.with_newcomers(fresh)
        offers = [self._without_small(followed), previous.labels]
        offers = [labels for labels in offers if k in (None, labels.max() + 1)]
        if not (offers and known.any()):
            return fresh
        both = np.array([fresh, offers[0]])
        likeness = rand_indices(both[:, known], previous.labels[None, known])[:, 0]
        return both[(self._scores(both) + self._constants.loyalty * likeness).argmax()]

    def _scores(self, partitions: np.ndarray) -> np.ndarray:
        """Return the sum of each partition's agreement, modularity and a credit for detail.

        Agreement alone leans to the first split, which all halves find, and modularity to a few dozen.
        """
        chance = [((np.bincount(labels) / len(labels)) ** 2).sum() for labels in partitions]
        modularity = 1 - cut_shares(self._graph, partitions) - chance
        detail = _DETAIL * np.array([entropy(labels) for labels in partitions])
        return self.agreement(partitions) + modularity + detail

    def _is_one_cloud(self, labels: np.ndarray) -> bool:
        """Return whether Gaussian points with the same axes can be cut as finely at little more cost."""
        points = np.random.default_rng(0).standard_normal(self._points.shape, np.float32)
        neighbours = nearest_neighbours(points * self._points.std(axis=0), self._k, self._mapper)
        graph = graph_among(neighbours, self._k)
        calls = [(community_path, graph, self._resolutions[start::4]) for start in (0, 2)]
        path = np.concatenate(self._mapper(perform, calls))
        details = np.array([entropy(labels) for labels in path])
        order = np.argsort(details)
        expected = np.interp(
            entropy(labels), np.r_[0, details[order]], np.r_[0, cut_shares(graph, path)[order]]
        )
        # A cut of a few links is mostly chance.
        slack = 4 / graph.sum() ** 0.5
        return bool(
            cut_shares(self._graph, labels[None])[0] + slack > self._constants.cloud_cut * (expected + slack)
        )

    def _without_small(
        self, labels: np.ndarray, least: int = LEAST_ROWS, within: np.ndarray | None = None
    ) -> np.ndarray:
        """Give the points of too small a group to the nearest larger one `within` their cluster."""
        within = np.zeros_like(labels) if within is None else within
        sizes, owners = np.bincount(labels), _owners(labels, within)
        largest = np.lexsort((sizes, owners))[
            np.searchsorted(np.sort(owners), np.unique(owners), "right") - 1
        ]
        kept = np.union1d(np.flatnonzero(sizes >= least), largest)
        small, centres = ~np.isin(labels, kept), means_by_label(self._points, labels)[kept]
        closeness = self._points[small] @ centres.T - (centres**2).sum(axis=1) / 2
        labels = labels.copy()
        labels[small] = kept[np.where(within[small, None] == owners[kept], closeness, -np.inf).argmax(axis=1)]
        return renumbered(labels)

    def _pieces(self, labels: np.ndarray, least: int) -> np.ndarray:
        """Cut the clusters by the communities of a fine resolution."""
        wanted = min(max(_LEAST_PIECES, 2 * (labels.max() + 1)), len(labels) / _PIECE_ROWS)
        fine = self._path[np.abs(np.log((self._path.max(axis=1) + 1) / wanted)).argmin()]
        cells = np.unique(labels.astype(np.int64) * len(labels) + fine, return_inverse=True)[1]
        return self._without_small(cells, least, labels)

    def _apart(self, pieces: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each piece's cluster, once those that lie far from the rest of theirs have their own.

        One resolution cannot suit large and small topics alike. Pieces touch unless their centres lie many
        standard deviations apart, as measured along the line between them.
        """
        centres, sizes = means_by_label(self._points, pieces), np.bincount(pieces)
        residuals, owners = self._points - centres[pieces], _owners(pieces, labels)
        along = residuals @ centres.T.astype(np.float32)
        along -= along[np.arange(len(pieces)), pieces][:, None]
        scatter = members(pieces).T @ along**2
        variances = (scatter + scatter.T) / np.maximum(np.add.outer(sizes, sizes) - 2, 1)
        # In many columns, the means of a few points differ a good deal by chance.
        chance = np.bincount(pieces, (residuals**2).sum(axis=1)) / np.maximum(sizes * (sizes - 1), 1)
        squares = squared_distances(centres)
        surplus = np.maximum(squares - np.add.outer(chance, chance), 0)
        touching = surplus * squares <= _APART**2 * variances
        return connected_components(touching & (owners[:, None] == owners), directed=False)[1]

    def _nesting(self, pieces: np.ndarray, labels: np.ndarray) -> Nesting:
        """Return the pieces' one resolution, and distances that fall with the links between them."""
        indicators, sizes = members(pieces), np.bincount(pieces).astype(float)
        links = (indicators.T @ self._graph @ indicators).toarray() / np.outer(sizes, sizes)
        np.fill_diagonal(links, 0)
        # Where no link decides, the nearer centres join first. That counts for about one link.
        squares = squared_distances(means_by_label(self._points, pieces)).astype(float)
        np.fill_diagonal(squares, 0)
        closeness = links + (1 - squares / (squares.max() or 1)) / sizes.mean() ** 2
        return Nesting(_owners(pieces, labels)[None], np.ones(1), 0, 1 - closeness / closeness.max(), sizes)


def _owners(pieces: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the label of each piece, all of whose points share it."""
    return labels[np.unique(pieces, return_index=True)[1]]
