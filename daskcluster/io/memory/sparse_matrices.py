"""SciPy's sparse matrices, and Dask arrays of sparse chunks, as sources."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from scipy.sparse import csr_array, hstack

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY
from daskcluster.io.columns import Request
from daskcluster.io.memory.matrices import check_dtype, is_sparse
from daskcluster.io.planning import count_parts
from daskcluster.io.source import BATCH_BYTES, MIN_PART_ROWS, Batch, Source
from daskcluster.io.sparse import ScipyRows, as_scipy, check_sparse_width
from daskcluster.model.sparse import SparseRows, precision_of
from daskcluster.model.sparse_columns import SparseColumns

if TYPE_CHECKING:
    import dask.array as da


@dataclass(frozen=True, eq=False)
class SparsePart:
    """Rows of a CSR matrix as they were given, which each reading puts in order a batch at a time."""

    rows: SparseRows
    in_memory = True

    def batches(self) -> Iterator[Batch]:
        n_batches = max(self.rows.nbytes / BATCH_BYTES, len(self.rows) / MIN_PART_ROWS)
        for rows in filter(len, _cut(self.rows, math.ceil(n_batches))):
            yield Batch(ScipyRows.of(rows.data, rows.indices, rows.indptr, rows.width), None, IN_MEMORY)


def open_sparse(matrix: Any, request: Request, parallelism: int) -> Source:
    """Plan the parts of a sparse matrix. Those of a CSR matrix are views of it."""
    _check(matrix, request)
    rows = _rows(matrix)
    pieces = _cut(rows, count_parts(len(rows), rows.nbytes // max(1, len(rows)), parallelism))
    return _source(tuple(map(SparsePart, pieces)), tuple(map(len, pieces)), rows, lazy=False)


def open_sparse_chunks(array: da.Array, request: Request) -> Source:
    """Make a part of each band of chunks, without computing them."""
    _check(array, request)
    parts = tuple(dask.delayed(_join_chunks)(*chunks) for chunks in array.to_delayed())
    lengths = tuple(None if math.isnan(length) else length for length in array.chunks[0])
    return _source(parts, lengths, array, lazy=True)


def _source(parts: tuple[Any, ...], lengths: tuple[int | None, ...], matrix: Any, lazy: bool) -> Source:
    columns = SparseColumns(int(matrix.shape[1]))
    return Source(parts, lengths, (), False, precision_of(matrix.dtype), lazy, sparse=columns)


def _join_chunks(*chunks: Any) -> SparsePart:
    matrices = [as_scipy(_rows(chunk)) for chunk in chunks]
    return SparsePart(_rows(matrices[0] if len(matrices) == 1 else hstack(matrices, "csr")))


def _rows(matrix: Any) -> SparseRows:
    if isinstance(matrix, SparseRows):
        return matrix
    matrix = matrix.tocsr() if is_sparse(matrix) else csr_array(matrix)
    stop = matrix.indptr[-1]
    return SparseRows(matrix.data[:stop], matrix.indices[:stop], matrix.indptr, matrix.shape[1])


def _cut(rows: SparseRows, n_pieces: int) -> list[SparseRows]:
    """Cut rows into at most so many pieces, and at least one, which take about the same work."""
    work = rows.indptr + np.arange(len(rows) + 1)
    bounds = np.unique(work.searchsorted(np.linspace(0, work[-1], max(1, n_pieces) + 1)))
    return [rows[start:stop] for start, stop in pairwise(bounds)] or [rows]


def _check(matrix: Any, request: Request) -> None:
    check_dtype(matrix.dtype, IN_MEMORY)
    if len(matrix.shape) != 2 or not matrix.shape[1] > 0:
        raise DaskclusterError(
            f"The sparse input has the shape {matrix.shape}. Reshape it to (rows, columns), with a known "
            "number of columns, and at least one."
        )
    check_sparse_width(matrix.shape[1], IN_MEMORY)
    if request.known is not None and not request.if_named:
        raise DaskclusterError(
            f"A sparse matrix has no column of classes for known={request.known!r}. Reduce it with "
            "TruncatedSVD, and give a DataFrame of those columns and the classes."
        )
    choices = {name: getattr(request, name) for name in ("exclude", "filters", "keep", "weights")}
    choices["columns"] = not request.if_named and request.columns
    if given := [name for name, value in choices.items() if value]:
        raise DaskclusterError(
            f"`{given[0]}` cannot choose among the columns of a sparse matrix. Slice the matrix first, and "
            "give any weights as an array."
        )
