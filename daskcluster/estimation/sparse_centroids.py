"""K-means centres that are sparse, and the assignment of sparse rows to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from daskcluster.io.sparse import ScipyRows, as_scipy
from daskcluster.kernels.moments import share
from daskcluster.model.sparse import SparseRows

# Products are worked out for this many pairs of a row and a centre at a time.
_SLICE_PAIRS = 2**21
# A column that one centre in so many has is multiplied as a dense one, as are all of a small table.
_DENSE_ONE_IN, _SMALL_TABLE = 8, 2**22
# Centres with more values than this are rounded to float32, which halves a large model.
_MOST_DOUBLES = 2**20


@dataclass(frozen=True)
class SparsePartition:
    """The sums over each cluster's rows."""

    sizes: np.ndarray  #: (K,) their weight
    totals: SparseRows  #: (K, d) their weighted sums, whose columns need not ascend
    squares: np.ndarray  #: (K,) their weighted squared lengths
    inertia: float = np.nan  #: about the centres that they were assigned to

    @staticmethod
    def of(rows: SparseRows, weights: np.ndarray, labels: np.ndarray, k: int) -> "SparsePartition":
        members = csr_array(
            (weights, (labels.astype(np.int32), np.arange(len(rows), dtype=np.int32))), (k, len(rows))
        )
        return SparsePartition(
            members.sum(axis=1), as_rows(members @ as_scipy(rows)), members @ rows.squares()
        )

    def merge(self, other: "SparsePartition") -> "SparsePartition":
        totals, inertia = as_rows(self.sums + other.sums), self.inertia + other.inertia
        return SparsePartition(self.sizes + other.sizes, totals, self.squares + other.squares, inertia)

    @property
    def sums(self) -> Any:
        """The totals as SciPy's array."""
        return as_scipy(self.totals)

    @cached_property
    def sum_squares(self) -> np.ndarray:
        """The (K,) squared lengths of the sums."""
        return self.totals.squares()

    def least_errors(self, spherical: bool) -> np.ndarray:
        """Return the (K,) inertia about each cluster's own mean, or its mean direction."""
        if spherical:
            return np.maximum(self.sizes - np.sqrt(self.sum_squares), 0)
        return np.maximum(self.squares - share(self.sum_squares, self.sizes), 0)

    def least_inertia(self, spherical: bool) -> float:
        return float(self.least_errors(spherical).sum())

    def pooled(self) -> "SparsePartition":
        """Return the sums of all clusters as one."""
        sums = as_rows(csr_array(np.ones((1, len(self.sizes)))) @ self.sums)
        return SparsePartition(self.sizes.sum(keepdims=True), sums, self.squares.sum(keepdims=True))


@dataclass(frozen=True)
class SparseCentroids:
    """K centres. Spherical ones have unit length, as their rows do, and their distances are 1 − cos."""

    centres: SparseRows  #: whose columns need not ascend
    spherical: bool

    def __len__(self) -> int:
        return len(self.centres)

    def at(self, partition: SparsePartition, dtype: Any) -> "SparseCentroids":
        """Return the centroids at the partition's means. A cluster that has none keeps its centre."""
        divisors = np.sqrt(partition.sum_squares) if self.spherical else partition.sizes
        means = partition.sums.copy()
        means.data *= np.repeat(share(np.ones(len(divisors)), divisors), np.diff(means.indptr))
        if not divisors.all():
            means = means + diags_array(1.0 * (divisors == 0)) @ as_scipy(self.centres)
        rounds = means.nnz > _MOST_DOUBLES and 1e-15 < np.abs(means.data).max() < 1e15
        return replace(self, centres=as_rows(means).astype(np.float32 if rounds else dtype))

    def summarize(self, block: Any, weights: np.ndarray | None) -> SparsePartition:
        """Assign the rows, and sum them up by centre."""
        weights = np.ones(len(block)) if weights is None else weights
        partition = SparsePartition.of(block, weights, self.labels(block), len(self))
        # The sums give the inertia in float64, whatever the precision in which the centres were ranked.
        cross = partition.sums.multiply(as_scipy(self.centres)).sum()
        inertia = partition.squares.sum() - 2 * cross + partition.sizes @ self.squares
        return replace(partition, inertia=max(0.0, float(inertia)) / (1 + self.spherical))

    def labels(self, block: Any) -> np.ndarray:
        """Return each row's nearest centre (n,). Ties go to the first."""
        labels = np.empty(len(block), np.int64)
        for some, products in self.products(block):
            products -= (self.squares / 2).astype(products.dtype)
            labels[some] = products.argmax(axis=1)
        return labels

    def distances(self, block: Any) -> np.ndarray:
        """Return the (n, K) distances from rows to centres."""
        squares = block.squares()[:, None] + self.squares
        for some, products in self.products(block):
            squares[some] -= 2 * products
        squares = np.maximum(squares, 0, out=squares)
        return squares / 2 if self.spherical else np.sqrt(squares)

    def products(self, block: SparseRows) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield consecutive slices of the rows, each with its (m, K) inner products with the centres."""
        (table, places, rest), step = self._by_column, max(1, _SLICE_PAIRS // len(self))
        for start in range(0, len(block), step):
            rows = ScipyRows(**vars(block[start : start + step]))
            products = rows.times(table, places)
            if rest.nnz:
                products += (as_scipy(rows.astype(table.dtype)) @ rest).toarray()
            yield slice(start, start + step), products

    @cached_property
    def squares(self) -> np.ndarray:
        """The (K,) squared lengths of the centres."""
        return self.centres.squares()

    @cached_property
    def _by_column(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """The common columns' dense table, each column's place in it, and the other columns' (d, K) CSR.

        The table starts with a row of zeros for those. Its size thus follows the centres' values.
        """
        centres, k = self.centres, len(self)
        fills = np.bincount(centres.indices, minlength=centres.width)
        small = np.count_nonzero(fills) * k <= max(_SMALL_TABLE, _DENSE_ONE_IN * len(centres.data) // 2)
        common = fills > 0 if small else fills * _DENSE_ONE_IN >= k
        places = (common.cumsum() * common).astype(np.int32)
        table, cells, owners = (
            np.zeros((common.sum() + 1, k), centres.dtype),
            places[centres.indices],
            centres.owners,
        )
        table[cells, owners] = centres.data
        table[0], rare = 0, np.flatnonzero(cells == 0)
        positions = centres.indices[rare], owners[rare].astype(np.int32)
        return table, places, csr_array((centres.data[rare], positions), (centres.width, k))

    def __getstate__(self) -> dict[str, Any]:
        return {"centres": self.centres, "spherical": self.spherical}


def as_rows(matrix: Any) -> SparseRows:
    """Return the rows of a CSR matrix, with their columns in any order."""
    return SparseRows(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])
