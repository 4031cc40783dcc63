"""Finding a table's columns, and the members of its records, in a file of an earlier schema."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

#: The names that lead to a column or a member. Those of a list's element and a map's key and value are fixed.
Path = tuple[str, ...]


@dataclass(frozen=True)
class Identities:
    """What makes a field of a file the same as one of its table: its id, or without ids its name."""

    ids: Mapping[Path, int] = field(default_factory=dict)  #: of the table's fields
    unmarked: Mapping[Path, int] = field(default_factory=dict)  #: of the fields of files that have no ids
    defaulted: frozenset[Path] = frozenset()  #: the members that are not null where a file lacks them

    def match(
        self, stored: pa.Schema | pa.StructType, wanted: pa.Schema | pa.StructType, own: Path, path: Path
    ) -> dict[str, pa.Field]:
        """Return the `stored` field for each `wanted` name that has one. `own` is the path in the file."""
        marks = ((item, (item.metadata or {}).get(b"PARQUET:field_id")) for item in stored)
        by_id = {int(mark): item for item, mark in marks if mark is not None} or {
            self.unmarked[*own, item.name]: item for item in stored if (*own, item.name) in self.unmarked
        }
        if self.ids and by_id:
            found = {name: by_id.get(self.ids[*path, name]) for name in wanted.names}
        else:
            # Delta Lake ignores the case of names.
            by_name = {item.name.lower(): item for item in stored} | {item.name: item for item in stored}
            found = {name: by_name.get(name, by_name.get(name.lower())) for name in wanted.names}
        return {name: item for name, item in found.items() if item is not None}

    def project(self, cells: pa.Array, kind: pa.DataType, own: Path, path: Path) -> pa.Array:
        """Give a file's cells the table's type. Arrow alone would match the members of records by name."""
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        if not _has_records(kind):
            return cells.cast(kind)
        if not cells.type.num_fields or pa.types.is_struct(kind) != pa.types.is_struct(cells.type):
            raise pa.ArrowTypeError(f"it holds {cells.type}")

        def inner(child: pa.Array, wanted: pa.DataType, step: str) -> pa.Array:
            return self.project(child, wanted, (*own, step), (*path, step))

        if pa.types.is_struct(kind):
            return self._record(cells, kind, own, path)
        # Arrow takes no null mask beside the offsets of a slice.
        cells = pa.concat_arrays([cells])
        if pa.types.is_map(kind):
            keys, items = inner(cells.keys, kind.key_type, "key"), inner(cells.items, kind.item_type, "value")
            return pa.MapArray.from_arrays(cells.offsets, keys, items, kind, mask=cells.is_null())
        elements = inner(cells.values, kind.value_type, "element")
        return type(cells).from_arrays(cells.offsets, elements, mask=cells.is_null()).cast(kind)

    def _record(self, cells: pa.StructArray, kind: pa.StructType, own: Path, path: Path) -> pa.Array:
        found, members = self.match(cells.type, kind, own, path), []
        for item in kind:
            if (stored := found.get(item.name)) is not None:
                place = (*own, stored.name), (*path, item.name)
                members.append(self.project(cells.field(stored.name), item.type, *place))
            elif (*path, item.name) in self.defaulted:
                raise pa.ArrowTypeError(f"its member {item.name} was added with a default")
            else:
                members.append(pa.nulls(len(cells), item.type))
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=cells.is_null())


def _has_records(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) or any(_has_records(kind.field(n).type) for n in range(kind.num_fields))
