"""A request to a model: a row as a dict, or a list of them, in which an absent key may be a gap."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import split_element


def as_rows(data: Any, columns: Sequence[str], vectors: Collection[str], gaps: bool) -> Any:
    """Return a request as a list of dicts, and any other input as it is.

    With `gaps`, each of a model's `columns` that no row has is given a missing value, unless that is all of
    them. `vectors` are the keys whose elements are among the columns.
    """
    if isinstance(data, Mapping):
        data = _one_row(data, set(columns), vectors) or data
    if not (gaps and isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data)):
        return data
    given = set(map(str, set().union(*data)))
    wanted = {name if name in given else (split_element(name) or [name])[0] for name in columns}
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


def _one_row(data: Mapping[Any, Any], columns: set[str], vectors: Collection[str]) -> list[Any] | None:
    """Return the row of a dict of cells or of columns with one cell each. A longer one is a table."""
    own = {key: value for key, value in data.items() if str(key) in columns or key in vectors}
    if own and all(_is_cell(value, key in vectors) for key, value in own.items()):
        return [data]
    if own and all(isinstance(value, list) and len(value) == 1 for value in data.values()):
        return [{key: value[0] for key, value in data.items()}]
    return None


def _is_cell(value: Any, vector: bool) -> bool:
    if not is_list_like(value):
        return True
    # A column of vectors holds lists or nothing, and one vector holds numbers.
    cells = [cell for cell in value if cell is not None] if vector else []
    return bool(cells) and not any(map(is_list_like, cells))


def _bare(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()
