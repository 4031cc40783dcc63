"""The Parquet reader.

The INT96 timestamps of Spark, Hive and Impala have nanoseconds and any year, and no Arrow type has both. In
nanoseconds, Arrow wraps a date outside 1677 to 2262 round into another date, and in microseconds it drops the
last three digits. So they are read in microseconds, unless that would change a value.
"""

from __future__ import annotations

import datetime as dt
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import schema_fields
from daskcluster.io.columns import Field, check_width
from daskcluster.io.files.listing import File, for_each_file
from daskcluster.io.filters import Condition, parse_filters
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers.reader import Decoded, Layout, Reader, Segment, WatchedStream
from daskcluster.io.source import BATCH_BYTES

_MIN_BUFFER_BYTES = 64 * 2**10
#: Opens the same file again, with its INT96 values in the given unit.
InUnit = Callable[[str], pq.ParquetReader]

_SAMPLED_ROWS, _CHECKED_ROWS = 1024, 2**16
#: The fields of recent files by their types, stored index and blank columns, which a folder's files share.
_FIELDS: dict[tuple, tuple[Field, ...]] = {}
_SCHEMAS_REMEMBERED = 64
# The names in pandas' list of index columns. A range index, whose ends differ by file, is an object in it.
_INDEX_COLUMNS = re.compile(rb'"index_columns":\s*\[(?:\s*"(?:[^"\\]|\\.)*",?)*')


class ParquetReader(Reader):
    """A reader that plans from the footer, and streams row groups."""

    name = "Parquet"

    def inspect(self, file: File, options: ReadOptions) -> Layout:
        return self.inspect_as(file, options, None)

    def inspect_as(
        self, file: File, options: ReadOptions, meanings: Callable[[pa.Schema], Mapping[str, pa.Field]] | None
    ) -> Layout:
        """Describe a file of a table, whose columns may have been renamed or widened since.

        Given the file's schema, `meanings` returns for each name in the filters the column that it stands
        for, with the type in which it is compared.
        """
        with _open(file) as (parquet, in_unit):
            check_width(parquet.metadata.num_columns, file.name)
            groups = _row_groups(parquet)
            # Some writers record a wrong total, so only the row groups are trusted.
            sizes = tuple(group.num_rows for group in groups)
            complete, blank = _complete_and_blank(parquet, groups, sizes)
            int96 = _int96_columns(parquet, in_unit)
            schema = _exact_schema(parquet, in_unit, int96)
            meant, pruned = meanings(schema) if meanings else None, frozenset[int]()
            if options.filters:
                meant = {item.name: item for item in schema} if meant is None else meant
                pruned = frozenset(
                    _ruled_out(parquet, groups, parse_filters(options.filters), meant, file.name)
                )
            types = schema.remove_metadata().serialize().to_pybytes()
            index = _INDEX_COLUMNS.search((schema.metadata or {}).get(b"pandas", b""))
            if (fields := _FIELDS.get(key := (types, index and index[0], blank))) is None:
                if len(_FIELDS) >= _SCHEMAS_REMEMBERED:
                    _FIELDS.clear()
                fields = _FIELDS[key] = tuple(
                    replace(field, blank=True) if field.name in blank else field
                    for field in schema_fields(schema)
                )
            # Files of one dialect have the same types, and need no care for their times.
            return Layout(fields, sizes, complete, None if int96 else hash(types), pruned=pruned)

    def read(
        self, segment: Segment, numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        rows = segment.rows
        assert rows is not None
        names = list(dict.fromkeys((*numeric, *keep)))
        with _open(segment.file, len(names)) as (parquet, in_unit):
            edges = [0, *accumulate(group.num_rows for group in _row_groups(parquet))]
            groups = [g for g in range(len(edges) - 1) if edges[g] < rows.stop and edges[g + 1] > rows.start]
            position = edges[groups[0]] if groups else 0
            if _exact_int96_unit(parquet, in_unit, names, groups, segment.file.name) == "ns":
                parquet = in_unit("ns")
            leaves = _leaves_of(parquet, names)
            # A stream of batches costs more to set up than a small file does to decode.
            at_once = leaves and segment.file.is_small and len(rows) == edges[-1] <= max_rows
            if at_once and len(table := parquet.read_all(leaves, use_threads=False)) == len(rows):
                yield table, table
                return
            for batch in parquet.iter_batches(max_rows, groups, leaves, use_threads=False):
                start, stop = max(rows.start - position, 0), min(rows.stop - position, batch.num_rows)
                position += batch.num_rows
                if start < stop:
                    table = pa.Table.from_batches([batch[start:stop]])
                    yield table, table
                if position >= rows.stop:
                    return
        raise DaskclusterError(
            f"{segment.file.name} has fewer rows than its footer listed, so it is damaged or has changed. "
            "Run again on files that are complete and not being written."
        )

    def read_joined(
        self, segments: Sequence[Segment], numeric: Sequence[str], keep: Sequence[str], max_rows: int
    ) -> Decoded | None:
        """Decode whole files of one schema in a tight loop, which halves their cost."""
        contents = for_each_file(_content, [segment.file for segment in segments])
        # Arrow raises OSError for bad bytes. Reading the files one by one then tells whose they are.
        with suppress(OSError, UnicodeDecodeError, pa.ArrowNotImplementedError):
            readers = [_reader(pa.BufferReader(content)) for content in contents]
            lengths, leaves = [len(s.rows or ()) for s in segments], _leaves_of(readers[0], [*numeric, *keep])
            whole = [parquet.metadata.num_rows for parquet in readers] == lengths
            if leaves and whole and segments[0].dialect is not None:
                tables = [parquet.read_all(leaves, use_threads=False) for parquet in readers]
                table = pa.concat_tables(tables).combine_chunks()
                return Decoded(table, table, lengths) if list(map(len, tables)) == lengths else None
        return Reader.read_joined(self, segments, numeric, keep, max_rows)


def _content(file: File) -> bytes:
    with file.reading():
        return file.content()


def _row_groups(parquet: pq.ParquetReader) -> list[pq.RowGroupMetaData]:
    return [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]


def _ruled_out(
    parquet: pq.ParquetReader,
    groups: Sequence[pq.RowGroupMetaData],
    conditions: Sequence[Condition],
    meanings: Mapping[str, pa.Field],
    origin: str,
) -> Iterator[int]:
    """Yield the row groups whose statistics show that no row meets the filters."""
    for condition in conditions:
        if (meant := meanings.get(condition.column)) is None:
            continue
        leaves = [
            index
            for index, leaf in enumerate(parquet.metadata.schema)
            if leaf.path == leaf.name == meant.name
        ]
        if len(leaves) != 1:
            continue
        stored, compared = (
            kind.value_type if pa.types.is_dictionary(kind) else kind
            for kind in (parquet.schema_arrow.field(meant.name).type, meant.type)
        )
        for index, group in enumerate(groups):
            bounds = _bounds(group.column(leaves[0]).statistics, stored)
            # A condition that does not fit the column is reported once all files are known.
            with suppress(DaskclusterError, pa.ArrowException):
                if bounds is not None and not condition.may_hold(bounds.cast(compared), origin):
                    yield index


def _bounds(statistics: pq.Statistics | None, data_type: pa.DataType) -> pa.Array | None:
    """Return a column's least and greatest value, if the footer gives them in the column's own type."""
    if statistics is None or not statistics.has_min_max:
        return None
    with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        bounds = [statistics.min, statistics.max]
        # A bare integer would be taken in the wrong unit or scale.
        scaled = pa.types.is_temporal(data_type) or pa.types.is_decimal(data_type)
        if not scaled or isinstance(bounds[0], dt.date | Decimal):
            return pa.array(bounds, data_type)
    return None


def _complete_and_blank(
    parquet: pq.ParquetReader, groups: Sequence[pq.RowGroupMetaData], sizes: tuple[int, ...]
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the columns that the footer shows to have no nulls, and those that have only nulls."""
    complete, blank, none = set(), set(), (0,) * len(sizes)
    for position, path in enumerate(parquet.column_paths):
        found = [group.column(position).statistics for group in groups]
        nulls = tuple([None if statistics is None else statistics.null_count for statistics in found])
        if len(path) == 1 and (nulls == none or not parquet.metadata.schema[position].max_definition_level):
            complete.add(path[0])
        elif nulls == sizes:
            blank.add(".".join(path))
    return frozenset(complete), frozenset(blank)


def _leaves_of(parquet: pq.ParquetReader, names: Sequence[str]) -> list[int]:
    """Return the positions of the stored columns that make up the named ones."""
    wanted = set(names)
    return [position for position, path in enumerate(parquet.column_paths) if path[0] in wanted]


def _reader(source: pa.NativeFile, unit: str = "us", **options: Any) -> pq.ParquetReader:
    """Open Arrow's own reader, since `pq.ParquetFile` round it doubles the cost of a small file."""
    parquet = pq.ParquetReader()
    parquet.open(
        source,
        pre_buffer=False,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        coerce_int96_timestamp_unit=unit,
        **options,
    )
    return parquet


def _plain_footer(source: pa.NativeFile) -> pq.FileMetaData:
    """Read the footer without its Arrow schema, where a type such as Polars' Int128 bars every column."""
    source.seek(-8, os.SEEK_END)
    source.seek(-8 - int.from_bytes(source.read(4), "little"), os.SEEK_END)
    # A key of the same length leaves the footer's encoding intact.
    footer = source.read().replace(b"ARROW:schema", b"ARROW:unused")
    return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


@contextmanager
def _open(file: File, n_read: int = 0) -> Iterator[tuple[pq.ParquetReader, InUnit]]:
    """Open a file with INT96 in microseconds. `n_read` is the number of columns whose values will be read."""
    with ExitStack() as stack:
        stream = None
        if file.is_small and not n_read:
            source = pa.BufferReader(file.content())
        else:
            # Arrow jumps between columns and buffers each itself, so fsspec's read-ahead would be wasted.
            stream = WatchedStream(
                stack.enter_context(file.filesystem.open(file.path, "rb", cache_type="none"))
            )
            source = pa.PythonFile(stream, mode="r")
        try:
            try:
                parquet = _reader(source)
            except pa.ArrowNotImplementedError:
                parquet = _reader(source, metadata=_plain_footer(source))
            # With no buffer, Arrow loads each column of a row group whole, however large. One costs a copy.
            large = stream and any(group.total_byte_size > 2 * BATCH_BYTES for group in _row_groups(parquet))
            buffer = max(_MIN_BUFFER_BYTES, BATCH_BYTES // max(1, n_read)) if large else 0

            def in_unit(unit: str) -> pq.ParquetReader:
                return _reader(source, unit, metadata=parquet.metadata, buffer_size=buffer)

            yield in_unit("us") if n_read and large else parquet, in_unit
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if (stream and stream.failed) or isinstance(error, MemoryError):
                raise
            reason = " ".join(str(error).split()).rstrip(".")
            raise DaskclusterError(
                f"{file.name} is not readable as Parquet ({reason}). Write it again, or leave it out."
            ) from error


def _exact_schema(parquet: pq.ParquetReader, in_unit: InUnit, int96: Sequence[str]) -> pa.Schema:
    """Return the file's schema, with nanoseconds in each INT96 column whose first rows need them."""
    schema = parquet.schema_arrow
    for name in int96:
        sample = islice(_int96_counts(in_unit, name, None, _SAMPLED_ROWS), 1)
        if any(_has_nanoseconds(*pair) for pairs in sample for pair in pairs):
            schema = schema.set(schema.get_field_index(name), in_unit("ns").schema_arrow.field(name))
    return schema


def _exact_int96_unit(
    parquet: pq.ParquetReader, in_unit: InUnit, names: Sequence[str], groups: Sequence[int], origin: str
) -> str:
    """Return the unit in which no INT96 value of these columns and row groups changes."""
    precise = distant = None
    for name in set(names).intersection(_int96_columns(parquet, in_unit)):
        for pairs in _int96_counts(in_unit, name, groups, _CHECKED_ROWS):
            for micros, nanos in pairs:
                precise = name if _has_nanoseconds(micros, nanos) else precise
                distant = name if (nanos // 1000 != micros).any() else distant
    if precise and distant:
        raise DaskclusterError(
            f"{origin} has times with nanoseconds in {precise!r}, and times outside the years 1677 to 2262 "
            f"in {distant!r}, which cannot be read together. Write them in microseconds, or leave one out."
        )
    return "ns" if precise else "us"


def _int96_columns(parquet: pq.ParquetReader, in_unit: InUnit) -> list[str]:
    """Return the columns that hold INT96 values at any depth. Spark's never have nanoseconds."""
    stored = parquet.metadata.schema
    if all(stored.column(position).physical_type != "INT96" for position in range(len(stored))):
        return []
    if b"org.apache.spark.version" in (parquet.metadata.metadata or {}):
        return []
    coarse, fine = parquet.schema_arrow, in_unit("ns").schema_arrow
    return [
        field.name
        for place, field in enumerate(coarse)
        if field.type != fine.field(place).type and coarse.get_field_index(field.name) == place
    ]


def _int96_counts(
    in_unit: InUnit, name: str, groups: Sequence[int] | None, size: int
) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    """Yield, for each batch of a column, its INT96 values as counts of microseconds and of nanoseconds."""
    readers = [in_unit(unit) for unit in ("us", "ns")]
    groups = range(readers[0].num_row_groups) if groups is None else groups
    batches = (
        item.iter_batches(size, groups, _leaves_of(item, [name]), use_threads=False) for item in readers
    )
    for coarse, fine in zip(*batches, strict=True):
        yield [
            (micros.drop_null().cast(pa.int64()).to_numpy(), nanos.drop_null().cast(pa.int64()).to_numpy())
            for micros, nanos in zip(_leaves(coarse[name]), _leaves(fine[name]), strict=True)
            if micros.type != nanos.type
        ]


def _has_nanoseconds(micros: np.ndarray, nanos: np.ndarray) -> bool:
    # The product wraps round just as Arrow's reading did, so only the last three digits can differ.
    return bool((micros * 1000 != nanos).any())


def _leaves(cells: pa.Array) -> Iterator[pa.Array]:
    if not cells.type.num_fields:
        yield cells
        return
    for child in cells.flatten() if pa.types.is_struct(cells.type) else [cells.values]:
        yield from _leaves(child)
