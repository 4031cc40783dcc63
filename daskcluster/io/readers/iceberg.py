"""Iceberg's metadata and manifests, through `pyiceberg`. It is imported only when a table is met."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import fsspec
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO
from pyiceberg.io.fsspec import FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import IdentityTransform

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.faults import is_from_driver
from daskcluster.io.files.listing import UUID, shown_name
from daskcluster.io.readers.snapshot import Entry, FieldIds, Path, Snapshot, TableReader, vacuumed_file_error

# Those whose bounds `pyiceberg` decodes to what Arrow takes.
_BOUNDED = ("int", "long", "float", "double", "date", "timestamp", "timestamptz", "string")
NAME, METADATA, _HINT = "Iceberg", ".metadata.json", "version-hint.text"
# A commit to a table without a catalogue is first written under a bare UUID, which may start with digits.
_NUMBERED = re.compile(rf"(?!{UUID}\.)v?(\d+)[-.].*metadata\.json")


class _Files(FileIO):
    """A FileIO over our own filesystem, which corrects absolute paths in case the table has moved."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem, folder: str, metadata: Any) -> None:
        self._filesystem, self._location = filesystem, metadata.location.rstrip("/")
        written_to = metadata.properties.get("write.metadata.path", f"{self._location}/metadata").rstrip("/")
        # Only a metadata folder that lies within the table's shows where the table is now.
        within = written_to.removeprefix(self._location)
        shown = written_to.startswith(f"{self._location}/") and folder.endswith(within)
        self._root = folder.removesuffix(within) if shown else None

    def path(self, url: str) -> str:
        if self._root is not None and url.startswith(f"{self._location}/"):
            return self._root + url.removeprefix(self._location)
        return self._filesystem._strip_protocol(url)

    def new_input(self, location: str) -> Any:
        return FsspecInputFile(self.path(location), self._filesystem)

    def new_output(self, location: str) -> Any:
        raise NotImplementedError

    def delete(self, location: Any) -> None:
        raise NotImplementedError


def snapshot(
    filesystem: fsspec.AbstractFileSystem,
    path: str,
    version: int | None,
    filtered: Sequence[str],
    schema_id: int | None,
) -> Snapshot:
    """Read a snapshot from a table's folder or a metadata file, with the `filtered` columns' bounds.

    A snapshot that is asked for has the schema with which it was written, unless `schema_id` names another.
    """
    name = shown_name(filesystem, path)
    folder, metadata = current_metadata(filesystem, path, name)
    chosen = metadata.current_snapshot() if version is None else metadata.snapshot_by_id(version)
    if chosen is None and version is not None:
        known = ", ".join(str(item.snapshot_id) for item in metadata.snapshots[-5:]) or "none"
        raise DaskclusterError(
            f"The {NAME} table {name} has no snapshot {version}. Give a table_version such as these: {known}."
        )
    schema = metadata.schema()
    written_with = chosen.schema_id if chosen else None
    if version is not None:
        wanted = written_with if schema_id is None else schema_id
        schema = next((item for item in metadata.schemas if item.schema_id == wanted), schema)
    files = _Files(filesystem, folder, metadata)
    try:
        with decoding(name, "a manifest of its snapshot is damaged"):
            manifests = chosen.manifests(files) if chosen else []
            listed = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(files)]
    except FileNotFoundError:
        raise vacuumed_file_error(f"A manifest of {name}") from None
    entries = []
    for entry in sorted(listed, key=lambda entry: (entry.sequence_number or 0, entry.data_file.file_path)):
        _refuse_unreadable(data := entry.data_file, name)
        defaults = {
            item.name: item.initial_default for item in schema.fields if item.initial_default is not None
        }
        constants = defaults | {
            column: data.partition[place]
            for place, column in _identity_partitions(metadata.specs()[data.spec_id], schema)
        }
        bounds = {item.name: _bounds(data, item) for item in schema.fields if item.name in filtered}
        entries.append(Entry(files.path(data.file_path), data.file_size_in_bytes, constants, bounds))
    fields = dict(_paths(schema.as_struct()))
    field_ids = FieldIds(
        {path: item.field_id for path, item in fields.items()},
        dict(_mapped(metadata.name_mapping() or ())),
        frozenset(path for path, item in fields.items() if item.initial_default is not None),
    )
    reader = TableReader(
        schema_to_pyarrow(schema, include_field_ids=False),
        frozenset(column for _, column in _identity_partitions(metadata.spec(), schema)),
        field_ids,
    )
    changed = None if schema.schema_id == written_with else schema.schema_id
    return Snapshot(NAME, chosen.snapshot_id if chosen else None, reader, entries, changed)


def compactions(
    filesystem: fsspec.AbstractFileSystem, path: str, since: int, until: int
) -> list[tuple[int, int]]:
    """Return the snapshot ids around each "replace" that lies between a snapshot and its ancestor."""
    metadata = current_metadata(filesystem, path, shown_name(filesystem, path))[1]
    snapshots, found = {item.snapshot_id: item for item in metadata.snapshots}, []
    while until != since:
        if (item := snapshots.pop(until, None)) is None:
            return []
        if item.summary and item.summary.operation == Operation.REPLACE:
            found.append((item.parent_snapshot_id, until))
        until = item.parent_snapshot_id
    return found[::-1]


def _paths(kind: Any, above: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every column and every member of a record, at any depth, with its path."""
    for item in getattr(kind, "fields", ()):
        yield (*above, item.name), item
        yield from _paths(item.field_type, (*above, item.name))
    for step in ("element", "key", "value"):
        if inner := getattr(kind, f"{step}_field", None):
            yield from _paths(inner.field_type, (*above, step))


def _mapped(mapping: Iterable[Any], above: Path = ()) -> Iterator[tuple[Path, int]]:
    """Yield every path under which a name mapping knows a field, with its id."""
    for item in mapping:
        for name in item.names:
            if item.field_id is not None:
                yield (*above, name), item.field_id
            yield from _mapped(item.fields, (*above, name))


def _identity_partitions(spec: Any, schema: Any) -> list[tuple[int, str]]:
    """Return the position and the source column of each identity partition in a spec."""
    names = {item.field_id: item.name for item in schema.fields}
    return [
        (place, names[item.source_id])
        for place, item in enumerate(spec.fields)
        if isinstance(item.transform, IdentityTransform) and item.source_id in names
    ]


def _bounds(data: Any, column: Any) -> tuple[Any, Any]:
    ends: list[Any] = [(side or {}).get(column.field_id) for side in (data.lower_bounds, data.upper_bounds)]
    # A column that was widened has shorter bounds in its old files.
    widened = str(column.field_type) in ("long", "double", "timestamp") and any(
        len(end or b"") < 8 for end in ends
    )
    if None in ends or widened or str(column.field_type) not in _BOUNDED:
        return None, None
    return from_bytes(column.field_type, ends[0]), from_bytes(column.field_type, ends[1])


def _refuse_unreadable(data: Any, name: str) -> None:
    if data.content != DataFileContent.DATA:
        kind = "position" if data.content == DataFileContent.POSITION_DELETES else "equality"
        fault, remedy = f"{kind} delete files", "Apply them by compacting the table (rewrite_data_files)"
    elif data.file_format != FileFormat.PARQUET:
        fault, remedy = f"data files in {data.file_format.name}", "Rewrite them as Parquet"
    else:
        return
    raise DaskclusterError(
        f"The {NAME} table {name} has {fault}, which daskcluster does not read. {remedy}, or pass the Arrow "
        f"stream of an {NAME} library."
    )


def current_metadata(filesystem: fsspec.AbstractFileSystem, path: str, table: str) -> tuple[str, Any]:
    """Return the folder and the content of the metadata file at `path`, or of a table's current one.

    That is the file which the version hint names, or else the one with the highest number. It is refused if
    another file shows that the numbers belong to more than one history.
    """
    if path.endswith(METADATA):
        return path.rpartition("/")[0], _load(filesystem, path, table)
    folder = f"{path}/metadata"
    names = {entry.rpartition("/")[2] for entry in filesystem.ls(folder, detail=False)}
    numbers = {name: int(found[1]) for name in names if (found := _NUMBERED.fullmatch(name))}
    hint = filesystem.cat_file(f"{folder}/{_HINT}").decode(errors="replace").strip() if _HINT in names else ""
    highest = max(numbers.values(), default=None)
    newest = _hinted(hint, names) if hint else [name for name in numbers if numbers[name] == highest]
    if len(newest) != 1:
        cause = f"{_HINT} names no single file" if hint else "no single file has the highest number"
        raise _unknown(table, cause)
    metadata = _load(filesystem, f"{folder}/{newest[0]}", table)
    history = {newest[0], *(entry.metadata_file.rpartition("/")[2] for entry in metadata.metadata_log)}
    for name in sorted(_possible_rivals(numbers) - history):
        other = None
        # An interrupted commit may have left half a file.
        with suppress(DaskclusterError):
            other = _load(filesystem, f"{folder}/{name}", table)
        if other and not hint and other.table_uuid != metadata.table_uuid:
            raise _unknown(table, f"{name} and {newest[0]} have two table-uuids, as after a table is dropped")
        if other and other.last_updated_ms > metadata.last_updated_ms:
            raise _unknown(table, f"{name} was written after {newest[0]}")
    return folder, metadata


@contextmanager
def decoding(table: str, fault: str) -> Iterator[None]:
    """Report what `pyiceberg`'s decoders raise as a `fault` of the table, and let a store's errors pass."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or is_from_driver(error):
            raise
        raise DaskclusterError(
            f"{table} is a table in the {NAME} format, but {fault} ({type(error).__name__}). Give the path "
            f"of a sound {METADATA} file."
        ) from None


def _load(filesystem: fsspec.AbstractFileSystem, file: str, table: str) -> Any:
    with decoding(table, f"{file.rpartition('/')[2]} is not valid metadata"):
        metadata = FromInputFile.table_metadata(FsspecInputFile(file, filesystem))
        metadata.name_mapping()
    return metadata


def _hinted(hint: str, names: set[str]) -> list[str]:
    """Return the files that a hint names. It is written after the commit, so later versions count too."""

    def called(stem: str) -> list[str]:
        return [name for name in (stem, stem + METADATA, f"{stem}.gz{METADATA}") if name in names]

    if not hint.isdecimal():
        return called(hint.rpartition("/")[2])
    version = int(hint)
    while called(f"v{version + 1}"):
        version += 1
    return called(f"v{version}") or [name for name in names if re.match(rf"0*{version}-{UUID}\.", name)]


def _possible_rivals(numbers: Mapping[str, int]) -> set[str]:
    """Return the few files of which one must belong to a second history, if the folder holds two."""
    counts = Counter(numbers.values())
    lowest = min(counts, default=None)
    return {name for name, n in numbers.items() if n == lowest or counts[n] > 1 or n + 1 not in counts}


def _unknown(table: str, cause: str) -> DaskclusterError:
    return DaskclusterError(
        f"{table} is a table in the {NAME} format, but its folder does not show the current metadata: "
        f"{cause}. Give the path of the {METADATA} file that its catalogue names."
    )
