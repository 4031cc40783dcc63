"""Which of an earlier run's labels an incremental prediction can reuse.

A manifest divides the input files and the parts alike into consecutive groups, so that each group's parts
hold the labels of just its files. A group holds for as long as its files are unchanged and stay together.
Where a group of small files is broken, the labels of its unchanged files are cut out of its parts.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, islice
from typing import Any

import pyarrow as pa

from daskcluster.io.files.listing import SMALL_BYTES
from daskcluster.io.options import TEXT_OPTIONS, ReadOptions
from daskcluster.io.source import FileStamp, Source

# Each piece of a broken group becomes a part, so one in more pieces than this is labelled again whole.
_MOST_PIECES = 8
# The last release to change what a stored model makes of a file. Raise it to have older labels made again.
_LABELS_SINCE = "0.3.0"


@dataclass
class Group:
    """Consecutive input files, and the parts that hold their labels."""

    files: list[FileStamp]
    parts: list[str] = field(default_factory=list)
    n_rows: int = 0
    n_unlabelled: int = 0
    lengths: Counter[str] = field(default_factory=Counter)  #: the rows of each file, by its path
    #: If the parts hold other files' labels too, the number of their rows that come before the group's.
    offset: int | None = None
    #: Under a grouped model, the unlabelled rows that no group's model could take, by the reason.
    unrouted: Counter[str] = field(default_factory=Counter)


def recipe(made_by: dict[str, Any], wanted: dict[str, Any], options: ReadOptions) -> str:
    """Return a digest of all that decides a file's labels, apart from the file."""
    reading = {name: getattr(options, name) for name in ("filters", *TEXT_OPTIONS)}
    reading["na_values"] = vars(options.na_values)
    # A filter's date or NumPy scalar is cast to its column's type, just as its text would be.
    described = json.dumps([_LABELS_SINCE, made_by, wanted, reading], sort_keys=True, default=str)
    return hashlib.sha256(described.encode()).hexdigest()


def in_order(files: Sequence[FileStamp], pieces: Iterable[Group]) -> list[Group]:
    """Order the pieces by file and join those that share one. A file that none covers gets an empty group."""
    if len(set(files)) < len(files):
        # A file that is listed twice has no one place.
        places = dict.fromkeys(files, (0, len(files)))
    else:
        places = {stamp: (place, place + 1) for place, stamp in enumerate(files)}
    spans = [
        (places[piece.files[0]][0], places[piece.files[-1]][1], piece) if piece.files else (0, 0, piece)
        for piece in pieces
    ]
    groups, end = [], 0
    for start, stop, piece in sorted(spans, key=lambda span: span[0]):
        groups += [Group([stamp]) for stamp in files[end:start]]
        if start >= end:
            groups.append(Group([]))
        group = groups[-1]
        group.files += files[max(start, end) : stop]
        group.parts += piece.parts
        group.n_rows += piece.n_rows
        group.n_unlabelled += piece.n_unlabelled
        group.lengths.update(piece.lengths)
        group.unrouted.update(piece.unrouted)
        end = max(end, stop)
    return groups + [Group([stamp]) for stamp in files[end:]]


def describe(digest: str, kept: pa.Schema, widened: Iterable[str], groups: Sequence[Group]) -> dict[str, Any]:
    """Return the manifest's entries from which a later run takes the groups."""
    return {
        "recipe": digest,
        "kept": base64.b64encode(kept.serialize().to_pybytes()).decode(),
        "widened": sorted(widened),
        "groups": [
            [len(group.files), len(group.parts), group.n_rows, group.n_unlabelled] for group in groups
        ],
        "file_rows": [group.lengths[stamp.path] for group in groups for stamp in group.files],
        **(
            {"group_unrouted": [group.unrouted for group in groups]}
            if any(g.unrouted for g in groups)
            else {}
        ),
    }


def reusable_groups(
    manifest: dict[str, Any], files: Sequence[FileStamp], present: Iterable[str]
) -> list[Group]:
    """Return the earlier groups, or pieces of them, that hold for `files` and whose parts are `present`."""
    places, names = {stamp: place for place, stamp in enumerate(files)}, set(present)
    earlier, parts = [FileStamp(**stamp) for stamp in manifest["files"]], iter(manifest["parts"])
    if len(places) < len(files):
        return []
    # A file that was listed twice has its rows counted twice.
    counted = "file_rows" in manifest and len(set(earlier)) == len(earlier)
    lengths = dict(zip(earlier, manifest["file_rows"], strict=True)) if counted else {}
    stamps, reusable = iter(earlier), []
    unrouted = iter(manifest.get("group_unrouted", ()))
    for n_files, n_parts, n_rows, n_unlabelled in manifest["groups"]:
        group = Group(list(islice(stamps, n_files)), list(islice(parts, n_parts)), n_rows, n_unlabelled)
        group.lengths = Counter({stamp.path: lengths.get(stamp, 0) for stamp in group.files})
        group.unrouted = Counter(next(unrouted, {}))
        if not names.issuperset(group.parts):
            continue
        pieces = list(_unbroken_pieces(group, places))
        divisible = group.lengths.total() == n_rows and all(s.size <= SMALL_BYTES for s in group.files)
        if len(pieces) == 1 and len(pieces[0].files) == n_files:
            reusable.append(group)
        elif divisible and len(pieces) <= _MOST_PIECES:
            reusable += pieces
    return reusable


def _unbroken_pieces(group: Group, places: Mapping[FileStamp, int]) -> Iterator[Group]:
    """Yield the runs of a group's files that are unchanged and still follow one another in the input."""
    offsets = [0, *accumulate(group.lengths[stamp.path] for stamp in group.files)]
    shifts = (places[stamp] - index if stamp in places else None for index, stamp in enumerate(group.files))
    start = 0
    for shift, run in groupby(shifts):
        stop = start + len(list(run))
        if shift is not None:
            files = group.files[start:stop]
            lengths = Counter({stamp.path: group.lengths[stamp.path] for stamp in files})
            yield Group(files, group.parts, offsets[stop] - offsets[start], 0, lengths, offsets[start])
        start = stop


def in_earlier_types(
    source: Source, kept: pa.Schema, manifest: dict[str, Any], reused: Sequence[Group]
) -> Source | None:
    """Return the source of the new files, with its `kept` columns in the types of the reused labels.

    Return None unless a full run would give the kept columns those types too.
    """
    earlier = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(manifest["kept"])))
    try:
        if not pa.unify_schemas([earlier, kept], promote_options="permissive").equals(earlier):
            return None
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None
    old = {stamp.path for group in reused for stamp in group.files}
    widened, new = old.intersection(manifest["widened"]), {stamp.path for stamp in source.files} - old
    if kept.equals(earlier):
        return replace(source, kept=earlier, widened=source.widened | widened)
    # The file that made a type so wide may be gone.
    if widened == old and len(old) < len(manifest["files"]):
        return None
    return replace(source, kept=earlier, widened=frozenset(widened | new))
