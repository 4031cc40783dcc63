"""Packing the members of a grouped model, and keeping them on disk so that many take little memory."""

from __future__ import annotations

import json
import math
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, Any

import numpy as np
import pandas as pd

from daskcluster.errors import DaskclusterError
from daskcluster.methods.arguments import plain
from daskcluster.model.base import Model
from daskcluster.model.document import to_document
from daskcluster.model.groups import FILES, GROUPED_FORMAT, GroupedModel, member_keys
from daskcluster.model.keys import Key, key_order
from daskcluster.model.members import (
    DETAILS,
    GZIP,
    MEMBERS,
    ODDNESS,
    OUTLINES,
    SECTIONS,
    Common,
    Members,
    Section,
    check_digest,
    digest_of,
    opened,
    outline_of,
)

# A section of more bytes than this moves to a temporary file.
_HELD_BYTES = 2**22
# These fields of a member's provenance only describe it.
_DESCRIPTIVE = ("baseline", "figures", "roles", "separation")


@dataclass(frozen=True, repr=False)
class PackedMember:
    """One group's model as it is stored."""

    blobs: Mapping[str, bytes]  #: by section
    common: Common


def pack_member(model: Model) -> PackedMember:
    """Return the stored form of a member. It lists no input files, as the grouped model does that once."""
    document = to_document(model)
    document["provenance"]["files"] = []
    document["parameters"] = plain(document["parameters"])
    document["scores"] = {name: finite_or_none(value) for name, value in document["scores"].items()}
    tables = {name: _stored_table(table) for name, table in model.tables.items()}
    outline = outline_of(model, tables["components"]["columns"] if "components" in tables else {})
    provenance = document["provenance"]
    described = {name: provenance.pop(name) for name in _DESCRIPTIVE if name in provenance}
    records = {
        ODDNESS: document["fitted"].pop("oddness", None),
        MEMBERS: document,
        OUTLINES: outline,
        DETAILS: {"provenance": described, "tables": tables},
    }
    blobs = {name: _blob(content, name in (OUTLINES, DETAILS)) for name, content in records.items()}
    return PackedMember(blobs, Common.of(model, outline))


def unpack_member(packed: PackedMember) -> Model:
    return _with_tables(packed.blobs)


def finite_or_none(value: Any) -> Any:
    """Return None for NaN and the infinities, which strict JSON lacks, and any other value as it is."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


class PackedMembers(Members):
    """Members that have all of their sections, and whose models have their tables."""

    @staticmethod
    def of(members: Mapping[Key, PackedMember] | Iterable[tuple[Key, PackedMember]]) -> PackedMembers:
        """Gather members that come in any order. Only one at a time is held in memory."""
        keys: list[Key] = []
        spools = {name: Spool() for name in SECTIONS}
        sizes: dict[str, list[int]] = {name: [] for name in SECTIONS}

        def added(key: Key, packed: PackedMember) -> Common:
            keys.append(key)
            for name, spool in spools.items():
                sizes[name].append(len(spool.append(packed.blobs[name])))
            return packed.common

        pairs = members.items() if isinstance(members, Mapping) else members
        common = Common.of_all(added(key, packed) for key, packed in pairs)
        sections = {name: Section.end_to_end(spools[name], sizes[name]) for name in SECTIONS}
        return PackedMembers(keys, sections, common).in_order(sorted(keys, key=key_order))

    def __getitem__(self, key: Key) -> Model:
        return _with_tables(self.blobs(key, (MEMBERS, ODDNESS, DETAILS)))

    def packed(self, key: Key) -> PackedMember:
        """Return one member without opening it. Its `common` facts are those of all members."""
        return PackedMember(self.blobs(key), self.common)

    def in_order(self, keys: Iterable[Key]) -> PackedMembers:
        """Return the members that have these keys, in their order."""
        return self.at([self._places[key] for key in keys])

    def at(self, places: Sequence[int]) -> PackedMembers:
        """Return the members at these positions."""
        sections = {name: section.take(np.array(places, np.intp)) for name, section in self.sections.items()}
        return PackedMembers([self._keys[place] for place in places], sections, self.common)

    def changed(self, models: Mapping[Key, Model]) -> PackedMembers:
        """Return a copy in which some members are replaced."""
        return PackedMembers.of((k, pack_member(models[k]) if k in models else self.packed(k)) for k in self)


def packed_members(members: Mapping[Key, Model]) -> PackedMembers:
    """Return the members in their stored form, which they may have already."""
    if isinstance(members, PackedMembers):
        return members
    return PackedMembers.of((key, pack_member(model)) for key, model in members.items())


def grouped_files(model: GroupedModel) -> tuple[dict[str, Any], dict[str, Iterable[bytes]]]:
    """Return a grouped model's model.json without its checksum, and its other files by name."""
    groups = {
        name: cells if name == "key" else [finite_or_none(_plain_cell(cell)) for cell in cells]
        for name, cells in model.groups.items()
    }
    members = packed_members(model.members).in_order(member_keys({"groups": groups}))
    stores = [members, packed_members(model.dormant)] if model.dormant else [members]
    stored = {
        "format_version": GROUPED_FORMAT,
        "method": model.method,
        "by": model.by,
        **members.common.schema.stored(),
        "parameters": dict(model.parameters),
        "fitted": members.common.stored(),
        "scores": {},
        "provenance": model.provenance.stored(),
        "warnings": model.warnings,
        "tables": {},
    }
    listed, files = {}, {}
    for name, file in FILES.items():
        own = [store.sections[name] for store in stores]
        sizes = [size for section in own for size in section.sizes.tolist()]
        listed[name], files[file] = {"digest": digest_of(chain(*own)), "sizes": sizes}, chain(*own)
    dormant = [list(key) for store in stores[1:] for key in store]
    return plain(stored) | {"groups": groups, "dormant": dormant, "sections": listed}, dict(files)


def read_grouped(
    stored: Mapping[str, Any], read: Callable[[str, str], tuple[str, Iterable[bytes]]]
) -> GroupedModel:
    """Return the model of a model.json. Given a file's name and digest, `read` gives its title and content.

    The files are copied as they are checked, so the model outlasts the removal of its folder.
    """
    sections = {}
    for name, file in FILES.items():
        listed, spool = stored["sections"][name], Spool()
        origin, pieces = read(file, listed["digest"])
        check_digest(digest_of(map(spool.append, pieces)), listed["digest"], origin)
        sections[name] = Section.end_to_end(spool, listed["sizes"])
    keys, dormant = member_keys(stored), list(map(tuple, stored["dormant"]))
    every = PackedMembers([*keys, *dormant], sections, Common.restore(stored))
    return GroupedModel.restore(stored, every.at(range(len(keys))), every.at(range(len(keys), len(every))))


def _blob(content: Any, allow_nan: bool) -> bytes:
    try:
        line = json.dumps(content, allow_nan=allow_nan, separators=(",", ":"), default=_listed)
    except (TypeError, ValueError) as error:
        raise DaskclusterError(f"A group's model cannot be saved as JSON: {error}.") from error
    return zlib.compress(line.encode() + b"\n", 1, GZIP)


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is pd.NA:
        return None
    raise TypeError(f"it holds a {type(value).__name__}")


def _plain_cell(cell: Any) -> Any:
    return cell.item() if isinstance(cell, np.generic) else cell


def _stored_table(table: pd.DataFrame) -> dict[str, Any]:
    columns = dict(zip(table.columns.tolist(), table.to_numpy(object).T.tolist(), strict=True))
    return {"types": list(map(str, table.dtypes.tolist())), "columns": columns}


def _with_tables(blobs: Mapping[str, bytes]) -> Model:
    model, tables = opened(blobs)
    return replace(model, tables=_Tables(tables))


class _Tables(Mapping[str, pd.DataFrame]):
    """A member's tables. Each is made when it is first asked for, as that takes longer than the model."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        self._made: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._made:
            columns = zip(self._stored[name]["columns"].items(), self._stored[name]["types"], strict=True)
            self._made[name] = pd.DataFrame({key: _column(cells, kind) for (key, cells), kind in columns})
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def _column(cells: list[Any], kind: str) -> Any:
    if kind == "object":
        return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)
    return np.array(cells, kind) if kind in ("float64", "int64", "bool") else pd.array(cells, kind)


class Spool:
    """Bytes that are appended and then read, in a temporary file if they are many. It pickles as bytes."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._file: IO[bytes] | None = None
        self._size = 0
        self._lock = threading.Lock()

    def append(self, piece: bytes) -> bytes:
        """Add a piece at the end, and return it."""
        self._held += piece
        self._size += len(piece)
        if self._file is None and self._size > _HELD_BYTES:
            self._file = tempfile.TemporaryFile(prefix="daskcluster-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        if self._file is not None:
            self._file.write(self._held)
            self._file.flush()
            self._held = bytearray()
        return piece

    def __getitem__(self, span: slice) -> bytes:
        if self._file is None:
            return bytes(self._held[span])
        # Forked processes share a file's position, so it is used only where nothing forks.
        if hasattr(os, "pread"):
            return os.pread(self._file.fileno(), span.stop - span.start, span.start)
        with self._lock:
            self._file.seek(span.start)
            return self._file.read(span.stop - span.start)

    def __reduce__(self) -> tuple[Any, ...]:
        starts = range(0, self._size, _HELD_BYTES)
        return bytes, (b"".join(self[start : start + _HELD_BYTES] for start in starts),)
