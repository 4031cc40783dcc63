"""From a fitted estimator to plain data, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from daskcluster.estimators.parameters import GENERATOR
from daskcluster.store.record import ModelRecord

if TYPE_CHECKING:
    from daskcluster.estimators.base import Clusterer

_TABLES = {
    "components": "_components",
    "sweep": "sweep_",
    "history": "history_",
    "drift": "drift_",
    "others": "_others",
}
_SHARED = ("_label_ids", "_next_id")


def record_of(model: Clusterer) -> ModelRecord:
    """All that a model file keeps."""
    settings = {name: plain(value) for name, value in model.get_params().items()}
    if GENERATOR.accepts(model.random_state):
        settings["random_state"] = model._provenance["seed"]
    tables = {name: getattr(model, attribute) for name, attribute in _TABLES.items()}
    return ModelRecord(
        method=model._method,
        columns=list(model._columns),
        named=hasattr(model, "feature_names_in_"),
        scaling=model._scaling,
        parameters=settings,
        fitted={name.strip("_"): plain(getattr(model, name)) for name in (*model._stored, *_SHARED)},
        scores={name: plain(value) for name, value in model._scores.items()},
        provenance=model._provenance,
        warnings=list(model._notes),
        tables={name: table for name, table in tables.items() if len(table.columns)},
    )


def fill(model: Clusterer, record: ModelRecord) -> None:
    """Give a new estimator the fitted state in `record`."""
    model._set_columns(record.columns, record.named)
    model._scaling, model._scores, model._notes = record.scaling, record.scores, list(record.warnings)
    model._provenance, model.n_passes_ = record.provenance, record.provenance["n_passes"]
    for name, attribute in _TABLES.items():
        setattr(model, attribute, record.tables.get(name, pd.DataFrame()))
    for name in (*model._stored, *_SHARED):
        value = record.fitted[name.strip("_")]
        setattr(model, name, np.array(value) if isinstance(value, list) else value)


def plain(value: Any) -> Any:
    """A parameter or a fitted value in JSON's types."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    is_array = hasattr(value, "__array__") or isinstance(value, list | tuple)
    return np.asarray(value).tolist() if is_array else value
