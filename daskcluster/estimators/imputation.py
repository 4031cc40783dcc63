"""Filling an input's gaps from a mixture, and handing it back in the form in which it came."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.engine.mapping import on_parts
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimation.mixed import Mixed
from daskcluster.estimation.mixture import Mixture
from daskcluster.features.chunk import encode
from daskcluster.features.level_counts import distinct
from daskcluster.io.arrow import IN_MEMORY
from daskcluster.io.filters import row_mask
from daskcluster.io.memory.frames import filtered_positions
from daskcluster.io.memory.matrices import as_numbers
from daskcluster.io.source import Batch, Part, Source
from daskcluster.model.levels import Levels, as_level
from daskcluster.model.schema import Schema


def as_frame(schema: Schema, rows: np.ndarray) -> pd.DataFrame:
    """Return complete encoded rows in the input's units, levels and order of columns."""
    frame = pd.DataFrame(schema.decode(rows[:, : len(schema.numeric)]), columns=schema.numeric)
    for (name, levels), codes in zip(schema.categorical.items(), rows.T[len(schema.numeric) :], strict=True):
        if levels.indicators:
            frame[list(levels.indicators)] = codes[:, None] == np.arange(len(levels.indicators))
        else:
            frame[name] = pd.Index(levels.labels).take(codes.astype(np.intp))
    return frame[list(schema.read_columns)]


def impute(data: Any, source: Source, scheduler: Scheduler, schema: Schema, mixture: Mixture) -> Any:
    """Return `data` with its gaps filled. `source` is the same data, opened for the model."""
    fill = partial(_fill_part, replace(schema, missing="keep"), mixture)
    if source.lazy:
        tasks = on_parts(fill, source)
        if source.named and not isinstance(data, da.Array):
            return dd.from_delayed(tasks, meta=fill(None))
        shapes = ((np.nan if n is None else n, len(source.order)) for n in source.lengths)
        return da.concatenate(
            [
                da.from_delayed(task.to_numpy(float), shape, float)
                for task, shape in zip(tasks, shapes, strict=True)
            ]
        )
    filled = pd.concat(
        scheduler.map(_fill_part, [(*fill.args, part) for part in source.parts]), ignore_index=True
    )
    if isinstance(data, pd.Series):
        return _into_frame(data.to_frame(), filled, source, schema).iloc[:, 0].rename(data.name)
    if isinstance(data, pd.DataFrame):
        return _into_frame(data, filled, source, schema)
    if not source.named:
        return _into_array(data, filled, source, schema)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame):
        return polars.from_arrow(_into_table(data.to_arrow(), filled, source, schema))
    return _into_table(data, filled, source, schema) if isinstance(data, pa.Table) else filled


def _fill_part(schema: Schema, mixture: Mixture, part: Part | None) -> pd.DataFrame:
    frames = [_fill_batch(schema, mixture, batch) for batch in part.batches()] if part else []
    empty = as_frame(schema, np.empty((0, len(schema.columns)))).astype(
        {name: object for name, levels in schema.categorical.items() if not levels.indicators}
    )
    return pd.concat(frames, ignore_index=True) if frames else empty


def _fill_batch(schema: Schema, mixture: Mixture, batch: Batch) -> pd.DataFrame:
    """Cells that have a value keep it exactly, an unknown level too. An empty row gets the overall means."""
    chunk, rows = (
        encode(schema, batch)[0],
        np.full((len(batch.values), len(schema.columns)), np.nan),
    )
    rows[chunk.row_numbers(np.arange(len(chunk.values)))] = chunk.values
    gaps = np.isnan(rows[:, : len(schema.numeric)])
    if (incomplete := np.isnan(rows).any(axis=1)).any():
        rows[incomplete] = _complete(schema, mixture, rows[incomplete])
    frame = as_frame(schema, rows)
    frame[list(schema.numeric)] = np.where(gaps, frame[list(schema.numeric)], batch.values)
    for name, levels in schema.categorical.items():
        if levels.indicators:
            continue
        values, places = distinct(batch, name, levels)
        cells = np.array(values, object)[places]
        frame[name] = pd.Series(np.where(pd.isna(cells), frame[name].to_numpy(object), cells), dtype=object)
    return frame


def _complete(schema: Schema, mixture: Mixture, rows: np.ndarray) -> np.ndarray:
    """The pool of rare levels is no value for a cell, so the likeliest other level fills a gap."""
    filled = mixture.complete(rows.copy())
    for index, levels in enumerate(schema.levels):
        place = len(schema.numeric) + index
        if (
            levels.values
            and (pooled := np.isnan(rows[:, place]) & (filled[:, place] == len(levels.values))).any()
        ):
            assert isinstance(mixture.components, Mixed)
            probabilities = mixture.components.categories.by_column[index][:, :-1]
            filled[pooled, place] = (
                mixture.posteriors(rows[pooled])[:, : len(mixture)] @ probabilities
            ).argmax(axis=1)
    return filled


def _names(labels: Any, source: Source) -> list[str]:
    return list(map(str, labels)) if source.named else [f"x{label}" for label in labels]


def _into_frame(frame: pd.DataFrame, filled: pd.DataFrame, source: Source, schema: Schema) -> pd.DataFrame:
    names = _names(frame.columns, source)
    if source.options.filters:
        frame = frame.iloc[filtered_positions(frame, source)]
    if not set(filled) <= set(names):
        # Elements of vectors have no columns of their own to go back to.
        return filled.set_axis(frame.index)
    result, categorical, rewritten = frame.copy(), schema.categorical, _rewritten(source, schema)
    for name, values in filled.items():
        place = names.index(name)
        column = result.iloc[:, place]
        if name in categorical:
            result.isetitem(place, _with_levels(column, values.to_numpy(), categorical[name]).array)
        elif name not in source.categorical and (column.hasnans or name in rewritten):
            values = pd.to_timedelta(values, "s") if column.dtype.kind == "m" else values
            result.isetitem(
                place, (values.astype(column.dtype) if column.dtype.kind in "fm" else values).array
            )
    return result


def _rewritten(source: Source, schema: Schema) -> set[str]:
    """Return the numeric columns whose cells do not show whether they are gaps."""
    return {*source.spellings, *(schema.columns[place] for place in schema.na_values)}


def _with_levels(column: pd.Series, levels: np.ndarray, fitted: Levels) -> pd.Series:
    """A gap takes the column's own form of its level, such as an interval or a date, if a cell has that."""
    places, values = pd.factorize(column.astype(object).map(as_level, na_action="ignore"))
    gaps = np.array([fitted.cleaned(value) is None for value in [*values, None]])[places]
    if not gaps.any():
        return column
    cells = dict(zip(levels[~gaps], column[~gaps], strict=True))
    filled = column.to_numpy(object, copy=True)
    filled[gaps] = [cells.get(level, level) for level in levels[gaps]]
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Dask joins partitions only if their categories are of one type.
        known = column.cat.categories
        kind = known.dtype if isinstance(known.dtype, pd.StringDtype) else None
        categories = pd.Index([*known, *sorted(set(filled[gaps]) - set(known), key=str)], kind)
        return pd.Series(filled, dtype=pd.CategoricalDtype(categories, column.cat.ordered))
    keeps_type = cells and not pd.api.types.is_object_dtype(column.dtype)
    return pd.Series(filled, dtype=column.dtype if keeps_type else None).infer_objects()


def _into_table(table: pa.Table, filled: pd.DataFrame, source: Source, schema: Schema) -> pa.Table:
    if source.options.filters:
        table = table.filter(row_mask(table, source.options.filters, IN_MEMORY))
    if not set(filled) <= set(table.column_names):
        return pa.table(filled)
    for name, values in filled.items():
        kind = table[name].type
        keeps_type = pa.types.is_floating(kind) or (name in source.categorical and kind != pa.null())
        if pa.types.is_duration(kind):
            values, keeps_type = pd.to_timedelta(values, "s").dt.round(kind.unit), True
        if keeps_type or table[name].null_count or name in _rewritten(source, schema):
            column = pa.array(values)
            table = table.set_column(
                table.column_names.index(name), name, column.cast(kind) if keeps_type else column
            )
    return table


def _into_array(data: Any, filled: pd.DataFrame, source: Source, schema: Schema) -> np.ndarray:
    array = as_numbers(data, IN_MEMORY)
    frame = pd.DataFrame(array.reshape(len(array), -1))
    return _into_frame(frame, filled, source, schema).to_numpy(copy=True).reshape(-1, *array.shape[1:])
