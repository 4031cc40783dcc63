"""The readers of .npy and Zarr, which store one array and have no column names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from numpy.lib import format as npy_format

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import Selection, Vector, default_names
from daskcluster.io.files.faults import is_from_driver
from daskcluster.io.files.listing import File
from daskcluster.io.memory.matrices import array_fields
from daskcluster.io.options import ReadOptions
from daskcluster.io.planning import batch_rows
from daskcluster.io.readers.reader import Layout, Reader, Segment
from daskcluster.io.source import PART_BYTES
from daskcluster.wording import abridge

# Whole rows travel as one column of vectors, since a column each would make a wide array slow.
_ROW = "row of the array"


def _array_layout(shape: Sequence[int], dtype: np.dtype, chunk: int | None, origin: str) -> Layout:
    """Describe a stored array, or refuse it. `chunk` is the number of rows that are decoded at once."""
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
    if selection.sparse:
        return selection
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


def _as_table(block: np.ndarray, names: Sequence[str]) -> pa.Table:
    """Return the columns `names` of some rows of an array."""
    block = np.ascontiguousarray(block, _arrow_dtype(block.dtype)).reshape(len(block), -1)
    rows = pa.FixedSizeListArray.from_arrays(pa.array(block.reshape(-1)), block.shape[1])
    return pa.table({_ROW: rows} | {name: block[:, int(name[1:])] for name in names if name != _ROW})


def _arrow_dtype(dtype: np.dtype) -> np.dtype:
    """Return the nearest type that Arrow has, which lacks long doubles and foreign byte orders."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


class NpyReader(Reader):
    """A reader of byte ranges, which works on any store and never unpickles."""

    name = "NumPy"

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        with file.filesystem.open(file.path, "rb", cache_type="none") as stream:
            try:
                # Versions 2 and 3 differ only in how they encode the names of a structured type.
                old = npy_format.read_magic(stream) == (1, 0)
                read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
                shape, fortran, dtype = read_header(stream)
            except (ValueError, SyntaxError, TokenError) as error:
                raise DaskclusterError(
                    f"{file.name} is not readable as .npy ({error}). Write it again with numpy.save."
                ) from error
            offset = stream.tell()
        layout = _array_layout(shape, dtype, None, file.name)
        if (size := offset + math.prod(shape) * dtype.itemsize) != file.stamp.size:
            raise DaskclusterError(
                f"{file.name} has {file.stamp.size:,} bytes, but its header describes {size:,}, so it is cut "
                "short or holds several arrays. Write it again with one call of numpy.save."
            )
        return replace(layout, dialect=(shape[0], len(layout.fields), fortran, dtype, offset))

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        file, rows = segment.file, segment.rows
        assert rows is not None
        n_rows, width, fortran, dtype, offset = segment.dialect

        def run(first: int, count: int) -> np.ndarray:
            stream.seek(offset + first * dtype.itemsize)
            if len(raw := stream.read(count * dtype.itemsize)) != count * dtype.itemsize:
                raise DaskclusterError(f"{file.name} ends before its last row. Write it again.")
            return np.frombuffer(raw, dtype)

        with file.filesystem.open(file.path, "rb", cache_type="none") as stream:
            for start in rows[::max_rows]:
                count = min(max_rows, rows.stop - start)
                if fortran:
                    block = np.stack([run(column * n_rows + start, count) for column in range(width)]).T
                else:
                    block = run(start * width, count * width).reshape(count, width)
                table = _as_table(block, (*numeric, *keep))
                yield table, table


class ZarrReader(Reader):
    """A reader of bands of whole chunks, so that each chunk is decoded once where memory allows."""

    name = "Zarr"

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        array = _open_zarr(file)
        return _array_layout(array.shape, array.dtype, array.chunks[0] if array.shape else None, file.name)

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        rows, array = segment.rows, _open_zarr(segment.file)
        assert rows is not None
        row_bytes = array.nbytes // array.shape[0]
        chunk = array.chunks[0]
        band = min(chunk * max(1, max_rows // chunk), max(1, PART_BYTES // row_bytes))
        for edge in range(rows.start - rows.start % band, rows.stop, band):
            with _zarr_errors(segment.file):
                block = array[max(edge, rows.start) : min(edge + band, rows.stop)]
            for start in range(0, len(block), max_rows):
                table = _as_table(block[start : start + max_rows], (*numeric, *keep))
                yield table, table


def _open_zarr(file: File) -> Any:
    try:
        import zarr
    except ImportError:
        raise DaskclusterError(
            f"Reading {file.name} needs the zarr package, on the workers too: pip install 'daskcluster[zarr]'"
        ) from None
    local = isinstance(file.filesystem, LocalFileSystem)
    with _zarr_errors(file):
        node = zarr.open(file.path if local else file.filesystem.get_mapper(file.path), mode="r")
    if isinstance(node, zarr.Group):
        raise DaskclusterError(
            f"{file.name} is a Zarr group, which holds {abridge(sorted(node.keys())) or 'nothing'}. "
            "Add the name of one array to the path."
        )
    return node


@contextmanager
def _zarr_errors(file: File) -> Iterator[None]:
    """Report a codec's errors as damage to the file, and let those of the store pass."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError | PermissionError | ConnectionError | TimeoutError):
            raise
        if is_from_driver(error) or (isinstance(error, OSError) and error.errno is not None):
            raise
        raise DaskclusterError(
            f"{file.name} is not readable as Zarr ({error}). Write it again, or leave it out."
        ) from error
