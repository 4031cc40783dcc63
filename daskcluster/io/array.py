"""`read`: any input as a lazy Dask array."""

from __future__ import annotations

from itertools import chain
from typing import Any, Literal

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from daskcluster.errors import DaskclusterError, warn
from daskcluster.io.file_parts import FilePart
from daskcluster.io.joined_batches import by_file
from daskcluster.io.memory.matrices import NAMES_ATTRIBUTE
from daskcluster.io.opening import Columns, open_source
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Part
from daskcluster.io.wrapped_parts import as_delayed
from daskcluster.model.schema import Schema
from daskcluster.model.steps import InputRows
from daskcluster.wording import abridge


def read(
    data: Any,
    columns: Columns | None = None,
    *,
    missing: Literal["drop", "raise"] = "drop",
    **read_options: Any,
) -> da.Array:
    """Open `data` as a lazy (rows, columns) Dask array of floats, reading only what shows its columns.

    Chunk sizes are known, and nothing is filtered, when Parquet's footers show no nulls in the chosen
    columns or in-memory data has no NaN. Footers do not count a NaN that is stored as a value, so such a
    NaN passes through, and `fit` treats it as any other gap.

    Args:
        data: A path, glob or URL, or a list of them; a Dask collection; a table of pandas, Polars,
            DuckDB or Arrow; a dict of columns or a list of dicts; or an array.
        columns: Names or patterns, or positions when the input has no names. By default, the numeric columns.
        missing: What computing the array does with a row that has a missing value: `"drop"` it with a
            warning, which makes chunk sizes unknown, or `"raise"` an error naming the file and column.
        **read_options: `exclude`, columns to leave out; `filters`, a list of (column, operator, value);
            `table_version`, of a Delta Lake or Iceberg table; `storage_options` for fsspec; `na_values`,
            further words and numbers that mean a gap; `decimal` and `thousands`, the marks of numbers in
            text; and for text files `encoding`, `separator`, `header`, `skip_rows` and `comment`.

    Returns:
        An array with a chunk per part. It remembers its column names; arrays derived from it do not.

    Examples:
        >>> import daskcluster as dc
        >>> lengths = dc.read("examples/penguins", "*_length_mm", filters=[("island", "==", "Dream")])
        >>> lengths.compute().shape
        (124, 2)
    """
    if missing not in ("drop", "raise"):
        raise DaskclusterError(f"`missing` must be 'drop' or 'raise', not {missing!r}.")
    source = open_source(data, columns=columns, options=ReadOptions.of(read_options), parallelism=CPU_COUNT)
    if source.sparse:
        raise DaskclusterError("`read` gives dense arrays, and these rows are sparse. Fit the input itself.")
    schema = Schema(source.columns, source.named).with_na_values(source.options.na_values.of)
    policy = None if not schema.na_values and all(map(_is_complete, source.parts)) else missing
    load = dask.delayed(_load)
    chunks = [
        da.from_delayed(
            load(as_delayed(part), dask.delayed(schema, traverse=False, pure=False), source.dtype, policy),
            shape=(np.nan if length is None or policy == "drop" else length, len(source.columns)),
            meta=np.empty((0, 0), source.dtype),
        )
        for part, length in zip(source.parts, source.lengths, strict=True)
    ]
    array = da.concatenate(chunks)
    if source.named:
        setattr(array, NAMES_ATTRIBUTE, source.columns)
    return array


def _is_complete(part: Part | Delayed) -> bool:
    """Return whether the part is known to have no missing value, without reading or computing it."""
    if isinstance(part, FilePart):
        return part.complete
    return not isinstance(part, Delayed) and not any(np.isnan(batch.values).any() for batch in part.batches())


def _load(part: Part, schema: Schema, dtype: np.dtype, policy: str | None) -> np.ndarray:
    columns, blocks = schema.columns, []
    n_rows = 0
    affected = np.zeros(len(columns), dtype=bool)
    origins: dict[str, None] = {}
    # Files are named for their gaps and faults, so joined ones are taken apart again.
    for batch in chain.from_iterable(map(by_file, part.batches())):
        values = schema.encode(InputRows(batch.values, batch.origin))
        n_rows += len(values)
        if policy is not None and (gaps := np.isnan(values)).any():
            affected |= gaps.any(axis=0)
            if policy == "raise":
                raise DaskclusterError(
                    f"Column {columns[affected.argmax()]!r} of {batch.origin} has a missing value. "
                    "Fill it in, choose other columns, or pass missing='drop' to leave such rows out."
                )
            origins[batch.origin] = None
            values = values[~gaps.any(axis=1)]
        blocks.append(values)
    chunk = blocks[0] if len(blocks) == 1 else np.concatenate(blocks or [np.empty((0, len(columns)), dtype)])
    if origins:
        names = abridge(name for name, has_gap in zip(columns, affected, strict=True) if has_gap)
        first, *others = origins
        where = first + (f" and {len(others):,} more" if others else "")
        warn(
            f"Dropped {n_rows - len(chunk):,} of {n_rows:,} rows in a chunk of {where} "
            f"for missing values in {names}.",
        )
    return chunk
