"""What separates the cells of a CSV file, and how its quotes are escaped."""

from __future__ import annotations

import re
import tempfile
import threading
from functools import cache, lru_cache
from pathlib import Path

import duckdb

from daskcluster.errors import DaskclusterError
from daskcluster.io.readers.csv_sample import Sample
from daskcluster.io.readers.numerals import Marks

_SNIFFED_ROWS = 50
# Without padding, the sniffer explains one ragged row by skipping all above it or by another separator.
_SNIFF = """
    SELECT Delimiter, Escape
    FROM sniff_csv($path, quote = '"', skip = 0, comment = '', null_padding = true, all_varchar = true,
                   max_line_size = $size, buffer_size = $size)
"""
_ASKING = threading.Lock()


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
