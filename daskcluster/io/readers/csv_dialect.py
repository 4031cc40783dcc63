"""What the start of a CSV file tells about the rest: where its rows start, and its columns."""

from __future__ import annotations

import csv
import io
import re
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import accumulate, chain, takewhile
from pathlib import Path
from statistics import mode

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import Field, Kind
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.numerals import Marks, are_numerals, describe, doubtful_points, trimmed
from daskcluster.io.readers.reader import TextSample
from daskcluster.io.readers.text import MAX_ROW_BYTES, Text, blank_comments

# The larger samples are for a file with long rows, or with a column that is empty at first.
_SAMPLE_BYTES = (2**14, 2**18, 2**22)
QUOTED = rb'"(?:[^"]++|"")*+'
_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")
SAMPLE_ROWS = 50
# Fewer rows than this cannot show that the first is unlike the rest.
_TELLING_ROWS = 10
_TELLING_COLUMNS = 32
_SNIFFED_ROWS = 50
# Without padding, the sniffer explains one ragged row by skipping all above it or by another separator.
_SNIFF = """
    SELECT Delimiter, Escape
    FROM sniff_csv($path, quote = '"', skip = 0, comment = '', null_padding = true, all_varchar = true,
                   max_line_size = $size, buffer_size = $size)
"""
_ASKING = threading.Lock()


@dataclass(frozen=True)
class Dialect:
    """All that a task needs to read any stretch of a file."""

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


def find_dialect(text: Text, options: ReadOptions) -> tuple[Dialect, TextSample] | None:
    """Return a file's dialect and the sample that shows it, or None for a file without a single cell."""
    marks, separator = Marks.of(options), chosen_separator(options.separator)
    for size in _SAMPLE_BYTES:
        start, head, whole = text.head(size, options.skip_rows)
        head = without_comments(head, options.comment, separator or ",;\t|", None)
        lines = io.StringIO(head.decode(), newline="").readlines()
        # Excel takes a first line such as sep=; as the separator's declaration.
        if lines and (declared := re.fullmatch(r'"?sep=([^"\w\r\n])"?\s*', lines[0])):
            separator, start = separator or declared[1], start + len(lines.pop(0))
        if options.comment is None and options.skip_rows is None and options.header is not False:
            count = _count_comments(lines, separator, marks)
            start, lines = start + len("".join(lines[:count]).encode()), lines[count:]
        sample = sniff(lines, separator, marks)
        found = sample.separator
        last = whole or size == _SAMPLE_BYTES[-1]
        if not last and len(sample.rows) < SAMPLE_ROWS:
            continue
        if not sample.rows:
            break
        top, header = sample.find_header(options.header, titled=options.skip_rows is None)
        body = top + header
        names = sample.rows[top] if header else []
        usual = mode(map(len, sample.rows[body:] or [names]))
        fields, columns = _describe_columns(sample, names, body, usual)
        if last or all(field.kind is not Kind.EMPTY for field in fields):
            doubts = {} if options.decimal or options.thousands else doubtful_points(columns)
            _check_separator(text, found, fields, columns)
            # A model that knows the columns by their made-up names was fitted on files without a header.
            known = options.precedent and not options.precedent.numeric.isdisjoint(f.name for f in fields)
            if not (header or known) and options.header is None and sample.names_an_axis(0) is None:
                raise DaskclusterError(
                    f"The first row of {text.file.name}, {found.join(sample.rows[0])[:80]!r}, may hold names "
                    "or values. Set `header` to true or false."
                )
            dialect = Dialect(
                text,
                marks,
                found,
                sample.escape,
                options.comment,
                spaced=any(f'{found} "' in line for line in lines),
                start=start + (sample.ends[top] if header else 0),
                width=max(usual, len(fields)) if body < len(sample.rows) else 0,
                fields=tuple(fields),
                doubts={fields[position].name: value for position, value in doubts.items()},
            )
            numerals = {
                f.name: cells for f, cells in zip(fields, columns, strict=True) if f.kind is Kind.NUMBER
            }
            skips_rows = not header and _is_row(text.last_skipped(options.skip_rows).decode(), dialect)
            return dialect, TextSample(found, numerals, skips_rows)
    return None


def _is_row(line: str, dialect: Dialect) -> bool:
    """Return whether a line has a cell for each column, and no word in a numeric one."""
    if not line or not (sample := Sample([line], dialect.separator, dialect.escape)).rows:
        return False
    numeric = (sample.column(j, 0) for j, field in enumerate(dialect.fields) if field.kind is Kind.NUMBER)
    return len(sample.rows[0]) >= len(dialect.fields) and all(n or cells.null_count for cells, n in numeric)


def without_comments(block: bytes, comment: str | None, separators: str, escape: str | None) -> bytes:
    """Blank the comments of a block that starts outside quotes. A line within a quoted cell is none."""
    cell = rb'"(?:[^"\\]++|\\[\s\S]|"")*+' if escape else QUOTED
    # Carriage returns make empty lines, which parsers skip, and leave the lines' numbers as they are.
    return blank_comments(
        block, comment, b"\r", rb'(?<![^%b\r\n]) *%b"?' % (re.escape(separators.encode()), cell)
    )


def _count_comments(lines: list[str], separator: str | None, marks: Marks) -> int:
    """The first lines that start with #, if a header follows. The last of them may itself be the header."""
    leading = list(takewhile(lambda line: line.startswith("#") or not line.strip(), lines))
    marked = [index for index, line in enumerate(leading) if line.strip()]
    for count in (len(leading), marked[-1]) if marked else ():
        if not (sample := sniff(lines[count:], separator, marks)).rows:
            continue
        # A line as wide as the table is a likelier header than a row of numbers is.
        as_wide = lines[marked[-1]].count(sample.separator) + 1 == len(sample.rows[0])
        if sample.names_columns(0) or (not as_wide and sample.names_an_axis(0)):
            return count
    return 0


def _describe_columns(
    sample: Sample, names: list[str], body: int, usual: int
) -> tuple[list[Field], list[pa.Array]]:
    # Cells beyond the header's are no columns. The parser accepts them only while they are empty.
    count = max(reach(names), min(len(names), usual)) if names else usual
    fields: list[Field] = []
    columns = []
    for position in range(count):
        name = names[position].strip() if names else ""
        cells, n_numerals = sample.column(position, body)
        field = describe(name or f"column{position}", cells, n_numerals)
        # pandas and R leave the header's first cell empty above a saved index.
        if names and (position == 0 or fields[-1].role) and _INDEX_NAME.fullmatch(name):
            field = replace(field, role="stored index")
        fields.append(field)
        columns.append(cells)
    if count > reach(names) > 0 and fields[-1].kind is Kind.EMPTY:
        return fields[:-1], columns[:-1]
    return fields, columns


def _check_separator(text: Text, found: str, fields: list[Field], columns: list[pa.Array]) -> None:
    """Refuse a single column of text in which each cell is a row of numbers."""
    if len(fields) == 1 and fields[0].kind is Kind.OTHER:
        cells = columns[0].drop_null()
        if pc.all(pc.match_substring_regex(cells, r"\d.*[\s,;:|].*\d")).as_py():
            raise DaskclusterError(
                f"{text.file.name} has one column of text, such as {cells[0].as_py()[:80]!r}, when it is "
                f"split at {found!r}. Set `separator` to the mark between its values."
            )


class Sample:
    """The first rows that are not blank, as a grid of trimmed cells."""

    def __init__(self, lines: list[str], separator: str, escape: str | None) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        parser = csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=separator != " ")
        offsets = [0, *accumulate(len(line.encode()) for line in lines)]
        parsed = [(row, offsets[parser.line_num]) for row in parser if "".join(row).strip()]
        self.separator, self.escape = separator, escape
        self.rows = [row for row, _ in parsed]
        self.ends = [end for _, end in parsed]
        self._lengths = np.array([len(row) for row in self.rows], np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._cells = trimmed(pa.array(list(chain.from_iterable(self.rows)), pa.string()))
        self._numerals = are_numerals(self._cells).fill_null(False).to_numpy(zero_copy_only=False)
        self._words = self._cells.is_valid().to_numpy(zero_copy_only=False) & ~self._numerals

    @property
    def plausibility(self) -> tuple[bool, int]:
        """Whether there are numbers and the first row spans them, then the characters in those numbers."""
        length = pc.sum(pc.utf8_length(self._cells.filter(self._numerals))).as_py()
        if not length:
            return False, 0
        usual = mode(map(reach, self.rows))
        return len(self.rows[self.find_header()[0]]) >= usual, length

    def column(self, position: int, first_row: int) -> tuple[pa.Array, int]:
        """A column's cells from a row on, and the count of numbers among them."""
        places = self._places(position, first_row)
        return self._cells.take(places), int(self._numerals[places].sum())

    def _places(self, position: int, first_row: int) -> np.ndarray:
        return self._starts[first_row:][self._lengths[first_row:] > position] + position

    def find_header(self, header: bool | None = None, titled: bool = True) -> tuple[int, bool]:
        """The table's first row, and whether it holds names.

        Rows above it are a title only if they start with a word, stop short of the last column, and are
        followed by names alone. So a row of values is never skipped.
        """
        reaches = [reach(row) for row in self.rows[:SAMPLE_ROWS]]
        full = reaches.index(max(reaches))
        titled = titled and header is not False and not self._numerals[self._starts[:full]].any()
        if titled and full and (self.names_columns(full) or self.names_an_axis(full)):
            return full, True
        if header is not None:
            return 0, header
        words, numbers = self._above_numbers(0)
        named = words or (not numbers and (self._words[: self._lengths[0]].all() or len(self.rows) == 1))
        return 0, bool(named or self._has_numbered_columns() or self.names_an_axis(0))

    def names_columns(self, row: int) -> bool:
        """Whether a row has words above numeric columns, and no numbers."""
        words, numbers = self._above_numbers(row)
        return bool(words) and not numbers

    def names_an_axis(self, row: int) -> bool | None:
        """Whether a row's numbers are names, such as wavelengths or doses, or None if they may be.

        They must rise or fall throughout. The signs are a label beside them, even steps, whole numbers above
        fractions, and a place far outside the values below.
        """
        own = slice(self._starts[row], self._starts[row] + self._lengths[row])
        positions = np.flatnonzero(self._numerals[own])[:_TELLING_COLUMNS]
        rows = [cells for cells in self.rows[row : row + 200] if len(cells) == self._lengths[row]]
        if len(positions) < 2 or len(rows) < 2:
            return False
        texts = [cells[position].strip().replace(",", ".") for cells in rows for position in positions]
        values = pd.to_numeric(np.array(texts, object), errors="coerce").reshape(len(rows), -1).astype(float)
        values[np.isinf(values)] = np.nan
        first, below, steps = values[0], values[1:], np.diff(values[0])
        if not ((steps > 0).all() or (steps < 0).all()):
            return False
        many, labelled = len(below) >= _TELLING_ROWS, self._words[own].any()
        plain = np.array(["." not in text and text != "" for text in texts]).reshape(values.shape)
        whole = plain[0].all() and plain[1:].mean() <= 0.1
        low, high = np.fmin.reduce(below), np.fmax.reduce(below)
        outside = many and ((first < 2 * low - high) | (first > 2 * high - low)).all()
        even = len(steps) > 1 and np.allclose(steps, steps[0], atol=0)
        signs = sum(map(bool, (labelled, even, whole, outside)))
        if many and signs >= 3:
            return True
        return None if (whole or outside) and signs >= (2 if many else 3) else False

    def _above_numbers(self, row: int) -> tuple[int, int]:
        """A row's words that stand above numeric columns, and its numbers."""
        words = numbers = 0
        for position in range(self._lengths[row]):
            below, place = self._places(position, row + 1), self._starts[row] + position
            numbers += self._numerals[place]
            if self._words[place]:
                words += self._numerals[below].sum() >= max(1, self._words[below].sum())
        return int(words), int(numbers)

    def _has_numbered_columns(self) -> bool:
        """Names such as pandas' 0, 1, 2, or years: a run of whole numbers above rows that are unlike it."""
        first = [cell.strip() for cell in self.rows[0]]
        places = [position for position in range(len(first)) if self._numerals[position]]
        if not places or not all(re.fullmatch(r"[0-9]{1,4}", first[position]) for position in places):
            return False
        run = [int(first[position]) for position in places]
        if run != list(range(run[0], run[0] + len(run))) or (len(run) == 1 and run[0]):
            return False
        if not first[0] and not run[0]:
            return True
        below = self._cells.take(np.concatenate([self._places(position, 1) for position in places]))
        if len(run) > 1 and run[0] >= 1800:
            return not pc.any(pc.match_substring_regex(below, r"^(18|19|20)\d\d$")).as_py()
        return not run[0] and pc.any(pc.match_substring_regex(below, r"^[-+]?\d+$")).as_py() is False


def reach(row: list[str]) -> int:
    """The cells up to the last that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def chosen_separator(separator: str | None) -> str | None:
    # A tab is hard to type in a shell.
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is None or (
        isinstance(separator, str) and re.fullmatch(r"[\x01-\t\x1c-!#-/:-@[-`{-~]", separator)
    ):
        return separator
    raise DaskclusterError(
        f"`separator` is {separator!r}. It must be one ASCII mark other than a quote, such as ';', or 'tab'."
    )


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Starting a database takes longer than sniffing a file."""
    return duckdb.connect(
        config={"threads": 1, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def sniff(lines: list[str], separator: str | None, marks: Marks) -> Sample:
    """The lines, split by the separator and the escape that DuckDB finds.

    A title, or the decimal commas of a file with semicolons, can mislead it. So where another separator is
    possible it is asked again without those, and the most plausible answer wins.
    """
    first = [line.rstrip("\r\n") + "\n" for line in lines if line.strip()][:_SNIFFED_ROWS]
    excerpt, lower_half = "".join(first), "".join(first[len(first) // 2 :])
    found, escape = _ask_duckdb(excerpt)
    if separator:
        return Sample(lines, separator, escape)
    candidates = [found]
    if any(mark in excerpt for mark in ",;\t|" if mark != found):
        candidates += [_ask_duckdb(part)[0] for part in (lower_half, lower_half.replace(",", "."))]
    # A single column has no separator, and its commas belong to its numbers.
    if "," in (marks.decimal, marks.thousands) and re.match(r"([^,\n]*|[-+\d., ]+)\n", excerpt):
        candidates.append(";")
    if len(set(candidates)) > 1:
        found = max(candidates, key=lambda candidate: Sample(first, candidate, escape).plausibility)
    return Sample(lines, found, escape)


def _ask_duckdb(excerpt: str) -> tuple[str, str | None]:
    """Only the marks between words and numbers matter, so the files of a folder mostly share one answer."""
    outline = re.sub(r"[\w.+-]+", "0", excerpt)
    with _ASKING:
        return _sniff_outline(outline)


@lru_cache(maxsize=16)
def _sniff_outline(excerpt: str) -> tuple[str, str | None]:
    content = excerpt.encode()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "excerpt.csv")
        path.write_bytes(content)
        try:
            query = _database().execute(_SNIFF, {"path": str(path), "size": 2 * len(content) + 1024})
            separator, escape = query.fetchall()[0]
        except duckdb.InvalidInputException:
            # The sniffer gives up on a quote that is cut off or misplaced. The parser names such a row.
            return _sniff_outline(excerpt.replace('"', "")) if '"' in excerpt else (",", None)
    return separator, escape if escape == "\\" and '\\"' in excerpt else None
