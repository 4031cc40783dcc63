"""Finding the small CSV files that have one layout, so that only one of them need be inspected.

Inspecting a file takes dozens of calls to Arrow, however few its cells. Here the cells of many files with one
header are classed together, and each file gets a signature of all the facts that its inspection would go by.
A file that is in any way irregular gets none, and is left to be inspected alone.
"""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import File, for_each_file
from daskcluster.io.options import MARKS, ReadOptions
from daskcluster.io.readers.csv_dialect import SAMPLE_BYTES, SEPARATORS, Dialect
from daskcluster.io.readers.numerals import are_numerals, column_signs, trimmed
from daskcluster.io.readers.reader import Layout
from daskcluster.io.readers.text import Text

# This many files' text is in memory at once.
_FILES_AT_ONCE = 1024
# Fewer files with one header cost less to inspect one by one.
_LEAST_FILES = 4
#: A file's place among all, its text, the offset of its first row of values, and those rows.
_Member = tuple[int, Text, int, bytes]


def shared_layouts(
    files: Sequence[File], options: ReadOptions, inspect: Callable[[File], Layout]
) -> dict[int, Layout]:
    """Return the layouts of those files that are like others, by their places in `files`."""
    small = [place for place, file in enumerate(files) if file.stamp.size < SAMPLE_BYTES[0]]
    layouts: dict[int, Layout] = {}
    if len(small) < _LEAST_FILES or (options.header is False and options.skip_rows):
        return layouts
    for first in range(0, len(small), _FILES_AT_ONCE):
        places = small[first : first + _FILES_AT_ONCE]
        by_header: dict[bytes, list[_Member]] = defaultdict(list)
        texts = for_each_file(partial(_whole_text, options), [files[place] for place in places])
        for place, found in zip(places, texts, strict=True):
            if found:
                text, start, lines = found
                end = 0 if options.header is False else lines.find(b"\n") + 1
                by_header[lines[:end]].append((place, text, start + end, lines[end:]))
        for header, members in by_header.items():
            # The files are inspected again in their order, so that the first at fault is the one named.
            with suppress(DaskclusterError, csv.Error):
                if len(members) >= _LEAST_FILES and (header or options.header is False):
                    layouts |= _layouts_under(header.decode(), members, options, inspect)
    return layouts


def _whole_text(options: ReadOptions, file: File) -> tuple[Text, int, bytes] | None:
    with suppress(DaskclusterError), file.reading():
        text = Text.of(file, options.encoding)
        start, lines, whole = text.head(SAMPLE_BYTES[0], options.skip_rows)
        return (text, start, lines) if whole else None
    return None


def _layouts_under(
    header: str, members: Sequence[_Member], options: ReadOptions, inspect: Callable[[File], Layout]
) -> dict[int, Layout]:
    """Inspect one file of each signature among those with this header, and give its layout to the rest."""
    text = next((member for member in members if member[3].strip()), members[0])[1]
    dialect: Dialect | None = inspect(text.file).dialect
    if dialect is None or not _is_plain(dialect, header, options):
        return {}
    parsed = ((member, _regular_rows(member[3], dialect, bool(header))) for member in members)
    regular = [(member, rows) for member, rows in parsed if rows]
    if not regular:
        return {}
    cells = list(chain.from_iterable(chain.from_iterable(rows for _, rows in regular)))
    style = options.precedent.style if options.precedent else {}
    signs, doubtful = column_signs(
        trimmed(pa.array(cells, pa.string())),
        [len(rows) for _, rows in regular],
        dialect.marks,
        any(getattr(options, name) or style.get(name) for name in MARKS),
        np.asarray(are_numerals(pa.array([field.name for field in dialect.fields]))),
    )
    alike: dict[bytes, list[_Member]] = defaultdict(list)
    for (member, _), signature, alone in zip(regular, signs, doubtful, strict=True):
        if not alone:
            alike[signature.tobytes()].append(member)
    layouts = {}
    examples = for_each_file(inspect, [group[0][1].file for group in alike.values()])
    for group, example in zip(alike.values(), examples, strict=True):
        layouts[group[0][0]] = example
        _, text, start, _ = group[0]
        if example.dialect == replace(dialect, text=text, start=start, fields=example.fields, doubts={}):
            for place, text, start, _ in group[1:]:
                own = replace(example.dialect, text=text, start=start)
                layouts[place] = replace(example, dialect=own, divisible=text.divisible)
    return layouts


def _is_plain(dialect: Dialect, header: str, options: ReadOptions) -> bool:
    """Return whether the header, or else the options, settle the separator and where the rows begin."""
    if dialect.comment or dialect.escape or not dialect.width or dialect.width != len(dialect.fields):
        return False
    if not header:
        return True
    rivals = set(SEPARATORS) - {dialect.separator}
    full = dialect.fields[-1].name != f"column{dialect.width - 1}"
    return full and not header.startswith("#") and bool(options.separator or rivals.isdisjoint(header))


def _regular_rows(body: bytes, dialect: Dialect, has_header: bool) -> list[list[str]]:
    """Return a file's rows if they are all as wide as the dialect's and show no other, or else none."""
    text, separator = body.decode(), dialect.separator
    if '\\"' in text or (not dialect.spaced and f'{separator} "' in text):
        return []
    # A header without another mark rules that mark out as the separator, unless it has none at all.
    if not (has_header and dialect.width > 1) and any(
        mark in text for mark in SEPARATORS.replace(separator, "")
    ):
        return []
    lines = io.StringIO(text, newline="")
    rows = list(filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")))
    filled = rows and "".join(rows[0]).strip()
    return rows if filled and set(map(len, rows)) == {dialect.width} else []
