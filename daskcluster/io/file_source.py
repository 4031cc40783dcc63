"""Files of any format as a source."""

from __future__ import annotations

import hashlib
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import accumulate, groupby, pairwise
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import field_of
from daskcluster.io.column_selection import select
from daskcluster.io.columns import (
    PADDED,
    PARTITION_KEY,
    VECTORS,
    WRITTEN,
    Field,
    Request,
    Selection,
    check_fields,
)
from daskcluster.io.file_parts import FilePart
from daskcluster.io.files.credentials import redact
from daskcluster.io.files.listing import File, for_each_file, list_files, refuse_tables
from daskcluster.io.files.stores import store_errors
from daskcluster.io.filters import parse_filters, plain_filters, plan_row_filter, prune_partitions
from daskcluster.io.options import TEXT_OPTIONS, ReadOptions
from daskcluster.io.planning import count_parts, plan_bounds
from daskcluster.io.readers.arrays import by_rows
from daskcluster.io.readers.formats import choose_reader, open_snapshot
from daskcluster.io.readers.precedent import inspect_text, joint_style
from daskcluster.io.readers.reader import Layout, Reader, Segment
from daskcluster.io.readers.snapshot import TableReader
from daskcluster.io.source import BATCH_BYTES, FileStamp, Source

# An incremental run joins small files only as far as leaves it this many parts, and so many files to a part.
_FEWEST_BATCHES, _MOST_FILES_TOGETHER = 32, 512
# Only used to size parts, where a format does not record its row count.
_TEXT_BYTES_PER_VALUE = 8
# How finely a divisible file can be cut.
_TEXT_SPAN_BYTES = 2**20
# Few enough that the longest vectors fit in memory before their length is known.
_MEASURED_ROWS = 64
#: Consecutive groups of one file: all their rows, and the file's layout with those groups alone.
_Run = tuple[Segment, Layout]


@dataclass(frozen=True, repr=False)
class Listing:
    """The files of an input that its filters leave, none of which is open yet. It is an input itself."""

    reader: Reader
    files: Sequence[File]
    origin: str  #: for messages
    key_types: Mapping[str, pa.DataType]  #: of the keys in the folders' names
    table: dict[str, Any] | None  #: the `path`, `format` and `version` of the table that lists them
    places: Mapping[str, str]  #: by the name of a file that is in no table, the location that led to it

    @property
    def partitions(self) -> frozenset[str]:
        """The columns that have one value in each file, by its folders or its table's log."""
        return self.reader.partitions if isinstance(self.reader, TableReader) else frozenset(self.key_types)

    def may_have_rows(self, options: ReadOptions) -> bool:
        """Return whether any file's footer or header leaves room for a row."""
        return any(_may_have_rows((file, _inspect(self.reader, options, file))) for file in self.files)


def list_input(locations: Sequence[str], options: ReadOptions, optional: Sequence[str] = ()) -> Listing:
    """List the files of a table, or those at `locations` and any that are at the `optional` ones."""
    origin = redact(locations[0]) + (f" and {len(locations) - 1:,} more" if len(locations) > 1 else "")
    conditions = parse_filters(options.filters)
    if len(locations) == 1 and locations[0] and (table := open_snapshot(locations[0], options, conditions)):
        return Listing(table.reader, table.files, origin, {}, table.facts, {})
    by_place = [(place, list_files(place, options)) for place in optional]
    by_place += [(place, _list_or_refuse(place, options)) for place in locations]
    reader, files = _plain_files(by_place, options, origin)
    key_types, places = _partition_key_types(files), {f.name: at for at, found in by_place for f in found}
    return Listing(
        reader, prune_partitions(files, conditions, key_types, origin), origin, key_types, None, places
    )


def open_files(
    given: Sequence[str] | Listing, request: Request, options: ReadOptions, parallelism: int
) -> Source:
    """List the files unless that is done, read their footers or headers, and plan the parts."""
    listing = given if isinstance(given, Listing) else list_input(given, options)
    reader, files, origin, folder_types = listing.reader, listing.files, listing.origin, listing.key_types
    options.check_unused(reader.options, f"{reader.name} files, such as {files[0].name}")
    conditions = parse_filters(options.filters)
    stamps = tuple(file.stamp for file in files)
    chosen = set(options.choose(stamps) if options.choose else stamps)
    inspected = _layouts(reader, options, files, chosen)
    files = [file for file in files if file.stamp in chosen]

    stored = {field.name for _, layout in inspected for field in layout.fields}
    key_types = {name: data_type for name, data_type in folder_types.items() if name not in stored}
    offered = _offered_fields(inspected, key_types)
    distinct = {id(fields): fields for fields in offered.values()}
    merged, named = _merge_fields(distinct.values()), inspected[0][1].named
    runs = list(_unpruned(inspected))
    empty = not any(map(_may_have_rows, inspected))
    selection = select(merged, request, partial(_scan, reader, runs), named, origin, lambda: empty)
    _check_files(reader, inspected, offered, selection)
    complete = not selection.written and all(
        name in layout.complete or (name in key_types and file.partition_keys.get(name) is not None)
        for file, layout in inspected
        for name in selection.columns
    )

    # Levels are matched by value, so their columns may have another type in each file.
    levels_only = {*selection.categorical, *selection.written, selection.known}.difference(request.keep)
    kept = kept_schema([name for name in selection.keep if name not in levels_only], offered)
    row_filter = plan_row_filter(conditions, merged, offered, key_types)
    if not named:
        selection = by_rows(selection, inspected)
    batches = _batches_of_new_files(runs, stamps, chosen) if options.choose else [runs]
    plan = [
        segments for batch in batches for segments in _plan_parts(batch, selection.row_bytes, parallelism)
    ]
    # The rows that an input holds between passes are outside the memory budget, so they are few.
    spare = BATCH_BYTES // len(plan)
    classless = frozenset(
        name
        for name, fields in offered.items()
        if selection.known is not None and all(field.name != selection.known for field in fields)
    )
    return Source.of(
        selection,
        [
            FilePart(reader, segments, selection, key_types, complete, kept, row_filter, spare, classless)
            for segments in plan
        ],
        None if row_filter.conditions else [_length(segments) for segments in plan],
        lazy=True,
        files=stamps,
        table=listing.table,
        identity=_identity(stamps, selection, options),
        kept=kept,
        widened=widened_files(kept, [file.name for file in files], offered),
        verify=partial(for_each_file, File.verify, files),
        style=joint_style([layout for _, layout in inspected]),
    )


def _plain_files(
    by_place: Sequence[tuple[str, list[File]]], options: ReadOptions, origin: str
) -> tuple[Reader, list[File]]:
    listed = [file for _, files in by_place for file in files]
    if options.only is not None:
        # If none of them is left, the caller finds them missing from the result.
        listed = [file for file in listed if file.name in options.only] or listed
    refuse_tables(listed)
    named = {
        files[0].name
        for place, files in by_place
        if len(files) == 1 and PurePath(place).name == PurePath(files[0].name).name
    }
    return choose_reader(listed, origin, named)


def _identity(stamps: tuple[FileStamp, ...], selection: Selection, options: ReadOptions) -> str:
    """Return a digest of the files and of every choice that decides which values are read from them."""
    columns = selection.order, selection.categorical, selection.weights
    reading = {name: getattr(options, name) for name in TEXT_OPTIONS}
    facts = [
        [(stamp.path, stamp.size, stamp.version) for stamp in stamps],
        columns,
        plain_filters(options.filters),
        reading,
        astuple(options.na_values),
    ]
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()


def _inspect(reader: Reader, options: ReadOptions, file: File) -> Layout:
    with store_errors(file.filesystem, file.path):
        is_text = "encoding" in reader.options
        return inspect_text(reader, file, options) if is_text else reader.inspect(file, options)


def _layouts(
    reader: Reader, options: ReadOptions, files: Sequence[File], chosen: set[FileStamp]
) -> list[tuple[File, Layout]]:
    """Inspect the chosen files and return those that may have rows, or else one to show the columns."""

    inspect, wanted = partial(_inspect, reader, options), [file for file in files if file.stamp in chosen]
    shared = reader.shared_layouts(wanted, options, inspect)
    own = iter(for_each_file(inspect, [file for place, file in enumerate(wanted) if place not in shared]))
    footers = [(file, shared.get(place) or next(own)) for place, file in enumerate(wanted)]
    if with_rows := list(filter(_may_have_rows, footers)):
        return with_rows
    others = ((file, inspect(file)) for file in reversed(files) if file.stamp not in chosen)
    return [next(filter(_may_have_rows, others), None) or (files[0], inspect(files[0]))]


def _may_have_rows(inspected: tuple[File, Layout]) -> bool:
    """Return whether a file may have rows. An empty one often has only a placeholder schema."""
    return inspected[1].groups is None or any(inspected[1].groups)


def _scan(reader: Reader, runs: Sequence[_Run], names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the first rows of some columns, from the files that have them, in small batches."""
    for segment, layout in runs:
        kinds = {field.name: field.kind for field in layout.fields}
        if not kinds.keys() >= set(names):
            continue
        numeric, keep = (names, ()) if kinds[names[0]] in VECTORS else ((), names)
        with store_errors(segment.file.filesystem, segment.file.path):
            for numbers, kept in reader.read(segment, numeric, keep, _MEASURED_ROWS):
                yield numbers if numeric else kept


def _unpruned(inspected: Sequence[tuple[File, Layout]]) -> Iterator[_Run]:
    """Yield the runs of row groups that the filters leave. A text file's groups are estimates."""
    for file, layout in inspected:
        if layout.groups is None:
            rows = 1 + file.stamp.size // (_TEXT_BYTES_PER_VALUE * max(1, len(layout.fields)))
            count = 1 + file.stamp.size // _TEXT_SPAN_BYTES if layout.divisible else 1
            yield Segment(file, None, layout.dialect), replace(layout, groups=(1 + rows // count,) * count)
            continue
        first = 0
        for pruned, run in groupby(range(len(layout.groups)), layout.pruned.__contains__):
            groups = tuple(layout.groups[index] for index in run)
            if not pruned and any(groups):
                yield (
                    Segment(file, range(first, first + sum(groups)), layout.dialect),
                    layout if groups == layout.groups else replace(layout, groups=groups),
                )
            first += sum(groups)


def _check_files(
    reader: Reader,
    inspected: Sequence[tuple[File, Layout]],
    offered: Mapping[str, Sequence[Field]],
    selection: Selection,
) -> None:
    """Refuse a file that cannot supply the columns. Fields that pass without a scan pass for every file."""
    passed: set[int] = set()

    def scan(file: File, layout: Layout, names: Sequence[str]) -> Iterator[pa.Table]:
        passed.discard(id(offered[file.name]))
        return _scan(reader, list(_unpruned([(file, layout)])), names)

    for file, layout in inspected:
        if id(fields := offered[file.name]) not in passed:
            passed.add(id(fields))
            check_fields(fields, selection, file.name, partial(scan, file, layout))


def _batches_of_new_files(
    runs: Sequence[_Run], stamps: Sequence[FileStamp], chosen: set[FileStamp]
) -> list[list[_Run]]:
    """Group the chosen files' runs for planning: each file alone, but many small neighbours together."""
    new = [run for run in runs if run[0].file.stamp in chosen]
    n_small = sum(segment.file.is_small for segment, _ in new)
    most = min(_MOST_FILES_TOGETHER, n_small // _FEWEST_BATCHES)
    # Files are neighbours if as many of those that are not read come before each.
    stretches = dict(zip(stamps, accumulate(stamp not in chosen for stamp in stamps), strict=True))
    batches: list[list[_Run]] = []
    for run in new:
        file, last = run[0].file, batches[-1][-1][0].file if batches else None
        neighbours = (
            last and last.is_small and file.is_small and stretches[last.stamp] == stretches[file.stamp]
        )
        if (last and last.stamp == file.stamp) or (neighbours and len(batches[-1]) < most):
            batches[-1].append(run)
        else:
            batches.append([run])
    return batches or [[]]


def _list_or_refuse(location: str, options: ReadOptions) -> list[File]:
    files = list_files(location, options) if location else []
    if not files:
        raise DaskclusterError(
            f"No files were found at {redact(location)!r}. Check the path; "
            "in a folder or a glob, names that start with . or _ are skipped."
        )
    return files


def _partition_key_types(files: Sequence[File]) -> dict[str, pa.DataType]:
    """Type the keys in folder names. Only plain integers are numbers, so `zip=01234` keeps its zero."""
    types: dict[str, pa.DataType] = {}
    for file in files:
        for name, value in file.partition_keys.items():
            types.setdefault(name, pa.int64())
            if value is not None and not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value):
                types[name] = pa.string()
    return types


def _offered_fields(
    inspected: Sequence[tuple[File, Layout]], key_types: Mapping[str, pa.DataType]
) -> dict[str, list[Field]]:
    """Return each file's columns by its name. Files whose layouts share their fields share one list."""
    lists: dict[tuple, list[Field]] = {}
    offered = {}
    for file, layout in inspected:
        if (key := (id(layout.fields), *file.partition_keys)) not in lists:
            lists[key] = _fields_of(file, layout, key_types)
        offered[file.name] = lists[key]
    return offered


def _fields_of(file: File, layout: Layout, key_types: Mapping[str, pa.DataType]) -> list[Field]:
    keys = file.partition_keys
    from_folders = [field_of(name, key_types[name]) for name in keys if name in key_types]
    return [
        replace(field, role=PARTITION_KEY) if field.name in keys else field
        for field in (*layout.fields, *from_folders)
    ]


def _merge_fields(offered: Iterable[Sequence[Field]]) -> list[Field]:
    """Return every column that any file has, so that the choice does not depend on the files' order."""
    merged: dict[str, Field] = {}
    for fields in offered:
        for field in fields:
            known = merged.setdefault(field.name, field)
            if _type_precedence(field) < _type_precedence(known):
                merged[field.name] = field
    return list(merged.values())


def _type_precedence(field: Field) -> tuple[bool, int, bool]:
    return field.blank, field.kind.value, field.type_name not in (PADDED, WRITTEN)


def _plan_parts(runs: Sequence[_Run], row_bytes: int, parallelism: int) -> list[tuple[Segment, ...]]:
    """Cut the runs, laid end to end, into parts. A file of unknown length is cut by bytes, if at all."""
    counted = all(segment.rows is not None for segment, _ in runs)
    groups = [layout.groups or () for _, layout in runs]
    edges = [0, *accumulate(map(sum, groups))]
    n_parts = count_parts(edges[-1], row_bytes, parallelism)
    bounds = plan_bounds([rows for sizes in groups for rows in sizes], n_parts, parallelism if counted else 1)

    def segments(start: int, stop: int) -> Iterator[Segment]:
        for index in range(bisect_right(edges, start) - 1, bisect_left(edges, stop)):
            (whole, layout), first, count = runs[index], edges[index], edges[index + 1] - edges[index]
            low, high, size = max(start - first, 0), min(stop - first, count), whole.file.stamp.size
            span = range(size * low // count, size * high // count) if layout.divisible else None
            yield Segment(whole.file, whole.rows and whole.rows[low:high], whole.dialect, span)

    return [tuple(segments(start, stop)) for start, stop in pairwise(bounds)]


def _length(segments: Sequence[Segment]) -> int | None:
    counts = [len(segment.rows) for segment in segments if segment.rows is not None]
    return sum(counts) if len(counts) == len(segments) else None


def kept_schema(names: Sequence[str], offered: Mapping[str, Sequence[Field]]) -> pa.Schema:
    """Return the narrowest type that holds each named column in all files. `offered` is by file."""
    seen: dict[str, dict[pa.DataType, str]] = {name: {} for name in names}
    found = [(field, file) for file, fields in offered.items() for field in fields if field.name in seen]
    filled = {field.name for field, _ in found if not field.blank}
    for field, file in found:
        if not (field.blank and field.name in filled):
            seen[field.name].setdefault(field.kept_type, file)
    return pa.schema({name: _common_type(name, types) for name, types in seen.items()})


def widened_files(
    kept: pa.Schema, files: Sequence[str], offered: Mapping[str, Sequence[Field]]
) -> frozenset[str]:
    """Return the files in which some kept column has another type than `kept`, or no values."""
    wanted = {(field.name, field.type) for field in kept}
    return frozenset(
        file
        for file in (files if wanted else ())
        if wanted - {(field.name, field.kept_type) for field in offered.get(file, ()) if not field.blank}
    )


def _common_type(name: str, types: Mapping[pa.DataType, str]) -> pa.DataType:
    decoded = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    for candidates in (types, decoded):
        try:
            schemas = [pa.schema({name: kind}) for kind in candidates]
            return pa.unify_schemas(schemas, promote_options="permissive").field(name).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            continue
    found = " and ".join(f"{kind} in {file}" for kind, file in types.items())
    raise DaskclusterError(
        f"Column {name!r} cannot be kept, as it is {found}. Give it one type in all files."
    )
