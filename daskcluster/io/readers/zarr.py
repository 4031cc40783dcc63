"""The Zarr reader."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import abridge
from daskcluster.io.files.faults import is_from_driver
from daskcluster.io.files.listing import File
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.grids import as_table, describe
from daskcluster.io.readers.reader import Layout, Reader, Segment
from daskcluster.io.source import PART_BYTES


class ZarrReader(Reader):
    """Reads bands of whole chunks, so that each chunk is decoded once where memory allows."""

    name = "Zarr"

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        array = _open(file)
        return describe(array.shape, array.dtype, array.chunks[0] if array.shape else None, file.name)

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        rows, array = segment.rows, _open(segment.file)
        assert rows is not None
        row_bytes = array.nbytes // array.shape[0]
        chunk = array.chunks[0]
        band = min(chunk * max(1, max_rows // chunk), max(1, PART_BYTES // row_bytes))
        for edge in range(rows.start - rows.start % band, rows.stop, band):
            with _reported(segment.file):
                block = array[max(edge, rows.start) : min(edge + band, rows.stop)]
            for start in range(0, len(block), max_rows):
                table = as_table(block[start : start + max_rows], (*numeric, *keep))
                yield table, table


def _open(file: File) -> Any:
    try:
        import zarr
    except ImportError:
        raise DaskclusterError(
            f"Reading {file.name} needs the zarr package, on the workers too: pip install 'daskcluster[zarr]'"
        ) from None
    local = isinstance(file.filesystem, LocalFileSystem)
    with _reported(file):
        node = zarr.open(file.path if local else file.filesystem.get_mapper(file.path), mode="r")
    if isinstance(node, zarr.Group):
        raise DaskclusterError(
            f"{file.name} is a Zarr group, which holds {abridge(sorted(node.keys())) or 'nothing'}. "
            "Add the name of one array to the path."
        )
    return node


@contextmanager
def _reported(file: File) -> Iterator[None]:
    """Each codec raises a class of its own. The store's errors are a driver's, timeouts, or numbered."""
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
