"""The reader of NumPy's .npy files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from tokenize import TokenError

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import File
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.grids import as_table, describe
from daskcluster.io.readers.reader import Layout, Reader, Segment


class NpyReader(Reader):
    """Reads ranges of bytes, which works on any store and can never unpickle."""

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
        layout = describe(shape, dtype, None, file.name)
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
                table = as_table(block, (*numeric, *keep))
                yield table, table
