"""Sparse rows that SciPy works on, made from its matrices and from Spark's vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from daskcluster.errors import DaskclusterError
from daskcluster.limits import MAX_SPARSE_COLUMNS
from daskcluster.model.sparse import SparseRows, precision_of

_BAD_INDICES = "A sparse vector's indices do not fit its size and values. Write it again."


class ScipyRows(SparseRows):
    """Sparse rows whose products are compiled."""

    @staticmethod
    def of(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> ScipyRows:
        """Return the rows of a CSR matrix in any state. Its arrays are shared if need be, never changed."""
        sound = len(data) == len(indices) == indptr[-1] and (np.diff(indptr) >= 0).all()
        if not sound or (len(indices) and not 0 <= indices.min() <= indices.max() < width):
            raise DaskclusterError(_BAD_INDICES)
        rows = ScipyRows(data, indices.astype(np.int32, copy=False), indptr, width)
        if (matrix := as_scipy(rows)).has_canonical_format and data.all():
            return rows.astype(precision_of(data.dtype))
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return ScipyRows(matrix.data, matrix.indices, matrix.indptr, width).astype(precision_of(data.dtype))

    def times(self, table: np.ndarray, places: np.ndarray) -> np.ndarray:
        data = self.data.astype(table.dtype, copy=False)
        return as_scipy(SparseRows(data, places[self.indices], self.indptr, len(table))) @ table


def as_scipy(rows: SparseRows) -> csr_array:
    """Return the rows as SciPy's array, to be read only."""
    indptr = rows.indptr.astype(np.int32 if len(rows.data) < 2**31 else np.int64, copy=False)
    return csr_array((rows.data, rows.indices, indptr), shape=rows.shape)


def from_scipy(matrix: Any) -> ScipyRows:
    """Return the rows of a CSR matrix."""
    stop = matrix.indptr[-1]
    return ScipyRows.of(matrix.data[:stop], matrix.indices[:stop], matrix.indptr, matrix.shape[1])


def check_sparse_width(width: int, origin: str) -> None:
    if width > MAX_SPARSE_COLUMNS:
        raise DaskclusterError(
            f"There are {width:,} sparse columns in {origin}, and the limit is {MAX_SPARSE_COLUMNS:,}. "
            "Leave out the empty or the rarest ones, or hash the terms into fewer."
        )


def spark_cells(chunk: pa.StructArray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the values of Spark's vectors, their places, where each vector's start, and each one's size."""
    field = dict(zip(chunk.type.names, chunk.flatten(), strict=True))
    sparse = np.asarray(pc.equal(field["type"], 0).fill_null(False))
    counts = np.asarray(pc.list_value_length(field["values"]).fill_null(0))
    sizes = np.where(sparse, field["size"].cast(pa.int64()).fill_null(0), counts)
    lists = field["indices"].cast(pa.large_list(pa.int64()))
    lists = lists if sparse.all() else lists.filter(sparse)
    places, starts = np.asarray(lists.flatten().fill_null(-1)), np.r_[0, counts.cumsum()]
    if (np.asarray(pc.list_value_length(lists).fill_null(0)) != counts[sparse]).any():
        raise DaskclusterError(_BAD_INDICES)
    if not sparse.all():
        indices, places = places, np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
        places[np.repeat(sparse, counts)] = indices
    if ((places < 0) | (places >= np.repeat(sizes, counts))).any():
        raise DaskclusterError(_BAD_INDICES)
    return field["values"].flatten().to_numpy(zero_copy_only=False), places, starts, sizes


def from_spark(chunk: pa.Array, width: int, dtype: np.dtype, origin: str) -> ScipyRows:
    """Return Spark's vectors as rows. A null vector is a row with a gap."""
    nulls = np.flatnonzero(chunk.is_null())
    if len(nulls) == len(chunk):
        values, places, starts = np.empty(0), np.empty(0, np.int64), np.zeros(len(chunk) + 1, np.int64)
    else:
        values, places, starts, sizes = spark_cells(chunk)
        if len(others := np.setdiff1d(np.delete(sizes, nulls), width)):
            raise DaskclusterError(
                f"{origin} has sparse rows of {others[0]:,} columns, but the first has {width:,}. Give all "
                "rows the same columns, for a text with one vocabulary."
            )
    values = values.astype(dtype, copy=False)
    if len(nulls):
        values, places = np.insert(values, starts[nulls], np.nan), np.insert(places, starts[nulls], 0)
        starts = starts + np.searchsorted(nulls, np.arange(len(starts)))
    return ScipyRows.of(values, places, starts, width)
