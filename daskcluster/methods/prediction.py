"""Applying a model to other data, which is matched to its columns and read as the fitted data was."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from daskcluster.engine.mapping import RowFunction, map_rows
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError, warn
from daskcluster.features.baseline import LEAST_ROWS
from daskcluster.features.inspection import Inspector
from daskcluster.io.columns import default_names
from daskcluster.io.memory.matrices import is_sparse
from daskcluster.io.opening import open_source
from daskcluster.io.options import STYLE, Precedent, ReadOptions
from daskcluster.io.source import Source
from daskcluster.methods.method import Predictor
from daskcluster.methods.registry import compiled_predictor
from daskcluster.methods.terms import names_of
from daskcluster.model.base import Model
from daskcluster.model.requests import DENSE_MODEL, as_rows, vector_lengths
from daskcluster.model.schema import Schema
from daskcluster.model.sparse_columns import SparseColumns
from daskcluster.wording import abridge

# A batch in memory is scored in NumPy, and so compiles nothing, if it has at most so many rows and they go
# through at most so many values together. One row always is.
_SMALL_ROWS, _SMALL_VALUES = 1000, 2**22


@dataclass(frozen=True)
class MatchedInput:
    """Data that has a model's columns, and the schema that encodes it."""

    model: Model
    source: Source
    schema: Schema
    scheduler: Scheduler
    data: Any = field(default=None, repr=False, compare=False)  #: as it was given to `open`

    @staticmethod
    def open(
        model: Model, data: Any, missing: str | None = None, title: str = "the model", **arguments: Any
    ) -> "MatchedInput":
        """Open `data` with these `arguments` of `open_source`. `title` is what an error calls the model."""
        scheduler, schema = Scheduler(), model.prediction_schema
        schema = replace(schema, missing=missing or schema.missing)
        arguments["parallelism"] = scheduler.parallelism
        if schema.sparse:
            source = _open_sparse(model, schema.sparse, title, data, **arguments)
        else:
            source = _open_matching(model, schema, title, data, **arguments)
            schema = schema.with_na_values(source.options.na_values.of).renamed(source.encoded)
        return MatchedInput(model, source, schema, scheduler, data)

    def rows(self) -> Rows:
        """Read the rows for a few passes. Use the result in a `with` block."""
        return Rows(self.source, self.scheduler, self.schema, reused=False)

    def predictor(self) -> Predictor:
        """Return the model's plain functions for a small batch in memory, and its kernels for any other."""
        return predictor_for(self.model, None if self.source.lazy else self.source.length)

    def map(self, choose: Callable[[Predictor], RowFunction], inspected: bool = True) -> Any:
        """Return the chosen function's result for each row. An `inspected` batch warns of broken columns."""
        # Making an inspector would slow the answer to a single request, which it would not judge.
        few = self.source.length is not None and self.source.length < LEAST_ROWS
        inspector = Inspector.of(self.model) if inspected and not few else None
        return map_rows(self.source, self.scheduler, choose(self.predictor()), self.schema, inspector)


def predictor_for(model: Model, n_rows: int | None) -> Predictor:
    """Return the functions with which to score so many rows in memory. None stands for a lazy input."""
    if n_rows is not None and n_rows <= max(1, min(_SMALL_ROWS, _SMALL_VALUES // model.size)):
        return Predictor.of(model)
    return compiled_predictor(model)


def _open_matching(model: Model, schema: Schema, title: str, data: Any, **arguments: Any) -> Source:
    """Match the columns by name where both sides have names, and otherwise by position."""
    reading = model.provenance.reading
    columns, named, categorical = schema.read_columns, schema.named, list(schema.expanded(schema.categorical))
    options = arguments.get("options", ReadOptions())
    precedent = _precedent(model, options)
    arguments["options"] = replace(options, precedent=precedent)
    if named:
        data = as_rows(data, schema, precedent.vector_lengths)
    known = schema.known and schema.known.column
    by_name: dict[str, Any] = {"columns": columns, "categorical": categorical, "known": known}
    by_type: dict[str, Any] = {"categorical": "auto" if categorical else None}
    source = open_source(data, if_named=True, **(by_name if named else by_type), **arguments)
    if source.sparse:
        raise DaskclusterError(DENSE_MODEL)
    if named and source.named:
        _check_vector_lengths(model, source)
        return source
    # Beside enough numbers, labels are not the model's columns.
    numeric = tuple(name for name in source.encoded if name not in source.categorical)
    found = numeric if len(numeric) == len(columns) else source.order
    picked = (
        reading.get("picked") or columns != default_names(len(columns)) or len(numeric) < len(source.order)
    )
    if picked and not named and not source.named and set(columns) <= set(source.order):
        by_name["known"] = known if known in source.order else None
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


def _open_sparse(model: Model, columns: SparseColumns, title: str, data: Any, **arguments: Any) -> Source:
    """Match the rows to a sparse model's columns by position. Dense ones are made sparse as they are read."""
    if arguments.get("described"):
        raise DaskclusterError(
            "A model of sparse rows has no columns to profile. Its `summary` gives their terms."
        )
    options = arguments.get("options", ReadOptions())
    arguments["options"] = replace(options, precedent=_precedent(model, options))
    if isinstance(data, Mapping) and not is_sparse(data) and isinstance(data.get(columns.vector), Mapping):
        data = [data]
    known = model.schema.known.column if model.schema.known else None
    source = open_source(data, columns=columns.vector, if_named=True, known=known, **arguments)
    columns.check_width(source.sparse.width if source.sparse else len(source.columns), title)
    if source.feature_names and (fitted := names_of(model)) and fitted != source.feature_names:
        raise DaskclusterError(
            "`feature_names` differs from the names that the model was fitted with. Make the rows with the "
            "fit's vocabulary, or refit with `previous`."
        )
    return source


def _precedent(model: Model, options: ReadOptions) -> Precedent:
    schema, reading = model.schema, model.provenance.reading
    return Precedent(
        frozenset(schema.numeric),
        frozenset(schema.expanded(schema.categorical)),
        vector_lengths(model),
        {name: reading[name] for name in STYLE if name in reading},
        # A job's labels are a second reading of the fit's files, whose columns must mean the same.
        (model.provenance.table or {}).get("schema_id") if options.only is not None else None,
        {schema.columns[place]: item for place, item in schema.spellings.items()},
        {schema.columns[place]: values for place, values in schema.na_values.items()},
        schema.sparse.width if schema.sparse else 0,
    )


def _check_vector_lengths(model: Model, source: Source) -> None:
    """Accept vectors of the fit's length, and those that hold just the model's elements."""
    for vector in source.vectors:
        fitted = model.provenance.reading.get("vector_lengths", {}).get(vector.name)
        used = len(vector.elements)
        if vector.width in (fitted, used) or (fitted is None and vector.elements != tuple(range(used))):
            continue
        found = f"The vectors in {vector.name!r} have {vector.width:,} values"
        if fitted or _took_whole(model, vector.name):
            raise DaskclusterError(
                f"{found}, but those that the model was fitted on had {fitted or used:,}. Give vectors of "
                "that length, or fit a model on these."
            )
        warn(
            f"{found}, and the model uses only the first {used:,}. It does not record how long its own were, "
            "so fit it again to have that checked."
        )


def _took_whole(model: Model, vector: str) -> bool:
    """Return whether a model that records no length is known to have taken all of a vector's elements."""
    if choice := model.provenance.column_choice:
        keys = [*choice.get("columns", ()), *choice.get("exclude", ()), *(model.left_out or ())]
        return not any(str(key).startswith(f"{vector}[") for key in keys)
    return not model.provenance.reading.get("picked")
