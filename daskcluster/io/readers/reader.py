"""What a file format must provide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol

import pyarrow as pa

from daskcluster.io.columns import Field
from daskcluster.io.files.listing import File, for_each_file
from daskcluster.io.options import ReadOptions


@dataclass(frozen=True)
class TextSample:
    """The facts about a text file's start that show whether it is written like a model's own files."""

    separator: str  #: empty in a format that has none
    numerals: Mapping[str, pa.Array]  #: the trimmed cells of each column that spells numbers as text
    skips_rows: bool  #: whether the last line that `skip_rows` leaves out could be a row of values


@dataclass(frozen=True)
class Layout:
    """A file's columns and row groups, as its footer or header gives them."""

    fields: tuple[Field, ...]
    groups: tuple[int, ...] | None = None  #: rows in each separately decodable run; None if not recorded
    complete: frozenset[str] = frozenset()  #: the columns that are known to have no nulls
    dialect: Any = None  #: what the reader need not work out again
    named: bool = True  #: False for a stored array, whose columns have only positions
    pruned: frozenset[int] = frozenset()  #: the groups in which no row can meet the filters
    divisible: bool = False  #: whether a file of unrecorded length can be read in spans of bytes
    sample: TextSample | None = None
    style: Mapping[str, Any] | None = None  #: how a text file is read, by the keys of `STYLE`


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of one file."""

    file: File
    rows: range | None  #: None for the whole of a file whose length is not recorded
    dialect: Any
    span: range | None = None  #: of a divisible file, the bytes whose ends the reader moves on to rows

    @property
    def is_whole(self) -> bool:
        """Whether the segment of a text file is all of it."""
        return self.span is None or len(self.span) == self.file.stamp.size


@dataclass(frozen=True)
class Decoded:
    """The numeric and the kept columns of several files' rows."""

    numbers: pa.Table
    kept: pa.Table
    lengths: Sequence[int]  #: the rows of each file

    @property
    def n_bytes(self) -> int:
        tables = [self.numbers] if self.kept is self.numbers else [self.numbers, self.kept]
        return sum(table.get_total_buffer_size() for table in tables)


class Reader(Protocol):
    """A file format. Bad content raises DaskclusterError, and a failing store raises OSError."""

    name: str  #: the format's, for messages
    options: tuple[str, ...] = ()  #: the text options that it uses

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        """Describe a file from a bounded amount of it."""

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yield the `numeric` and the `keep` columns of at most `max_rows` rows at a time, on this thread.

        Each table has at least the columns asked for, so the two may be the same table.
        """

    def shared_layouts(
        self, files: Sequence[File], options: ReadOptions, inspect: Callable[[File], Layout]
    ) -> Mapping[int, Layout]:
        """Return, by their places, the layouts of any files that cost less to `inspect` together."""
        return {}

    def kinship(self, segment: Segment) -> object:
        """Return a value that is equal for the segments of small files which `read_joined` may take."""
        return segment.dialect

    def read_joined(
        self, segments: Sequence[Segment], numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Decoded | None:
        """Return the rows of small files together. After None or an error, they are read one by one."""

        def read(segment: Segment) -> list[tuple[pa.Table, pa.Table]]:
            with segment.file.reading():
                return list(self.read(segment, numeric, keep, max_rows))

        by_file = for_each_file(read, segments, lambda segment: segment.file)
        pairs = [pair for own in by_file for pair in own]
        if not pairs:
            return None
        numbers = kept = pa.concat_tables([pair[0] for pair in pairs]).combine_chunks()
        if any(pair[0] is not pair[1] for pair in pairs):
            kept = pa.concat_tables([pair[1] for pair in pairs]).combine_chunks()
        lengths = [sum(len(pair[0]) for pair in own) for own in by_file]
        return Decoded(numbers, kept, lengths) if len(numbers) == len(kept) == sum(lengths) else None


class WatchedStream:
    """A stream that records a failure of its store, since decoders raise OSError for bad bytes too."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.failed = False

    def read(self, size: int = -1) -> bytes:
        try:
            return self._stream.read(size)
        except Exception:
            self.failed = True
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
