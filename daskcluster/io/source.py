"""What every input becomes: an ordered list of parts, each a stream of bounded batches."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from daskcluster.io.options import ReadOptions
from daskcluster.model.sparse_columns import SparseColumns
from daskcluster.model.spelling import DURATION, Spelling

if TYPE_CHECKING:
    import pyarrow as pa
    from dask.delayed import Delayed

    from daskcluster.io.columns import Selection, Vector

#: A part is one Dask task, which costs milliseconds on a cluster, so it should hold about this much.
PART_BYTES = 64 * 2**20
#: A batch is what is decoded at once, so it bounds the memory of reading.
BATCH_BYTES = 16 * 2**20
#: Smaller pieces are joined up to this size, as every chunk costs each pass a few calls.
JOINED_BYTES = BATCH_BYTES // 4
#: Work on fewer rows than this costs less than handing it to another thread.
MIN_PART_ROWS = 32_768


@dataclass(frozen=True)
class Batch:
    """Consecutive input rows, none dropped and none checked."""

    #: (rows, columns) in the source's dtype or a narrow one, with NaN in the gaps: an array or `SparseRows`
    values: Any
    weights: np.ndarray | None  #: (rows,) float64; NaN where missing
    origin: str  #: where the rows came from, for messages: a file name without credentials, or "the input"
    kept: pa.Table | None = None  #: the columns that the caller asked to carry along unchanged


class Part(Protocol):
    """A picklable share of the input, for one task."""

    @property
    def in_memory(self) -> bool:
        """Whether the part holds its rows, as opposed to a recipe for reading them."""

    def batches(self) -> Iterator[Batch]:
        """Yield the rows in input order. Every call starts again."""


@dataclass(frozen=True)
class FileStamp:
    """The path, size and version that identify one state of an input file."""

    path: str  #: without credentials
    size: int
    version: str  #: the store's ETag or modification time


@dataclass(frozen=True)
class Source:
    """An input whose columns are chosen and whose parts are planned, but whose rows are not yet read."""

    parts: tuple[Part | Delayed, ...]  #: at least one; a Delayed computes to a Part
    lengths: tuple[int | None, ...]  #: rows in each part, where known without reading
    columns: tuple[str, ...]  #: x0, x1, ... when the input has no names
    named: bool  #: whether the names came with the input
    dtype: np.dtype  #: float32 when all chosen columns are, or are a narrow array or vector; else float64
    lazy: bool  #: a path or a Dask collection, so results for its rows are Dask arrays
    files: tuple[FileStamp, ...] = ()
    table: dict[str, Any] | None = None  #: the `path`, `format` and `version` of the table that lists them
    weights_column: str | None = None  #: for messages
    kept: pa.Schema | None = None  #: for files, the types of the columns that the caller asked to keep
    widened: frozenset[str] = frozenset()  #: the files that alone would not give the kept columns those types
    #: equal for two inputs that hold the same rows; None where that cannot be told without reading
    identity: str | None = None
    #: raises an error if a file is no longer as it was listed
    verify: Callable[[], None] | None = None
    style: dict[str, Any] | None = None  #: how text files are read, by the keys of `STYLE`
    spellings: Mapping[str, Spelling] = field(default_factory=dict)  #: of the `columns` that are text
    vectors: tuple[Vector, ...] = ()  #: the columns whose elements are among `columns`
    picked: bool = False  #: whether the caller chose, excluded or weighted by any column
    options: ReadOptions = field(default_factory=ReadOptions)
    categorical: tuple[str, ...] = ()  #: the chosen columns that hold levels, which come in `Batch.kept`
    order: tuple[str, ...] = ()  #: those and `columns`, as the input or the caller has them
    notes: tuple[str, ...] = ()  #: the warnings that opening gave, such as of columns left out
    optional: tuple[str, ...] = ()  #: the columns that were taken though nobody named them
    left_out: tuple[tuple[str, str], ...] = ()  #: those that were then not taken, each with the reason
    #: the numeric and the categorical columns to describe, which may go beyond those of `order`
    described: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    sparse: SparseColumns | None = None  #: of sparse rows, which have no `columns`
    feature_names: tuple[str, ...] | None = field(default=None, repr=False)  #: of those
    known: str | None = None  #: the column of classes in `Batch.kept`, if one was asked for and is there

    @staticmethod
    def of(
        selection: Selection, parts: Sequence[Any], lengths: Sequence[int | None] | None, **rest: Any
    ) -> Source:
        """Build the source of a selection. `lengths` is None where they are not known."""
        counts = (None,) * len(parts) if lengths is None else tuple(lengths)
        columns, named, dtype = selection.columns, selection.named, selection.dtype
        rest |= {
            name: getattr(selection, name)
            for name in ("notes", "categorical", "order", "optional", "left_out", "described", "known")
        }
        rest["spellings"] = {name: spelling for name, (spelling, _) in selection.written.items()}
        rest["spellings"] |= dict.fromkeys(selection.durations, Spelling(unit=DURATION))
        # The rows of a stored array travel as vectors, but are none to the user.
        rest["vectors"] = selection.vectors if named else ()
        if vector := selection.sparse:
            rest["sparse"] = SparseColumns(vector.width, vector.name if named else None)
        return Source(tuple(parts), counts, columns, named, dtype, **rest)

    @property
    def encoded(self) -> tuple[str, ...]:
        """The columns of `order`, with the numeric ones first."""
        chosen = set(self.order)
        return tuple(name for name in self.columns + self.categorical if name in chosen)

    @property
    def length(self) -> int | None:
        """The number of rows, where that is known without reading."""
        return None if None in self.lengths else sum(filter(None, self.lengths))


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """Test for a library's classes without importing it. Until it is imported, they have no instances."""
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for name in classes)
