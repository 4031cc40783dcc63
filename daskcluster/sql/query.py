"""The query that labels a table."""

from __future__ import annotations

from typing import Any

from daskcluster.model.base import Model


def to_sql(model: Model, table: str, dialect: str, keep: Any, approximate: bool) -> str:
    raise NotImplementedError
