"""One type for each kept column, whatever type each file gives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import Field


def kept_schema(names: Sequence[str], offered: Mapping[str, Sequence[Field]]) -> pa.Schema:
    """The files' own type where they agree, else the narrowest that holds them all. `offered` is by file."""
    seen: dict[str, dict[pa.DataType, str]] = {name: {} for name in names}
    found = [(field, file) for file, fields in offered.items() for field in fields if field.name in seen]
    filled = {field.name for field, _ in found if not field.blank}
    for field, file in found:
        if not (field.blank and field.name in filled):
            seen[field.name].setdefault(field.kept_type, file)
    return pa.schema({name: _common_type(name, types) for name, types in seen.items()})


def widened_files(
    kept: pa.Schema, files: Sequence[str], offered: Mapping[str, Sequence[Field]]
) -> frozenset[str]:
    """Those of the `files` that lack the type of some kept column, or any value in it."""
    wanted = {(field.name, field.type) for field in kept}
    return frozenset(
        file
        for file in (files if wanted else ())
        if wanted - {(field.name, field.kept_type) for field in offered.get(file, ()) if not field.blank}
    )


def conform(kept: pa.Table, schema: pa.Schema, origin: str, by_output: bool = False) -> pa.Table:
    """Give the schema's columns its types. A key that would change its value is an error."""
    for field in schema:
        cells = kept[field.name]
        try:
            cells = (
                pa.nulls(len(cells), field.type) if cells.null_count == len(cells) else cells.cast(field.type)
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            why, remedy = "the type of its other values", "Give it one type on all lines and in all files"
            if by_output:
                why, remedy = "the nearest type that the output has", "Keep another key, or write Parquet"
            raise DaskclusterError(
                f"Column {field.name!r} of {origin} cannot be kept as {field.type}, {why} ({error}). "
                f"{remedy}."
            ) from error
        kept = kept.set_column(kept.schema.get_field_index(field.name), field, cells)
    return kept


def _common_type(name: str, types: Mapping[pa.DataType, str]) -> pa.DataType:
    decoded = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    for candidates in (types, decoded):
        try:
            schemas = [pa.schema({name: kind}) for kind in candidates]
            return pa.unify_schemas(schemas, promote_options="permissive").field(name).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            continue
    found = " and ".join(f"{kind} in {file}" for kind, file in types.items())
    raise DaskclusterError(
        f"Column {name!r} cannot be kept, as it is {found}. Give it one type in all files."
    )
