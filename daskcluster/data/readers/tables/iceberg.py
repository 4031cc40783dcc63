"""Iceberg's metadata and manifests, through `pyiceberg`. It is imported only when a table is met."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import fsspec
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO
from pyiceberg.io.fsspec import FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.transforms import IdentityTransform

from daskcluster.data.files.faults import is_from_driver
from daskcluster.data.files.listing import shown_name
from daskcluster.data.readers.tables.snapshot import Entry, Snapshot, TableReader
from daskcluster.errors import DaskclusterError

NAME, METADATA = "Iceberg", ".metadata.json"
# Those whose bounds `pyiceberg` decodes to what Arrow takes.
_BOUNDED = ("int", "long", "float", "double", "date", "timestamp", "timestamptz", "string")


class _Files(FileIO):
    """Reads through our own filesystem. The metadata's paths are absolute, but a table may have moved."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem, root: str, location: str) -> None:
        self._filesystem, self._root, self._location = filesystem, root, location.rstrip("/") + "/"

    def path(self, url: str) -> str:
        inside = url.startswith(self._location)
        return (
            f"{self._root}/{url.removeprefix(self._location)}"
            if inside
            else self._filesystem._strip_protocol(url)
        )

    def new_input(self, location: str) -> Any:
        return FsspecInputFile(self.path(location), self._filesystem)

    def new_output(self, location: str) -> Any:
        raise NotImplementedError

    def delete(self, location: Any) -> None:
        raise NotImplementedError


def snapshot(
    filesystem: fsspec.AbstractFileSystem, path: str, version: int | None, filtered: Sequence[str]
) -> Snapshot:
    """Of a table's folder or of one of its metadata files, with the bounds of the `filtered` columns."""
    name = shown_name(filesystem, path)
    file = path if path.endswith(METADATA) else _newest_metadata(filesystem, f"{path}/metadata", name)
    with _decoding(name, f"{file.rpartition('/')[2]} is not valid metadata"):
        metadata = FromInputFile.table_metadata(FsspecInputFile(file, filesystem))
        mapping = metadata.name_mapping() or ()
    chosen = metadata.current_snapshot() if version is None else metadata.snapshot_by_id(version)
    if chosen is None and version is not None:
        known = ", ".join(str(item.snapshot_id) for item in metadata.snapshots[-5:]) or "none"
        raise DaskclusterError(
            f"The {NAME} table {name} has no snapshot {version}. Give a table_version such as these: {known}."
        )
    schema = metadata.schema()
    if chosen is not None and chosen.snapshot_id != metadata.current_snapshot_id:
        schema = next((item for item in metadata.schemas if item.schema_id == chosen.schema_id), schema)
    files = _Files(filesystem, file.rsplit("/", 2)[0], metadata.location)
    with _decoding(name, "a manifest of its snapshot is damaged"):
        manifests = chosen.manifests(files) if chosen else []
        listed = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(files)]
    entries = []
    for entry in sorted(listed, key=lambda entry: (entry.sequence_number or 0, entry.data_file.file_path)):
        _refuse_unreadable(data := entry.data_file, name)
        defaults = {
            item.name: item.initial_default for item in schema.fields if item.initial_default is not None
        }
        constants = defaults | {
            column: data.partition[place]
            for place, column in _identities(metadata.specs()[data.spec_id], schema)
        }
        bounds = {item.name: _bounds(data, item) for item in schema.fields if item.name in filtered}
        entries.append(Entry(files.path(data.file_path), data.file_size_in_bytes, constants, bounds))
    reader = TableReader(
        schema_to_pyarrow(schema, include_field_ids=False),
        frozenset(column for _, column in _identities(metadata.spec(), schema)),
        {item.name: item.field_id for item in schema.fields},
        {name: item.field_id for item in mapping for name in item.names if item.field_id is not None},
    )
    return Snapshot(NAME, chosen.snapshot_id if chosen else None, reader, entries)


@contextmanager
def _decoding(name: str, fault: str) -> Iterator[None]:
    """`pyiceberg` raises whatever its decoders meet, and whatever the store does."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or is_from_driver(error):
            raise
        raise DaskclusterError(
            f"{name} is a table in the {NAME} format, but {fault} ({type(error).__name__}). Give the path of "
            f"a sound {METADATA} file."
        ) from None


def _newest_metadata(filesystem: fsspec.AbstractFileSystem, folder: str, name: str) -> str:
    """Without a catalogue, the highest number is the best sign of which file is current."""
    numbers = {
        path: int(found[1])
        for path in filesystem.ls(folder, detail=False)
        if (found := re.fullmatch(r"v?(\d+)[-.].*metadata\.json", path.rpartition("/")[2]))
    }
    newest = [path for path, number in numbers.items() if number == max(numbers.values())]
    if len(newest) != 1:
        raise DaskclusterError(
            f"{name} is a table in the {NAME} format, but its folder does not show the current metadata. "
            f"Give the path of the {METADATA} file that its catalogue names."
        )
    return newest[0]


def _identities(spec: Any, schema: Any) -> list[tuple[int, str]]:
    """The place and the column of each of a partition's values that is a column's own."""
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
