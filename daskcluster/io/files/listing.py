"""From paths, globs and URLs to an ordered list of files, none of which belongs to a table with a log."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache, partial
from glob import has_magic
from typing import Any, TypeVar, cast
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import redact
from daskcluster.io.files.faults import is_lasting
from daskcluster.io.files.stores import open_store, store_errors
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import FileStamp

_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_THREADS = 16
#: A file of at most this size is fetched in one request, and decoded together with its like neighbours.
SMALL_BYTES = 2**17
# A disk is being waited for if more than this many files, and a quarter of all, each take this long.
_SLOW_FILES, _SLOW_SECONDS = 4, 0.001
_ICEBERG_DATA = re.compile(rf"(.*)/data/(?:.*/)?\d{{5}}-\d+-{UUID}[-\d]*\.parquet")
#: Each format's folder beside the data, and what the name of an entry in it must contain.
_MARKERS = {
    "Delta Lake": ("_delta_log", ""),
    "Hudi": (".hoodie", ""),
    "Iceberg": ("metadata", ".metadata.json"),
}
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class File:
    """One input file, and the means to open it on any worker."""

    filesystem: fsspec.AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)  #: as the filesystem spells it, which may include a token
    stamp: FileStamp
    is_folder: bool = False  #: a Zarr store, whose stamp covers everything in it
    #: Each sign of its version that the listing gave, by name, the surest first.
    versions: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        """The path to show in messages."""
        return self.stamp.path

    @property
    def is_local(self) -> bool:
        """Whether the file is on a disk, where fsspec's general methods cost more than the system's calls."""
        return type(self.filesystem) is LocalFileSystem

    @property
    def is_small(self) -> bool:
        """Whether opening the file costs more than its bytes do. A size of 0 may mean an unknown one."""
        return 0 < self.stamp.size <= SMALL_BYTES and not self.is_folder

    def content(self) -> bytes:
        """Return all of a small file's bytes."""
        if not self.is_local:
            return self.filesystem.cat_file(self.path)
        with open(self.path, "rb", buffering=0) as stream:
            return stream.readall()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report the store's failures within the block, and any that a change to the file caused as that."""
        try:
            with store_errors(self.filesystem, self.path):
                yield
        except (DaskclusterError, OSError):
            # A file that is being replaced looks damaged or unreadable, but that is not the cause.
            self.verify()
            raise

    def verify(self) -> None:
        """Raise an error unless the file is still as it was listed."""
        if self.is_local and not self.is_folder:
            with suppress(OSError):
                status = os.stat(self.path)
                if (status.st_size, str(status.st_mtime)) == (self.stamp.size, self.stamp.version):
                    return
        # Azure's driver would answer from a cached listing of the folder.
        for path in (self.path, self.path.rpartition("/")[0]):
            self.filesystem.invalidate_cache(path)
        info = _info(self.filesystem, self.path)
        if info is not None and self.is_folder:
            with store_errors(self.filesystem, self.path):
                info = _folder_info(self.filesystem.find(self.path, detail=True))
        if info is None or not self._is_described_by(info):
            raise DaskclusterError(
                f"{self.name} was changed or removed during the run, so its rows may be a mix of old and "
                "new. Run again once nothing is writing to the input."
            )

    def _is_described_by(self, info: dict[str, Any]) -> bool:
        """Compare the size, and the surest version that both the listing and `info` give."""
        now = dict(_versions(info))
        same = next((now[key] == version for key, version in self.versions if key in now), True)
        return same and (info["size"] or 0) == self.stamp.size

    @property
    def partition_keys(self) -> dict[str, str | None]:
        """The `key=value` folders directly above the file, outermost first."""
        return partition_keys(self.name.rpartition("/")[0])


@lru_cache(maxsize=2**14)
def partition_keys(path: str) -> dict[str, str | None]:
    """Return the `key=value` folders that end a folder's path, outermost first."""
    keys: dict[str, str | None] = {}
    for folder in path.split("/"):
        key, _, value = folder.partition("=")
        if key and key != folder:
            keys[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
        else:
            keys.clear()
    return keys


def for_each_file(
    function: Callable[[Item], Result], items: Sequence[Item], file_of: Callable[[Item], File] | None = None
) -> list[Result]:
    """Apply a function to files, or to items that each have one, and return the results in order.

    Threads overlap the waits for a store, but on a quick disk they only contend for the interpreter. So
    local files are taken in turn, for as long as that stays quick.
    """
    results: list[Result] = []
    n_slow = 0
    for item in items:
        file = file_of(item) if file_of else cast(File, item)
        if not file.is_local or n_slow > max(_SLOW_FILES, len(results) // 4):
            with ThreadPoolExecutor(_THREADS) as pool:
                return results + list(pool.map(function, items[len(results) :]))
        began = time.perf_counter()
        results.append(function(item))
        n_slow += time.perf_counter() - began > _SLOW_SECONDS
    return results


def list_files(location: str, options: ReadOptions) -> list[File]:
    """Return the file at `location`, or the visible files that it holds or matches, in natural order."""
    filesystem, path = open_store(location, options.storage_options)
    literal = _info(filesystem, path)
    with store_errors(filesystem, path):
        # A name that exists is taken literally, even with brackets in it.
        matches = _glob(filesystem, path) if literal is None else {path: literal}
        found = dict(entry for name, info in matches.items() for entry in _expand(filesystem, name, info))
    return [_file(filesystem, name, found[name]) for name in sorted(found, key=_natural_key)]


def _glob(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, dict[str, Any]]:
    if not has_magic(path):
        return {}
    pattern = path.split("/")
    fixed = next(depth for depth, name in enumerate(pattern) if has_magic(name))
    return {
        name: info
        for name, info in filesystem.glob(path, detail=True).items()
        if is_visible([part for part in name.split("/")[fixed:] if part not in pattern])
    }


def _info(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """Return a path's details, or None. fsspec's `exists` would take a refused key for an absent file."""
    with suppress(FileNotFoundError, NotADirectoryError), store_errors(filesystem, path):
        return filesystem.info(path)
    return None


def _expand(
    filesystem: fsspec.AbstractFileSystem, path: str, info: dict[str, Any]
) -> Iterator[tuple[str, dict[str, Any]]]:
    # Listings describe a link, but its target is what is read. A web server's listing has only names.
    if info.get("islink") or (info["type"] == "file" and info["size"] is None):
        info = filesystem.info(path)
    if info["type"] != "directory":
        yield path, info
        return
    depth = len(path.rstrip("/").split("/"))
    entries = _find(filesystem, path, depth)
    roots = {root for root, _, name in (name.rpartition("/") for name in entries) if name in _ZARR_MARKERS}
    stores: dict[str, dict[str, Any]] = {}
    for name, entry in entries.items():
        pieces = name.split("/")
        above = ("/".join(pieces[:stop]) for stop in range(depth, len(pieces))) if roots else ()
        if root := next((folder for folder in above if folder in roots), None):
            stores.setdefault(root, {})[name] = entry
        # Object stores list a folder's own marker, with a trailing slash.
        elif not name.endswith("/") and is_visible(pieces[depth:]):
            yield from _expand(filesystem, name, entry)
    for root, held in stores.items():
        if is_visible(root.split("/")[depth:]):
            yield root, _folder_info(held)


def _find(filesystem: fsspec.AbstractFileSystem, path: str, depth: int) -> dict[str, dict[str, Any]]:
    """Return every file below a folder. On a disk, fsspec would pass over a folder that it may not list."""
    if not isinstance(filesystem, LocalFileSystem):
        return filesystem.find(path, detail=True)
    entries = filesystem.find(path, withdirs=True, detail=True)
    folders = {name for name, info in entries.items() if info["type"] == "directory"}
    for folder in folders - {name.rpartition("/")[0] for name in entries}:
        # Only the root user may list the lost+found of a disk.
        if is_visible(folder.split("/")[depth:]) and not folder.endswith("/lost+found"):
            filesystem.ls(folder)
    return {name: info for name, info in entries.items() if name not in folders}


def _folder_info(entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Describe a folder as one file, whose version changes when any file in it does."""
    stamps = sorted((name, info["size"] or 0, _version(info)) for name, info in entries.items())
    digest = hashlib.sha256(repr(stamps).encode()).hexdigest()
    return {"type": "directory", "size": sum(size for _, size, _ in stamps), "etag": digest}


def is_visible(names: Sequence[str]) -> bool:
    """Return whether no name starts with `.` or `_`, apart from partition folders such as `_key=1`."""
    return not any(name.startswith(".") or (name.startswith("_") and "=" not in name) for name in names)


def _natural_key(path: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def shown_name(filesystem: fsspec.AbstractFileSystem, path: str) -> str:
    """Return a path as messages and stored models have it, without credentials."""
    return redact(filesystem.unstrip_protocol(path).removeprefix("file://"))


def _file(filesystem: fsspec.AbstractFileSystem, path: str, info: dict[str, Any]) -> File:
    name = path if type(filesystem) is LocalFileSystem and "://" not in path else shown_name(filesystem, path)
    stamp = FileStamp(name, info["size"] or 0, _version(info))
    return File(filesystem, path, stamp, info["type"] == "directory", tuple(_versions(info)))


def _version(info: dict[str, Any]) -> str:
    """Return a file's ETag or time in the store's own spelling, as stored models hold it."""
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key) is not None), "")


def _versions(info: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each of a file's ETags and times in one spelling, since stores vary in quotes and types."""
    for key in _VERSION_KEYS:
        if (value := info.get(key)) is not None:
            if isinstance(value, datetime) and value.tzinfo:
                value = value.timestamp()
            yield key.lower(), str(value).removeprefix("W/").strip('"').removesuffix(".0")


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
    with ThreadPoolExecutor(_THREADS) as pool:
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
    parents = {file.path.rpartition("/")[0] for file in files}
    roots = {re.sub(r"(/[^/]*=[^/]*)*$", "", folder) for folder in parents}
    roots.update(folder.removesuffix("/data") for folder in folders if folder.endswith("/data"))
    roots = {root for root in roots if root in folders}

    def is_barred(root: str) -> bool:
        names = partial(_names, folders[root])
        return names(f"{root}/metadata") is None and "metadata" in (names(root) or ())

    with ThreadPoolExecutor(_THREADS) as pool:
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
    """Return the format of the table whose folder is `root`, if it is one."""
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
    """Return the names in a folder, or None if the credentials may not list it."""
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
