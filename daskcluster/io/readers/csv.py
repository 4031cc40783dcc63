"""The CSV reader. Arrow parses the file, a block at a time, in the dialect that was found for it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import table_of
from daskcluster.io.columns import Kind
from daskcluster.io.files.listing import File
from daskcluster.io.options import TEXT_OPTIONS, ReadOptions
from daskcluster.io.readers import csv_likeness
from daskcluster.io.readers.csv_dialect import QUOTED, Dialect, find_dialect, without_comments
from daskcluster.io.readers.numerals import refuse_doubts, truth_values
from daskcluster.io.readers.reader import Decoded, Layout, Reader, Segment
from daskcluster.io.readers.text import BLOCK_BYTES, MAX_ROW_BYTES, Text, blank_comments, slices, small_bodies
from daskcluster.model.levels import NULL_WORDS

_TAIL_BYTES = 2**16
_TOTAL = re.compile(rb"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class CsvReader(Reader):
    """A reader that accepts a block only if it ends outside quotes, since a cell may hold line ends."""

    name = "CSV"
    options = TEXT_OPTIONS

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        text = Text.of(file, options.encoding)
        if (found := find_dialect(text, options)) is None:
            return Layout((), groups=())
        dialect, sample = found
        divisible = text.divisible and not dialect.escape
        groups = None if dialect.width else ()
        return Layout(dialect.fields, groups, dialect=dialect, divisible=divisible, sample=sample)

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        dialect: Dialect = segment.dialect
        refuse_doubts(dialect.doubts, numeric, segment.file.name)
        start, stop = dialect.text.bounds(dialect.start, segment.span, partial(_starts_row, dialect))
        parser = _Parser(dialect, list(dict.fromkeys(numeric)), keep)
        pending, tail, tried = b"", b"", 0
        for block in dialect.text.blocks(start, stop, BLOCK_BYTES):
            pending += block
            tail = (tail + block[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            # Waiting until it has doubled keeps the time linear when a quote stays open.
            if len(pending) < 2 * tried:
                continue
            if (tables := parser.parse(pending, start)) is not None:
                yield from slices(*tables, max_rows)
                start, pending = start + len(pending), b""
            elif len(pending) > MAX_ROW_BYTES:
                break
            tried = len(pending)
        if pending:
            if (tables := parser.parse(pending, start)) is None:
                raise DaskclusterError(
                    f"{segment.file.name} has a quote, on line {dialect.text.line_at(start):,} or later, "
                    "that is not closed. Close it. If a quoted cell really has thousands of lines, compress "
                    "the file, so that one task reads all of it."
                )
            yield from slices(*tables, max_rows)
        if stop is None or stop >= segment.file.stamp.size:
            _refuse_totals(dialect, blank_comments(tail, dialect.comment))

    def shared_layouts(
        self, files: Sequence[File], options: ReadOptions, inspect: Callable[[File], Layout]
    ) -> Mapping[int, Layout]:
        return csv_likeness.shared_layouts(files, options, inspect)

    def kinship(self, segment: Segment) -> object:
        dialect: Dialect = segment.dialect
        if dialect.doubts or dialect.comment or not segment.is_whole:
            return object()
        columns = [(field.name, field.kind is Kind.BOOLEAN) for field in dialect.fields]
        return columns, dialect.width, dialect.marks, dialect.separator, dialect.escape, dialect.spaced

    def read_joined(
        self, segments: Sequence[Segment], numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Decoded | None:
        """Parse the files as one block. A quote that runs on into the next file shows in the row count."""
        dialects: list[Dialect] = [segment.dialect for segment in segments]
        if bodies := small_bodies([(dialect.text, dialect.start) for dialect in dialects]):
            for dialect, body in zip(dialects, bodies, strict=True):
                _refuse_totals(dialect, body)
            tables = _Parser(dialects[0], list(dict.fromkeys(numeric)), keep).parse(b"".join(bodies), 0)
            lengths = [body.count(b"\n") for body in bodies]
            if tables and len(tables[0]) == sum(lengths):
                return Decoded(*tables, lengths)
        # A compressed file may hold any amount, so it is only ever streamed.
        plain = all(dialect.text.divisible for dialect in dialects)
        return Reader.read_joined(self, segments, numeric, keep, max_rows) if plain else None


def _refuse_totals(dialect: Dialect, tail: bytes) -> None:
    """Refuse a last row of sums, which would pass for an outlier. A label that recurs is a category."""
    above, _, last = tail.rstrip(b" \t\r\n" + dialect.separator.encode()).rpartition(b"\n")
    label = last.lstrip(dialect.separator.encode()).partition(dialect.separator.encode())[0].strip(b' "')
    if above and _TOTAL.fullmatch(label) and label not in above:
        raise DaskclusterError(
            f"The last row of {dialect.text.file.name}, {last.decode()[:80]!r}, holds totals, which would be "
            "clustered with the other rows. Delete it, or change its label if it is an ordinary row."
        )


def _starts_row(dialect: Dialect, window: bytes) -> bool:
    """Whether, read from here, every quote opens at the start of a cell and closes at its end."""
    edge = re.escape(dialect.separator.encode()) + rb"\r\n "
    cell = rb'(?<![^%b])%b(?:"(?![^%b])|\Z)' % (edge, QUOTED, edge)
    if dialect.comment is None:
        return re.fullmatch(rb'(?:[^"]++|%b)*+' % cell, window) is not None
    # What looks like a comment in the first line may be the end of a quoted cell.
    mark = re.escape(dialect.comment.encode())
    rows = rb'(?!%b)(?:[\r\n](?:%b[^\r\n]*+)?|[^"\r\n]++|%b)*+' % (mark, mark, cell)
    return re.fullmatch(rows, window) is not None


class _Parser:
    """A parser of blocks of lines into the wanted columns, which Arrow knows by position."""

    def __init__(self, dialect: Dialect, numeric: Sequence[str], keep: Sequence[str]) -> None:
        self._dialect = dialect
        self._cells = [str(position) for position in range(dialect.width)]
        cells = {field.name: cell for field, cell in zip(dialect.fields, self._cells, strict=False)}
        self._numeric = {name: cells[name] for name in numeric}
        self._keep = {name: cells[name] for name in keep}
        self._spare = self._cells[len(dialect.fields) :]
        self._booleans = {field.name for field in dialect.fields if field.kind is Kind.BOOLEAN}
        # A row too wide to be a real one. The parser meets it alone only if no quote was left open.
        self._sentinel = dialect.separator * (dialect.width + 1) + "end"
        self._plain = bool(numeric) and not set(numeric) & {*keep, *self._booleans}

    def parse(self, block: bytes, offset: int) -> tuple[pa.Table, pa.Table] | None:
        """Return the numeric and the kept columns, or None if the block ends within quotes."""
        dialect = self._dialect
        block = without_comments(block, dialect.comment, dialect.separator, dialect.escape)
        parsed = self._plain and self._parse_plain(block, offset)
        if not (parsed := parsed or self._parse_loose(block, offset)):
            return None
        table, numbers = parsed
        kept = {name: pc.if_else(pc.equal(table[at], ""), None, table[at]) for name, at in self._keep.items()}
        return numbers, table_of(len(table), kept)

    def _parse_loose(self, block: bytes, offset: int) -> tuple[pa.Table, pa.Table] | None:
        """Return the cells as text, without blank rows, and the numbers that they spell."""
        table = self._split(block, offset, dict.fromkeys(self._cells, pa.string()))
        if table is None:
            return None
        filled = {cell: pc.not_equal(pc.utf8_trim_whitespace(table[cell]), "") for cell in self._cells}
        for cell in self._spare:
            if len(extra := table[cell].filter(filled[cell])):
                raise self._ragged(f"a row has {extra[0].as_py()[:80]!r} beyond the header's last column")
        rows = reduce(pc.or_, filled.values())
        if table.num_columns == 1:
            # Arrow has skipped the empty lines, so an empty cell is the "" by which pandas writes NaN here.
            rows = pc.or_(rows, pc.equal(table[0], ""))
        table = table.filter(rows)
        numbers = {}
        for name, cell in self._numeric.items():
            text = truth_values(table[cell]) if name in self._booleans else table[cell]
            numbers[name] = self._dialect.marks.to_numbers(text, name, self._dialect.text.file.name)
        return table, table_of(len(table), numbers)

    def _parse_plain(self, block: bytes, offset: int) -> tuple[pa.Table, pa.Table] | None:
        """Let Arrow convert the numbers as it parses, which is several times faster, if it can."""
        types = dict.fromkeys(self._numeric.values(), pa.float64())
        types |= dict.fromkeys(self._keep.values(), pa.string()) | dict.fromkeys(self._spare, pa.null())
        with suppress(pa.ArrowInvalid):
            if (table := self._split(block, offset, types)) is not None:
                numbers = table.select(list(self._numeric.values())).rename_columns(list(self._numeric))
                # Only its other cells can tell whether a row without numbers is blank.
                gaps = all(column.null_count for column in numbers.itercolumns())
                if not (gaps and pc.any(reduce(pc.and_, map(pc.is_null, numbers.columns))).as_py()):
                    return table, numbers
        return None

    def _split(self, block: bytes, offset: int, types: Mapping[str, pa.DataType]) -> pa.Table | None:
        dialect, content = self._dialect, block
        quoted = b'"' in block
        if quoted and dialect.spaced and not dialect.escape:
            opening = rb"(?<![^%b\r\n]) *" % re.escape(dialect.separator.encode())
            content = re.sub(rb'%b(%b"?)' % (opening, QUOTED), rb"\1", content)
        if quoted:
            content += f"\n{self._sentinel}".encode()
        closed = not quoted
        ragged: list[pyarrow.csv.InvalidRow] = []

        def irregular(row: pyarrow.csv.InvalidRow) -> str:
            nonlocal closed
            if row.text == self._sentinel:
                closed = True
            elif row.text.strip(dialect.separator + " \t\x1a") and not ragged:
                ragged.append(row)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=self._cells, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                escape_char=dialect.escape or False,
                newlines_in_values=quoted,
                invalid_row_handler=irregular,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=NULL_WORDS,
                decimal_point=dialect.marks.decimal,
                check_utf8=False,
            ),
        )
        if closed and ragged:
            row = ragged[0]
            found = re.search(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(row.text.encode()), block)
            where = f"line {dialect.text.line_at(offset + found.start()):,}" if found else "a row"
            raise self._ragged(
                f"{where}, {row.text[:80]!r}, has {row.actual_columns} cells, not {row.expected_columns}"
            )
        return table if closed else None

    def _ragged(self, fault: str) -> DaskclusterError:
        return DaskclusterError(
            f"{self._dialect.text.file.name} is not readable as CSV: {fault}. Give every row the same number "
            f"of cells, or set `separator` if it is not {self._dialect.separator!r}, and `decimal` if "
            "numbers have commas. `skip_rows` and `comment` leave out lines that are no rows."
        )
