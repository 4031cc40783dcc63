"""What the start of a CSV file tells about the rest: where its rows start, and its columns."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import Field, Kind
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.csv_sample import SAMPLE_ROWS, Sample, reach
from daskcluster.io.readers.csv_separator import chosen_separator, sniff
from daskcluster.io.readers.numerals import Marks, describe, doubtful_points
from daskcluster.io.readers.reader import TextSample
from daskcluster.io.readers.text import Text, blank_comments

# The larger samples are for a file with long rows, or with a column that is empty at first.
_SAMPLE_BYTES = (2**14, 2**18, 2**22)
QUOTED = rb'"(?:[^"]++|"")*+'
_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")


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
