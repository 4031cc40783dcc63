"""Telling a table from a folder of files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from glob import has_magic
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.lakehouse import table_format
from daskcluster.io.files.listing import File, shown_name
from daskcluster.io.files.stores import open_store, store_errors
from daskcluster.io.filters import Condition
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.tables import delta
from daskcluster.io.readers.tables.snapshot import TableReader, missing_library


@dataclass(frozen=True)
class Table:
    """The files that the filters leave of one snapshot."""

    reader: TableReader
    files: list[File]
    facts: dict[str, Any]  #: the table's `path`, `format` and `version`, and any later `schema_id`


def open_table(location: str, options: ReadOptions, conditions: Sequence[Condition]) -> Table | None:
    """The table whose folder is `location`, if there is one."""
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
            from daskcluster.io.readers.tables import iceberg
        except ImportError:
            raise missing_library(name, kind, "iceberg") from None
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
    return Table(snapshot.reader, files, facts)
