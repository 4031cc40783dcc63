"""Short conditions that pick out each cluster."""

from __future__ import annotations

from typing import Any

from daskcluster.engine.rows import Rows
from daskcluster.model.base import Model


def with_rules(model: Model, rows: Rows) -> Model:
    return model


def rules_table(model: Model, rows: Rows | None) -> Any:
    raise NotImplementedError
