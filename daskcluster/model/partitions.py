"""The models that give each row to one cluster by distance: K-means, K-medoids and linkage."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.base import Fitted, Model
from daskcluster.model.distances import Distance
from daskcluster.model.records import Floats, Integers, RowsWithGaps


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedPartition(Fitted):
    cluster_centers: RowsWithGaps  #: (K, d) in the numeric columns. Only a medoid can have a gap.
    inertia: float


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedCentres(FittedPartition):
    dtype: str  #: the precision of the fitted rows, to which the centres are rounded
    n_iter: int
    coverage: Floats | None = None  #: (K, d) the share of each centre's rows that had each column


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CentreModel(Model):
    """K-means. Distances skip a row's gaps, and under the cosine they are 1 − cos."""

    fitted_type: ClassVar[type[Fitted]] = FittedCentres

    fitted: FittedCentres

    @property
    def size(self) -> int:
        return self.fitted.cluster_centers.size

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return self._squares(rows).argmin(axis=1)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        squares = self._squares(rows)
        return squares if self.schema.unit else np.sqrt(squares)

    def _squares(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            differences = (rows[:, None] - self.fitted.cluster_centers) * (1 / self.schema.scale)
            return np.nansum(differences**2, axis=2)


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedMiniBatch(FittedCentres):
    n_steps: int
    counts: Floats  #: (K,) the weight that each centre has absorbed
    error: float  #: the smoothed squared distance per row
    weight_scale: float | None = None  #: the factor on relative weights


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MiniBatchModel(CentreModel):
    """K-means, with the counts from which it can go on learning."""

    fitted_type = FittedMiniBatch

    fitted: FittedMiniBatch


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedMedoids(FittedPartition):
    metric: Distance | None = None  #: None where the distances were precomputed
    medoid_indices: Integers  #: (K,) row numbers in the input
    medoid_codes: RowsWithGaps | None = None  #: the medoids' categorical columns
    n_iter: int


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MedoidModel(Model):
    fitted_type = FittedMedoids

    fitted: FittedMedoids

    @cached_property
    def medoids(self) -> np.ndarray:
        """The medoids as encoded rows."""
        codes = [] if self.fitted.medoid_codes is None else [self.fitted.medoid_codes]
        return np.hstack([self.fitted.cluster_centers, *codes])

    @property
    def size(self) -> int:
        return self.medoids.size

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return self.distances(rows).argmin(axis=1)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        if self.fitted.metric is not None:
            return self.fitted.metric.pairwise(rows, self.medoids)
        check_dissimilarities(rows)
        return rows[:, self.fitted.medoid_indices].astype(np.float64)


def check_dissimilarities(rows: np.ndarray) -> None:
    """Refuse precomputed distances that are negative."""
    if (least := rows.min()) < 0:
        raise DaskclusterError(
            f'Negative values in data, down to {least:g}: metric="precomputed" takes dissimilarities of zero '
            "or more. Clip rounding errors at zero, and turn similarities into dissimilarities."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedTree(FittedPartition):
    metric: Distance
    by_mean: bool  #: whether a new row joins the nearest mean of leaves, and not the nearest leaf
    n_clusters: int
    linkage_matrix: Floats
    sample_indices: Integers  #: (n,) the input's row number of each leaf
    sample_rows: RowsWithGaps  #: (n, d) the leaves, encoded
    sample_weights: Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeModel(Model):
    """Linkage. A row that equals a leaf is in that leaf's cluster, and any other joins the nearest."""

    fitted_type = FittedTree

    fitted: FittedTree

    @property
    def tree(self) -> np.ndarray:
        """SciPy's (n − 1, 4) linkage matrix. JSON forgets its width where there are no merges."""
        return self.fitted.linkage_matrix.reshape(-1, 4)

    @property
    def size(self) -> int:
        return self.guides[0].size

    def positions(self, rows: np.ndarray) -> np.ndarray:
        (guides, labels), leaf = self.guides, self._leaves.find(rows)
        nearest = labels[self.fitted.metric.pairwise(rows, guides).argmin(axis=1)]
        return np.where(leaf < 0, nearest, self._labels[leaf])

    @property
    def leaf_positions(self) -> np.ndarray:
        """The position of the cluster of each of the `sample_rows`."""
        return self._labels[self._leaves.find(self.fitted.sample_rows)]

    @cached_property
    def _leaves(self) -> "Leaves":
        return Leaves.of(self.fitted.sample_rows, self.fitted.sample_weights)

    @cached_property
    def _labels(self) -> np.ndarray:
        return self._leaves.labels(self.tree, self.fitted.n_clusters)

    @cached_property
    def guides(self) -> tuple[np.ndarray, np.ndarray]:
        """The points to whose nearest a new row goes, and their labels."""
        leaves, labels = self._leaves, self._labels
        if not self.fitted.by_mean:
            return leaves.rows, labels
        clusters = np.unique(labels)
        means = [np.average(leaves.rows[labels == k], 0, leaves.weights[labels == k]) for k in clusters]
        return np.array(means), clusters


@dataclass(frozen=True)
class Leaves:
    """The distinct rows of a tree's sample, sorted so that an equal row is quickly found."""

    rows: np.ndarray
    weights: np.ndarray  #: summed over each row's copies
    firsts: np.ndarray  #: the place in the sample of each row's first copy

    @staticmethod
    def of(sample: np.ndarray, weights: np.ndarray) -> "Leaves":
        _, firsts, copies = np.unique(_keys(sample), return_index=True, return_inverse=True)
        return Leaves(sample[firsts], np.bincount(copies, weights), firsts)

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Return the leaf that equals each row, or −1."""
        known, keys = _keys(self.rows), _keys(rows)
        leaf = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        return np.where(known[leaf] == keys, leaf, -1)

    def labels(self, tree: np.ndarray, k: int) -> np.ndarray:
        """Return each leaf's cluster when the tree is cut into `k`.

        Equal rows follow the first of them, so a cut between them leaves the last clusters empty. Clusters
        are numbered by their least row, so that the order of the input renames none.
        """
        nodes = cut_tree(tree, k)[self.firsts]
        distinct, firsts = np.unique(nodes[np.lexsort(self.rows.T[::-1])], return_index=True)
        return firsts.argsort().argsort()[np.searchsorted(distinct, nodes)]


def cut_tree(tree: np.ndarray, k: int) -> np.ndarray:
    """Return the node that holds each leaf when the last k − 1 merges are undone, even where heights tie."""
    n = len(tree) + 1
    tops = np.arange(2 * n - k)
    tops[tree[: n - k, :2].astype(np.intp)] = n + np.arange(n - k)[:, None]
    while not np.array_equal(higher := tops[tops], tops):
        tops = higher
    return tops[:n]


def _keys(rows: np.ndarray) -> np.ndarray:
    """Return each row as one byte string. Adding zero gives −0 the bytes of 0, and gaps get one NaN's."""
    values = np.add(rows, 0.0, dtype=np.float64, order="C")
    values[np.isnan(values)] = np.nan
    return values.view(f"S{8 * rows.shape[1]}").ravel()
