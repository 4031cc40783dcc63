"""What the classes of a model become when it takes in a batch, whose known rows may bring new ones."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.kernels.moments import grouping
from daskcluster.methods.known.guidance import lacks_known
from daskcluster.methods.known.samples import KnownRows, codes_of
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.classes import UNKNOWN


@dataclass(frozen=True)
class Holdings:
    """The classes and the clusters of a mixture's components."""

    owners: np.ndarray  #: (M,) each one's class, or `UNKNOWN`
    clusters: np.ndarray  #: (M,) from zero
    n_earlier: int  #: the first so many components are the earlier model's

    @staticmethod
    def of(earlier: Model, rows: Rows) -> "Holdings | None":
        """Return those of a model, unless neither it nor the batch of `rows` has any class."""
        if rows.schema.known is None or not rows.schema.known.levels.values:
            return None
        clusters = earlier.groups if isinstance(earlier, AutoModel) else np.arange(len(earlier.cluster_ids))
        return Holdings(rows.schema.known.owners(earlier.cluster_ids)[clusters], clusters, len(clusters))

    def extended(self, owners: np.ndarray) -> "Holdings":
        """Add components of these classes, each as a cluster of its own."""
        clusters = np.r_[self.clusters, self.clusters.max() + 1 + np.arange(len(owners))]
        return replace(self, owners=np.r_[self.owners, owners].astype(np.intp), clusters=clusters)

    def claimed(self, known: KnownRows, posteriors: np.ndarray, sizes: np.ndarray) -> "Holdings":
        """Give each cluster without a class that of its known rows. Only a new class takes an earlier one.

        `posteriors` (l, M) are those of the known rows, and `sizes` (M,) the components' rows in the batch.
        """
        classes, n = codes_of(known.known), self.clusters.max() + 1
        table = (
            grouping(classes, np.ones(len(classes)), len(known.codes)) @ posteriors @ np.eye(n)[self.clusters]
        )
        firsts, sizes = np.unique(self.clusters, return_index=True)[1], np.bincount(self.clusters, sizes)
        best, found, owners = table.argmax(axis=0), table.max(axis=0), self.owners[firsts]
        wanted = (owners == UNKNOWN) & (found > np.maximum(0.5, table.sum(axis=0) / 2))
        wanted &= (firsts >= self.n_earlier) | ~np.isin(known.codes[best], self.owners)
        tentative = np.where(wanted, known.codes[best], owners)
        totals = (tentative[:, None] == tentative) @ sizes
        lacking = lacks_known(found, np.bincount(classes)[best], sizes / np.maximum(totals, 1e-300))
        return replace(self, owners=np.where(lacking, owners, tentative)[self.clusters])

    def homeless(self, known: KnownRows) -> np.ndarray:
        """Return those of the batch's classes that have no component, as its known rows number them."""
        return np.flatnonzero(~np.isin(known.codes, self.owners))

    def regrouped(self, groups: np.ndarray, merges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `groups` (M,) and their `merges` with each class as one group, and each group's class.

        A new component without a class takes that of the earlier cluster, or else of the new ones, that the
        groups join it to.
        """
        owners, places = self.owners.copy(), np.arange(len(groups))
        for place in places[self.n_earlier :][owners[self.n_earlier :] == UNKNOWN]:
            fellows = (groups == groups[place]) & ((places < self.n_earlier) | (self.owners != UNKNOWN))
            owners[place] = self.owners[fellows][0] if fellows.any() else UNKNOWN
        keys = np.where(owners == UNKNOWN, owners.max() + 1 + groups, owners)
        firsts, groups = np.unique(keys, return_index=True, return_inverse=True)[1:]
        # Merges within groups come first, and one to the group's first component fills in for any lack.
        merges = np.r_[merges, np.c_[places, firsts[groups], np.ones(len(places))]]
        ends, sets, kept = groups[merges[:, :2].astype(np.intp)], places.copy(), []
        for merge in merges[np.argsort(ends[:, 0] != ends[:, 1], kind="stable")]:
            first, second = sets[merge[:2].astype(np.intp)]
            if first != second:
                sets[sets == second] = first
                kept.append(merge)
        return groups, np.array(kept, float).reshape(-1, 3), owners[firsts]
