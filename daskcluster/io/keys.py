"""Opening an input so that its key columns arrive as they were written, and finding each row's key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.memory.frames import as_record
from daskcluster.io.options import NaValues, ReadOptions
from daskcluster.io.source import Batch, Source
from daskcluster.model.keys import Key, spell


def key_columns(by: Any) -> tuple[str, ...]:
    """Return the names that `by` gives, after checking them. An array's columns are named x0, x1 and on."""
    names = list(by) if isinstance(by, list | tuple | pd.Index) else [by]
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise DaskclusterError(
            f"by={by!r:.80} must be the name of a column, or a list of different names. Put the keys in a "
            'column of the input. The columns of an array are named "x0", "x1" and so on.'
        )
    return tuple(map(str, names))


def open_keyed(
    opener: Callable[..., Source],
    data: Any,
    by: Sequence[str],
    options: ReadOptions,
    keep: Iterable[str] = (),
    **choice: Any,
) -> Source:
    """Call `open_source` or its like, so that the columns `by` are kept and are never clustered."""
    options = replace(options, exclude=tuple(dict.fromkeys((*options.exclude, *by))))
    return opener(with_exact_keys(data, by), options=options, keep=(*by, *keep), **choice)


def with_exact_keys(data: Any, by: Sequence[str]) -> Any:
    """Spell the keys that are Python objects, as pandas and Arrow would round large integers among them."""
    if isinstance(data, pd.DataFrame):
        if data.columns.is_unique and (loose := [n for n in by if n in data and data[n].dtype == object]):
            data = data.copy(deep=False)
            for name in loose:
                data[name] = pd.array(_spelt(data[name]), "string")
    elif isinstance(data, Mapping):
        lists = {name: _spelt(data[name]) for name in by if isinstance(data.get(name), list | tuple)}
        cells = {name: spell(data[name]) for name in by if isinstance(data.get(name), int)}
        data = {**data, **lists, **cells} if lists or cells else data
    elif isinstance(data, list | tuple) and data and isinstance(as_record(data[0]), Mapping):
        rows = list(map(as_record, data))
        if all(isinstance(row, Mapping) for row in rows):
            data = [{**row, **{name: spell(row[name]) for name in by if name in row}} for row in rows]
    return data


def _spelt(cells: Iterable[Any]) -> list[str | None]:
    return [cell if type(cell) is str else spell(cell) for cell in cells]


def key_codes(
    batch: Batch, by: Sequence[str], na_values: NaValues | None = None
) -> tuple[list[Key], np.ndarray]:
    """Return the distinct keys of a batch, and each row's position among them, or −1 for a gap in its key.

    Only a null is a gap, and what `na_values` states. An empty cell of a CSV file is a null.
    """
    assert batch.kept is not None
    keys: list[Key] = [()]
    codes = np.zeros(len(batch.kept), np.int64)
    for name in by:
        gaps = {spell(value) for value in (na_values.of(name) if na_values else ())}
        texts, own = _column_codes(batch.kept[name], gaps, name, batch.origin)
        if name == by[0]:
            keys, codes = [(text,) for text in texts], own
            continue
        whole = (codes >= 0) & (own >= 0)
        codes[whole], pairs = pd.factorize(codes[whole] * len(texts) + own[whole])
        codes[~whole] = -1
        keys = [(*keys[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()]
    return keys, codes


def _column_codes(
    column: pa.ChunkedArray, gaps: set[str | None], name: str, origin: str
) -> tuple[list[str], np.ndarray]:
    """Return the texts that occur in a column, and each cell's position among them or −1."""
    if pa.types.is_nested(column.type) and not isinstance(column.type, pa.BaseExtensionType):
        raise DaskclusterError(
            f"Column {name!r} of {origin} holds {column.type}, which cannot be a group's key. Group by "
            "columns of text, numbers or dates."
        )
    places: dict[str, int] = {}
    codes = [np.zeros(0, np.int64)]
    # Dictionaries that hold a null cannot be joined.
    for cells in column.chunks if pa.types.is_dictionary(column.type) else [column.combine_chunks()]:
        values, own = _distinct(cells)
        texts = _spelt(values)
        known = [-1 if t is None or t in gaps else places.setdefault(t, len(places)) for t in texts]
        codes.append(np.array([*known, -1], np.int64)[own])
    return list(places), np.concatenate(codes)


def _distinct(cells: pa.Array) -> tuple[Sequence[Any], np.ndarray]:
    """Return the values that occur, and each cell's position among them, or −1 for a null."""
    if pa.types.is_dictionary(cells.type):
        # A slice of a column carries the dictionary of the whole.
        coded = cells.indices.dictionary_encode()
        values = _without_views(cells.dictionary).take(coded.dictionary)
    elif isinstance(cells, pa.ExtensionArray):
        if pa.types.is_nested(cells.storage.type):
            return _as_python(cells), np.arange(len(cells))
        coded = cells.storage.dictionary_encode()
        values = pa.ExtensionArray.from_storage(cells.type, coded.dictionary)
    else:
        coded = (cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells).dictionary_encode()
        values = coded.dictionary
    return _as_python(values), coded.indices.fill_null(-1).to_numpy()


def _without_views(values: pa.Array) -> pa.Array:
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


def _as_python(values: pa.Array) -> Sequence[Any]:
    """Return the values as objects that keep their precision, and pandas' periods and intervals as such."""
    if pa.types.is_float32(values.type):
        return list(values.to_numpy(zero_copy_only=False))
    from_pandas = isinstance(values, pa.ExtensionArray) and values.type.extension_name.startswith("pandas.")
    return list(values.to_pandas()) if from_pandas else values.to_pylist()
