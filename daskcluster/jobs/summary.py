"""A model's result as JSON values, for the terminal, `--json` and Prefect's artifacts alike."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

import pandas as pd

from daskcluster.describe import descriptions as described
from daskcluster.describe.subject import Subject
from daskcluster.describe.tables import column_names
from daskcluster.jobs.group_summary import summarize_groups
from daskcluster.methods.arguments import plain
from daskcluster.model.groups import AnyModel, GroupedModel
from daskcluster.store.model_files import json_safe
from daskcluster.wording import abridge, commonest, count, number, row_counts, shorten, transformed

# Wide rows may have hundreds of clusters, of which the terminal and an artifact show the largest.
_MOST_WIDE_CLUSTERS = 100
_NAME_WIDTH = 60
_UPDATE_FACTS = ("n_updates", "new_rows", "new_files", "n_files", "withheld_files", "reason")


def summarize(model: AnyModel) -> dict[str, Any]:
    """Return a model's facts as JSON values. A model.json alone gives no `sweep` or `components`."""
    if isinstance(model, GroupedModel):
        return summarize_groups(model)
    subject = Subject(model)
    return {
        "method": model.method,
        "k": model.scores["k"],
        "names": {str(cluster): name for cluster, name in model.cluster_names.items()},
        "columns": list(model.schema.columns),
        "wide_columns": abridge(column_names(model.schema)) if subject.is_wide else None,
        "left_out": dict(model.left_out or {}),
        "roles": model.provenance.roles,
        "missing_codes": model.schema.missing_code_list,
        "levels": {name: levels.labels for name, levels in model.schema.categorical.items()},
        "transforms": model.schema.named_transforms,
        "missing": model.schema.missing,
        "standardized": model.schema.scaling is not None,
        "n_rows": model.provenance.n_rows,
        "n_incomplete": model.provenance.n_incomplete,
        "n_dropped": model.provenance.n_dropped,
        "n_passes": model.provenance.n_passes,
        "scores": json_safe(plain(dict(model.scores))),
        "noise_weight": model.noise_weight,
        "sweep": table_rows(model.tables["sweep"]) if "sweep" in model.tables else [],
        "components": _components(subject) if "components" in model.tables else [],
        "choices": table_rows(pd.DataFrame(model.choices)),
        "stability": table_rows(model.tables.get("stability", pd.DataFrame())),
        "refit": model.provenance.refit,
        "drift": drift_rows(model.tables["drift"], model.given_names) if "drift" in model.tables else [],
        "gate": model.provenance.gate,
        "table": model.provenance.table,
        "update": _update_summary(model.provenance.intake),
        "held_back": model.provenance.held_back,
        "warnings": list(model.warnings),
    }


def input_facts(summary: dict[str, Any]) -> dict[str, str]:
    """Return a summary's columns and rows, in words."""
    levels = summary["levels"]
    columns = [
        f"{name} ({count(len(levels[name]), 'level')})"
        if name in levels
        else transformed(name, summary["transforms"].get(name))
        for name in shown_columns(summary)
    ] or [summary["wide_columns"]]
    left_out = abridge(f"{name} ({why})" for name, why in summary.get("left_out", {}).items())
    return {
        "Columns": ", ".join(columns) + (" (standardised)" if summary["standardized"] else ""),
        **({"Left out": left_out} if left_out and not summary.get("choices") else {}),
        **({"Missing": summary["missing_codes"]} if summary.get("missing_codes") else {}),
        "Rows": row_counts(summary["n_rows"], summary["n_incomplete"], summary["n_dropped"]),
        **_table_facts(summary.get("table")),
        **({"Update": _update_in_words(summary["update"])} if summary.get("update") else {}),
    }


def _update_summary(update: dict[str, Any] | None) -> dict[str, Any] | None:
    return {name: update.get(name) for name in _UPDATE_FACTS} if update else None


def _update_in_words(update: dict[str, Any]) -> str:
    seen = count(update["n_files"], "file")
    if update["n_updates"]:
        text = f"added {count(update['new_rows'], 'row')} from {update['new_files']:,} of its {seen}"
    else:
        text = (
            f"a full refit of {seen}, as {update['reason']}" if update["reason"] else f"a full fit of {seen}"
        )
    withheld = update["withheld_files"]
    return f"{text}; left out {count(withheld, 'file')} that the gate held back" if withheld else text


def shown_columns(summary: dict[str, Any]) -> list[str]:
    """Return the columns that are shown one by one, which those of wide rows are not."""
    return [] if summary.get("wide_columns") else summary["columns"]


def shown_clusters(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of the clusters that are shown, by id."""
    rows, most = summary["components"], _MOST_WIDE_CLUSTERS if summary.get("wide_columns") else None
    return sorted(sorted(rows, key=lambda row: -row["weight"])[:most], key=lambda row: row["cluster"])


def hidden_clusters_note(summary: dict[str, Any]) -> str:
    """Return a sentence on the clusters that are not shown, or nothing if all are."""
    n_shown, k = len(shown_clusters(summary)), len(summary["components"])
    return f"These are the {n_shown} largest of {k:,} clusters. summary() has all." if n_shown < k else ""


def _table_facts(table: dict[str, Any] | None) -> dict[str, str]:
    return {"Table": f"{table['path']} ({table['format']}), version {table['version']}"} if table else {}


def cluster_cells(summary: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Return the columns of the clusters' table, whose cells are fitted centres or the commonest levels."""
    rows, levels = shown_clusters(summary), summary["levels"]
    ids, names = (
        {row["cluster"] for row in rows},
        [shorten(row.get("name") or "", _NAME_WIDTH) for row in rows],
    )
    jaccards = [
        number(math.nan if row["jaccard"] is None else row["jaccard"], 0.1)
        for row in summary.get("stability", ())
        if row["cluster"] in ids
    ]

    def cell(row: dict[str, Any], place: int, name: str) -> str:
        return (
            commonest(levels[name], row["shares"][name]) if name in levels else f"{row['centre'][place]:.6g}"
        )

    return [
        ("cluster", [str(row["cluster"]) for row in rows]),
        *([("name", names)] if any(names) else []),
        ("weight", [f"{row['weight']:.4f}" for row in rows]),
        ("size", [f"{row['size']:,.0f}" for row in rows]),
        *([("jaccard", jaccards)] if jaccards else []),
        *(
            (name, [cell(row, place, name) for row in rows])
            for place, name in enumerate(shown_columns(summary))
        ),
    ]


def descriptions(summary: dict[str, Any]) -> list[str]:
    """Return a line for each cluster, with the terms and the figures of its rows that set it apart."""
    rows = [row for row in shown_clusters(summary) if len(summary["components"]) > 1 or row.get("terms")]
    return [f"Cluster {_titled(row)}: {row['set_apart_by']}" for row in rows if row.get("set_apart_by")]


def _titled(row: dict[str, Any]) -> str:
    return (
        f"{row['cluster']} ({shorten(row['name'], _NAME_WIDTH)})" if row.get("name") else str(row["cluster"])
    )


def label_facts(written: dict[str, Any]) -> dict[str, str]:
    """Return the result of `write_labels` in words."""
    model, causes = written["model"], "missing values or noise" if written.get("noise") else "missing values"
    size = (
        f"{count(model['n_groups'], 'group')} by {abridge(model['by'])}"
        if "by" in model
        else f"k={model['k']}"
    )
    if any((unrouted := written.get("unrouted", {})).values()):
        causes = (
            "unseen groups ({unseen:,}), skipped groups ({skipped:,}), gaps in the key ({no_key:,}), or else "
        ).format(**unrouted) + causes
    facts = {
        "Model": f"{model['method']}, {size}, from {model['path']}",
        "Columns": abridge(written["columns"]),
        "Rows": f"{written['n_rows']:,} written, {written['n_unlabelled']:,} as -1 for {causes}",
    }
    if reused := written.get("n_reused"):
        facts["Reused"] = f"the labels of {count(reused, 'file')}"
    return facts | _table_facts(written.get("table")) | {"Path": written["path"]}


def table_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as Python scalars, with None for what is not finite."""
    return [json_safe(row) for row in table.to_dict("records")]


def _components(subject: Subject) -> list[dict[str, Any]]:
    """Return a row for each cluster, with its `centre` by numeric column and its `shares` by level."""
    table, categorical = subject.table("components"), subject.schema.categorical
    rows, clusters = table_rows(table[["cluster", "weight", "size"]]), subject.clusters
    for k, (row, line) in enumerate(zip(rows, described.descriptions(subject), strict=True)):
        shares = map(float, clusters.shares[k])
        row["rows"], row["set_apart_by"] = float(clusters.counts[k]), line
        row |= {"name": subject.names.get(row["cluster"])} if subject.names else {}
        row |= {"terms": subject.terms[k]} if "terms" in table else {}
        row["centre"] = [float(value) for value in table["centre"].iloc[k]]
        row["shares"] = {name: list(islice(shares, len(levels))) for name, levels in categorical.items()}
    return rows


def drift_rows(table: pd.DataFrame, names: dict[int, str]) -> list[dict[str, Any]]:
    """Return the rows of a drift table, each with a `name` if there are any `names`."""
    changes = [
        None if change is None else [float(value) if math.isfinite(value) else None for value in change]
        for change in table["centre_change"]
    ]
    rows = table_rows(table.assign(centre_change=changes))
    return [row | {"name": names.get(row["cluster"])} for row in rows] if names else rows


def refit_facts(refit: dict[str, Any]) -> dict[str, str]:
    """Return a summary's `refit`, or a comparison, in words."""
    words = ("new", "returned", "vanished", "moved")
    changes = [f"{word}: {abridge(map(str, refit[word]))}" for word in words if refit.get(word)]
    facts = {"Drift": "; ".join(changes) or "no cluster is new, has vanished or has moved"}
    if refit.get("previous_score") is not None:
        facts["Refit"] = (
            f"{refit['measure']} {refit['score']:.6g}; the previous model's is {refit['previous_score']:.6g}"
        )
    return facts
