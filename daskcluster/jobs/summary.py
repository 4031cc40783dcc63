"""A model's result as JSON values, for the terminal, `--json` and Prefect's artifacts alike."""

from __future__ import annotations

import math
from itertools import islice
from typing import TYPE_CHECKING, Any

import pandas as pd

from daskcluster.describe.clusters import Clusters, traits
from daskcluster.describe.wording import commonest, count, number, row_counts, transformed
from daskcluster.io.columns import abridge
from daskcluster.store.model_json import json_safe, plain

if TYPE_CHECKING:
    from daskcluster.store.result import FitResult


def summarize(record: FitResult) -> dict[str, Any]:
    """`sweep` and `components` are empty for a model.json that stands alone."""
    return {
        "method": record.method,
        "k": record.scores["k"],
        "columns": list(record.schema.columns),
        "left_out": record.provenance.get("left_out", record.fitted.get("left_out", {})),
        "levels": {name: levels.labels for name, levels in record.schema.categorical.items()},
        "transforms": record.schema.named_transforms,
        "missing": record.schema.missing,
        "standardized": record.schema.scaling is not None,
        "n_rows": record.provenance["n_rows"],
        "n_incomplete": record.provenance.get("n_incomplete"),
        "n_dropped": record.provenance["n_dropped"],
        "n_passes": record.provenance["n_passes"],
        "scores": json_safe(plain(record.scores)),
        "noise_weight": record.fitted.get("noise_weight"),
        "sweep": table_rows(record.tables["sweep"]) if "sweep" in record.tables else [],
        "components": _components(record) if "components" in record.tables else [],
        "choices": table_rows(pd.DataFrame(record.fitted.get("choices", {}))),
        "stability": table_rows(record.tables.get("stability", pd.DataFrame())),
        "refit": record.provenance.get("refit"),
        "drift": drift_rows(record.tables["drift"]) if "drift" in record.tables else [],
        "gate": record.provenance.get("gate"),
        "table": record.provenance.get("table"),
        "held_back": record.provenance.get("held_back"),
        "warnings": record.warnings,
    }


def input_facts(summary: dict[str, Any]) -> dict[str, str]:
    """A summary's columns and rows, in words."""
    levels = summary["levels"]
    columns = [
        f"{name} ({count(len(levels[name]), 'level')})"
        if name in levels
        else transformed(name, summary["transforms"].get(name))
        for name in summary["columns"]
    ]
    left_out = abridge(f"{name} ({why})" for name, why in summary.get("left_out", {}).items())
    return {
        "Columns": ", ".join(columns) + (" (standardised)" if summary["standardized"] else ""),
        **({"Left out": left_out} if left_out and not summary.get("choices") else {}),
        "Rows": row_counts(summary["n_rows"], summary["n_incomplete"], summary["n_dropped"]),
        **_table_facts(summary.get("table")),
    }


def _table_facts(table: dict[str, Any] | None) -> dict[str, str]:
    return {"Table": f"{table['path']} ({table['format']}), version {table['version']}"} if table else {}


def cluster_cells(summary: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Headings, each with a cell for every cluster: a fitted centre, or the commonest levels."""
    rows, levels = summary["components"], summary["levels"]
    jaccards = [
        number(math.nan if row["jaccard"] is None else row["jaccard"], 0.1)
        for row in summary.get("stability", ())
    ]

    def cell(row: dict[str, Any], place: int, name: str) -> str:
        return (
            commonest(levels[name], row["shares"][name]) if name in levels else f"{row['centre'][place]:.6g}"
        )

    return [
        ("cluster", [str(row["cluster"]) for row in rows]),
        ("weight", [f"{row['weight']:.4f}" for row in rows]),
        ("size", [f"{row['size']:,.0f}" for row in rows]),
        *[("jaccard", jaccards)] * bool(jaccards),
        *((name, [cell(row, place, name) for row in rows]) for place, name in enumerate(summary["columns"])),
    ]


def descriptions(summary: dict[str, Any]) -> list[str]:
    """Return a line for each cluster, with the figures of its rows that set it apart."""
    rows = summary["components"] if len(summary["components"]) > 1 else []
    return [f"Cluster {row['cluster']}: {row['set_apart_by']}" for row in rows if row.get("set_apart_by")]


def label_facts(written: dict[str, Any]) -> dict[str, str]:
    """What `write_labels` returns, in words."""
    model, causes = written["model"], "missing values" + " or noise" * written.get("noise", False)
    return {
        "Model": f"{model['method']}, k={model['k']}, from {model['path']}",
        "Columns": abridge(written["columns"]),
        "Rows": f"{written['n_rows']:,} written, {written['n_unlabelled']:,} as -1 for {causes}",
        **(
            {"Reused": f"the labels of {count(reused, 'file')}"}
            if (reused := written.get("n_reused"))
            else {}
        ),
        **_table_facts(written.get("table")),
        "Path": written["path"],
    }


def table_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of Python scalars, with None for what is not finite."""
    return [json_safe(row) for row in table.to_dict("records")]


def _components(record: FitResult) -> list[dict[str, Any]]:
    """`centre` follows the numeric columns, which come first, and each column's `shares` its levels."""
    table, categorical = record.tables["components"], record.schema.categorical
    rows, clusters = table_rows(table[["cluster", "weight", "size"]]), Clusters.of(record)
    described = [[]] * len(rows) if record.parameters.get("metric") == "precomputed" else traits(clusters)
    for k, row in enumerate(rows):
        shares = map(float, clusters.shares[k])
        row["rows"], row["set_apart_by"] = float(clusters.counts[k]), "; ".join(described[k])
        row["centre"] = [float(value) for value in table["centre"].iloc[k]]
        row["shares"] = {name: list(islice(shares, len(levels))) for name, levels in categorical.items()}
    return rows


def drift_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    changes = [
        None if change is None else [float(value) if math.isfinite(value) else None for value in change]
        for change in table["centre_change"]
    ]
    return table_rows(table.assign(centre_change=changes))


def refit_facts(refit: dict[str, Any]) -> dict[str, str]:
    """A summary's `refit`, or a comparison, in words."""
    words = ("new", "returned", "vanished", "moved")
    changes = [f"{word}: {abridge(map(str, refit[word]))}" for word in words if refit.get(word)]
    facts = {"Drift": "; ".join(changes) or "no cluster is new, has vanished or has moved"}
    if refit.get("previous_score") is not None:
        facts["Refit"] = (
            f"{refit['measure']} {refit['score']:.6g}; the previous model's is {refit['previous_score']:.6g}"
        )
    return facts
