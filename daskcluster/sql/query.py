"""The query that labels a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from daskcluster.errors import warn
from daskcluster.model.base import Model


def to_sql(model: Model, table: str | Sequence[str], dialect: str, keep: Any, approximate: bool) -> str:
    """Return the query, and warn of any way in which it differs from the model."""
    # Importing SQLGlot would slow every program that has an estimator.
    from daskcluster.sql.statement import statement

    query, caveat = statement(model, table, dialect, keep, approximate)
    if caveat:
        warn(caveat)
    return query
