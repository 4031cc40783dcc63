"""One task's share of some files, in which neighbouring small files are read as one batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import to_batch
from daskcluster.io.columns import WRITTEN, Selection
from daskcluster.io.files.listing import File, for_each_file
from daskcluster.io.filters import RowFilter
from daskcluster.io.joined_batches import JoinedBatch
from daskcluster.io.planning import batch_rows
from daskcluster.io.readers.csv_dialect import Dialect
from daskcluster.io.readers.reader import Decoded, Reader, Segment
from daskcluster.io.source import JOINED_BYTES, Batch, FileStamp

# A batch's own costs are spread thinly enough over this many files, and a fault in it reads them all again.
_JOINED_FILES = 512
# The column that tells which file each row came from. No stored column has this name.
_OWNER = "\0file"


@dataclasses.dataclass(frozen=True, eq=False)
class FilePart:
    """A recipe for reading consecutive segments of files."""

    reader: Reader
    segments: tuple[Segment, ...]
    selection: Selection
    key_types: Mapping[str, pa.DataType]  #: the columns whose values come from folder names
    complete: bool  #: whether the footers show that the chosen columns have no nulls
    kept: pa.Schema
    row_filter: RowFilter
    spare_bytes: int = 0  #: how much of its small files' rows it may hold, to spare later passes the decoding
    classless: frozenset[str] = frozenset()  #: the files that lack the selection's column of classes
    _held: dict[int, Decoded] = dataclasses.field(default_factory=dict, init=False, repr=False)
    in_memory = False

    def __getstate__(self) -> dict[str, Any]:
        """Leave the held rows behind when the part moves."""
        return vars(self) | {"_held": {}}

    @property
    def files(self) -> list[FileStamp]:
        """The stamps of the files that the part reads, each once."""
        return list(dict.fromkeys(segment.file.stamp for segment in self.segments))

    def batches(self) -> Iterator[Batch]:
        selection = self.selection
        numeric, all_kept = (
            [name for name in dict.fromkeys(names) if name not in self.key_types]
            for names in (selection.numeric + self.row_filter.numeric, selection.keep + self.row_filter.keep)
        )
        max_rows = batch_rows(selection.n_read + len(self.row_filter.conditions))
        for index, run in enumerate(self._runs(max_rows)):
            lacks = run[0].file.name in self.classless
            keep = [name for name in all_kept if not (lacks and name == selection.known)]
            if len(run) > 1 and (batch := self._joined(index, run, numeric, keep, max_rows)):
                for_each_file(File.verify, [segment.file for segment in run])
                if len(batch.values):
                    yield batch
                continue
            for segment in run:
                yield from self._alone(segment, numeric, keep, max_rows)

    def _runs(self, max_rows: int) -> Iterator[list[Segment]]:
        """Group the segments into runs of like small files that fit in a batch. Any other stands alone."""

        def kind(segment: Segment) -> Any:
            file = segment.file
            return (self.reader.kinship(segment), file.name in self.classless) if file.is_small else object()

        for _, alike in groupby(self.segments, kind):
            run: list[Segment] = []
            n_rows = n_bytes = 0
            for segment in alike:
                rows, size = len(segment.rows or ()), segment.file.stamp.size
                if run and (
                    len(run) == _JOINED_FILES or n_rows + rows > max_rows or n_bytes + size > JOINED_BYTES
                ):
                    yield run
                    run, n_rows, n_bytes = [], 0, 0
                run.append(segment)
                n_rows, n_bytes = n_rows + rows, n_bytes + size
            yield run

    def _joined(
        self, index: int, run: Sequence[Segment], numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Batch | None:
        """Return small files as one batch, or None if they must be read singly, which names one at fault."""
        with suppress(DaskclusterError, pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            decoded = self._held.get(index) or self.reader.read_joined(run, numeric, keep, max_rows)
            if decoded is None or len(decoded.numbers) > max_rows:
                return None
            if decoded.n_bytes + sum(item.n_bytes for item in list(self._held.values())) <= self.spare_bytes:
                self._held[index] = decoded
            files = [segment.file for segment in run]
            origin = f"one of the files from {files[0].name} to {files[-1].name}"
            numbers = decoded.numbers.append_column(
                _OWNER, pa.array(np.repeat(np.arange(len(files)), decoded.lengths))
            )
            numbers, kept = self.row_filter.apply(numbers, decoded.kept, origin)
            owners = numbers[_OWNER].to_numpy()
            batch = self._to_batch(numbers, self._with_points(kept, run[0]), files, owners, origin)
            lengths = np.bincount(owners, minlength=len(files)).tolist()
            return JoinedBatch(**vars(batch), files=tuple(zip((f.name for f in files), lengths, strict=True)))
        return None

    def _alone(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[Batch]:
        file = segment.file
        with file.reading():
            for numbers, kept in self.reader.read(segment, numeric, keep, max_rows):
                numbers, kept = self.row_filter.apply(numbers, kept, file.name)
                if numbers.num_rows:
                    kept = self._with_points(kept, segment)
                    yield self._to_batch(numbers, kept, [file], np.zeros(len(numbers), np.int8), file.name)
        # Listing a folder of chunks after each part would cost more than reading it.
        if not file.is_folder:
            file.verify()

    def _with_points(self, kept: pa.Table, segment: Segment) -> pa.Table:
        """Spell the classes that are numbers with a decimal comma as every other format does."""
        name, dialect = self.selection.known, segment.dialect
        if name not in kept.column_names or not isinstance(dialect, Dialect):
            return kept
        if dialect.marks.decimal == ",":
            fraction = r"\d+"
        elif dialect.separator != "," and any(field.type_name == WRITTEN for field in dialect.fields):
            # Unless the mark is stated, a comma before three digits may stand for thousands.
            fraction = r"\d\d?|\d{4,}"
        else:
            return kept
        cells = pc.replace_substring_regex(kept[name], rf"^\s*(-?\d+),({fraction})\s*$", r"\1.\2")
        return kept.set_column(kept.column_names.index(name), name, cells)

    def _to_batch(
        self, numbers: pa.Table, kept: pa.Table, files: Sequence[File], owners: np.ndarray, origin: str
    ) -> Batch:
        """Add the partition keys and convert the rows. `owners` holds each row's place among the `files`."""

        def with_keys(table: pa.Table, wanted: Sequence[str]) -> pa.Table:
            for name, data_type in self.key_types.items():
                if name in wanted:
                    values = pa.array([file.partition_keys[name] for file in files], pa.string())
                    table = table.append_column(name, values.cast(data_type).take(owners))
            return table

        if files[0].name in self.classless:
            cells = dict(zip(kept.column_names, kept.columns, strict=True))
            kept = pa.table(cells | {self.selection.known: pa.nulls(len(numbers))})
        kept = conform(with_keys(kept, self.selection.keep), self.kept, origin)
        return to_batch(with_keys(numbers, self.selection.numeric), kept, self.selection, origin)


def conform(kept: pa.Table, schema: pa.Schema, origin: str, by_output: bool = False) -> pa.Table:
    """Give the schema's columns its types. A key that would change its value is an error."""
    for field in schema:
        cells = kept[field.name]
        try:
            cells = (
                pa.nulls(len(cells), field.type) if cells.null_count == len(cells) else cells.cast(field.type)
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            why, remedy = "the type of its other values", "Give it one type on all lines and in all files"
            if by_output:
                why, remedy = "the nearest type that the output has", "Keep another key, or write Parquet"
            raise DaskclusterError(
                f"Column {field.name!r} of {origin} cannot be kept as {field.type}, {why} ({error}). "
                f"{remedy}."
            ) from error
        kept = kept.set_column(kept.schema.get_field_index(field.name), field, cells)
    return kept
