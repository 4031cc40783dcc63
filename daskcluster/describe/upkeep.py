"""Keeping a model's description true of all its rows, as it takes in new ones."""

from __future__ import annotations

from dataclasses import replace

from daskcluster.describe import figures, rules
from daskcluster.engine.rows import Rows
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model

_OF_LABELS = (*figures.COLUMNS, *rules.COLUMNS, "rows", "uncertain", "terms")


def redescribed(model: Model, earlier: Model, rows: Rows) -> Model:
    """Return a model that has just taken in `rows`, with its description brought up to date."""
    tables = {
        name: table for name, table in {**earlier.tables, **model.tables}.items() if name != "stability"
    }
    tables["components"] = tables["components"].drop(columns=list(_OF_LABELS), errors="ignore")
    model = replace(model, tables=tables, sample=None).with_fitted(oddness=None)
    return model.with_fitted(cuts={}) if isinstance(model, AutoModel) else model
