"""The one door through which every kind of input becomes a Source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskcluster.errors import warn
from daskcluster.io.columns import Described, Everything, Request, default_names
from daskcluster.io.feature_names import given_names, with_names
from daskcluster.io.file_source import Listing, open_files
from daskcluster.io.memory.frames import as_frame, as_record, open_dask_frame, open_frame
from daskcluster.io.memory.matrices import is_sparse, open_dask_array, open_matrix
from daskcluster.io.memory.sparse_matrices import open_sparse, open_sparse_chunks
from daskcluster.io.memory.streams import is_file_dataset, open_dataset, open_stream, polars_to_numpy
from daskcluster.io.options import MARKS, NaValues, Precedent, ReadOptions
from daskcluster.io.readers.numerals import Marks
from daskcluster.io.source import Source, is_instance
from daskcluster.io.wrapped_parts import attach_weights

Columns = str | int | Iterable[str | int]

_DEFAULT_OPTIONS = ReadOptions()


def open_source(
    data: Any,
    *,
    columns: Columns | None = None,
    categorical: Columns | Everything | None = None,
    if_named: bool = False,
    weights: Any = None,
    keep: Columns = (),
    keep_all: bool = False,
    known: str | None = None,
    described: Described | None = None,
    options: ReadOptions = _DEFAULT_OPTIONS,
    parallelism: int = 1,
) -> Source:
    """Choose the columns of `data` and plan its parts. No value is checked and no row is dropped.

    Args:
        data: A path, glob or URL, or a list of them; a Dask collection; a table of pandas, Polars,
            DuckDB or Arrow; a dict of columns or a list of dicts; a sparse matrix; or anything that NumPy
            makes an array of.
        columns: Names and patterns, or positions in an input without names. By default, the numeric ones.
        categorical: Names and patterns of the columns that hold levels, "auto", or `Everything`.
        if_named: Take `columns` as a model's: literally, and only when the input has names.
        weights: A column name, or an array with a value per input row. An array costs a pass over
            inputs whose length is not recorded.
        keep: Columns to carry unchanged in `Batch.kept`.
        keep_all: Carry every column there that `options` does not exclude. A sparse matrix has none.
        known: A column of classes, which is carried there and never chosen. A model's input may lack it.
        described: Further columns to read, for a profile.
        options: How to read files, and which columns and rows to leave out.
        parallelism: The number of threads that will work on the parts.
    """
    weights_column = weights if isinstance(weights, str) else None
    chosen = None if columns is None else _as_tuple(columns)
    everything = isinstance(categorical, Everything)
    keys = categorical.categorical if isinstance(categorical, Everything) else categorical
    precedent = options.precedent
    request = Request(
        chosen,
        weights_column,
        _as_tuple(keep),
        if_named,
        (*_as_tuple(options.exclude), *([known] if known is not None and not if_named else [])),
        options.filters,
        None if isinstance(keys, str) and keys == "auto" else _as_tuple(() if keys is None else keys),
        everything,
        described
        and Described(
            None if described.columns is None else _as_tuple(described.columns),
            _as_tuple(described.categorical),
        ),
        precedent.vector_lengths if precedent else None,
        len(precedent.numeric | precedent.categorical) if precedent and if_named else None,
        Marks.of(options).decimal if options.decimal or options.thousands else None,
        _with_fitted(options.na_values, precedent),
        precedent.spellings if precedent else {},
        precedent.sparse_width if precedent else None,
        given_names(options),
        keep_all,
        known,
    )
    source = replace(
        with_names(_open(data, request, options, parallelism), request.feature_names),
        weights_column=weights_column,
        picked=bool(chosen or request.exclude or weights_column),
        options=options,
    )
    if source.style is None and not source.spellings:
        for name in (name for name in MARKS if getattr(options, name)):
            warn(f"`{name}` does not apply to an input that holds no numbers as text. Leave it out.")
    for note in source.notes:
        warn(note)
    return source if weights is None or weights_column is not None else attach_weights(source, weights)


def _with_fitted(stated: NaValues, precedent: Precedent | None) -> NaValues:
    """Return the values that mean a gap, together with those that did at a model's fit."""
    fitted = precedent.na_values if precedent else {}
    both = {name: stated.by_column.get(name, ()) + values for name, values in fitted.items()}
    return replace(stated, by_column={**stated.by_column, **both})


def _open(data: Any, request: Request, options: ReadOptions, parallelism: int) -> Source:
    if isinstance(data, Listing):
        return open_files(data, request, options, parallelism)
    if isinstance(data, str | os.PathLike):
        data = [data]
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        return open_files([os.fspath(item) for item in data], request, options, parallelism)
    options.check_unused((), f"a {type(data).__name__}, which is not a text file")
    if is_instance(data, "dask.array", "Array"):
        from dask.array.utils import meta_from_array

        if is_sparse(meta_from_array(data)):
            return open_sparse_chunks(data, request)
        return open_dask_array(data, request, parallelism)
    if is_sparse(data):
        return open_sparse(data, request, parallelism)
    if isinstance(data, pd.Series) or is_instance(data, "dask.dataframe", "Series"):
        data = data.to_frame()
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return open_dask_frame(data, request)
    if isinstance(data, pd.DataFrame):
        return open_frame(data, request, parallelism)
    if records := isinstance(data, list | tuple) and data and isinstance(as_record(data[0]), Mapping):
        data = list(map(as_record, data))
    if records or isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        return open_frame(as_frame(data), request, parallelism)
    if hasattr(type(data), "to_frame") and hasattr(data, "__arrow_c_stream__"):
        # A Polars Series is a table only if it has a name.
        data = data.to_frame() if data.name else polars_to_numpy(data)
    if hasattr(type(data), "to_dummies") and _goes_by_position(getattr(data, "columns", []), request):
        data = polars_to_numpy(data)
    if is_file_dataset(data):
        return open_dataset(data, request, parallelism)
    streams = any(hasattr(type(data), name) for name in ("__arrow_c_stream__", "collect_batches"))
    streams = streams and not isinstance(data, pa.ChunkedArray)
    if streams or is_instance(data, "pyarrow.dataset", "Dataset", "Scanner"):
        return open_stream(data, request, parallelism)
    return open_matrix(data, request, parallelism)


def _goes_by_position(names: list[str], request: Request) -> bool:
    """Return whether a Polars frame has only made-up names, or its columns are chosen by position."""
    keys = {*(request.columns or ()), *request.exclude, request.weights}
    positions = {*range(-len(names), len(names)), *default_names(len(names))}
    if not request.if_named and (keys - set(names)) & positions:
        return True
    return bool(names) and names == [f"column_{j}" for j in range(len(names))] and keys.isdisjoint(names)


def _as_tuple(columns: Columns) -> tuple[str | int, ...]:
    columns = sorted(columns, key=str) if isinstance(columns, set | frozenset) else columns
    keys = [columns] if isinstance(columns, str | int | np.integer) else columns
    # NumPy's strings would show as np.str_('a') in messages.
    return tuple(str(key) if isinstance(key, str) else key for key in keys)
