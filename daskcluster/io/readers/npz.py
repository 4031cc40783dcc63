"""The reader of the sparse matrices that `scipy.sparse.save_npz` writes."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format
from scipy.sparse import coo_array, load_npz

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import field_of
from daskcluster.io.files.listing import File
from daskcluster.io.memory.matrices import check_dtype
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.reader import Layout, Reader, Segment
from daskcluster.io.sparse import check_sparse_width
from daskcluster.model.sparse import precision_of

# The rows travel as one column of Spark's sparse vectors.
_ROW = "row of the matrix"
#: Given the first and the end of some stored values, it returns them.
_Cells = Callable[[int, int], np.ndarray]


class NpzReader(Reader):
    """A reader that streams a CSR matrix, and loads one of any other format whole. It never unpickles."""

    name = "SciPy sparse"

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        with _open(file) as (_, archive):
            if not {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
                raise DaskclusterError(
                    f"{file.name} holds no sparse matrix. Write one with scipy.sparse.save_npz, or a dense "
                    "array with numpy.save."
                )
            shape, dtype = _whole(archive, "shape").tolist(), _header(archive.open("data.npy"))
            is_csr = _whole(archive, "format").item() in ("csr", b"csr")
        check_dtype(dtype, file.name)
        if len(shape) != 2 or not shape[1]:
            raise DaskclusterError(f"{file.name} has shape {tuple(shape)}. Save it as (rows, columns).")
        check_sparse_width(shape[1], file.name)
        vectors = _vectors(np.empty(0, dtype), np.empty(0, np.int32), np.zeros(1, np.int64), shape[1])
        return Layout((field_of(_ROW, vectors.type),), (shape[0],), dialect=(shape, is_csr), named=False)

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        rows, ((n_rows, width), is_csr) = segment.rows, segment.dialect
        assert rows is not None
        with _open(segment.file) as (stream, archive):
            indptr, data, indices = _streamed(archive) if is_csr else _loaded(stream)
            if len(indptr) != n_rows + 1 or indptr[0] or (np.diff(indptr) < 0).any():
                raise ValueError("the starts of its rows do not fit its shape")
            for start in rows[::max_rows]:
                ends = indptr[start : min(start + max_rows, rows.stop) + 1]
                span = int(ends[0]), int(ends[-1])
                table = pa.table({_ROW: _vectors(data(*span), indices(*span), ends - ends[0], width)})
                yield table, table


@contextmanager
def _open(file: File) -> Iterator[tuple[IO[bytes], zipfile.ZipFile]]:
    with file.filesystem.open(file.path, "rb", cache_type="none") as stream:
        try:
            yield stream, zipfile.ZipFile(stream)
        except DaskclusterError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, NotImplementedError) as error:
            raise DaskclusterError(
                f"{file.name} is not readable as a sparse matrix ({error}). Write it again with "
                "scipy.sparse.save_npz."
            ) from error


def _whole(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    return npy_format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)


def _header(member: IO[bytes]) -> np.dtype:
    """Read an array's header, and return its type."""
    old = npy_format.read_magic(member) == (1, 0)
    return (npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0)(member)[2]


def _streamed(archive: zipfile.ZipFile) -> tuple[np.ndarray, _Cells, _Cells]:
    def cells(name: str) -> _Cells:
        member = archive.open(f"{name}.npy")
        dtype, offset = _header(member), member.tell()

        def read(start: int, stop: int) -> np.ndarray:
            member.seek(offset + start * dtype.itemsize)
            return np.frombuffer(member.read((stop - start) * dtype.itemsize), dtype, stop - start)

        return read

    return _whole(archive, "indptr"), cells("data"), cells("indices")


def _loaded(stream: IO[bytes]) -> tuple[np.ndarray, _Cells, _Cells]:
    stream.seek(0)
    matrix: Any = load_npz(stream)
    # SciPy's conversions trust the indices, so a damaged file must be found first.
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    matrix = coo_array(matrix).tocsr()
    return matrix.indptr, lambda a, b: matrix.data[a:b], lambda a, b: matrix.indices[a:b]


def _vectors(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> pa.StructArray:
    n, starts = len(indptr) - 1, indptr.astype(np.int64)
    fields = {
        "type": pa.array(np.zeros(n, np.int8)),
        "size": pa.array(np.full(n, width)),
        "indices": pa.LargeListArray.from_arrays(starts, indices.astype(np.int64)),
        "values": pa.LargeListArray.from_arrays(starts, data.astype(precision_of(data.dtype), copy=False)),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
