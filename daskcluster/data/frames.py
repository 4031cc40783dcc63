"""pandas and Dask DataFrames as sources."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.data.arrow import IN_MEMORY, kind_of
from daskcluster.data.columns import Field, Kind, Request, Selection, default_names, select
from daskcluster.data.planning import batch_rows, count_parts, even_bounds
from daskcluster.data.source import Batch, Source

# What pandas calls an object column of Python values, and what that means here.
_INFERRED_KINDS = {
    "integer": Kind.NUMBER,
    "integer-na": Kind.NUMBER,
    "floating": Kind.NUMBER,
    "mixed-integer-float": Kind.NUMBER,
    "decimal": Kind.NUMBER,
    "boolean": Kind.BOOLEAN,
    "empty": Kind.EMPTY,
}


@dataclass(frozen=True, eq=False)
class FramePart:
    """Rows of a pandas DataFrame that has the selected columns under their selected names."""

    frame: pd.DataFrame
    selection: Selection
    in_memory = True

    def batches(self) -> Iterator[Batch]:
        selection = self.selection
        step = batch_rows(self.frame.shape[1])
        for start in range(0, len(self.frame), step):
            rows = self.frame.iloc[start : start + step]
            values = np.empty((len(rows), len(selection.columns)), selection.dtype, order="F")
            for position, name in enumerate(selection.columns):
                values[:, position] = rows[name].to_numpy(selection.dtype, na_value=np.nan)
            weights = kept = None
            if selection.weights is not None:
                weights = rows[selection.weights].to_numpy(np.float64, na_value=np.nan)
            if selection.keep:
                kept = pa.table({name: pa.array(rows[name]) for name in selection.keep})
            yield Batch(values, weights, IN_MEMORY, kept)


def open_frame(data: pd.DataFrame | pd.Series, request: Request, parallelism: int) -> Source:
    """Plan the parts of a pandas DataFrame or Series."""
    frame = data.to_frame() if data.ndim == 1 else data
    selection, positions = _select(frame, request)
    frame = frame.iloc[:, list(positions.values())]
    bounds = even_bounds(len(frame), count_parts(len(frame), selection.row_bytes, parallelism))
    parts = tuple(
        _part(list(positions), selection, frame.iloc[start:stop]) for start, stop in pairwise(bounds)
    )
    lengths = tuple(len(part.frame) for part in parts)
    return Source(parts, lengths, selection.columns, selection.named, selection.dtype, lazy=False)


def open_dask_frame(data: dd.DataFrame | dd.Series, request: Request) -> Source:
    """Make a part of each partition of a Dask DataFrame or Series, without computing it."""
    frame = data.to_frame() if data.ndim == 1 else data
    selection, positions = _select(dd.utils.make_meta(frame), request)
    # Selecting first lets Dask skip reading the other columns. It may then fuse partitions, so count after.
    partitions = frame[[frame.columns[position] for position in positions.values()]].to_delayed()
    wrap = dask.delayed(
        partial(_part, list(positions), selection), name=f"rows-{dask.base.tokenize(selection)}"
    )
    parts = tuple(wrap(partition) for partition in partitions)
    return Source(parts, (None,) * len(parts), selection.columns, selection.named, selection.dtype, lazy=True)


def _part(names: list[str], selection: Selection, frame: pd.DataFrame) -> FramePart:
    return FramePart(frame.set_axis(names, axis="columns"), selection)


def _select(frame: pd.DataFrame, request: Request) -> tuple[Selection, dict[str, int]]:
    """Resolve the request, and find where in the frame each needed column is."""
    # pandas numbers the columns of a frame that was given no names.
    named = not all(isinstance(label, int | np.integer) for label in frame.columns)
    names = tuple(map(str, frame.columns)) if named else default_names(frame.shape[1])
    fields = [
        Field(name, _kind(column), str(column.dtype))
        for name, (_, column) in zip(names, frame.items(), strict=True)
    ]
    selection = select(fields, request, named=named, origin=IN_MEMORY)
    needed = {*selection.numeric, *selection.keep}
    return selection, {name: position for position, name in enumerate(names) if name in needed}


def _kind(column: pd.Series) -> Kind:
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return kind_of(dtype.pyarrow_dtype)
    if pd.api.types.is_object_dtype(dtype):
        return _INFERRED_KINDS.get(pd.api.types.infer_dtype(column), Kind.OTHER)
    if dtype.kind == "f" and getattr(dtype, "itemsize", 8) <= 4:
        return Kind.FLOAT32
    if dtype.kind in "iuf":
        return Kind.NUMBER
    return Kind.BOOLEAN if dtype.kind == "b" else Kind.OTHER
