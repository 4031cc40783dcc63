"""A model's result as JSON values, for the terminal, `--json` and Prefect's artifacts alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from daskcluster.data.columns import abridge
from daskcluster.store.model_json import json_safe

if TYPE_CHECKING:
    import pandas as pd

    from daskcluster.store.record import ModelRecord


def summarize(record: ModelRecord) -> dict[str, Any]:
    """`sweep` and `components` are empty for a model.json that stands alone."""
    return {
        "method": record.method,
        "k": record.scores["k"],
        "columns": record.columns,
        "standardized": record.scaling is not None,
        "n_rows": record.provenance["n_rows"],
        "n_dropped": record.provenance["n_dropped"],
        "n_passes": record.provenance["n_passes"],
        "scores": json_safe(record.scores),
        "sweep": table_rows(record.tables["sweep"]) if "sweep" in record.tables else [],
        "components": _components(record.tables["components"]) if "components" in record.tables else [],
        "warnings": record.warnings,
    }


def label_facts(written: dict[str, Any]) -> dict[str, str]:
    """What `write_labels` returns, in words."""
    model = written["model"]
    return {
        "Model": f"{model['method']}, k={model['k']}, from {model['path']}",
        "Columns": abridge(written["columns"]),
        "Rows": f"{written['n_rows']:,} written, {written['n_unlabelled']:,} as -1 for missing values",
        "Path": written["path"],
    }


def table_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of Python scalars, with None for what is not finite."""
    return [json_safe(row) for row in table.to_dict("records")]


def _components(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows = table_rows(table[["cluster", "weight", "size", "centre"]])
    return [row | {"centre": [float(value) for value in row["centre"]]} for row in rows]
