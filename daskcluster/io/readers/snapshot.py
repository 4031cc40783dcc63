"""One snapshot of a Delta Lake or Iceberg table, and the reading of its files in the table's own columns."""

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
from daskcluster.io.columns import PARTITION_KEY, Field
from daskcluster.io.files.listing import File, shown_name
from daskcluster.io.filters import Condition
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.parquet import ParquetReader
from daskcluster.io.readers.reader import Layout, Reader, Segment
from daskcluster.io.source import FileStamp

#: The names that lead to a column or a member. Those of a list's element and a map's key and value are fixed.
Path = tuple[str, ...]
_PARQUET = ParquetReader()


@dataclass(frozen=True)
class FieldIds:
    """The ids by which a file's fields are matched to its table's. Without ids, names are matched."""

    ids: Mapping[Path, int] = field(default_factory=dict)  #: of the table's fields
    unmarked: Mapping[Path, int] = field(default_factory=dict)  #: of the fields of files that have no ids
    defaulted: frozenset[Path] = frozenset()  #: the members that are not null where a file lacks them

    def match(
        self, stored: pa.Schema | pa.StructType, wanted: pa.Schema | pa.StructType, own: Path, path: Path
    ) -> dict[str, pa.Field]:
        """Return the `stored` field for each `wanted` name that has one. `own` is the path in the file."""
        marks = ((item, (item.metadata or {}).get(b"PARQUET:field_id")) for item in stored)
        by_id = {int(mark): item for item, mark in marks if mark is not None} or {
            self.unmarked[*own, item.name]: item for item in stored if (*own, item.name) in self.unmarked
        }
        if self.ids and by_id:
            found = {name: by_id.get(self.ids[*path, name]) for name in wanted.names}
        else:
            # Delta Lake ignores the case of names.
            by_name = {item.name.lower(): item for item in stored} | {item.name: item for item in stored}
            found = {name: by_name.get(name, by_name.get(name.lower())) for name in wanted.names}
        return {name: item for name, item in found.items() if item is not None}

    def project(self, cells: pa.Array, kind: pa.DataType, own: Path, path: Path) -> pa.Array:
        """Give a file's cells the table's type. Arrow alone would match the members of records by name."""
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        if not _has_records(kind):
            return cells.cast(kind)
        if not cells.type.num_fields or pa.types.is_struct(kind) != pa.types.is_struct(cells.type):
            raise pa.ArrowTypeError(f"it holds {cells.type}")

        def inner(child: pa.Array, wanted: pa.DataType, step: str) -> pa.Array:
            return self.project(child, wanted, (*own, step), (*path, step))

        if pa.types.is_struct(kind):
            return self._record(cells, kind, own, path)
        # Arrow takes no null mask beside the offsets of a slice.
        cells = pa.concat_arrays([cells])
        if pa.types.is_map(kind):
            keys, items = inner(cells.keys, kind.key_type, "key"), inner(cells.items, kind.item_type, "value")
            return pa.MapArray.from_arrays(cells.offsets, keys, items, kind, mask=cells.is_null())
        elements = inner(cells.values, kind.value_type, "element")
        return type(cells).from_arrays(cells.offsets, elements, mask=cells.is_null()).cast(kind)

    def _record(self, cells: pa.StructArray, kind: pa.StructType, own: Path, path: Path) -> pa.Array:
        found, members = self.match(cells.type, kind, own, path), []
        for item in kind:
            if (stored := found.get(item.name)) is not None:
                place = (*own, stored.name), (*path, item.name)
                members.append(self.project(cells.field(stored.name), item.type, *place))
            elif (*path, item.name) in self.defaulted:
                raise pa.ArrowTypeError(f"its member {item.name} was added with a default")
            else:
                members.append(pa.nulls(len(cells), item.type))
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=cells.is_null())


def _has_records(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) or any(_has_records(kind.field(n).type) for n in range(kind.num_fields))


@dataclass(frozen=True)
class TableFile(File):
    """A data file. The log gives its partition, whatever its folders are called."""

    constants: Mapping[str, Any] = field(default_factory=dict)  #: for the columns that the file lacks

    @property
    def partition_keys(self) -> dict[str, str | None]:
        return {}


@dataclass(frozen=True)
class Entry:
    """A data file as its table's log records it."""

    path: str  #: as the filesystem spells it
    size: int
    constants: Mapping[str, Any]
    bounds: Mapping[str, tuple[Any, Any]]  #: the least and the greatest value of some columns


@dataclass(frozen=True)
class TableReader(Reader):
    """Parquet under a table's schema, which may have changed since a file was written."""

    schema: pa.Schema
    partitions: frozenset[str]
    field_ids: FieldIds = field(default_factory=FieldIds)
    name = "a table's"
    options = ("table_version",)

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        """Describe a file in the table's columns. The layout's dialect maps each to its name in the file."""
        assert isinstance(file, TableFile)
        stored: dict[str, str] = {}

        def meanings(schema: pa.Schema) -> dict[str, pa.Field]:
            found = self.field_ids.match(schema, self.schema, (), ())
            stored.update({name: item.name for name, item in found.items()})
            return {name: item.with_type(self.schema.field(name).type) for name, item in found.items()}

        try:
            layout = _PARQUET.inspect_as(file, options, meanings)
        except FileNotFoundError:
            raise vacuumed_file_error(file.name) from None
        complete = {name for name, own in stored.items() if own in layout.complete}
        return replace(layout, fields=self._fields, complete=frozenset(complete), dialect=stored)

    @property
    def meanings(self) -> dict[str, str]:
        """A digest of each column's type and ids, which stays for as long as old files give it alike."""
        ids: dict[str, list[Any]] = {name: [] for name in self.schema.names}
        for path, number in self.field_ids.ids.items():
            ids[path[0]].append((path, number))
        return {
            item.name: hashlib.sha256(f"{item.type} {ids[item.name]}".encode()).hexdigest()[:12]
            for item in self.schema
        }

    @property
    def _fields(self) -> tuple[Field, ...]:
        return tuple(
            field_of(item.name, item.type, PARTITION_KEY if item.name in self.partitions else None)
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
                        self.field_ids.project(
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
        """Return the files in which a row may meet the conditions."""
        # A data file never changes, but what its columns mean does.
        ids = {".".join(path): number for path, number in self.reader.field_ids.ids.items()}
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


def vacuumed_file_error(file: str) -> DaskclusterError:
    """Describe a file that a table's log lists, and that does not exist."""
    return DaskclusterError(
        f"{file} belongs to this version of its table, but is gone, as after a vacuum or the expiry of a "
        "snapshot. Give a later table_version, or restore the file."
    )


def missing_library_error(root: str, name: str, extra: str) -> DaskclusterError:
    return DaskclusterError(
        f"{root} is a table in the {name} format, which needs a library: pip install 'daskcluster[{extra}]'"
    )
