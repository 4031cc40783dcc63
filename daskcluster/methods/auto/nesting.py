"""Coarser and finer clusterings that nest with the chosen one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import squareform

from daskcluster.estimation.hierarchy import Hierarchy
from daskcluster.methods.auto.agreement import Ensemble
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.partitions import (
    means_by_label,
    rand_indices,
    renumbered,
    ward_tree,
)
from daskcluster.methods.linkage.tree import cut, tree_of_distances

MOST_RESOLUTIONS = 5
# The sample is cut into six pieces for each cluster and at least so many, as far as each would have ten rows.
_LEAST_PIECES = 32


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
        condensed = squareform(self.distances + 2.0 * parted, checks=False)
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
    pieces = renumbered(cut(tree, max(k, min(n // 10, max(6 * k, _LEAST_PIECES)))))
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
