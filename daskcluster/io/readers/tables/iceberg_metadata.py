"""Finding an Iceberg table's current metadata file without a catalogue."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import fsspec
from pyiceberg.io.fsspec import FsspecInputFile
from pyiceberg.serializers import FromInputFile

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.faults import is_from_driver
from daskcluster.io.files.lakehouse import UUID

NAME, METADATA, _HINT = "Iceberg", ".metadata.json", "version-hint.text"
# A commit to a table without a catalogue is first written under a bare UUID, which may start with digits.
_NUMBERED = re.compile(rf"(?!{UUID}\.)v?(\d+)[-.].*metadata\.json")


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
