"""The layout of a CSV file, from its start: the separator, where the rows begin, and the columns.

DuckDB's sniffer finds the separator and the escape. It is not asked for the title or the header, because it
explains a ragged row by skipping every row above it, and takes a row of decimal commas for names.
"""

from __future__ import annotations

import csv
import io
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import accumulate, takewhile
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import Field, Kind
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.numerals import (
    Marks,
    are_numerals,
    doubtful_points,
    text_field,
    trimmed,
    with_written_numbers,
)
from daskcluster.io.readers.reader import TextSample
from daskcluster.io.readers.text import MAX_ROW_BYTES, Text, blank_comments

# The larger samples are for a file with long rows, or with a column that is empty at first.
SAMPLE_BYTES = (2**14, 2**18, 2**22)
_SAMPLE_ROWS = 50
SEPARATORS = ",;\t|"
# Fewer rows than this do not show the range of a column.
_ROWS_FOR_A_RANGE = 10
QUOTED = rb'"(?:[^"]++|"")*+'
_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")
# Without padding, the sniffer explains one ragged row by another separator.
_SNIFF = """
    SELECT Delimiter, Escape
    FROM sniff_csv($path, quote = '"', comment = '', null_padding = true, all_varchar = true,
                   max_line_size = $size, buffer_size = $size {separator})
"""


@dataclass(frozen=True)
class Dialect:
    """The facts that a task needs to read any stretch of a CSV file."""

    text: Text
    marks: Marks
    separator: str
    escape: str | None  #: None where a quote within quotes is doubled
    comment: str | None
    spaced: bool  #: whether spaces come between a separator and a quote
    start: int  #: the offset of the first row of values
    width: int  #: the cells in a row, with any that a trailing separator adds
    fields: tuple[Field, ...]
    doubts: Mapping[str, str]  #: columns whose point may mark thousands, each with a value


class _Grid:
    """The rows of some lines that are not blank, with each cell classed as a number, a word or missing."""

    def __init__(self, lines: list[str], separator: str, escape: str | None) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        parser = csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=separator != " ")
        parsed = [(row, parser.line_num) for row in parser if "".join(row).strip()]
        self.separator = separator
        self.rows = [row for row, _ in parsed]
        self.line_ends = [end for _, end in parsed]
        shape = max(map(len, self.rows), default=0), len(self.rows)
        cells = [row[j] if j < len(row) else "" for j in range(shape[0]) for row in self.rows]
        self._cells = trimmed(pa.array(cells, pa.string()))
        self.numbers = np.asarray(are_numerals(self._cells).fill_null(False)).reshape(shape).T
        self.words = np.asarray(self._cells.is_valid()).reshape(shape).T & ~self.numbers

    def column(self, position: int, first_row: int) -> pa.Array:
        return self._cells.slice(position * len(self.rows), len(self.rows))[first_row:]

    def count_names(self, row: int) -> int:
        """Count a row's words that stand above a column which is mostly numbers."""
        numeric = self.numbers[row + 1 :].sum(0) >= np.maximum(1, self.words[row + 1 :].sum(0))
        return int((self.words[row] & numeric).sum())

    def count_title_rows(self) -> int:
        """Count the rows above the first full one, if that holds only names and they start with no number."""
        full = int(np.argmax([_filled_width(row) for row in self.rows[:_SAMPLE_ROWS]]))
        is_header = self.count_names(full) and not self.numbers[full].any()
        return full if is_header and not self.numbers[:full, 0].any() else 0


def find_dialect(text: Text, options: ReadOptions) -> tuple[Dialect, TextSample] | None:
    """Return a file's dialect and the sample that shows it, or None for a file without a single cell."""
    for size in SAMPLE_BYTES:
        start, head, whole = text.head(size, options.skip_rows)
        if found := _dialect_from(text, options, start, head, final=whole or size == SAMPLE_BYTES[-1]):
            return found
    return None


def _dialect_from(
    text: Text, options: ReadOptions, start: int, head: bytes, final: bool
) -> tuple[Dialect, TextSample] | None:
    """Return the dialect that `head` shows. Unless it is `final`, too few rows or values give None."""
    marks, given = Marks.of(options), _given_separator(options.separator)
    head = without_comments(head, options.comment, given or SEPARATORS, None)
    lines = io.StringIO(head.decode(), newline="").readlines()
    # Excel takes a first line such as sep=; as the separator's declaration.
    if lines and (declared := re.fullmatch(r'"?sep=([^"\w\r\n])"?\s*', lines[0])):
        given, start = given or declared[1], start + len(lines.pop(0))
    seeks_header = options.skip_rows is None and options.header is not False
    n_remarks = len(list(takewhile(lambda line: line.startswith("#") or not line.strip(), lines)))
    separator, escape = _sniff(lines[n_remarks:] or lines, given, marks)
    first = _first_line(lines, n_remarks, separator, escape) if seeks_header else 0
    grid = _Grid(lines[first:], separator, escape)
    if len(grid.rows) < (1 if final else _SAMPLE_ROWS):
        return None

    top = grid.count_title_rows() if seeks_header else 0
    if given is None:
        _check_separator(grid, top, text.file.name)
    header = options.header
    if header is None:
        header = top > 0 or _starts_with_names(grid, options, text.file.name)
    body = top + header
    names = grid.rows[top] if header else []
    width = mode(map(len, grid.rows[body:] or [names]))
    fields = _describe_columns(grid, names, body, width)
    if not final and any(field.kind is Kind.EMPTY for field in fields):
        return None
    numerals = {f.name: grid.column(j, body) for j, f in enumerate(fields) if f.kind is Kind.NUMBER}
    offsets = [0, *accumulate(len(line.encode()) for line in lines)]
    dialect = Dialect(
        text,
        marks,
        separator,
        escape,
        options.comment,
        spaced=any(f'{separator} "' in line for line in lines),
        start=start + offsets[first + (grid.line_ends[top] if header else 0)],
        width=max(width, len(fields)) if body < len(grid.rows) else 0,
        fields=with_written_numbers(fields, numerals, Marks.of(options)),
        doubts=doubtful_points(numerals, options),
    )
    skips_rows = not header and _is_row(text.last_skipped(options.skip_rows).decode(), dialect)
    return dialect, TextSample(separator, numerals, skips_rows)


def _first_line(lines: list[str], n_remarks: int, separator: str, escape: str | None) -> int:
    """Return the line at which the table starts, given how many leading ones are blank or start with #."""
    marked = [index for index in range(n_remarks) if lines[index].strip()]
    if not marked or not (below := _Grid(lines[n_remarks:], separator, escape)).rows:
        return 0
    if below.count_names(0) or lines[marked[-1]].count(separator) + 1 != len(below.rows[0]):
        return n_remarks
    # A last remark as wide as the table is the header, as NumPy writes it, or else they are all rows.
    return marked[-1] if _Grid(lines[marked[-1] :], separator, escape).count_names(0) else 0


def _given_separator(separator: str | None) -> str | None:
    # A tab is hard to type in a shell.
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is None or (
        isinstance(separator, str) and re.fullmatch(r"[\x01-\t\x1c-!#-/:-@[-`{-~]", separator)
    ):
        return separator
    raise DaskclusterError(
        f"`separator` is {separator!r}. It must be one ASCII mark other than a quote, such as ';', or 'tab'."
    )


def _sniff(lines: list[str], separator: str | None, marks: Marks) -> tuple[str, str | None]:
    """Return the separator and the escape of quotes."""
    filled = [line.rstrip("\r\n") for line in lines if line.strip()][:_SAMPLE_ROWS]
    # An excerpt that ends within quotes would mislead the sniffer.
    quotes = np.cumsum([line.count('"') for line in filled])
    filled = filled[: 1 + max(np.flatnonzero(quotes % 2 == 0), default=len(filled))]
    if separator is None and "," in (marks.decimal, marks.thousands):
        # The sniffer would split numbers at their commas, and it gives a single column the comma too.
        filled = [re.sub(r"(?<!\w)\d+(,\d+)+", "0", line) for line in filled]
        separator = None if any(re.search(r"[,\t|]", line) for line in filled) else ";"
    # Only the punctuation matters, so with words and numbers masked a folder's files share one answer.
    excerpt = "".join(re.sub(r"[\w.+-]+", "0", line) + "\n" for line in filled)
    # The sniffer prefers the mark that gives most cells, so one that some lines lack is hidden from it.
    sparse = [mark for mark in SEPARATORS if not all(mark in line for line in filled)]
    if separator is None and len(sparse) < len(SEPARATORS):
        excerpt = excerpt.translate(dict.fromkeys(map(ord, sparse)))
    found, escape = _ask_duckdb(excerpt, separator)
    return separator or found, escape if escape == "\\" and '\\"' in excerpt else None


@lru_cache(maxsize=16)
def _ask_duckdb(excerpt: str, separator: str | None) -> tuple[str, str]:
    import duckdb

    with tempfile.TemporaryDirectory() as folder, _database().cursor() as cursor:
        path = Path(folder, "excerpt.csv")
        given: dict[str, Any] = {"path": str(path), "size": 2 * path.write_bytes(excerpt.encode()) + 1024}
        given |= {"separator": separator} if separator else {}
        try:
            query = _SNIFF.format(separator=", delim = $separator" if separator else "")
            return cursor.execute(query, given).fetchall()[0]
        except duckdb.InvalidInputException:
            # The sniffer gives up on an empty sample or a misplaced quote. The parser names a bad row.
            return ",", ""


@cache
def _database() -> Any:
    """Return one DuckDB database for the process, since starting it takes longer than sniffing a file."""
    import duckdb

    return duckdb.connect(
        config={"threads": 1, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def _check_separator(grid: _Grid, top: int, origin: str) -> None:
    """Refuse a separator that the sniffer found, if the rows seem to be divided by another mark."""
    rows = [grid.separator.join(row) for row in grid.rows[top:][:_SAMPLE_ROWS]]
    rival = any(all(mark in row for row in rows) for mark in ";\t" if mark != grid.separator)
    undivided = grid.words.shape[1] == 1 and len(rows) > 1 and grid.words[1:].all()
    if rival or (undivided and all(re.search(r"\d.*[\s,;:|].*\d", row) for row in rows[1:])):
        raise DaskclusterError(
            f"The separator of {origin} is unclear: it may not be {grid.separator!r} in {rows[-1][:80]!r}. "
            "Set `separator` to the mark between its values, and `decimal` if its numbers have commas."
        )


def _starts_with_names(grid: _Grid, options: ReadOptions, origin: str) -> bool:
    """Return whether the first row is a header, or raise an error if it could be read either way."""
    first = [cell.strip() for cell in grid.rows[0]]
    filled = list(filter(None, first))
    shown = f"The first row of {origin}, {grid.separator.join(first)[:80]!r},"
    known = options.precedent.numeric if options.precedent else frozenset()
    if known and known <= set(first):
        return True
    if not grid.numbers[0].any():
        header = grid.count_names(0) > 0 or grid.words[0].sum() == len(filled)
        short = _filled_width(first) < mode(map(_filled_width, grid.rows[1:] or [first]))
        if header and short and options.skip_rows is None:
            raise DaskclusterError(
                f"{shown} names only some of the columns. If it is a title or a remark, set `skip_rows` or "
                "`comment`. Otherwise set `header` to true, and check `separator` and `decimal`."
            )
        return header
    # One word among numbers may be a stray value, but several are names.
    if grid.count_names(0) > 1:
        return True
    # A model that knows its columns by their made-up names was fitted on files without a header.
    if known and known <= {f"column{j}" for j in range(len(first))}:
        return False
    columns = [grid.column(position, 0) for position in np.flatnonzero(grid.numbers[0]).tolist()]
    whole = np.array([pc.utf8_is_digit(cells).fill_null(False) for cells in columns]).T
    above_fractions = len(whole) > 1 and whole[0].all() and not whole[1:].any()
    # pandas numbers the columns of a frame that has no names.
    numbered = filled == list(map(str, range(len(filled))))
    if numbered and (above_fractions or not first[0]):
        return True
    if numbered and (len(filled) > 2 or filled == first):
        raise DaskclusterError(
            f"{shown} may hold values, or the names that pandas gives to unnamed columns. Set `header` to "
            "true if pandas wrote the file with its header, and otherwise to false."
        )
    if grid.count_names(0) or _may_be_names(columns, above_fractions):
        raise DaskclusterError(f"{shown} may hold names or values. Set `header` to true or false.")
    return False


def _may_be_names(columns: list[pa.Array], above_fractions: bool) -> bool:
    """Return whether the columns' first numbers are in order, and unlike the values below them."""
    values = np.array([_rough_numbers(cells) for cells in columns]).T
    first, below, steps = values[0], values[1:], np.diff(values[0])
    if not len(below) or not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    margin = 0 if len(below) >= _ROWS_FOR_A_RANGE else 10 * np.fmax(abs(low), abs(high))
    return above_fractions or ((first < low - margin) | (first > high + margin)).all()


def _rough_numbers(cells: pa.Array) -> np.ndarray:
    """Return the number with which each cell starts, with either decimal mark, or else NaN."""
    digits = pc.extract_regex(pc.replace_substring(cells, ",", "."), r"^(?P<n>-?\d*\.?\d+(?:[eE][-+]?\d+)?)")
    return np.asarray(pc.struct_field(digits, "n").cast(pa.float64()))


def _describe_columns(grid: _Grid, names: list[str], body: int, width: int) -> list[Field]:
    # Cells beyond the header's are no columns. The parser accepts them only while they are empty.
    count = max(_filled_width(names), min(len(names), width)) if names else width
    fields: list[Field] = []
    for position in range(count):
        name = names[position].strip() if names else ""
        n_numerals = int(grid.numbers[body:, position].sum())
        field = text_field(name or f"column{position}", grid.column(position, body), n_numerals)
        # pandas and R leave the header's first cell empty above a saved index.
        if names and (position == 0 or fields[-1].role) and _INDEX_NAME.fullmatch(name):
            field = replace(field, role="stored index")
        fields.append(field)
    trailing_separator = count > _filled_width(names) > 0 and fields[-1].kind is Kind.EMPTY
    return fields[:-1] if trailing_separator else fields


def _is_row(line: str, dialect: Dialect) -> bool:
    """Return whether a line has a cell for each column, and no word in a numeric one."""
    words = _Grid([line], dialect.separator, dialect.escape).words.ravel()
    numeric = [position for position, field in enumerate(dialect.fields) if field.kind is Kind.NUMBER]
    return len(words) >= len(dialect.fields) and not words[numeric].any()


def _filled_width(row: list[str]) -> int:
    """Count a row's cells up to the last that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def without_comments(block: bytes, comment: str | None, separators: str, escape: str | None) -> bytes:
    """Blank the comments of a block that starts outside quotes, sparing the lines of quoted cells."""
    cell = rb'"(?:[^"\\]++|\\[\s\S]|"")*+' if escape else QUOTED
    # Carriage returns make empty lines, which parsers skip, and leave the lines' numbers as they are.
    return blank_comments(
        block, comment, b"\r", rb'(?<![^%b\r\n]) *%b"?' % (re.escape(separators.encode()), cell)
    )
