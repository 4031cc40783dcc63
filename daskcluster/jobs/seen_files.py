"""The files that a model has taken in, and how an input's present files compare with them.

The record is a table of the model, so the two are checksummed, published and rolled back together.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from daskcluster.errors import DaskclusterError
from daskcluster.io.compactions import compactions
from daskcluster.io.file_source import Listing, list_input
from daskcluster.io.files.listing import File, partition_keys
from daskcluster.io.source import FileStamp
from daskcluster.store.location import Location

if TYPE_CHECKING:
    from daskcluster.io.options import ReadOptions, StorageOptions
    from daskcluster.model.base import Model

#: The names of a model's tables: of the files that it has counted, and of those that the gate kept out.
SEEN, WITHHELD = "seen", "withheld"


class Entry(NamedTuple):
    """One state of a file."""

    size: int
    version: str  #: empty in a table, whose files never change
    place: str  #: the file, folder or glob under which it was listed; empty in a table

    def matches(self, other: Entry | None) -> bool:
        return other is not None and (self.size, self.version) == (other.size, other.version)


#: Files by their paths, in one spelling: without links on a disk, and from the table's folder in a table.
Files = dict[str, Entry]


def resolved(location: str, storage_options: StorageOptions) -> str:
    """Return the one spelling of a location, without credentials."""
    place = Location.of(location, storage_options)
    return _without_links(place.path) if place.is_local else str(place).rstrip("/")


def _without_links(path: str) -> str:
    return os.path.realpath(path).replace(os.sep, "/")


def _paths(names: Iterable[str], table: Mapping[str, Any] | None) -> list[str]:
    """Return each file's key in `Files`."""
    if table:
        root = table["path"].rsplit("/", 2)[0] if table["path"].endswith(".metadata.json") else table["path"]
        return [name.removeprefix(f"{root}/") for name in names]
    real = cache(lambda folder: folder if "://" in folder else _without_links(folder or "/").rstrip("/"))
    return [f"{real(folder)}/{name}" for folder, _, name in (name.rpartition("/") for name in names)]


def read_by(model: Model) -> Files:
    """Return the files that the model's own run read."""
    stamps, table = [FileStamp(**stamp) for stamp in model.provenance.files], model.provenance.table
    return {
        path: Entry(stamp.size, "", "") if table else Entry(stamp.size, stamp.version, path)
        for path, stamp in zip(_paths((stamp.path for stamp in stamps), table), stamps, strict=True)
    }


def seen_by(model: Model) -> Files:
    """Return the files that a model has counted. One that no update job wrote has only read its own."""
    return _from_table(model.tables[SEEN]) if SEEN in model.tables else read_by(model)


def withheld_by(model: Model) -> list[Files]:
    """Return the batches of files that the gate had held back up to this model's run, the oldest first."""
    table = model.tables.get(WITHHELD)
    return [] if table is None else [_from_table(batch) for _, batch in table.groupby("batch")]


def with_files(model: Model, seen: Files | None, withheld: Sequence[Files]) -> Model:
    """Return the model with these records. Without `seen`, it keeps its own."""
    tables = {name: table for name, table in model.tables.items() if name != WITHHELD}
    if seen is not None:
        tables[SEEN] = _to_table(seen)
    if withheld:
        batches = [_to_table(batch).assign(batch=number) for number, batch in enumerate(withheld)]
        tables[WITHHELD] = pd.concat(batches, ignore_index=True)
    return replace(model, tables=tables)


def _to_table(files: Files) -> pd.DataFrame:
    return pd.DataFrame([(path, *entry) for path, entry in files.items()], columns=["path", *Entry._fields])


def _from_table(table: pd.DataFrame) -> Files:
    entries = map(Entry, *(table[name].tolist() for name in Entry._fields))
    return dict(zip(table["path"].tolist(), entries, strict=True))


@dataclass(frozen=True, repr=False)
class Present:
    """An input's files as they are now, each once."""

    listing: Listing
    files: dict[str, File]
    entries: Files

    @staticmethod
    def of(locations: Sequence[str], options: ReadOptions, optional: Sequence[str] = ()) -> Present:
        """List the files at `locations`, and any that are at the `optional` ones."""
        listing = list_input(locations, options, optional)
        paths = _paths((file.name for file in listing.files), listing.table)
        files = dict(zip(paths, listing.files, strict=True))
        place = cache(lambda location: resolved(location, options.storage_options))
        entries = {
            path: Entry(file.stamp.size, "", "")
            if listing.table
            else Entry(file.stamp.size, file.stamp.version, place(listing.places[file.name]))
            for path, file in files.items()
        }
        return Present(listing, files, entries)


def under_root(files: Files, old: str, new: str) -> Files:
    """Return the files as they are called once the folder `old` has become `new`."""

    def moved(path: str) -> str:
        return new + path.removeprefix(old) if f"{path}/".startswith(f"{old}/") else path

    return {moved(path): entry._replace(place=moved(entry.place)) for path, entry in files.items()}


def within(files: Files, places: Collection[str]) -> Files:
    """Return the files that a listing of these files, folders or globs would cover."""

    def covers(place: str, path: str) -> bool:
        literal = f"{path}/".startswith(f"{place}/")
        return literal or fnmatchcase(path, place) or fnmatchcase(path, f"{place}/*")

    return {path: entry for path, entry in files.items() if any(covers(place, path) for place in places)}


def moves(absent: Files, unseen: Files) -> dict[str, str]:
    """Return the new path of each absent file that has kept its name, partition, size and version."""

    def marks(path: str, entry: Entry) -> tuple[Any, ...]:
        folder, _, name = path.rpartition("/")
        return name, *partition_keys(folder).items(), entry.size, entry.version

    candidates = defaultdict(list)
    for path, entry in reversed(unseen.items()) if absent else ():
        if entry.version:
            candidates[marks(path, entry)].append(path)
    return {path: found.pop() for path, entry in absent.items() if (found := candidates[marks(path, entry)])}


@dataclass(frozen=True)
class Compacted:
    """A record of a table's files, carried over the compactions that the table has had since."""

    seen: Files
    withheld: list[Files]
    #: The unseen files that were merged with seen ones. Only they still hold their rows apart.
    merged: dict[str, File] = field(default_factory=dict)
    versions: tuple[int, ...] = ()  #: of the table, which list those

    def carried(self, location: str, options: ReadOptions, since: int | None, until: int) -> Compacted:
        """Return the record after the compactions between two versions, or as it is if those are unclear."""
        record = self
        try:
            for pair in compactions(location, options, since, until):
                before, after = (Present.of([location], replace(options, table_version=v)) for v in pair)
                record = record._after(before, after, pair[0])
        except DaskclusterError:
            # An earlier version has expired, or had deleted rows that the compaction then dropped.
            return self
        return record

    def _after(self, before: Present, after: Present, version: int) -> Compacted:
        removed = before.files.keys() - after.files.keys()
        added = {path: entry for path, entry in after.entries.items() if path not in before.files}

        def exchanged(files: Files) -> Files:
            kept = {path: entry for path, entry in files.items() if path not in removed}
            return files if len(kept) == len(files) else kept | added

        if removed.isdisjoint(self.seen):
            return replace(self, withheld=list(map(exchanged, self.withheld)))
        merged = {path: before.files[path] for path in sorted(removed - self.seen.keys())}
        versions = (*self.versions, version) if merged else self.versions
        return Compacted(exchanged(self.seen), self.withheld, self.merged | merged, versions)
