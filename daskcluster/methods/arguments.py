"""Options that hold arrays or tables: their plain form, and their match to a fit's columns."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.memory.frames import as_record
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge


def plain(value: Any) -> Any:
    """Return an option or a fitted value in JSON's types. A table becomes a dict of its columns."""
    if isinstance(value, pd.DataFrame):
        square = value.index.dtype.kind != "i" and set(value.index) == set(value.columns)
        value = (value.loc[value.columns] if square else value).to_dict("list")
    elif hasattr(value, "__arrow_c_stream__") and np.ndim(value) != 1:
        value = pa.table(value).to_pydict()
    elif isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(as_record(item)) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def shaped(
    name: str, value: Any, shape: tuple[int, ...], schema: Schema | None = None, square: bool = False
) -> np.ndarray:
    """Return an array option as finite float64 values of the shape that the data calls for.

    A table's columns, and its rows too if it is `square`, are matched to the schema's by name.
    """
    value = value if schema is None else _aligned(name, plain(value), schema, square)
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise DaskclusterError(f"{name} must be an array of numbers of shape {shape}: {error}") from error
    if array.shape != shape:
        raise DaskclusterError(
            f"{name} must have shape {shape} to suit K and the columns, not {array.shape}."
        )
    if not np.isfinite(array).all():
        raise DaskclusterError(f"{name} holds NaN or infinity. Give finite numbers.")
    return array


def _aligned(name: str, value: Any, schema: Schema, square: bool) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_aligned(name, item, schema, square) for item in value]
    if not isinstance(value, dict):
        return value
    labels = list(map(str, value))
    # pandas and Polars number the columns of a frame that was given no names.
    numbered = set(labels) == set(map(str, range(len(labels))))
    wanted = schema.numeric if schema.named else labels
    if labels == [f"column_{j}" for j in range(len(labels))] or (numbered and not set(wanted) <= set(labels)):
        wanted = labels
    elif numbered and not schema.named:
        wanted = sorted(labels, key=int)
    if absent := [column for column in wanted if column not in labels]:
        raise DaskclusterError(
            f"{name} has the columns {abridge(labels)}, and lacks the data's {abridge(absent)}. Rename them, "
            "or give a plain array in the data's order."
        )
    places, columns = [labels.index(column) for column in wanted], list(value.values())
    chosen = [
        [columns[j][i] for i in places] if square and len(columns[j]) == len(labels) else columns[j]
        for j in places
    ]
    return np.transpose(chosen)
