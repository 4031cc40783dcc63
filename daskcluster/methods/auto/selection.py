"""Choosing the finest of the views' partitions that is well supported, and others that nest with it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskcluster.estimation.hierarchy import Hierarchy
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import Embedding
from daskcluster.methods.auto.ensemble import (
    Ensemble,
    entropy,
    means_by_label,
    rand_indices,
    renumbered,
    squared_distances,
    upper_triangle,
    ward_tree,
)
from daskcluster.methods.auto.valleys import Borders
from daskcluster.methods.auto.views import cut_ratio
from daskcluster.methods.linkage.tree import tree_of_distances
from daskcluster.model.partitions import cut_tree

MOST_RESOLUTIONS = 5
# The sample is cut into six pieces for each cluster and at least so many, as far as each would have ten rows.
_LEAST_PIECES = 32


@dataclass(frozen=True)
class PreviousLabels:
    """The labels that an earlier model gives the points."""

    labels: np.ndarray  #: (n,)
    known: np.ndarray  #: (n,) whether the model has seen rows like each one


@dataclass(frozen=True)
class Selector:
    """Scores a partition by its agreement, plus a credit for the detail that valleys bear out.

    Agreement alone leans to coarse partitions, since all views agree on the first split. In few columns it
    also leans to thin slices, since all views find the same chance gaps.
    """

    embedding: Embedding
    ensemble: Ensemble
    constants: Constants
    previous_labels: PreviousLabels | None = None

    def natural(self) -> np.ndarray:
        """Return the clusters that the rows show, which may be one."""
        partitions, agreements = self._favour_previous(self.ensemble.partitions, self.ensemble.agreements)
        borders, constants = self._best(partitions, agreements), self.constants
        while True:
            # A shallow valley parts nothing, however many rows show it.
            unsure = borders.unsure(constants.sure_valley) | (borders.levels > 1 - constants.deep_valley)
            labels = borders.joined(unsure & (borders.levels > constants.deep_valley))
            if labels.max() in (0, borders.labels.max()):
                break
            # A chance gap between two small slices is none between the groups that they have joined.
            borders = Borders.of(self.embedding.by_deviation, self._squares, labels)
        # Levels that go together are latent classes. No Gaussian is a fair reference for them.
        if not labels.any() or borders.joined(unsure).any() or self.embedding.of_levels:
            return labels
        return labels * (cut_ratio(self.embedding.by_deviation, constants.neighbours) < constants.cloud_cut)

    def with_count(self, k: int) -> np.ndarray:
        """Return the best partition into exactly `k` clusters."""
        if k == 1:
            return np.zeros(len(self.embedding.by_deviation), np.intp)
        # A cut of the consensus is there for any k. The views that judge it also made it, so it is
        # handicapped.
        consensus = renumbered(cut_tree(ward_tree(self.ensemble.disagreements), k))[None]
        partitions, agreements = self._favour_previous(
            np.r_[self.ensemble.partitions, consensus],
            np.r_[self.ensemble.agreements, self.ensemble.agreement(consensus) - 0.02],
        )
        right = partitions.max(axis=1) + 1 == k
        return self._best(partitions[right], agreements[right], k).labels

    @cached_property
    def _squares(self) -> np.ndarray:
        return squared_distances(self.embedding.by_deviation)

    def _favour_previous(
        self, partitions: np.ndarray, agreements: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the earlier model's partition, and favour those that are like it."""
        if self.previous_labels is None or not (known := self.previous_labels.known).any():
            return partitions, agreements
        labels = self.previous_labels.labels[None]
        if labels.any():
            partitions = np.r_[partitions, labels]
            agreements = np.r_[agreements, self.ensemble.agreement(labels)]
        likeness = rand_indices(partitions[:, known], labels[:, known])[:, 0]
        return partitions, agreements + self.constants.loyalty * likeness

    def _best(self, partitions: np.ndarray, agreements: np.ndarray, k: int | None = None) -> Borders:
        """Return the borders of the best partition, once its rows have been put to the views' vote."""
        detail = self.constants.detail
        bounds = agreements + detail * np.array([entropy(labels) for labels in partitions])
        scored: list[tuple[float, Borders]] = []
        shortlist = _shortlist(partitions, agreements) if k is None else np.arange(len(partitions))
        for place in shortlist[np.argsort(-bounds[shortlist], kind="stable")]:
            if scored and bounds[place] <= max(score for score, _ in scored):
                break
            labels = partitions[place].astype(np.intp)
            if (voted := self.ensemble.voted(labels)).max() + 1 == k or k is None:
                labels = voted
            borders = Borders.of(self.embedding.by_deviation, self._squares, labels)
            if k is None:
                parted = entropy(borders.joined(borders.unsure(self.constants.likely_valley)))
                score = agreements[place] + detail * (parted - (entropy(labels) - parted))
            else:
                score = agreements[place] + detail * entropy(labels) - self._n_slivers(borders)
            scored.append((score, borders))
        return max(scored, key=lambda pair: pair[0])[1]

    def _n_slivers(self, borders: Borders) -> int:
        """Count the clusters that have under a tenth of an equal share, and that no valley sets apart."""
        sizes = np.bincount(borders.labels)
        touching = np.unique(borders.pairs[borders.unsure(self.constants.sure_valley)])
        return int((10 * sizes[touching] < sizes.mean()).sum())


def _shortlist(partitions: np.ndarray, agreements: np.ndarray) -> np.ndarray:
    """Return the places of the two most agreed partitions of each count. Large counts go in bins."""
    ranked = np.argsort(-agreements, kind="stable")
    bins = np.round(5 * np.log2(partitions.max(axis=1) + 1.0))[ranked]
    return np.concatenate([ranked[bins == value][:2] for value in np.unique(bins)])


@dataclass(frozen=True)
class Nesting:
    """Nested clusterings of M pieces, which are groups of rows at first and a mixture's components later."""

    levels: np.ndarray  #: (R, M) each piece's cluster at each resolution, the coarsest first
    agreements: np.ndarray  #: (R,)
    chosen: int  #: the place of the default resolution
    distances: np.ndarray  #: (M, M) the share of the views' partitions that part two pieces' rows
    sizes: np.ndarray  #: (M,)

    @staticmethod
    def single() -> "Nesting":
        """Return the nesting of one piece."""
        return Nesting(np.zeros((1, 1), np.intp), np.ones(1), 0, np.zeros((1, 1)), np.ones(1))

    @property
    def counts(self) -> list[int]:
        """The number of clusters at each resolution."""
        return [len(np.unique(level)) for level in self.levels]

    def stored(self) -> dict[str, list[float]]:
        """Return each resolution's `k` and `agreement`. Of two with one count, the default stays."""
        found = dict(zip(self.counts, self.agreements.round(3).tolist(), strict=True))
        found[self.counts[self.chosen]] = round(float(self.agreements[self.chosen]), 3)
        return {"k": list(found), "agreement": list(found.values())}

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The average linkage of the pieces, of which every resolution is a cut."""
        parted = (self.levels[:, :, None] != self.levels[:, None]).sum(axis=0)
        condensed = upper_triangle(self.distances + 2.0 * parted)
        tree, leaves = tree_of_distances(condensed, self.sizes, ward=False), list(range(len(self.sizes)))
        merges = np.empty((len(tree), 3))
        for step, (left, right, height, _) in enumerate(tree):
            first, second = leaves[int(left)], leaves[int(right)]
            merges[step] = first, second, np.clip(1 - height + 2 * parted[first, second], 0, 1)
            leaves.append(first)
        return Hierarchy(merges, self.counts[self.chosen])

    def take(self, pieces: np.ndarray) -> "Nesting":
        """Return the nesting of some of the pieces. A piece may be taken several times."""
        return replace(
            self,
            levels=self.levels[:, pieces],
            distances=self.distances[np.ix_(pieces, pieces)],
            sizes=self.sizes[pieces],
        )

    def pooled(self, groups: np.ndarray) -> "Nesting":
        """Return the nesting of the `groups` (M,) of a cut, without any finer resolution."""
        members = np.eye(groups.max() + 1)[groups].T * self.sizes
        sizes, kept = members.sum(axis=1), np.less_equal(self.counts, len(members))
        distances = members @ self.distances @ members.T / np.outer(sizes, sizes)
        levels = self.levels[kept][:, members.argmax(axis=1)]
        return Nesting(levels, self.agreements[kept], self.chosen, distances, sizes)

    def with_clusters(self, hosts: np.ndarray) -> "Nesting":
        """Add a piece beside each of `hosts`, as a cluster of its own from the default resolution on."""
        grown, n = self.take(np.r_[: len(self.sizes), hosts]), len(self.sizes)
        grown.levels[self.chosen :, n:] = self.levels.max() + 1 + np.arange(len(hosts))
        return grown


def nest(ensemble: Ensemble, labels: np.ndarray, constants: Constants) -> tuple[np.ndarray, Nesting]:
    """Return each row's piece, and the best distinct resolutions, of which `labels` is the default."""
    n, k = len(labels), labels.max() + 1
    # No join within a cluster costs as much as n, so the pieces lie within clusters.
    tree = ward_tree(ensemble.disagreements + np.float32(n) * (labels[:, None] != labels))
    pieces = renumbered(cut_tree(tree, max(k, min(n // 10, max(6 * k, _LEAST_PIECES)))))
    distances = means_by_label(means_by_label(ensemble.disagreements, pieces).T, pieces)
    clusters = labels[np.unique(pieces, return_index=True)[1]]
    alone = Nesting(clusters[None], np.ones(1), 0, distances, np.bincount(pieces).astype(float))
    counts = range(min(k, 2), min(len(clusters), 2 * k + 2) + 1)
    cuts = np.array([alone.hierarchy.cut(count) for count in counts])
    cuts[counts.index(k)] = clusters
    partitions, offered = cuts[:, pieces], [counts.index(k)]
    # Any view agrees with one cluster, if it is coarse enough.
    agreements = np.where(cuts.any(axis=1), np.clip(ensemble.agreement(partitions), 0, 1), 1.0)
    for place in np.argsort(-agreements, kind="stable").tolist():
        # Finer resolutions must not crowd out the coarser, as the mixture may yet drop them.
        room = place < offered[0] or sum(other > offered[0] for other in offered) < MOST_RESOLUTIONS // 2
        likeness = rand_indices(partitions[[place]], partitions[offered]).max()
        if room and len(offered) < MOST_RESOLUTIONS and likeness < constants.distinct:
            offered.append(place)
    offered.sort()
    chosen = offered.index(counts.index(k))
    return pieces, replace(alone, levels=cuts[offered], agreements=agreements[offered], chosen=chosen)
