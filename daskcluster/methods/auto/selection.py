"""Choosing the finest of the views' partitions that is well supported, or none for one cloud."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.methods.auto.agreement import Ensemble
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import Embedding
from daskcluster.methods.auto.graphs import cut_ratio
from daskcluster.methods.auto.partitions import (
    entropy,
    rand_indices,
    renumbered,
    squared_distances,
    ward_tree,
)
from daskcluster.methods.auto.valleys import Borders
from daskcluster.methods.linkage.tree import cut


@dataclass(frozen=True)
class Precedent:
    """The labels that an earlier model gives the points."""

    labels: np.ndarray  #: (n,)
    known: np.ndarray  #: (n,) whether the model has seen rows like each one


@dataclass(frozen=True)
class Selector:
    """It scores a partition by its agreement, plus a credit for the detail that valleys bear out.

    Agreement alone leans to coarse partitions, since all views agree on the first split. In few columns it
    also leans to thin slices, since all views find the same chance gaps.
    """

    embedding: Embedding
    ensemble: Ensemble
    constants: Constants
    precedent: Precedent | None = None

    def natural(self) -> np.ndarray:
        """Return the clusters that the rows show, which may be one."""
        partitions, agreements = self._with_precedent(self.ensemble.partitions, self.ensemble.agreements)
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
        consensus = renumbered(cut(ward_tree(self.ensemble.disagreements), k))[None]
        partitions, agreements = self._with_precedent(
            np.r_[self.ensemble.partitions, consensus],
            np.r_[self.ensemble.agreements, self.ensemble.agreement(consensus) - 0.02],
        )
        right = partitions.max(axis=1) + 1 == k
        return self._best(partitions[right], agreements[right], k).labels

    @cached_property
    def _squares(self) -> np.ndarray:
        return squared_distances(self.embedding.by_deviation)

    def _with_precedent(
        self, partitions: np.ndarray, agreements: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the earlier model's partition, and favour those that are like it."""
        if self.precedent is None or not (known := self.precedent.known).any():
            return partitions, agreements
        labels = self.precedent.labels[None]
        if labels.any():
            partitions, agreements = (
                np.r_[partitions, labels],
                np.r_[agreements, self.ensemble.agreement(labels)],
            )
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
