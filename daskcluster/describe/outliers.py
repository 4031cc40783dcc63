"""How odd each row is, and why."""

from __future__ import annotations

from typing import Any

from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.rows import Rows
from daskcluster.methods.method import Predictor
from daskcluster.methods.prediction import MatchedInput
from daskcluster.model.base import Model


def with_oddness(model: Model, rows: Rows) -> Model:
    return model


def outlier_function(predictor: Predictor) -> RowFunction:
    raise NotImplementedError


def reason_function(predictor: Predictor) -> RowFunction:
    """Return the function that gives the place in `reason_names` of each row's oddest column."""
    raise NotImplementedError


def reason_names(model: Model) -> tuple[str, ...]:
    return model.schema.columns


def explain(matched: MatchedInput) -> Any:
    raise NotImplementedError
