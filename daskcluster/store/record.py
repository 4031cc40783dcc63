"""A fitted model as plain data: what estimators hand to the store and get back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ModelRecord:
    """Everything but `tables` holds JSON values only: dicts, lists, text, numbers, booleans and None."""

    method: str
    columns: list[str]
    named: bool  #: whether prediction matches columns by name
    scaling: dict[str, list[float]] | None  #: `offset` and `scale` of each column, when standardised
    parameters: dict[str, Any]  #: the estimator's constructor arguments
    fitted: dict[str, Any]  #: the method's learned values; arrays are nested lists
    scores: dict[str, Any]  #: the returned model's row of the sweep table, and the `criterion`
    provenance: dict[str, Any]  #: n_rows, n_dropped, total_weight, n_passes, files, versions, created
    warnings: list[str]
    #: `components`, `sweep`, `history`, `drift` and `others`; absent where a model.json stands alone
    tables: dict[str, pd.DataFrame]
