"""Arrow tables: what their types mean, and how their numbers and vectors become batches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import SPARK_VECTOR, Field, Kind, Selection, Vector, is_blank
from daskcluster.io.source import Batch
from daskcluster.io.sparse import from_spark, spark_cells
from daskcluster.io.written_numbers import parse_column
from daskcluster.model.sparse import stacked
from daskcluster.model.steps import NARROW

#: What messages call an input that is not a file.
IN_MEMORY = "the input"
_NARROW = tuple(map(pa.from_numpy_dtype, NARROW))


def kind_of(data_type: pa.DataType) -> Kind:
    """Classify an Arrow type. Dictionaries are categories, and durations are numbers of seconds."""
    if (element := element_type(data_type)) is not None:
        if element in _NARROW:
            return Kind.VECTOR32
        return {Kind.FLOAT32: Kind.VECTOR32, Kind.NUMBER: Kind.VECTOR}.get(kind_of(element), Kind.OTHER)
    if pa.types.is_floating(data_type):
        return Kind.FLOAT32 if data_type.bit_width <= 32 else Kind.NUMBER
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type) or pa.types.is_duration(data_type):
        return Kind.NUMBER
    if pa.types.is_boolean(data_type):
        return Kind.BOOLEAN
    return Kind.EMPTY if pa.types.is_null(data_type) else Kind.OTHER


def field_of(name: str, data_type: pa.DataType, role: str | None = None) -> Field:
    role = role or (SPARK_VECTOR if is_spark_vector(data_type) else None)
    return Field(name, kind_of(data_type), str(data_type), role, data_type)


def schema_fields(schema: pa.Schema) -> tuple[Field, ...]:
    """Describe a schema's columns, marking those where pandas or Dask stored an index."""
    # A range index is described by a dict and has no column.
    index = {
        name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)
    }
    return tuple(field_of(f.name, f.type, "stored index" if f.name in index else None) for f in schema)


def table_of(n_rows: int, columns: Mapping[str, Any]) -> pa.Table:
    """Return a table that keeps its row count even without columns, which partition keys need."""
    return pa.table([pa.nulls(n_rows), *columns.values()], names=["", *columns]).remove_column(0)


def to_batch(numbers: pa.Table, kept: pa.Table, selection: Selection, origin: str) -> Batch:
    """Convert tables that hold `selection.numeric` and `selection.keep` for the same rows."""
    weights = None
    if selection.weights is not None:
        weights = np.empty(numbers.num_rows)
        _fill(weights, numbers[selection.weights])
    values = _values(numbers, kept, selection, origin)
    return Batch(values, weights, origin, kept.select(selection.keep) if selection.keep else None)


def _values(numbers: pa.Table, kept: pa.Table, selection: Selection, origin: str) -> Any:
    if sparse := selection.sparse:
        chunks = numbers[sparse.name].chunks
        if not all(is_spark_vector(chunk.type) or is_blank(chunk) for chunk in chunks):
            raise DaskclusterError(
                f"Column {sparse.name!r} of {origin} holds lists among sparse vectors. Write all alike."
            )
        return stacked([from_spark(chunk, sparse.width, selection.dtype, origin) for chunk in chunks])
    if (vector := selection.whole_vector) and numbers.num_rows:
        # One column of vectors is already a matrix, which is neither copied nor widened.
        blocks = [
            _as_matrix(_storage(chunk), vector, selection.dtype, origin)
            for chunk in numbers[vector.name].chunks
            if len(chunk)
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    # This memory order makes each column's or each vector's copy contiguous.
    order: Literal["C", "F"] = "C" if selection.vectors else "F"
    values = np.empty((numbers.num_rows, len(selection.columns)), selection.dtype, order)
    _fill_scalars(values, numbers, selection.scalars)
    for name, (spelling, words) in selection.written.items():
        place, cells = selection.columns.index(name), kept[name]
        # Another file or partition may hold the column as numbers.
        if kind_of(cells.type) is Kind.OTHER:
            values[:, place] = parse_column(cells, spelling, words, name, origin)
        else:
            _fill(values[:, place], cells)
    for vector in selection.vectors:
        fill_vectors(values, vector, numbers[vector.name].chunks, origin)
    return values


def _fill_scalars(values: np.ndarray, table: pa.Table, positions: dict[str, int]) -> None:
    if len(positions) > len(values) > 0:
        # Taking each column in turn is slow in a wide table. Arrow joins only integers and floats.
        with suppress(pa.ArrowTypeError, pa.ArrowNotImplementedError):
            [batch] = table.select(list(positions)).combine_chunks().to_batches()
            values[:, list(positions.values())] = batch.to_tensor(null_to_nan=True).to_numpy()
            return
    for name, position in positions.items():
        _fill(values[:, position], table[name])


def _fill(out: np.ndarray, column: pa.ChunkedArray) -> None:
    if is_blank(column):
        out[:] = np.nan
        return
    start = 0
    for chunk in column.chunks:
        if pa.types.is_duration(chunk.type):
            chunk = pa.array(chunk.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
        # Arrow's safe cast refuses integers above 2**53, which are fine as measurements.
        floats = chunk.cast(pa.from_numpy_dtype(out.dtype), safe=False)
        out[start : start + len(chunk)] = floats.to_numpy(zero_copy_only=False)
        start += len(chunk)


def is_spark_vector(data_type: pa.DataType) -> bool:
    """Return whether this is how Spark stores a vector: type 0 is sparse, and type 1 has only `values`."""
    return pa.types.is_struct(data_type) and sorted(data_type.names) == ["indices", "size", "type", "values"]


def element_type(data_type: pa.DataType) -> pa.DataType | None:
    """Return the type of a list's elements, or None for any other type."""
    if isinstance(data_type, pa.BaseExtensionType):
        return element_type(data_type.storage_type)
    if is_spark_vector(data_type):
        return element_type(data_type.field("values").type)
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return data_type.value_type if isinstance(data_type, lists) else None


def first_width(chunks: Iterable[pa.Array]) -> int | None:
    """Return the length of the first vector that is not null."""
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
    flat = chunk.flatten()
    if flat.type not in _NARROW or dtype != np.float32 or flat.null_count or chunk.null_count:
        flat = flat.cast(pa.from_numpy_dtype(dtype), safe=False)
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
    values, places, starts, sizes = spark_cells(chunk)
    offsets = np.r_[0, sizes.cumsum()]
    flat = np.zeros(offsets[-1])
    flat[np.repeat(offsets[:-1], np.diff(starts)) + places] = values
    return pa.LargeListArray.from_arrays(offsets, flat, mask=chunk.is_null())


def _index(places: tuple[int, ...]) -> slice | list[int]:
    """Return consecutive positions as a slice, which NumPy copies many times faster than a list."""
    first, stop = places[0], places[0] + len(places)
    return slice(first, stop) if places == tuple(range(first, stop)) else list(places)
