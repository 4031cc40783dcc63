"""Polars' frames as Arrow, which lacks their 128-bit integers. Polars is imported only when one is met."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY

_WIDE = ("Int128", "UInt128")


def is_polars_frame(data: Any) -> bool:
    """Return whether `data` is a Polars DataFrame or LazyFrame."""
    return hasattr(type(data), "collect_schema") and hasattr(type(data), "sql")


def is_eager(frame: Any) -> bool:
    """Return whether a Polars frame holds its rows, as opposed to a query for them."""
    return hasattr(frame, "__len__")


def arrow_schema(frame: Any) -> pa.Schema:
    """Return the Arrow types of a frame's columns, without running its query."""
    import polars as pl

    types = {name: _portable(kind, pl.Float64) for name, kind in frame.collect_schema().items()}
    return pa.table(pl.DataFrame(schema=types)).schema


def scan(frame: Any, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield some columns in pieces, for a look at their first values."""
    chosen = _chosen(frame, names, ())
    yield from map(pa.table, [chosen] if is_eager(frame) else chosen.collect_batches())


def run(frame: Any, names: Sequence[str], exact: Collection[str], take: Callable[[pa.Table], None]) -> None:
    """Give `take` some columns in at least one piece. Wide integers are floats, or decimals if `exact`."""
    import polars as pl

    try:
        chosen = _chosen(frame, names, exact)
        take(pa.table(chosen if is_eager(frame) else pl.DataFrame(schema=chosen.collect_schema())))
        if not is_eager(frame):
            # In some releases, collect_batches ends without an error where the query fails.
            chosen.sink_batches(lambda batch: take(pa.table(batch)))
    except pl.exceptions.InvalidOperationError as error:
        raise DaskclusterError(
            f"Polars cannot compute {IN_MEMORY} ({error}). Correct the query. A level or a filter's column "
            "may have integers of up to 38 digits, so cast longer ones to text."
        ) from error


def _chosen(frame: Any, names: Sequence[str], exact: Collection[str]) -> Any:
    import polars as pl

    schema = frame.collect_schema()
    places = {name: place for place, name in enumerate(schema)}

    def converted(name: str) -> Any:
        # Polars would take a name such as * or ^a.*$ for a pattern.
        column = pl.nth(places[name])
        if schema[name] == pl.Object:
            return column.map_batches(_spelt, pl.String)
        kind = _portable(schema[name], pl.Decimal(38, 0) if name in exact else pl.Float64)
        return column if kind == schema[name] else column.cast(kind)

    return frame.select(map(converted, names))


def _spelt(objects: Any) -> Any:
    """Return Python objects as text. Arrow would be given only their addresses."""
    import polars as pl

    return pl.Series(objects.name, [None if cell is None else str(cell) for cell in objects], pl.String)


def as_array(data: Any) -> np.ndarray:
    """Return a DataFrame or a Series as a NumPy array, with wide integers as floats."""
    import polars as pl

    def floats(cells: Any) -> Any:
        return cells.cast(pl.Float64) if str(cells.dtype) in _WIDE else cells

    if isinstance(data, pl.Series):
        return floats(data).to_numpy()
    return pl.DataFrame(list(map(floats, data))).to_numpy()


def _portable(kind: Any, wide: Any) -> Any:
    """Return a type with `wide` in place of 128-bit integers and text in place of objects, at any depth."""
    import polars as pl

    if isinstance(kind, pl.Struct):
        return pl.Struct({member.name: _portable(member.dtype, wide) for member in kind.fields})
    if isinstance(kind, pl.Array):
        return pl.Array(_portable(kind.inner, wide), kind.size)
    if isinstance(kind, pl.List):
        return pl.List(_portable(kind.inner, wide))
    if kind == pl.Object:
        return pl.String
    return wide if str(kind) in _WIDE else kind
