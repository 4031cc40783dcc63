"""The CSV reader. DuckDB finds the dialect and parses the file."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa

from daskcluster.data.columns import Field, Kind
from daskcluster.data.listing import File
from daskcluster.data.options import ReadOptions
from daskcluster.data.reader import Layout, Segment
from daskcluster.errors import DaskclusterError

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"]
_SAMPLE_ROWS = 20_480
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

# Left free, the sniffer explains a ragged row by skipping every row above it, or a leading # as a comment.
_SNIFF = """
    SELECT Delimiter, Quote, Escape, HasHeader, Columns
    FROM sniff_csv($path, nullstr = $missing, skip = 0, comment = '')
"""
# Cells are read as text and converted afterwards, so that no value depends on a type guessed from a sample.
_SCAN = """
    read_csv($path, auto_detect = false, hive_partitioning = false, comment = '', buffer_size = 4194304,
             delim = $delim, quote = $quote, escape = $escape, header = $header, columns = $columns)
"""


class CsvReader:
    """Streams a whole file, since a quoted newline makes any other starting point ambiguous."""

    name = "CSV"

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        with _connect(file) as (connection, path):
            sniffed = connection.execute(_SNIFF, {"path": path, "missing": _MISSING}).fetchall()
            delimiter, quote, escape, header, columns = sniffed[0]
            # The first quoted cell may lie beyond the sample.
            quote = '"' if quote == "(empty)" else quote
            escape = quote if escape == "(empty)" else escape
            dialect = {
                "csv": {"delim": delimiter, "quote": quote, "escape": escape, "header": header},
                "names": [column["name"] for column in columns],
                "booleans": {column["name"] for column in columns if column["type"] == "BOOLEAN"},
            }
            parameters = _parameters(path, dialect)
            cells = [_cell(position) for position in range(len(columns))]
            counts = ", ".join(f"[count({_present(c)}), count(try_cast({c} AS DOUBLE))]" for c in cells)
            n_rows, *counted = connection.execute(
                f"SELECT count(*), {counts} FROM (FROM {_SCAN} LIMIT {_SAMPLE_ROWS})",
                parameters | {"missing": _MISSING},
            ).fetchall()[0]
            first_cell = connection.execute(
                f"SELECT {cells[0]} FROM {_SCAN} LIMIT 1", parameters | {"header": False}
            ).fetchone()
        fields = [
            replace(_field(name, present, numbers, name in dialect["booleans"]), kept_type=pa.string())
            for name, (present, numbers) in zip(dialect["names"], counted, strict=True)
        ]
        # pandas and R leave the header's first cell empty above a saved index.
        if header and first_cell == (None,):
            fields[0] = replace(fields[0], role="stored index")
        return Layout(tuple(fields), groups=None if n_rows else (), dialect=dialect)

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        file, dialect = segment.file, segment.dialect
        cells = {name: _cell(position) for position, name in enumerate(dialect["names"])}
        numeric = list(dict.fromkeys(numeric))
        numbers = [
            f"try_cast({cells[name]} AS {'BOOLEAN' if name in dialect['booleans'] else 'DOUBLE'})"
            for name in numeric
        ]
        strays = [
            f"CASE WHEN {number} IS NULL THEN {_present(cells[name])} END"
            for name, number in zip(numeric, numbers, strict=True)
        ]
        # The constant keeps the row count when only partition keys are wanted.
        outputs = ", ".join([*numbers, *strays, *(cells[name] for name in keep), "$missing IS NULL"])
        with _connect(file) as (connection, path):
            parameters = _parameters(path, dialect) | {"missing": _MISSING}
            query = connection.sql(f"SELECT {outputs} FROM {_SCAN}", params=parameters)
            for batch in query.to_arrow_reader(max_rows):
                table, width = pa.Table.from_batches([batch]), len(numeric)
                for name, stray in zip(numeric, table.columns[width : 2 * width], strict=True):
                    if stray.null_count < len(stray):
                        raise DaskclusterError(
                            f"Column {name!r} of {file.name} holds {stray.drop_null()[0].as_py()!r}, "
                            "not a number. Correct the cell, empty it, or choose other columns."
                        )
                yield _take(table, 0, numeric), _take(table, 2 * width, keep)


def _cell(position: int) -> str:
    """Queries call columns by position, so no text from a file or a user becomes SQL."""
    return f"c{position}"


def _present(cell: str) -> str:
    return f"CASE WHEN NOT list_contains($missing, trim({cell})) THEN {cell} END"


def _parameters(path: str, dialect: Mapping[str, Any]) -> dict[str, Any]:
    columns = {_cell(position): "VARCHAR" for position in range(len(dialect["names"]))}
    return {"path": path, "columns": columns, **dialect["csv"]}


def _take(table: pa.Table, start: int, names: Sequence[str]) -> pa.Table:
    chosen = table.select(range(start, start + len(names)))
    # Renaming no columns would lose the row count.
    return chosen.rename_columns(list(names)) if names else chosen


def _field(name: str, present: int, numbers: int, is_boolean: bool) -> Field:
    if not present:
        return Field(name, Kind.EMPTY, "no values")
    if is_boolean:
        return Field(name, Kind.BOOLEAN, "bool")
    # A mostly numeric column counts as numeric, so that its stray words are reported and not overlooked.
    return Field(name, Kind.NUMBER, "double") if 2 * numbers >= present else Field(name, Kind.OTHER, "text")


@contextmanager
def _connect(file: File) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    """A private database that reaches the file through fsspec, and the file's name within it."""
    with duckdb.connect(config=_SETTINGS) as connection:
        connection.register_filesystem(file.filesystem)
        try:
            # DuckDB takes every path as a glob.
            yield connection, glob.escape(file.filesystem.unstrip_protocol(file.path))
        except (duckdb.Error, OSError) as error:
            # Errors met while streaming arrive through Arrow as OSError, so only the text tells them apart.
            lines = str(error).replace(file.path, file.name).strip().splitlines() or [""]
            if lines[0].startswith("IO Error") and "GZIP" in lines[0]:
                raise DaskclusterError(
                    f"{file.name} is not a complete gzip file. Write it again, or leave it out."
                ) from error
            if not lines[0].startswith("Invalid Input Error"):
                raise OSError(f"Could not read {file.name}: {lines[-1]}") from error
            reason = " ".join(lines[:3]).removeprefix("Invalid Input Error: ")
            raise DaskclusterError(
                f"{file.name} is not readable as CSV ({reason}). "
                "Give every row the same number of cells, and save the file as UTF-8."
            ) from error
