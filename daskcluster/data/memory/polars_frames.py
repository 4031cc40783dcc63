"""Polars' frames as Arrow, which lacks their 128-bit integers. Polars is imported only when one is met."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.data.arrow import IN_MEMORY
from daskcluster.errors import DaskclusterError


def is_polars_frame(data: Any) -> bool:
    """Return whether `data` is a Polars DataFrame or LazyFrame."""
    return hasattr(type(data), "collect_schema") and hasattr(type(data), "sql")


def arrow_schema(frame: Any) -> pa.Schema:
    """Return the Arrow types of a frame's columns, without running its query."""
    import polars as pl

    types = {name: _portable(kind, pl.Float64) for name, kind in frame.collect_schema().items()}
    return pa.table(pl.DataFrame(schema=types)).schema


def arrow_tables(frame: Any, names: Sequence[str], exact: Collection[str]) -> Iterator[pa.Table]:
    """Yield some columns in pieces. Wide integers become floats, or decimals in the `exact` columns."""
    import polars as pl

    schema = frame.collect_schema()
    places = {name: place for place, name in enumerate(schema)}
    types = {
        name: _portable(schema[name], pl.Decimal(38, 0) if name in exact else pl.Float64) for name in names
    }
    # Polars would take a name such as * or ^a.*$ for a pattern.
    columns = [
        pl.nth(places[name]) if kind == schema[name] else pl.nth(places[name]).cast(kind)
        for name, kind in types.items()
    ]
    try:
        chosen = frame.select(columns)
        yield from map(pa.table, [chosen] if isinstance(chosen, pl.DataFrame) else chosen.collect_batches())
        # A query without rows may give no batch.
        yield pa.table(pl.DataFrame(schema=types))
    except pl.exceptions.InvalidOperationError as error:
        raise DaskclusterError(
            f"Polars cannot compute {IN_MEMORY} ({error}). A level or a filter's column may have integers of "
            "up to 38 digits, so cast longer ones to text."
        ) from error


def as_array(data: Any) -> np.ndarray:
    """Return a DataFrame or a Series as a NumPy array, with wide integers as floats."""
    import polars as pl

    if isinstance(data, pl.Series):
        return data.cast(_portable(data.dtype, pl.Float64)).to_numpy()
    return pl.DataFrame([cells.cast(_portable(cells.dtype, pl.Float64)) for cells in data]).to_numpy()


def _portable(kind: Any, wide: Any) -> Any:
    """Return a type with `wide` in place of 128-bit integers, at any depth."""
    import polars as pl

    if isinstance(kind, pl.Struct):
        return pl.Struct({member.name: _portable(member.dtype, wide) for member in kind.fields})
    if isinstance(kind, pl.Array):
        return pl.Array(_portable(kind.inner, wide), kind.size)
    if isinstance(kind, pl.List):
        return pl.List(_portable(kind.inner, wide))
    return wide if str(kind) in ("Int128", "UInt128") else kind
