"""The frame that gives each column's part in each row's label and outlier score."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskcluster.engine.mapping import RowFunction
from daskcluster.errors import DaskclusterError
from daskcluster.io.memory.frames import filtered_positions
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import is_instance
from daskcluster.methods.method import Predictor
from daskcluster.methods.prediction import MatchedInput
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.classes import ClassRule
from daskcluster.model.membership import contest
from daskcluster.model.mixtures import MixtureModel
from daskcluster.model.oddness import Oddness, has_columns
from daskcluster.model.schema import Schema

# Rows are explained in slices whose arrays hold about this many values.
_SLICE_VALUES = 2**21


def explain(matched: MatchedInput) -> Any:
    """Return the frame of an input's labels, runners-up and parts. It is lazy if the input is."""
    model, source, data = matched.model, matched.source, matched.data
    if not has_columns(model):
        raise DaskclusterError(
            "A model of sparse rows or of precomputed distances has no columns to give as reasons. Use "
            "outlier_score and typical_rows, and for sparse rows the terms in summary."
        )
    Oddness.of(model)
    framed = partial(_framed, model.schema)
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        from dask.dataframe.utils import make_meta

        each = partial(_explain_partition, model, matched.schema.missing, source.options)
        return data.map_partitions(each, meta=each(make_meta(data)), enforce_metadata=False)
    table = matched.map(_Explainer.row_function)
    if source.lazy:
        import dask.dataframe as dd

        meta = framed(pd.DataFrame(np.empty((0, table.shape[1]))))
        return dd.from_dask_array(table).map_partitions(framed, meta=meta, enforce_metadata=False)
    index = None
    if isinstance(data, pd.DataFrame | pd.Series):
        filtered = source.options.filters
        index = data.index[filtered_positions(pd.DataFrame(data), source)] if filtered else data.index
    return framed(pd.DataFrame(table, index))


@dataclass(frozen=True)
class _Explainer:
    """Gives each encoded row its label, its runner-up, and then both kinds of parts."""

    predictor: Predictor
    oddness: Oddness

    @staticmethod
    def row_function(predictor: Predictor) -> RowFunction:
        model = predictor.model
        explainer, shape = _Explainer(predictor, Oddness.of(model)), (_width(model.schema),)
        return RowFunction(explainer, shape=shape, rule=ClassRule.of(model), of_known=explainer.of_known)

    def of_known(self, rule: ClassRule, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Explain the labels that rows have by their class. The other columns may speak against those."""
        table = np.full((len(rows), _width(self.predictor.model.schema)), np.nan)
        table[:, 0] = labels = rule.labels(rows, classes)
        usable = ~np.isnan(rows).all(axis=1)
        table[usable] = self._of_labels(rows[usable], np.searchsorted(rule.ids, labels[usable]))
        return table

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._of_labels(rows, self.predictor.positions(rows))

    def _of_labels(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        model, table = self.predictor.model, np.empty((len(rows), _width(self.predictor.model.schema)))
        ids = np.append(model.fitted.label_ids, -1)
        step = max(1, _SLICE_VALUES // _values_per_row(model))
        for start in range(0, len(rows), step):
            some = slice(start, start + step)
            found = contest(model, rows[some], positions[some])
            labels = ids[positions[some]], ids[found.runners_up]
            table[some] = np.column_stack([*labels, found.parts, self.oddness.parts(rows[some])])
        return table


def _values_per_row(model: Model) -> int:
    """Return how many values a row takes at once. A mixture's matrices are shared by the rows."""
    if isinstance(model, AutoModel):
        model = model.mixture
    return (
        len(model.cluster_ids) * len(model.schema.columns) if isinstance(model, MixtureModel) else model.size
    )


def _width(schema: Schema) -> int:
    return 2 + 2 * len(schema.columns)


def _explain_partition(model: Model, missing: str, options: ReadOptions, frame: Any) -> pd.DataFrame:
    if not len(frame):
        return _framed(model.schema, pd.DataFrame(np.empty((0, _width(model.schema))), frame.index))
    return explain(MatchedInput.open(model, frame, missing, options=options))


def _framed(schema: Schema, table: pd.DataFrame) -> pd.DataFrame:
    """Return an `_Explainer`'s numbers under their names, with the columns in the fitted input's order."""
    names, values, d = schema.input_columns, table.to_numpy(np.float64), len(schema.columns)
    places = 2 + pd.Index(schema.columns).get_indexer(pd.Index(names))
    labels = pd.DataFrame(np.nan_to_num(values[:, :2], nan=-1).astype(np.int64))
    frame = pd.concat([labels, pd.DataFrame(values[:, np.r_[places, places + d]])], axis=1)
    groups = [(group, name) for group in ("membership", "oddness") for name in names]
    frame.columns = pd.MultiIndex.from_tuples([("label", ""), ("runner_up", ""), *groups])
    return frame.set_axis(table.index)
