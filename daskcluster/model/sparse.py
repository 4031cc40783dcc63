"""Sparse rows in plain NumPy, and the compact form in which model.json holds large arrays."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from daskcluster.errors import DaskclusterError

# A product is summed from slices of about this many values.
_SLICE_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Rows in compressed form, whose columns ascend within each row and whose stored values are not zero.

    They have the little of an array's interface that chunks and samples need, and cannot become one.
    """

    data: np.ndarray  #: (nnz,) float32 or float64
    indices: np.ndarray  #: (nnz,) the column of each value
    indptr: np.ndarray  #: (n + 1,) where each row starts, from zero
    width: int

    @classmethod
    def of_cells(cls, rows: Any, columns: Any, values: Any, shape: Sequence[int]) -> Self:
        """Return the rows that have these cells, in any order. Values of the same cell are summed."""
        cells, places = np.unique(np.asarray(rows, np.int64) * shape[1] + columns, return_inverse=True)
        sums = np.bincount(places, values, len(cells)).astype(precision_of(np.asarray(values).dtype))
        cells, starts = cells[sums != 0], np.arange(shape[0] + 1) * shape[1]
        return cls(sums[sums != 0], (cells % shape[1]).astype(np.int32), cells.searchsorted(starts), shape[1])

    @classmethod
    def of_dense(cls, array: np.ndarray) -> Self:
        rows, columns = array.nonzero()
        return cls.of_cells(rows, columns, array[rows, columns], array.shape)

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Return the rows that `stored` gave."""
        indices = unpacked(stored["index_steps"]).cumsum(dtype=np.int32)
        return cls(unpacked(stored["values"]), indices, np.array(stored["starts"]), stored["width"])

    def stored(self) -> dict[str, Any]:
        """Return the rows in JSON's types. The steps from one index to the next compress well."""
        steps = np.diff(self.indices, prepend=0).astype(np.int32)
        arrays = {"index_steps": packed(steps), "values": packed(self.data)}
        return {"width": self.width, "starts": self.indptr.tolist(), **arrays}

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """Take rows by a mask, by their positions, or by a slice. Consecutive ones are a view."""
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            ends = self.indptr[start : max(start, stop) + 1]
            cells: Any = slice(ends[0], ends[-1])
        else:
            starts = self.indptr[:-1][rows]
            ends = np.r_[0, (counts := self.indptr[1:][rows] - starts).cumsum()]
            cells = np.repeat(starts - ends[:-1], counts) + np.arange(ends[-1])
        return replace(self, data=self.data[cells], indices=self.indices[cells], indptr=ends - ends[0])

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise DaskclusterError(
            "This needs dense rows, and the model's are sparse. Use predict, transform or summary, or fit a "
            "model to a few dense columns."
        )

    def __sizeof__(self) -> int:
        return self.nbytes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    @property
    def counts(self) -> np.ndarray:
        """The (n,) number of values in each row."""
        return np.diff(self.indptr)

    @property
    def owners(self) -> np.ndarray:
        """The (nnz,) row of each value."""
        return np.repeat(np.arange(len(self)), self.counts)

    def astype(self, dtype: Any, copy: bool = False) -> Self:
        return replace(self, data=self.data.astype(dtype, copy=copy))

    def toarray(self) -> np.ndarray:
        array = np.zeros(self.shape, self.dtype)
        array[self.owners, self.indices] = self.data
        return array

    def by_row(self, values: np.ndarray, reduction: np.ufunc = np.add) -> np.ndarray:
        """Reduce the (nnz, ...) `values` of each row's cells. An empty row gets zero."""
        results, filled = np.zeros((len(self), *values.shape[1:]), values.dtype), self.counts > 0
        results[filled] = reduction.reduceat(values, self.indptr[:-1][filled])
        return results

    def squares(self) -> np.ndarray:
        """Return the (n,) squared length of each row, in float64."""
        with np.errstate(over="ignore"):
            return self.by_row(np.square(self.data, dtype=np.float64))

    def unit(self) -> Self:
        """Divide each row by its length. An empty row stays empty."""
        # Dividing by the largest value first keeps the squares within the range of floats.
        largest = np.repeat(self.by_row(np.abs(self.data), np.maximum), self.counts)
        scaled = replace(self, data=self.data / largest)
        lengths = np.sqrt(scaled.squares()).astype(self.dtype)
        return replace(self, data=scaled.data / np.repeat(lengths, self.counts))

    def transposed(self) -> Self:
        order = np.argsort(self.indices, kind="stable")
        indptr = np.r_[0, np.bincount(self.indices, minlength=self.width).cumsum()]
        return type(self)(self.data[order], self.owners[order].astype(np.int32), indptr, len(self))

    def times(self, table: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the product with the matrix whose row for column j is `table[places[j]]`."""
        product = np.zeros((len(self), table.shape[1]), table.dtype)
        step = max(1, _SLICE_VALUES * len(self) // max(1, len(self.data) * table.shape[1]))
        for start in range(0, len(self), step):
            some = self[start : start + step]
            product[start : start + step] = some.by_row(table[places[some.indices]] * some.data[:, None])
        return product


def precision_of(dtype: np.dtype) -> np.dtype:
    """Return float32 for a type whose every value it holds, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def stacked(blocks: Sequence[Any]) -> Any:
    """Return blocks of rows, which are dense or sparse unless they are empty, as one block."""
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    if not isinstance(blocks[0], SparseRows):
        return np.concatenate(blocks)
    return replace(
        blocks[0],
        data=np.concatenate([block.data for block in blocks]),
        indices=np.concatenate([block.indices for block in blocks]),
        indptr=np.r_[0, np.concatenate([block.counts for block in blocks]).cumsum()],
    )


def packed(array: np.ndarray) -> dict[str, Any]:
    """Return an array as its little-endian bytes in Base64. Those of integers are deflated first."""
    dtype = array.dtype.newbyteorder("<")
    content = array.astype(dtype, copy=False).tobytes()
    content = zlib.compress(content, 1) if dtype.kind == "i" else content
    return {"dtype": dtype.str, "shape": list(array.shape), "bytes": base64.b64encode(content).decode()}


def unpacked(stored: Mapping[str, Any]) -> np.ndarray:
    """Return the read-only array that `packed` was given."""
    dtype, content = np.dtype(stored["dtype"]), base64.b64decode(stored["bytes"])
    content = zlib.decompress(content) if dtype.kind == "i" else content
    return np.frombuffer(content, dtype).reshape(stored["shape"])
