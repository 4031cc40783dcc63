"""NumPy and Dask arrays as sources."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY
from daskcluster.io.column_selection import select
from daskcluster.io.columns import Field, Kind, Request, Selection, default_names
from daskcluster.io.feature_names import dense_names
from daskcluster.io.filters import row_mask
from daskcluster.io.planning import batch_rows, count_parts, even_bounds, plan_bounds
from daskcluster.io.source import Batch, Source, is_instance
from daskcluster.model.sparse import SparseRows
from daskcluster.model.steps import NARROW

if TYPE_CHECKING:
    import dask.array as da

#: The attribute in which `read` leaves the column names on the array that it returns.
NAMES_ATTRIBUTE = "_daskcluster_columns"


@dataclass(frozen=True, eq=False)
class MatrixPart:
    """Rows of a 2-D NumPy array whose columns are called `names`."""

    matrix: np.ndarray
    names: tuple[str, ...]
    selection: Selection
    in_memory = True

    def batches(self) -> Iterator[Batch]:
        selection = self.selection
        position = {name: index for index, name in enumerate(self.names)}
        whole = selection.columns == self.names
        chosen = slice(None) if whole else [position[name] for name in selection.columns]
        # A view takes no memory, so it need not be cut.
        is_view = whole and not (selection.filters or selection.keep) and self.matrix.dtype == selection.dtype
        step = max(1, len(self.matrix)) if is_view else batch_rows(selection.n_read)
        narrow = self.matrix.dtype in NARROW and selection.dtype == np.float32
        dtype = self.matrix.dtype if narrow else selection.dtype
        for start in range(0, len(self.matrix), step):
            rows = self.matrix[start : start + step]
            if selection.filters and not len(rows := rows[_mask(rows, self.names, selection.filters)]):
                continue
            weights = kept = None
            if selection.weights is not None:
                weights = rows[:, position[selection.weights]].astype(np.float64)
            if selection.keep:
                kept = _columns(rows, self.names, selection.keep)
            yield Batch(rows[:, chosen].astype(dtype, copy=False), weights, IN_MEMORY, kept)


def _mask(rows: np.ndarray, names: Sequence[str], filters: Any) -> np.ndarray:
    return row_mask(_columns(rows, names, [name for name, _, _ in filters]), filters, IN_MEMORY)


def _columns(rows: np.ndarray, names: Sequence[str], wanted: Sequence[str]) -> pa.Table:
    native = rows.dtype.newbyteorder("=")
    return pa.table({name: rows[:, names.index(name)].astype(native) for name in wanted})


def is_sparse(data: Any) -> bool:
    """Return whether this is a sparse matrix of SciPy, of the package `sparse`, or of our own."""
    foreign = is_instance(data, "scipy.sparse", "sparray", "spmatrix") or is_instance(data, "sparse", "COO")
    return foreign or isinstance(data, SparseRows)


def as_numbers(data: Any, what: str) -> np.ndarray:
    """Turn anything array-like into a real NumPy array with NaN where missing, copying only if needed."""
    if is_sparse(data):
        raise DaskclusterError(
            f"Cannot use {what}: dense numbers were expected, and these are sparse. Give a Dask array of "
            "sparse chunks a sparse `meta`, and convert anything else with `.toarray()`."
        )
    try:
        # A list of a masked array's rows, or of its cells, holds the mask in its items.
        if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
            data = np.ma.stack(data)
        array = np.asarray(data)
    except ValueError as error:
        raise DaskclusterError(f"Cannot use {what}: give every row the same length ({error})") from error
    check_dtype(array.dtype, what)
    if array.dtype == object and array.ndim > 0:
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
        except ValueError as error:
            raise DaskclusterError(f"Cannot use {what}: {error}. Convert every value to a number.") from error
    if np.ma.is_masked(data):
        return np.where(np.ma.getmaskarray(data), np.nan, array)
    return array


def open_matrix(data: Any, request: Request, parallelism: int) -> Source:
    """Plan the parts of an in-memory array, as views of it."""
    matrix = as_numbers(data, IN_MEMORY)
    if matrix.ndim == 0:
        raise DaskclusterError(
            f"Cannot cluster a {type(data).__name__}. Give a path, an array, a DataFrame or an Arrow table."
        )
    matrix = _two_dimensional(matrix)
    given_names = _given_names(request, matrix.shape[1])
    names = given_names or default_names(matrix.shape[1])
    selection = _select(names, matrix.dtype, request, named=given_names is not None)
    bounds = even_bounds(len(matrix), count_parts(len(matrix), selection.row_bytes, parallelism))
    parts = [MatrixPart(matrix[a:b], names, selection) for a, b in pairwise(bounds)]
    lengths = None if request.filters else [len(part.matrix) for part in parts]
    return Source.of(selection, parts, lengths, lazy=False)


def open_dask_array(array: da.Array, request: Request, parallelism: int) -> Source:
    """Plan the parts of a Dask array, without computing it."""
    check_dtype(array.dtype, IN_MEMORY)
    given_names = getattr(array, NAMES_ATTRIBUTE, None)
    array = _two_dimensional(array)
    given_names = _given_names(request, array.shape[1]) or given_names
    names = given_names or default_names(array.shape[1])
    selection = _select(names, array.dtype, request, named=given_names is not None)

    lengths = None
    if not math.isnan(array.shape[0]):
        n_parts = count_parts(array.shape[0], selection.row_bytes, parallelism)
        bounds = plan_bounds(array.chunks[0], n_parts, parallelism)
        lengths = tuple(stop - start for start, stop in pairwise(bounds))
        # Neighbouring chunks merge locally, so the all-to-all method has nothing to offer.
        array = array.rechunk({0: lengths}, method="tasks")
    join = dask.delayed(partial(_join_chunks, names, selection))
    parts = [join(*chunks) for chunks in array.to_delayed()]
    return Source.of(selection, parts, None if request.filters else lengths, lazy=True)


def _given_names(request: Request, width: int) -> tuple[str, ...] | None:
    return None if request.feature_names is None else dense_names(request.feature_names, width)


def _join_chunks(names: tuple[str, ...], selection: Selection, *chunks: Any) -> MatrixPart:
    blocks = [as_numbers(chunk, IN_MEMORY) for chunk in chunks]
    return MatrixPart(blocks[0] if len(blocks) == 1 else np.hstack(blocks), names, selection)


def check_dtype(dtype: np.dtype, what: str) -> None:
    if dtype.kind == "c":
        raise DaskclusterError(
            f"Complex data not supported in {what}. Give the real and imaginary parts as separate columns."
        )
    if dtype.kind not in "biufO":
        raise DaskclusterError(f"Cannot use {what}: it holds {dtype}, not numbers. Convert it to numbers.")


def _two_dimensional(array: Any) -> Any:
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2:
        raise DaskclusterError(
            f"The input has {array.ndim} dimensions, shape {array.shape}. Reshape it to (rows, columns)."
        )
    if math.isnan(array.shape[1]):
        raise DaskclusterError(
            "The input's number of columns is unknown. Call `.compute_chunk_sizes()` on it."
        )
    if array.shape[1] == 0:
        # scikit-learn's estimator checks look for this wording.
        raise DaskclusterError(
            f"The input has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array


def array_fields(names: Sequence[str], dtype: np.dtype, kept_type: pa.DataType | None = None) -> list[Field]:
    """Describe an array's columns. All share a type, so booleans are the measurements and not flags."""
    kind = Kind.FLOAT32 if dtype in NARROW or (dtype.kind == "f" and dtype.itemsize <= 4) else Kind.NUMBER
    type_name = str(dtype)
    return [Field(name, kind, type_name, kept_type=kept_type) for name in names]


def _select(names: Sequence[str], dtype: np.dtype, request: Request, *, named: bool) -> Selection:
    selection = select(array_fields(names, dtype), request, named=named)
    if request.filters:
        _mask(as_numbers(np.empty((0, len(names)), dtype), IN_MEMORY), names, request.filters)
    return selection
