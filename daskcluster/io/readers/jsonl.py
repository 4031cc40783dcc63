"""The JSON Lines reader: an object on each line, whose keys are the columns."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import table_of
from daskcluster.io.columns import NESTED, WRITTEN, Field, Kind
from daskcluster.io.files.listing import File
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.numerals import (
    Marks,
    are_numerals,
    doubtful_points,
    refuse_doubts,
    text_field,
    trimmed,
    with_written_numbers,
)
from daskcluster.io.readers.reader import Decoded, Layout, Reader, Segment, TextSample
from daskcluster.io.readers.text import BLOCK_BYTES, Text, blank_comments, slices, small_bodies

# The larger sample is for a file whose records differ in their keys, or have a key that is null at first.
_SAMPLE_BYTES = (2**17, 2**22)
_BLANK = b" \t\r\n\x1a"


class JsonLinesReader(Reader):
    """A reader that may divide a file at any line end, since JSON escapes the newlines in values."""

    name = "JSON Lines"
    options = ("encoding", "decimal", "thousands", "skip_rows", "comment")

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        text, marks = Text.of(file, options.encoding), Marks.of(options)
        for size in _SAMPLE_BYTES:
            start, head, whole = text.head(size, options.skip_rows)
            columns: dict[str, list[Any]] = {}
            for record in _records(text, blank_comments(head, options.comment), start):
                for name, value in record.items():
                    columns.setdefault(name, []).append(value)
            fields = tuple(_describe(name, values) for name, values in columns.items())
            regular = len(set(map(len, columns.values()))) == 1
            if whole or (regular and all(field.kind is not Kind.EMPTY for field in fields)):
                break
        found = {f.name: _quoted(columns[f.name]) for f in fields if f.kind in (Kind.NUMBER, Kind.VECTOR)}
        quoted = {name: cells for name, cells in found.items() if cells is not None}
        fields, doubts = with_written_numbers(fields, quoted, marks), doubtful_points(quoted, options)
        return Layout(
            fields,
            () if whole and not fields else None,
            dialect=(text, marks, start, options.comment, {field.name: field for field in fields}, doubts),
            divisible=text.divisible,
            sample=TextSample("", quoted, _is_record(text.last_skipped(options.skip_rows), columns)),
        )

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        text, marks, start, comment, fields, doubts = segment.dialect
        refuse_doubts(doubts, numeric, text.file.name)
        numbers = [fields[name] for name in dict.fromkeys(numeric)]
        kept = [fields[name] for name in keep]
        offset, stop = text.bounds(start, segment.span)
        for lines in text.blocks(offset, stop, BLOCK_BYTES):
            block = blank_comments(lines, comment)
            if (table := _parse_plain(block, numbers, kept)) is not None:
                yield from slices(table, table, max_rows)
            else:
                yield from slices(*_parse_loose(text, marks, block, offset, numbers, kept), max_rows)
            offset += len(block)

    def kinship(self, segment: Segment) -> object:
        _, _, _, comment, fields, doubts = segment.dialect
        return object() if comment or doubts or not segment.is_whole else fields

    def read_joined(
        self, segments: Sequence[Segment], numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Decoded | None:
        """Parse the files as one block. A record that runs on into the next file shows in the row count."""
        starts = [(segment.dialect[0], segment.dialect[2]) for segment in segments]
        if bodies := small_bodies(starts):
            fields, lengths = segments[0].dialect[4], [body.count(b"\n") for body in bodies]
            numbers, kept = ([fields[name] for name in dict.fromkeys(names)] for names in (numeric, keep))
            table = _parse_plain(b"".join(bodies), numbers, kept)
            if table is not None and len(table) == sum(lengths):
                return Decoded(table, table, lengths)
        # A compressed file may hold any amount, so it is only ever streamed.
        plain = all(text.divisible for text, _ in starts)
        return Reader.read_joined(self, segments, numeric, keep, max_rows) if plain else None


def _quoted(values: list[Any]) -> pa.Array | None:
    """Return a column's values in quotes, to which alone the marks apply, or None if it has none."""
    if {str, list}.isdisjoint(map(type, values)):
        return None
    cells = (cell for value in values for cell in (value if isinstance(value, list) else [value]))
    return trimmed(_texts([cell for cell in cells if isinstance(cell, str)]))


def _is_record(line: bytes, keys: Collection[str]) -> bool:
    with suppress(ValueError, RecursionError):
        return (
            bool(line) and isinstance(record := json.loads(line), dict) and any(key in keys for key in record)
        )
    return False


def _parse_plain(block: bytes, numbers: Sequence[Field], kept: Sequence[Field]) -> pa.Table | None:
    """Parse a block with Arrow, or return None if a column mixes JSON types or a line is no record."""
    types = {field.name: _number_type(field) for field in numbers}
    if any(types.setdefault(field.name, field.kept_type) != field.kept_type for field in kept):
        return None
    # Arrow would take a line of null for a row, and cannot count rows without columns.
    if not types or block.lstrip()[:1] != b"{" or re.search(rb"\n[ \t]*null", block):
        return None
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None


def _number_type(field: Field) -> pa.DataType:
    return {Kind.BOOLEAN: pa.bool_(), Kind.VECTOR: pa.list_(pa.float64())}.get(field.kind, pa.float64())


def _parse_loose(
    text: Text, marks: Marks, block: bytes, offset: int, numbers: Sequence[Field], kept: Sequence[Field]
) -> tuple[pa.Table, pa.Table]:
    """Read numbers in quotes, and name the line or the value that is at fault."""
    records, origin = list(_records(text, block, offset)), text.file.name
    cells = {field.name: [record.get(field.name) for record in records] for field in (*numbers, *kept)}
    return (
        table_of(len(records), {f.name: _numbers(cells[f.name], f, marks, origin) for f in numbers}),
        table_of(len(records), {f.name: _kept(cells[f.name], f) for f in kept}),
    )


def _numbers(values: list[Any], field: Field, marks: Marks, origin: str) -> pa.Array:
    if field.kind is Kind.VECTOR:
        return _vectors(values, field, marks, origin)
    if field.kind is Kind.BOOLEAN:
        values = [int(value) if isinstance(value, bool) else value for value in values]
    # The options' marks apply only to numbers in quotes, as JSON fixes those of the others.
    quoted = _texts([value if isinstance(value, str) else None for value in values])
    bare = _texts([None if isinstance(value, str) else value for value in values])
    return pc.coalesce(
        Marks().to_numbers(bare, field.name, origin), marks.to_numbers(quoted, field.name, origin)
    )


def _vectors(values: list[Any], field: Field, marks: Marks, origin: str) -> pa.Array:
    for value in values:
        if not isinstance(value, list | None):
            raise DaskclusterError(
                f"Column {field.name!r} of {origin} holds {json.dumps(value)[:80]}, not an array of numbers. "
                "Correct the value, make it null, or choose other columns."
            )
    elements = [element for value in values for element in value or ()]
    return pa.ListArray.from_arrays(
        pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32()),
        _numbers(elements, replace(field, kind=Kind.NUMBER), marks, origin),
        mask=pa.array([value is None for value in values], pa.bool_()),
    )


def _kept(values: list[Any], field: Field) -> pa.Array:
    """Return values in the column's sampled type, or else as text, from which levels can still be read."""
    if field.type_name == WRITTEN:
        values = [_without_point(value) if isinstance(value, float) else value for value in values]
    try:
        return _texts(values).cast(field.kept_type)
    except pa.ArrowInvalid:
        return _texts(values)


def _without_point(number: float) -> str:
    """Spell a number as digits and an exponent, which mean the same under any decimal mark."""
    whole, point, rest = f"{number:.16e}".partition(".")
    digits, _, exponent = rest.partition("e")
    return f"{whole}{digits}e{int(exponent) - len(digits)}" if point else whole


def _texts(values: Sequence[Any]) -> pa.Array:
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    # An escape may spell half of a surrogate pair, which UTF-8 cannot hold.
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _records(text: Text, block: bytes, offset: int) -> Iterator[dict[str, Any]]:
    for index, line in enumerate(block.splitlines()):
        if not line.strip(_BLANK):
            continue
        try:
            record = _DECODER.decode(line.decode().removeprefix("\ufeff"))
            fault = None if isinstance(record, dict) else "it holds no object"
        except (ValueError, RecursionError) as error:
            fault = getattr(error, "msg", str(error))
        if fault:
            raise DaskclusterError(
                f"Line {text.line_at(offset) + index:,} of {text.file.name}, {line.decode()[:80]!r}, is not "
                f'a JSON record ({fault}). Put one object, such as {{"a": 1}}, on each line.'
            )
        yield record


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    # Refuses a key that is half of a surrogate pair, which no column can be called.
    "".join(record).encode()
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {max(names, key=names.count)!r} is set twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _exact_type(largest: int) -> pa.DataType:
    """Return a type that keeps whole numbers as they are, since they may be keys."""
    return pa.int64() if largest < 2**63 else pa.decimal128(38, 0) if largest < 10**37 else pa.string()


def _describe(name: str, values: list[Any]) -> Field:
    types = set(map(type, values)) - {type(None)}
    if types == {bool}:
        return Field(name, Kind.BOOLEAN, "bool", kept_type=pa.bool_())
    if types and types <= {int, float}:
        kept_type = _exact_type(max(abs(value or 0) for value in values)) if types == {int} else pa.float64()
        return Field(name, Kind.NUMBER, "double", kept_type=kept_type)
    arrays = [value for value in values if isinstance(value, list)]
    numbers = [type(element) in (int, float) for array in arrays for element in array if element is not None]
    if numbers and 2 * sum(numbers) >= len(numbers):
        return Field(name, Kind.VECTOR, "arrays of numbers", kept_type=pa.string())
    if types and types <= {dict, list}:
        return Field(name, Kind.OTHER, NESTED, kept_type=pa.string())
    if not types:
        return Field(name, Kind.EMPTY, "no values", kept_type=pa.string(), blank=True)
    cells = trimmed(_texts(values))
    field = text_field(name, cells, pc.sum(are_numerals(cells)).as_py() or 0)
    # JSON has booleans of its own, so "yes" is text.
    return Field(name, Kind.OTHER, "text", kept_type=pa.string()) if field.kind is Kind.BOOLEAN else field
