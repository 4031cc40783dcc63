"""pandas and Dask DataFrames, and rows given as dicts, as sources."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_object_dtype

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY, field_of, schema_fields
from daskcluster.io.column_selection import select
from daskcluster.io.columns import (
    SAMPLED_ROWS,
    Field,
    Request,
    Selection,
    check_fields,
    check_width,
    default_names,
)
from daskcluster.io.filters import row_mask
from daskcluster.io.memory.tables import TablePart, cut_table
from daskcluster.io.source import Source
from daskcluster.model.schema import split_element

if TYPE_CHECKING:
    import dask.dataframe as dd

_NUMBERS = ("integer", "integer-na", "floating", "mixed-integer-float", "decimal")
_UNFIT = (TypeError, ValueError, OverflowError, NotImplementedError)


def as_frame(data: Any) -> pd.DataFrame:
    """Convert a dict of columns, a list of dicts or a structured array to a DataFrame."""
    if isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    if isinstance(data, Mapping):
        data = {name: list(cells) if getattr(cells, "ndim", 1) > 1 else cells for name, cells in data.items()}
    try:
        return pd.DataFrame(data, copy=False)
    except (TypeError, ValueError, AttributeError) as error:
        raise DaskclusterError(
            f"Cannot use {IN_MEMORY} as a table ({error}). "
            "Give a dict of equally long columns, or a list with a dict for each row."
        ) from error


def open_frame(frame: pd.DataFrame, request: Request, parallelism: int) -> Source:
    """Plan the parts of a pandas DataFrame."""
    frame, names, named = _name(frame, request)
    position = {name: index for index, name in enumerate(names)}
    # pandas cannot pick among big-endian columns, such as a FITS file's.
    kinds = frame.dtypes.items()
    if swapped := {label: kind for label, kind in kinds if isinstance(kind, np.dtype) and not kind.isnative}:
        frame = frame.astype({label: kind.newbyteorder("=") for label, kind in swapped.items()})

    def scan(wanted: Sequence[str]) -> Iterator[pa.Table]:
        columns = frame.iloc[:, [position[name] for name in wanted]]
        for rows in (columns.iloc[:SAMPLED_ROWS], columns):
            yield _to_table(rows, wanted)

    selection = select(
        _fields(frame, names, lambda index: frame.iloc[:, index]),
        request,
        scan,
        named,
        is_empty=lambda: not len(frame),
    )
    table = _to_table(frame.iloc[:, [position[name] for name in selection.needed]], selection.needed)
    return cut_table(table, selection, parallelism)


def filtered_positions(frame: pd.DataFrame, source: Source) -> np.ndarray:
    """Return the positions in a frame of the rows that its `source` gives, which met the filters."""
    if not (filters := source.options.filters):
        return np.arange(len(frame))
    names = [str(label) if source.named else f"x{label}" for label in frame.columns]
    wanted = list(dict.fromkeys(name for name, _, _ in filters))
    table = _to_table(frame.iloc[:, [names.index(name) for name in wanted]], wanted)
    return np.flatnonzero(row_mask(table, filters, IN_MEMORY))


def open_dask_frame(frame: dd.DataFrame, request: Request) -> Source:
    """Make a part of each partition. Only the first cells of text, objects and vectors are computed."""
    from dask.dataframe.utils import make_meta

    frame, names, named = _name(frame, request)
    meta, label = make_meta(frame), dict(zip(names, frame.columns, strict=True))
    asked = {key for key in request.columns or () if isinstance(key, str)}
    asked.update([element[0] for element in map(split_element, asked) if element])

    def heads(wanted: Sequence[str]) -> Iterator[pd.DataFrame]:
        for part in frame[[label[name] for name in wanted]].partitions:
            if len(head := part.dropna(how="all").head(SAMPLED_ROWS, npartitions=-1)):
                yield head

    def cells(index: int) -> pd.Series:
        unknown = meta.iloc[:, [index]]
        matters = names[index] in asked or request.categorical is None or request.everything
        return (next(heads([names[index]]), unknown) if matters else unknown).iloc[:, 0]

    def scan(wanted: Sequence[str]) -> Iterator[pa.Table]:
        return (_to_table(head, wanted) for head in heads(wanted))

    def is_empty() -> bool:
        return not any(len(part) for part in frame.partitions)

    selection = select(_fields(meta, names, cells), request, scan, named, is_empty=is_empty)
    # Selecting first lets Dask skip reading the other columns. It may then fuse partitions, so count after.
    frame = frame[[label[name] for name in selection.needed]]
    if request.filters:
        row_mask(_to_table(make_meta(frame), selection.needed), request.filters, IN_MEMORY)
    wrap = dask.delayed(partial(_part, selection))
    return Source.of(selection, [wrap(partition) for partition in frame.to_delayed()], None, lazy=True)


def _part(selection: Selection, frame: pd.DataFrame) -> TablePart:
    table = _to_table(frame, selection.needed)
    check_fields(schema_fields(table.schema), selection, IN_MEMORY, lambda names: iter([table]))
    return TablePart(table, selection)


def _name(frame: Any, request: Request) -> tuple[Any, tuple[str, ...], bool]:
    """Return the frame, its columns' names, and whether they are real names and not pandas' numbering."""
    labels = list(frame.columns)
    check_width(len(labels), IN_MEMORY)
    names, positions = tuple(map(str, labels)), list(range(len(labels)))
    asked = {key for key in request.columns or () if isinstance(key, str)}
    if set(labels) != set(positions) or not asked.isdisjoint(names):
        return frame, names, True
    if labels == positions:
        return frame, default_names(len(labels)), False
    # A model without names knows these columns by their numbers, in whatever order they come.
    return _name(frame[positions], request) if request.if_named or asked else (frame, names, True)


def _fields(frame: pd.DataFrame, names: Sequence[str], cells: Callable[[int], pd.Series]) -> list[Field]:
    """Describe a frame's columns. `cells` gives the values of an object column, to infer its type."""
    declared = cache(lambda dtype: _to_arrow(pd.Series([], dtype=dtype)).type)

    def held(column: pd.Series) -> pa.DataType:
        return pa.string() if infer_dtype(column) == "string" else _to_arrow(column).type

    return [
        field_of(name, held(cells(index)) if is_object_dtype(dtype) else declared(dtype))
        for index, (name, dtype) in enumerate(zip(names, frame.dtypes, strict=True))
    ]


def _to_table(frame: pd.DataFrame, names: Sequence[str]) -> pa.Table:
    if len(frame.columns) > len(frame) and set(frame.dtypes) in ({np.dtype("f8")}, {np.dtype("f4")}):
        # Making a Series of each column is slow in a wide frame.
        return pa.table(
            [pa.array(cells, from_pandas=True) for cells in frame.to_numpy().T], names=list(names)
        )
    return pa.table([_to_arrow(column) for _, column in frame.items()], names=list(names))


def _to_arrow(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Convert a column as Arrow infers it, or else to numbers, vectors or text, whichever fits first."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if is_object_dtype(column.dtype) and np.ma.MaskedArray in set(map(type, column)):
        column = column.map(lambda cell: np.ma.filled(np.ma.asarray(cell, float), np.nan), na_action="ignore")
    with suppress(*_UNFIT):
        return pa.array(column)
    with suppress(*_UNFIT):
        if infer_dtype(column) in _NUMBERS:
            return pa.array(column.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
        if len(column) and column.dropna().map(np.ndim).eq(1).all():
            return pa.array(column.map(partial(np.asarray, dtype=np.float64), na_action="ignore"))
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def as_record(row: Any) -> Any:
    """Return a named tuple or a pandas Series as a dict, and any other row as it is."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return row._asdict()
    return row.to_dict() if hasattr(row, "iloc") and row.ndim == 1 else row
