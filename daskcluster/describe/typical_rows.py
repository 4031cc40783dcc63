"""The most central rows of each cluster."""

from __future__ import annotations

from typing import Any

from daskcluster.io.options import ReadOptions
from daskcluster.model.base import Model


def typical_rows(model: Model, data: Any, n: int, options: ReadOptions) -> Any:
    raise NotImplementedError
