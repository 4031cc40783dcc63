"""A request to a grouped model: the key of each of its rows, and the requests to the groups' own models."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.keys import Key, spell
from daskcluster.model.requests import as_rows
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge

#: Given the positions of some rows and the columns of their model, it returns a request of those rows.
Take = Callable[[np.ndarray, Sequence[str]], Any]


def split_request(
    data: Any, by: Sequence[str], schema: Schema, vectors: Collection[str]
) -> tuple[list[Key], np.ndarray, Take]:
    """Return a request's distinct keys, each row's position among them or −1, and what takes its rows."""
    if isinstance(data, Mapping) and not any(_is_column(data.get(name)) for name in by):
        # One key is that of one row, or of all the rows in a dict of columns.
        data = as_rows(data, schema, vectors) if not schema.sparse else [data]
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        rows = data if schema.sparse else as_rows(data, schema, vectors)
        names = dict.fromkeys(name for row in rows for name in row) if rows else dict.fromkeys(by)
        _check_keys(names, by)
        cells: list[Any] = [[row.get(name) for row in rows] for name in by]
        take: Take = partial(_some_rows, rows, names, schema.named or bool(schema.sparse))
    else:
        table = _table(data, by, schema)
        cells, take = [table[name] for name in by], partial(_some_cells, table, schema.named)
    places: dict[Key, int] = {}
    keys = zip(*(map(spell, column) for column in cells), strict=True)
    codes = [-1 if None in key else places.setdefault(cast(Key, key), len(places)) for key in keys]
    return list(places), np.array(codes, np.intp), take


def _is_column(cells: Any) -> bool:
    return (
        isinstance(cells, Iterable) and not isinstance(cells, str | bytes) and getattr(cells, "ndim", 1) > 0
    )


def _check_keys(names: Collection[Any], by: Sequence[str]) -> None:
    if absent := [name for name in by if name not in names]:
        raise DaskclusterError(
            f"The input lacks {abridge(absent)}, by which a row finds its group's model. It has "
            f"{abridge(map(str, names)) or 'no columns'}. Add the key to each row."
        )


def _table(data: Any, by: Sequence[str], schema: Schema) -> dict[str, Any]:
    """Return the cells of a dict of columns or of an array, by name."""
    if hasattr(data, "columns") or hasattr(data, "to_dict"):
        raise DaskclusterError(
            f"A scorer takes dicts and arrays, not a {type(data).__name__}. Turn it into a dict of columns, "
            "or open the model with daskcluster.load, which takes any table."
        )
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif not isinstance(data, Mapping):
        array = data if isinstance(data, np.ndarray) else np.array(data, object)
        names = [*by, *schema.read_columns]
        if array.ndim == 2 and not schema.named:
            names = [f"x{place}" for place in range(array.shape[1])]
        if array.ndim != 2 or array.shape[1] != len(names):
            raise DaskclusterError(
                f"The input has the shape {array.shape}, and the model takes rows of {len(names)} columns: "
                f"{abridge(names)}. Reshape it to (rows, columns), or give each row as a dict."
            )
        data = dict(zip(names, array.T, strict=True))
    _check_keys(data, by)
    table = {
        str(name): cells if isinstance(cells, np.ndarray) else list(cells)
        for name, cells in data.items()
        if _is_column(cells)
    }
    if len(lengths := {len(cells) for cells in table.values()}) != 1:
        raise DaskclusterError("The input's columns have different lengths. Give each a cell for every row.")
    return {name: [data[name]] * min(lengths) for name in by} | table


def _some_rows(
    rows: Sequence[Any], names: Mapping[Any, None], named: bool, places: np.ndarray, columns: Sequence[str]
) -> Any:
    some = [rows[place] for place in places.tolist()]
    if not named:
        return [[row.get(name) for name in columns] for row in some]
    # A column that only other groups' rows have is a gap in these.
    return [{**names, **some[0]}, *some[1:]]


def _some_cells(table: Mapping[str, Any], named: bool, places: np.ndarray, columns: Sequence[str]) -> Any:
    return {
        name: table[name][places] if isinstance(table[name], np.ndarray) else [table[name][j] for j in places]
        for name in (table if named else filter(table.__contains__, columns))
    }
