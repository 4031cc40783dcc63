"""A request to a model: a row as a dict, a list of them, a dict of columns, or an array."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.base import Model
from daskcluster.model.levels import NULL_WORDS, Level, as_level
from daskcluster.model.schema import Schema, split_element
from daskcluster.model.sparse import SparseRows
from daskcluster.model.sparse_columns import SparseColumns
from daskcluster.model.spelling import Spelling
from daskcluster.model.steps import InputRows
from daskcluster.wording import abridge

_ORIGIN = "the input"
_UNEVEN = "The input's columns have different lengths. Give each a cell for every row."
DENSE_MODEL = "The model was fitted to dense rows, and these are sparse. Convert them with `.toarray()`."


def vector_lengths(model: Model) -> dict[str, int]:
    """Return the length of each vector whose elements are among the model's columns."""
    elements = sorted(filter(None, map(split_element, model.schema.numeric)))
    # The highest element comes last, and gives the least length that holds them all.
    least = {vector: index + 1 for vector, index in elements}
    return least | model.provenance.reading.get("vector_lengths", {})


def as_rows(data: Any, schema: Schema, vectors: Collection[str]) -> Any:
    """Return a request of dicts as a list of them, and any other input as it is.

    Where gaps are kept, each of the model's columns that no row has is given a missing value, unless that
    is all of them. `vectors` are the keys whose elements are among the columns.
    """
    if isinstance(data, Mapping):
        data = _one_row(data, set(schema.read_columns), vectors) or data
    if schema.missing != "keep" or not _are_dicts(data):
        return data
    given = set(map(str, set().union(*data)))
    wanted = {name if name in given else (split_element(name) or [name])[0] for name in schema.read_columns}
    if not (lacking := wanted - given) or lacking == wanted:
        return data
    spare = {_bare(key): key for key in given - wanted}
    for name in sorted(lacking):
        if _bare(name) in spare:
            raise DaskclusterError(
                f"The rows have the key {spare[_bare(name)]!r}, and the model's column is {name!r}. "
                "Rename the key, or give that column the value None."
            )
    return [{**data[0], **dict.fromkeys(lacking)}, *data[1:]]


def read_request(data: Any, schema: Schema, vectors: Mapping[str, int]) -> InputRows:
    """Return the model's columns of a request. They are matched by name where both sides have names."""
    if schema.sparse:
        rows, dicts = _sparse_rows(data, schema.sparse), [data] if isinstance(data, Mapping) else data
        if not (schema.known and _are_dicts(dicts)):
            return InputRows(rows, _ORIGIN)
        cells = [row.get(schema.known.column) for row in dicts]
        return InputRows(rows, _ORIGIN, classes=_classes({schema.known.column: cells}, schema, len(rows)))
    if hasattr(data, "tocoo"):
        raise DaskclusterError(DENSE_MODEL)
    if schema.named:
        data = as_rows(data, schema, vectors)
    if (table := _named_columns(data)) is None:
        table = _columns_by_position(data, schema)
    elif not schema.named:
        table = _columns_by_position(np.array(list(table.values()), object).T, schema)
    for name in vectors.keys() & table.keys():
        table |= _elements(name, table[name], vectors[name])
    if absent := [name for name in schema.read_columns if name not in table]:
        raise DaskclusterError(
            f"The input lacks the model's columns {abridge(absent)}. It has {abridge(table) or 'none'}. "
            "Add them, or rename its own."
        )
    if len(lengths := {len(table[name]) for name in schema.read_columns}) > 1:
        raise DaskclusterError(_UNEVEN)
    [n_rows] = lengths
    columns = [_numbers(table[name], place, schema) for place, name in enumerate(schema.numeric)]
    numbers = np.array(columns, np.float64).reshape(len(columns), n_rows)
    return InputRows(
        numbers.T,
        _ORIGIN,
        lambda name: (list(map(_level, table[name])), np.arange(n_rows)),
        _classes(table, schema, n_rows),
    )


def _classes(table: Mapping[str, Any], schema: Schema, n_rows: int) -> np.ndarray | None:
    """Return the rows' classes, if the model has a column of them and so has the request."""
    if schema.known is None or (cells := table.get(schema.known.column)) is None:
        return None
    if len(cells) != n_rows:
        raise DaskclusterError(_UNEVEN)
    return schema.known.codes(list(map(_level, cells)), np.arange(n_rows))


def _sparse_rows(data: Any, columns: SparseColumns) -> SparseRows:
    """Read a SciPy matrix, an (n, d) array, or one or several rows as dicts."""
    if hasattr(data, "tocoo") and len(data.shape) == 2:
        cells = data.tocoo()
        return SparseRows.of_cells(cells.row, cells.col, cells.data, cells.shape)
    data = [data] if isinstance(data, Mapping) else data
    try:
        if _are_dicts(data):
            places, values = zip(*(_sparse_cells(row, columns) for row in data), strict=True)
            rows = np.repeat(np.arange(len(data)), list(map(len, places)))
            shape = len(data), columns.width
            return SparseRows.of_cells(rows, np.concatenate(places), np.concatenate(values), shape)
        array = np.array(data, np.float64)
        return SparseRows.of_dense(array.reshape(len(array), array.shape[1] if len(array) else columns.width))
    except DaskclusterError:
        raise
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise DaskclusterError(
            f"The model takes sparse rows of {columns.width:,} columns. Give a SciPy matrix, a 2-D "
            "array, or for each row a dict from positions to values, or a dict of `indices` and `values`."
        ) from error


def _sparse_cells(row: Any, columns: SparseColumns) -> tuple[np.ndarray, np.ndarray]:
    if (row := row.get(columns.vector, row)) is None:
        return np.zeros(1, np.int64), np.full(1, np.nan)
    if "values" not in row:
        row = {"indices": list(row), "values": list(row.values())}
    values = np.array(row["values"], np.float64)
    if row.get("indices") is None:
        row = {"indices": range(len(values)), "size": len(values)}
    columns.check_width(row.get("size") or columns.width)
    places = np.array([int(str(place)) for place in row["indices"]], np.int64)
    if places.shape != values.shape or ((places < 0) | (places >= columns.width)).any():
        raise DaskclusterError(
            f"A row's positions do not fit its values and the model's {columns.width:,} columns. Give one "
            f"position from 0 to {columns.width - 1:,} for each value."
        )
    return places, values


def _are_dicts(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(row, Mapping) for row in data)


def _is_list(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
    )


def _one_row(data: Mapping[Any, Any], columns: set[str], vectors: Collection[str]) -> list[Any] | None:
    """Return the row of a dict of cells or of columns with one cell each. A longer one is a table."""
    own = {key: value for key, value in data.items() if str(key) in columns or key in vectors}
    if own and all(_is_cell(value, key in vectors) for key, value in own.items()):
        return [data]
    if own and all(isinstance(value, list) and len(value) == 1 for value in data.values()):
        return [{key: value[0] for key, value in data.items()}]
    return None


def _is_cell(value: Any, vector: bool) -> bool:
    if not _is_list(value):
        return True
    # A column of vectors holds lists or nothing, and one vector holds numbers.
    cells = [cell for cell in value if cell is not None] if vector else []
    return bool(cells) and not any(map(_is_list, cells))


def _bare(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _named_columns(data: Any) -> dict[str, Any] | None:
    """Return the cells by column name, or None for an input that has no names."""
    if _are_dicts(data):
        keys = dict.fromkeys(key for row in data for key in row)
        return {str(key): [row.get(key) for row in data] for key in keys}
    if isinstance(data, Mapping):
        return {str(key): cells if _is_list(cells) else [cells] for key, cells in data.items()}
    if isinstance(data, np.ndarray):
        return {name: data[name] for name in data.dtype.names} if data.dtype.names else None
    if hasattr(data, "columns") or hasattr(data, "to_dict"):
        raise DaskclusterError(
            f"A scorer takes dicts and arrays, not a {type(data).__name__}. Turn it into a dict of columns, "
            "or open the model with daskcluster.load, which takes any table."
        )
    return None


def _columns_by_position(data: Any, schema: Schema) -> dict[str, Any]:
    array, names = data if isinstance(data, np.ndarray) else np.array(data, object), schema.read_columns
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(array), np.array(None), array.data)
    if array.ndim == 1 and (len(names) == 1 or not len(array)):
        array = array.reshape(-1, len(names))
    if array.ndim != 2 or array.shape[1] != len(names):
        raise DaskclusterError(
            f"The input has the shape {array.shape}, and the model takes rows of {len(names)} columns: "
            f"{abridge(names)}. Reshape it to (rows, columns), or give each row as a dict."
        )
    return dict(zip(names, array.T, strict=True))


def _elements(name: str, vectors: Sequence[Any], length: int) -> dict[str, Any]:
    """Return a column for each element of the vectors. A missing vector is a gap in all of them."""
    rows = [[None] * length if vector is None else vector for vector in vectors]
    if not all(_is_list(row) and len(row) == length for row in rows):
        raise DaskclusterError(
            f"Each cell of {name!r} must be a vector of {length:,} values, as those that the model was "
            "fitted on were. Give vectors of that length, or fit a model on these."
        )
    return {f"{name}[{index}]": [row[index] for row in rows] for index in range(length)}


def _numbers(cells: Sequence[Any], place: int, schema: Schema) -> Any:
    """Return the numbers in the cells of the schema's numeric column at `place`, with NaN for a gap."""
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "fiub":
        return cells
    return [cell if type(cell) is float else _number(cell, place, schema) for cell in cells]


def _number(cell: Any, place: int, schema: Schema) -> float:
    number = None
    if isinstance(cell, str):
        if (text := cell.strip()) in NULL_WORDS or text in schema.na_values.get(place, ()):
            return np.nan
        # Without a spelling from the fit, a comma could mean two things.
        if place in schema.spellings or "," not in text:
            number = schema.spellings.get(place, Spelling()).parse(text)
    elif isinstance(cell, timedelta | np.timedelta64):
        number = float(np.timedelta64(cell) / np.timedelta64(1, "s"))
    elif cell is None or isinstance(cell, Real | Decimal | np.bool_):
        number = np.nan if cell is None else float(cell)
    if number is None:
        raise DaskclusterError(
            f"Column {schema.columns[place]!r} of {_ORIGIN} must hold numbers, not {cell!r:.80}. Give a "
            "number, or None for a gap."
        )
    return number


def _level(cell: Any) -> Level | None:
    if isinstance(cell, np.floating):
        # The float32 code 0.1 must not become 0.10000000149.
        cell = float(str(cell))
    elif isinstance(cell, np.generic):
        cell = cell.astype("M8[us]").item() if isinstance(cell, np.datetime64) else cell.item()
    return as_level(cell)
