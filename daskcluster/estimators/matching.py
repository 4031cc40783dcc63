"""Finding a model's columns in other data, which is read as the fitted data was."""

from dataclasses import replace
from typing import Any

from daskcluster.errors import DaskclusterError, warn
from daskcluster.io.columns import abridge, default_names, split_element
from daskcluster.io.memory.frames import as_rows
from daskcluster.io.opening import open_source
from daskcluster.io.options import STYLE, Precedent, ReadOptions
from daskcluster.io.source import Source
from daskcluster.store.result import FitResult


def open_matching(result: FitResult, title: str, data: Any, **arguments: Any) -> Source:
    """Match the columns by name where both sides have names, and otherwise by position."""
    schema, reading = result.schema, result.provenance.get("reading", {})
    columns, named, categorical = schema.input_columns, schema.named, list(schema.categorical)
    options = arguments.get("options", ReadOptions())
    precedent = _precedent(result, options)
    arguments["options"] = replace(options, precedent=precedent)
    if named:
        data = as_rows(data, columns, precedent.vector_lengths, schema.missing == "keep")
    by_name: dict[str, Any] = {"columns": columns, "categorical": categorical}
    by_type: dict[str, Any] = {"categorical": "auto" if categorical else None}
    source = open_source(data, if_named=True, **(by_name if named else by_type), **arguments)
    if named and source.named:
        _check_vector_lengths(result, source)
        return source
    # Beside enough numbers, labels are not the model's columns.
    numeric = tuple(name for name in source.encoded if name not in source.categorical)
    found = numeric if len(numeric) == len(columns) else source.order
    picked = (
        reading.get("picked") or columns != default_names(len(columns)) or len(numeric) < len(source.order)
    )
    if picked and not named and not source.named and set(columns) <= set(source.order):
        return open_source(data, **by_name, **arguments)
    if len(found) != len(columns):
        raise DaskclusterError(
            f"X has {len(found)} features, but {title} is expecting {len(columns)} features as "
            f"input: {abridge(columns)}. Reshape your data to (rows, columns) with those columns."
        )
    if categorical:
        by_position = [found[columns.index(name)] for name in categorical]
        return open_source(data, columns=found, categorical=by_position, **arguments)
    return source


def _precedent(result: FitResult, options: ReadOptions) -> Precedent:
    schema, reading = result.schema, result.provenance.get("reading", {})
    elements = {name: split_element(name) for name in schema.numeric}
    # The highest element comes last, and gives the least length that holds them all.
    lengths = {vector: index + 1 for vector, index in sorted(filter(None, elements.values()))}
    return Precedent(
        frozenset(schema.numeric),
        frozenset(schema.categorical),
        lengths | reading.get("vector_lengths", {}),
        {name: reading[name] for name in STYLE if name in reading},
        # A job's labels are a second reading of the fit's files, whose columns must mean the same.
        result.provenance.get("table", {}).get("schema_id") if options.only is not None else None,
    )


def _check_vector_lengths(result: FitResult, source: Source) -> None:
    """Accept vectors of the fit's length, and those that hold just the model's elements."""
    for vector in source.vectors:
        fitted = result.provenance.get("reading", {}).get("vector_lengths", {}).get(vector.name)
        used = len(vector.elements)
        if vector.width in (fitted, used) or (fitted is None and vector.elements != tuple(range(used))):
            continue
        found = f"The vectors in {vector.name!r} have {vector.width:,} values"
        if fitted or _took_whole(result, vector.name):
            raise DaskclusterError(
                f"{found}, but those that the model was fitted on had {fitted or used:,}. Give vectors of "
                "that length, or fit a model on these."
            )
        warn(
            f"{found}, and the model uses only the first {used:,}. It does not record how long its own were, "
            "so fit it again to have that checked."
        )


def _took_whole(result: FitResult, vector: str) -> bool:
    """Return whether a model that records no length is known to have taken all of a vector's elements."""
    if choice := result.provenance.get("column_choice"):
        keys = [*choice.get("columns", ()), *choice.get("exclude", ()), *result.fitted.get("left_out", ())]
        return not any(str(key).startswith(f"{vector}[") for key in keys)
    return not result.provenance.get("reading", {}).get("picked")
