"""Immutable records that are read from, and written as, the objects of model.json."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache, partial
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin, get_type_hints

import numpy as np

from daskcluster.model.sparse import SparseRows

Floats = Annotated[np.ndarray, np.float64]
Integers = Annotated[np.ndarray, np.int64]
Flags = Annotated[np.ndarray, np.bool_]
#: Rows of the input. A gap is NaN in memory and null in a file, and no other array may hold one.
RowsWithGaps = Annotated[np.ndarray, np.float64, "gaps"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """Each field is a key of the stored object, and a field that has its default is left out of it.

    A field that is declared as an array holds a read-only copy of what it was given, and one that is
    declared as a record may be given that record's stored form.
    """

    #: The stored keys that this release has no use for, or that spell out a default. A copy keeps them.
    other: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name, convert in self._converters().items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, convert(value))

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Return the record of a stored object."""
        declared = cls._declared()
        known = {name: value for name, value in stored.items() if name in declared}
        other = {name: value for name, value in stored.items() if name not in known}
        return cls(**known, other=other | _defaults_among(declared, known))

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other values. They are stored even where they are the defaults."""
        other = {**self.other, **_defaults_among(self._declared(), changes)}
        return replace(self, **changes, other=other)

    def stored(self) -> dict[str, Any]:
        """Return the stored object, in which arrays are still NumPy's."""
        declared = self._declared()
        values = {name: getattr(self, name) for name in declared}
        unstated = _defaults_among(declared, values)
        stored = {name: _stored(values[name], declared[name]) for name in values if name not in unstated}
        return stored | {name: value for name, value in self.other.items() if name not in stored}

    @classmethod
    @cache
    def _declared(cls) -> dict[str, Field]:
        return {item.name: item for item in fields(cls) if item.name != "other"}

    @classmethod
    @cache
    def _converters(cls) -> dict[str, Callable[[Any], Any]]:
        converters: dict[str, Callable[[Any], Any]] = {}
        for name, hint in get_type_hints(cls, include_extras=True).items():
            first = _alternatives(hint)[0]
            if get_origin(first) is Annotated:
                converters[name] = partial(_read_only, get_args(first)[1])
            elif first is SparseRows:
                converters[name] = _as_sparse
            elif isinstance(first, type) and issubclass(first, Record):
                converters[name] = partial(_as_record, first)
        return converters


def _defaults_among(declared: Mapping[str, Field], values: Mapping[str, Any]) -> dict[str, Any]:
    def is_default(value: Any, item: Field) -> bool:
        default = item.default if item.default_factory is MISSING else item.default_factory()
        return type(value) is type(default) and value == default

    return {name: value for name, value in values.items() if is_default(value, declared[name])}


def _stored(value: Any, item: Field) -> Any:
    if isinstance(value, Record | SparseRows):
        return value.stored()
    if RowsWithGaps in _alternatives(item.type) and (gaps := np.isnan(value)).any():
        return np.where(gaps, np.array(None), value)
    return value


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _read_only(dtype: type, value: Any) -> np.ndarray:
    array: np.ndarray = np.array(value, dtype)
    array.flags.writeable = False
    return array


def _as_sparse(value: Any) -> SparseRows:
    if isinstance(value, Mapping):
        return SparseRows.restore(value)
    return value if isinstance(value, SparseRows) else SparseRows.of_dense(np.asarray(value))


def _as_record(kind: type[Record], value: Any) -> Record:
    return value if isinstance(value, kind) else kind.restore(value)
