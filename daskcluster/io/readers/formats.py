"""The file and table formats, and the choice of one for an input."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from glob import has_magic
from itertools import filterfalse
from pathlib import PurePosixPath
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import logger
from daskcluster.io.files.listing import File, is_visible, shown_name, table_format
from daskcluster.io.files.stores import open_store, store_errors
from daskcluster.io.filters import Condition
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers import delta
from daskcluster.io.readers.arrays import NpyReader, ZarrReader
from daskcluster.io.readers.csv import CsvReader
from daskcluster.io.readers.jsonl import JsonLinesReader
from daskcluster.io.readers.npz import NpzReader
from daskcluster.io.readers.parquet import ParquetReader
from daskcluster.io.readers.reader import Reader
from daskcluster.io.readers.snapshot import TableReader, missing_library_error
from daskcluster.io.readers.text import endings
from daskcluster.wording import abridge

_PARQUET = ParquetReader()
_UNFINISHED = re.compile(r"\.(te?mp|part(ial)?|inprogress|pending|crdownload|_copying_|bak)$", re.IGNORECASE)

#: Each reader, and the lower-case endings of its files' names.
READERS: dict[Reader, tuple[str, ...]] = {
    _PARQUET: (".parquet", ".parq", ".pq"),
    NpyReader(): (".npy",),
    NpzReader(): (".npz",),
    ZarrReader(): (".zarr",),
    CsvReader(): endings(".csv", ".tsv"),
    JsonLinesReader(): endings(".jsonl", ".ndjson"),
}


def _typed_name(file: File) -> str:
    """Return the name whose ending tells the format. A folder that is listed as a file is Zarr's."""
    return ".zarr" if file.is_folder else file.name.lower()


def choose_reader(files: Sequence[File], origin: str, named: Collection[str]) -> tuple[Reader, list[File]]:
    """Return the reader for `files`, and those that it reads. The `named` ones were given one by one."""
    matches = {
        reader: matching
        for reader, names in READERS.items()
        if (matching := [file for file in files if _typed_name(file).endswith(names)])
    }
    if len(matches) > 1:
        examples = " and ".join(f"{reader.name} ({found[0].name})" for reader, found in matches.items())
        raise DaskclusterError(
            f"{origin} mixes {examples}. Choose one format with a glob, such as *.parquet."
        )
    # Hive and Athena give their Parquet files no extension.
    bare = [file for file in files if not PurePosixPath(file.name).suffix]
    reader, taken = matches.popitem() if matches else (_PARQUET, bare)
    if not taken:
        known = ", ".join(ending for names in READERS.values() for ending in names if ending.count(".") == 1)
        raise DaskclusterError(
            f"The format of {files[0].name} is unknown. File names must end in one of {known}."
        )
    names = {file.name for file in taken}
    if reader is _PARQUET:
        names.update(file.name for file in bare if file.name not in names and _starts_as_parquet(file))
    if left_out := [file.name for file in files if file.name not in names]:
        _refuse_lost_parts(left_out, names, named, reader)
        logger.warning("Left out files that are not named as %s: %s", reader.name, abridge(left_out))
    return reader, [file for file in files if file.name in names]


def _starts_as_parquet(file: File) -> bool:
    with store_errors(file.filesystem, file.path):
        return file.stamp.size > 4 and file.filesystem.cat_file(file.path, start=0, end=4) == b"PAR1"


def _refuse_lost_parts(
    left_out: Sequence[str], taken: Collection[str], named: Collection[str], reader: Reader
) -> None:
    """Refuse to leave out a file that was asked for, or that is numbered like those which are read.

    An unfinished file is no part of the data, nor is one that shares another's name, as a checksum does.
    """
    stems = set(map(_stem, taken))
    shapes = {
        _numbering_pattern(stem) for stem in stems if _numbering_pattern(stem) != PurePosixPath(stem).name
    }
    for name in filterfalse(_UNFINISHED.search, left_out):
        asked = name in named and is_visible([PurePosixPath(name).name])
        if _stem(name) not in stems and (asked or _numbering_pattern(_stem(name)) in shapes):
            raise DaskclusterError(
                f"{name} seems to be a part of the data, but is not named as {reader.name}, like the others. "
                f"End its name in {READERS[reader][0]} if it is one, or choose the others with a glob."
            )


def _stem(name: str) -> str:
    """Return a path without its endings. A number after a point, as in part.2, is no ending."""
    return re.sub(r"(\.[A-Za-z_][^./]*)+$", "", name)


def _numbering_pattern(stem: str) -> str:
    return re.sub(r"\d+", "#", PurePosixPath(stem).name)


@dataclass(frozen=True)
class TableFiles:
    """The files that the filters leave of one snapshot."""

    reader: TableReader
    files: list[File]
    facts: dict[str, Any]  #: the table's `path`, `format` and `version`, and any later `schema_id`


def open_snapshot(location: str, options: ReadOptions, conditions: Sequence[Condition]) -> TableFiles | None:
    """Return the files of the Delta Lake or Iceberg table at `location`, or None if it is no table."""
    filesystem, path = open_store(location, options.storage_options)
    # A web server has no folders to ask about.
    if "://" in path or (has_magic(path) and not filesystem.exists(path)):
        return None
    path, filtered = path.rstrip("/"), [condition.column for condition in conditions]
    name, kind = shown_name(filesystem, path), "Iceberg"
    if not path.endswith(".metadata.json"):
        kind = table_format(filesystem, path) or ""
    if kind == delta.NAME:
        snapshot = delta.snapshot(filesystem, path, options.table_version, filtered)
    elif kind == "Iceberg":
        try:
            from daskcluster.io.readers import iceberg
        except ImportError:
            raise missing_library_error(name, kind, "iceberg") from None
        schema_id = options.precedent.schema_id if options.precedent else None
        with store_errors(filesystem, path):
            snapshot = iceberg.snapshot(filesystem, path, options.table_version, filtered, schema_id)
    else:
        return None
    if not (files := snapshot.files(filesystem, conditions)):
        cause = "no rows that meet the filters" if snapshot.entries else "no rows"
        raise DaskclusterError(
            f"The {kind} table {name} has {cause} at version {snapshot.version}. Check the filters and "
            "table_version."
        )
    facts = {"path": name, "format": kind, "version": snapshot.version}
    if snapshot.schema_id is not None:
        facts["schema_id"] = snapshot.schema_id
    return TableFiles(snapshot.reader, files, facts)
