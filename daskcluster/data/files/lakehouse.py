"""Recognising a table, and refusing its bare files, as its log alone says which of them are current."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import fsspec

from daskcluster.data.files.credentials import redact
from daskcluster.data.files.faults import is_lasting
from daskcluster.data.files.listing import File
from daskcluster.data.files.stores import store_errors
from daskcluster.errors import DaskclusterError

_PROBE_THREADS = 16
#: Each format's folder beside the data, and what the name of an entry in it must contain.
_MARKERS = {
    "Delta Lake": ("_delta_log", ""),
    "Hudi": (".hoodie", ""),
    "Iceberg": ("metadata", ".metadata.json"),
}


def refuse_tables(files: Sequence[File]) -> None:
    """Raise an error if any folder above one of `files` is the root of a table."""
    folders: dict[str, fsspec.AbstractFileSystem] = {}
    for file in files:
        folder = file.path
        # A web server has no folders to ask about.
        while "://" not in folder and (folder := folder.rpartition("/")[0]) and folder not in folders:
            folders[folder] = file.filesystem
    # A partition is never a table's root, and there may be thousands.
    roots = [folder for folder in folders if "=" not in folder.rpartition("/")[2]]
    with ThreadPoolExecutor(_PROBE_THREADS) as pool:
        found = list(pool.map(lambda root: table_format(folders[root], root), roots))
    for root, name in zip(roots, found, strict=True):
        if name:
            remedy = (
                "Load it with a Hudi library and pass the Arrow table, or export it to plain Parquet"
                if name == "Hudi"
                else "Give the table's own folder as the only input, and choose its rows with filters"
            )
            raise DaskclusterError(
                f"{redact(root)} is a table in the {name} format. Its files include deleted and replaced "
                f"rows, which only its log tells apart. {remedy}."
            )


def table_format(filesystem: fsspec.AbstractFileSystem, root: str) -> str | None:
    """The format of the table whose folder is `root`, if it is one."""
    names = cache(partial(_names, filesystem))
    for name, (marker, mark) in _MARKERS.items():
        entries = names(f"{root}/{marker}")
        if any(mark in entry for entry in entries or ()):
            return name
        # A log that may not be listed still shows in the folder above, if its name is a format's own.
        if entries is None and not mark and marker in (names(root) or ()):
            return name
    return None


def _names(filesystem: fsspec.AbstractFileSystem, folder: str) -> list[str] | None:
    """The names in a folder, or None if the credentials may not list it."""
    try:
        with store_errors(filesystem, folder):
            return [entry.rstrip("/").rpartition("/")[2] for entry in filesystem.ls(folder, detail=False)]
    except PermissionError:
        return None
    except OSError as error:
        # A busy store has not answered.
        if is_lasting(error):
            return []
        raise
