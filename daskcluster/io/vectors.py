"""Columns that hold a vector in each row, such as embeddings."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.blanks import is_blank
from daskcluster.io.columns import Vector


def is_spark_vector(data_type: pa.DataType) -> bool:
    """Whether this is how Spark stores a vector: type 0 is sparse, and type 1 has only `values`."""
    return pa.types.is_struct(data_type) and sorted(data_type.names) == ["indices", "size", "type", "values"]


def element_type(data_type: pa.DataType) -> pa.DataType | None:
    """What a list holds, or None for any other type."""
    if isinstance(data_type, pa.BaseExtensionType):
        return element_type(data_type.storage_type)
    if is_spark_vector(data_type):
        return element_type(data_type.field("values").type)
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return data_type.value_type if isinstance(data_type, lists) else None


def first_width(chunks: Iterable[pa.Array]) -> int | None:
    """The length of the first vector that is not null."""
    for chunk in chunks:
        if chunk.null_count < len(chunk) and element_type(chunk.type) is not None:
            return len(_storage(chunk.slice(pc.index(chunk.is_valid(), True).as_py(), 1))[0])
    return None


def fill_vectors(values: np.ndarray, vector: Vector, chunks: Iterable[pa.Array], origin: str) -> None:
    """Write the chosen elements to their columns of `values`. A null vector is a row of NaN."""
    elements, positions = _index(vector.elements), _index(vector.positions)
    start = 0
    for chunk in map(_storage, chunks):
        block = _as_matrix(chunk, vector, values.dtype, origin)
        values[start : start + len(chunk), positions] = block[:, elements]
        start += len(chunk)


def _as_matrix(chunk: pa.Array, vector: Vector, dtype: np.dtype, origin: str) -> np.ndarray:
    if is_blank(chunk):
        return np.full((len(chunk), vector.width), np.nan, dtype)
    for length in pc.min_max(pc.list_value_length(chunk)).as_py().values():
        if length != vector.width:
            raise DaskclusterError(
                f"Column {vector.name!r} of {origin} has a vector of {length:,} values, but the first has "
                f"{vector.width:,}. Give all vectors one length, with null for a missing one, "
                "or choose other columns."
            )
    flat = chunk.flatten().cast(pa.from_numpy_dtype(dtype), safe=False)
    present = flat.to_numpy(zero_copy_only=False).reshape(-1, vector.width)
    if not chunk.null_count:
        return present
    block = np.full((len(chunk), vector.width), np.nan, dtype)
    block[chunk.is_valid().to_numpy(zero_copy_only=False)] = present
    return block


def _storage(chunk: pa.Array) -> pa.Array:
    chunk = chunk.storage if isinstance(chunk, pa.ExtensionArray) else chunk
    return _spark_lists(chunk) if is_spark_vector(chunk.type) else chunk


def _spark_lists(chunk: pa.StructArray) -> pa.Array:
    field = dict(zip(chunk.type.names, chunk.flatten(), strict=True))
    sparse = np.asarray(pc.equal(field["type"], 0).fill_null(False))
    stored = np.asarray(pc.list_value_length(field["values"]).fill_null(0))
    widths = np.where(sparse, field["size"].cast(pa.int64()).fill_null(0), stored)
    rows, offsets = np.repeat(np.arange(len(chunk)), stored), np.r_[0, widths.cumsum()]
    places = np.arange(len(rows)) - (stored.cumsum() - stored)[rows]
    indices = np.asarray(field["indices"].cast(pa.list_(pa.int64())).filter(sparse).flatten())
    if (
        len(indices) != stored[sparse].sum()
        or ((indices < 0) | (indices >= widths[rows[sparse[rows]]])).any()
    ):
        raise DaskclusterError("A sparse vector's indices do not fit its size and values. Write it again.")
    places[sparse[rows]] = indices
    flat = np.zeros(offsets[-1])
    flat[offsets[rows] + places] = field["values"].flatten()
    return pa.LargeListArray.from_arrays(offsets, flat, mask=chunk.is_null())


def _index(places: tuple[int, ...]) -> slice | list[int]:
    """NumPy copies a slice many times faster than it gathers a list."""
    first, stop = places[0], places[0] + len(places)
    return slice(first, stop) if places == tuple(range(first, stop)) else list(places)
