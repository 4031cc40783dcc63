"""Recognising a table, and refusing its bare files, as its log alone says which of them are current."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import fsspec

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact
from daskcluster.io.files.faults import is_lasting
from daskcluster.io.files.listing import File
from daskcluster.io.files.stores import store_errors

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PROBE_THREADS = 16
_ICEBERG_DATA = re.compile(rf"(.*)/data/(?:.*/)?\d{{5}}-\d+-{UUID}[-\d]*\.parquet")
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
    _refuse_unseen_iceberg(files, folders)


def _refuse_unseen_iceberg(files: Sequence[File], folders: Mapping[str, fsspec.AbstractFileSystem]) -> None:
    """Refuse what is laid out as an Iceberg table, but whose metadata may not be listed or lies elsewhere."""
    # The name `metadata` is too common to show a table, unless the files lie where a table's would.
    roots = {re.sub(r"(/[^/]*=[^/]*)*/[^/]*$", "", file.path) for file in files}
    roots.update(folder.removesuffix("/data") for folder in folders if folder.endswith("/data"))
    roots = {root for root in roots if root in folders}

    def is_barred(root: str) -> bool:
        names = partial(_names, folders[root])
        return names(f"{root}/metadata") is None and "metadata" in (names(root) or ())

    with ThreadPoolExecutor(_PROBE_THREADS) as pool:
        barred = [root for root, found in zip(roots, pool.map(is_barred, roots), strict=True) if found]
    if barred:
        raise DaskclusterError(
            f"{redact(min(barred))} may be a table in the Iceberg format, whose files include deleted rows, "
            "but its folder `metadata` may not be listed. Use credentials that may, or move the files."
        )
    if found := next(filter(None, (_ICEBERG_DATA.fullmatch(file.name) for file in files)), None):
        raise DaskclusterError(
            f"{found[1]} holds the data files of a table in the Iceberg format, which include deleted rows, "
            "and no metadata. Give the path of the .metadata.json file that its catalogue names, or to read "
            "the files as they are, pass them as an Arrow dataset."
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
