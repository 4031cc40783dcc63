"""One snapshot of a table, and reading its files in the table's own columns."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import fsspec
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import field_of, table_of
from daskcluster.io.columns import Field
from daskcluster.io.files.listing import File, shown_name
from daskcluster.io.filters import Condition
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.parquet import ParquetReader
from daskcluster.io.readers.reader import Layout, Reader, Segment
from daskcluster.io.readers.tables.members import Identities
from daskcluster.io.source import FileStamp

_PARQUET = ParquetReader()


@dataclass(frozen=True)
class TableFile(File):
    """A data file. The log gives its partition, whatever its folders are called."""

    constants: Mapping[str, Any] = field(default_factory=dict)  #: for the columns that the file lacks

    @property
    def partition_keys(self) -> dict[str, str | None]:
        return {}


@dataclass(frozen=True)
class Entry:
    """What a log says of a data file."""

    path: str  #: as the filesystem spells it
    size: int
    constants: Mapping[str, Any]
    bounds: Mapping[str, tuple[Any, Any]]  #: the least and the greatest value of some columns


@dataclass(frozen=True)
class TableReader(Reader):
    """Parquet under a table's schema, which may have changed since a file was written."""

    schema: pa.Schema
    partitions: frozenset[str]
    identities: Identities = field(default_factory=Identities)
    name = "a table's"
    options = ("table_version",)

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        """The dialect is each column's name in the file."""
        assert isinstance(file, TableFile)
        stored: dict[str, str] = {}

        def meanings(schema: pa.Schema) -> dict[str, pa.Field]:
            found = self.identities.match(schema, self.schema, (), ())
            stored.update({name: item.name for name, item in found.items()})
            return {name: item.with_type(self.schema.field(name).type) for name, item in found.items()}

        try:
            layout = _PARQUET.inspect_as(file, options, meanings)
        except FileNotFoundError:
            raise gone(file.name) from None
        complete = {name for name, own in stored.items() if own in layout.complete}
        return replace(layout, fields=self._fields, complete=frozenset(complete), dialect=stored)

    @property
    def _fields(self) -> tuple[Field, ...]:
        return tuple(
            field_of(item.name, item.type, "partition key" if item.name in self.partitions else None)
            for item in self.schema
        )

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        file, stored, names = segment.file, segment.dialect, list(dict.fromkeys((*numeric, *keep)))
        assert isinstance(file, TableFile)
        wanted = [stored[name] for name in names if name in stored]
        for rows, _ in _PARQUET.read(segment, wanted, (), max_rows):
            columns = {}
            for name in names:
                kind = self.schema.field(name).type
                try:
                    columns[name] = (
                        self.identities.project(
                            rows[stored[name]].combine_chunks(), kind, (stored[name],), (name,)
                        )
                        if name in stored
                        else pa.repeat(pa.scalar(file.constants.get(name), kind), len(rows))
                    )
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                    raise DaskclusterError(
                        f"Column {name!r} of {file.name} does not have its table's type, {kind} ({error}). "
                        "Rewrite the table's files, or leave the column out."
                    ) from error
            yield (table := table_of(len(rows), columns)), table


@dataclass(frozen=True)
class Snapshot:
    """The files of one version of a table, the oldest first."""

    format: str
    version: int | None
    reader: TableReader
    entries: Sequence[Entry]
    schema_id: int | None = None  #: of an Iceberg table whose schema has changed since the snapshot

    def files(self, filesystem: fsspec.AbstractFileSystem, conditions: Sequence[Condition]) -> list[File]:
        """Those in which a row may meet the conditions."""
        # A data file never changes, but what its columns mean does.
        ids = {".".join(path): number for path, number in self.reader.identities.ids.items()}
        meaning = hashlib.sha256(repr((self.reader.schema.to_string(False, False, False), ids)).encode())
        return [
            TableFile(
                filesystem,
                entry.path,
                FileStamp(shown_name(filesystem, entry.path), entry.size, meaning.hexdigest()[:16]),
                constants=entry.constants,
            )
            for entry in self.entries
            if all(self._may_meet(entry, condition) for condition in conditions)
        ]

    def _may_meet(self, entry: Entry, condition: Condition) -> bool:
        if None in (bounds := entry.bounds.get(condition.column, (None,))):
            return True
        # A condition that does not fit its column is reported with the others, later.
        with suppress(DaskclusterError, pa.ArrowException):
            return condition.may_hold(pa.array(bounds, self.reader.schema.field(condition.column).type), "")
        return True


def gone(file: str) -> DaskclusterError:
    """Describe a file that a table's log lists, and that does not exist."""
    return DaskclusterError(
        f"{file} belongs to this version of its table, but is gone, as after a vacuum or the expiry of a "
        "snapshot. Give a later table_version, or restore the file."
    )


def missing_library(root: str, name: str, extra: str) -> DaskclusterError:
    return DaskclusterError(
        f"{root} is a table in the {name} format, which needs a library: pip install 'daskcluster[{extra}]'"
    )
