"""Clusters that are groups of a mixture's components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskcluster.estimation.components import slices
from daskcluster.estimation.mixture import Mixture
from daskcluster.model.automatic import group_members


@dataclass(frozen=True)
class Hierarchy:
    """K − 1 merges, of which the first make the clusters, and the rest join those."""

    #: (K − 1, 3) a component of each of the two groups, and how closely they belong together
    merges: np.ndarray
    n_clusters: int

    def cut(self, k: int) -> np.ndarray:
        """(K,) each component's group when there are `k`, numbered in the order of their first components."""
        groups = np.arange(len(self.merges) + 1)
        for pair in self.merges[: len(groups) - k, :2].astype(np.intp):
            first, second = np.sort(groups[pair])
            groups[groups == second] = first
        return np.unique(groups, return_inverse=True)[1]

    def among(self, kept: np.ndarray) -> "Hierarchy":
        """Return the hierarchy of the components that are `kept`, of which each cluster must have one."""
        groups, places, merges = np.arange(len(kept)), kept.cumsum() - 1, []
        for first, second, overlap in self.merges:
            sides = [groups == groups[int(component)] for component in (first, second)]
            if all((side & kept).any() for side in sides):
                merges.append([*(places[side & kept][0] for side in sides), overlap])
            groups[sides[1]] = groups[int(first)]
        return Hierarchy(np.array(merges, float).reshape(-1, 3), self.n_clusters)


@dataclass(frozen=True)
class Clustered:
    """A mixture whose components count by group."""

    mixture: Mixture
    groups: np.ndarray  #: (K,)

    def posteriors(self, block: np.ndarray) -> np.ndarray:
        """Each row's probability of each group, and of any noise in a last column."""
        posteriors = np.empty((len(block), self._members.shape[1]))
        for rows in slices(block, len(self._members)):
            posteriors[rows] = np.minimum(self.mixture.posteriors(block[rows]) @ self._members, 1)
        return posteriors

    def labels(self, block: np.ndarray) -> np.ndarray:
        """(n,) each row's likeliest group, or −1 for noise."""
        labels = np.empty(len(block), np.int64)
        for rows in slices(block, len(self.groups)):
            labels[rows] = self.likeliest(self.mixture.posteriors(block[rows]))
        return labels

    def likeliest(self, responsibilities: np.ndarray) -> np.ndarray:
        """Return the labels of rows that have these responsibilities under the mixture."""
        labels = (responsibilities @ self._members).argmax(axis=1)
        return np.where(labels > self.groups.max(), -1, labels)

    @cached_property
    def _members(self) -> np.ndarray:
        return group_members(self.groups, self.mixture.noise is not None)
