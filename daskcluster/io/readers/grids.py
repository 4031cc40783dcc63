"""What the formats that store one array share. Like a NumPy array, they have no column names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import Selection, Vector, default_names
from daskcluster.io.files.listing import File
from daskcluster.io.memory.matrices import array_fields
from daskcluster.io.planning import batch_rows
from daskcluster.io.readers.reader import Layout

# Whole rows travel as one column of vectors, since a column each would make a wide array slow.
_ROW = "row of the array"


def describe(shape: Sequence[int], dtype: np.dtype, chunk: int | None, origin: str) -> Layout:
    """The layout of a stored array, if it can be clustered. A `chunk` of rows is decoded at once."""
    if dtype.kind not in "biuf":
        raise DaskclusterError(
            f"{origin} holds {dtype}, not plain real numbers. Save it as an array of floats or integers."
        )
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise DaskclusterError(f"{origin} has shape {tuple(shape)}. Save it as (rows, columns).")
    names = default_names(shape[1] if len(shape) == 2 else 1, origin)
    fields = array_fields(names, dtype, pa.from_numpy_dtype(_arrow_dtype(dtype)))
    complete = frozenset(() if dtype.kind == "f" else names)
    step = chunk or batch_rows(len(names))
    groups = tuple(min(step, shape[0] - start) for start in range(0, shape[0], step))
    return Layout(tuple(fields), groups, complete, named=False)


def by_rows(selection: Selection, layouts: Sequence[tuple[File, Layout]]) -> Selection:
    """Make the selection take its columns from whole rows."""
    first, layout = layouts[0]
    index = {field.name: place for place, field in enumerate(layout.fields)}
    for file, other in layouts:
        if len(other.fields) != len(index):
            raise DaskclusterError(
                f"{file.name} has {len(other.fields):,} columns, but {first.name} has {len(index):,}. "
                "Columns without names match by position, so give every array the same number."
            )
    pairs = [(index[name], position) for position, name in enumerate(selection.columns) if name in index]
    if not pairs:
        return selection
    return replace(selection, vectors=(Vector(_ROW, len(index), *zip(*pairs, strict=True)),))


def as_table(block: np.ndarray, names: Sequence[str]) -> pa.Table:
    """The columns `names` of some rows of an array."""
    block = np.ascontiguousarray(block, _arrow_dtype(block.dtype)).reshape(len(block), -1)
    rows = pa.FixedSizeListArray.from_arrays(pa.array(block.reshape(-1)), block.shape[1])
    return pa.table({_ROW: rows} | {name: block[:, int(name[1:])] for name in names if name != _ROW})


def _arrow_dtype(dtype: np.dtype) -> np.dtype:
    """Arrow has neither long doubles nor a foreign byte order."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")
