"""A grouped model's result as JSON values, and the table and facts that are shown of it."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from daskcluster.describe.tables import column_names
from daskcluster.methods.arguments import plain
from daskcluster.model.keys import key_text
from daskcluster.wording import abridge, count, shorten

if TYPE_CHECKING:
    from daskcluster.model.groups import GroupedModel

_MOST_GROUPS, _KEY_WIDTH = 30, 60


def summarize_groups(model: GroupedModel) -> dict[str, Any]:
    """Return a grouped model's facts, under the names that a single model's have where they mean the same."""
    origin = model.provenance
    groups = [dict(zip(model.groups, row, strict=True)) for row in zip(*model.groups.values(), strict=True)]
    return {
        "method": model.method,
        "by": list(model.by),
        "k": None,
        "n_groups": len(model.members),
        "columns": list(column_names(model.schema)),
        "n_rows": origin.n_rows,
        "n_dropped": origin.n_dropped,
        "n_passes": origin.n_passes,
        "groups": plain(groups),
        "gate": origin.gate,
        "table": origin.table,
        "held_back": origin.held_back,
        "warnings": list(model.warnings),
    }


def group_facts(summary: dict[str, Any]) -> dict[str, str]:
    """Return a summary's groups, columns and rows, in words."""
    ks = Counter(row["k"] for row in summary["groups"] if row["k"])
    k = (
        f"k={min(ks)}"
        if len(ks) == 1
        else f"k from {min(ks)} to {max(ks)}, most often {ks.most_common(1)[0][0]}"
    )
    n_skipped = len(summary["groups"]) - summary["n_groups"]
    facts = {
        "Model": f"{summary['method']} by {', '.join(summary['by'])}, {k}",
        "Groups": f"{summary['n_groups']:,} with a model" + (f", {n_skipped:,} without" if n_skipped else ""),
        "Columns": abridge(summary["columns"]),
        "Rows": f"{summary['n_rows']:,} used, {summary['n_dropped']:,} in no model",
    }
    if "groups" in (summary["gate"] or {}):
        facts["Drift"] = group_drift(summary) or "all groups have the clusters that they had"
    return facts


def group_drift(summary: dict[str, Any]) -> str:
    """Say how many groups have come, gone or changed their clusters in a refit, if any have."""
    counts = (summary["gate"] or {}).get("groups", {})
    words = {"new": "new", "lost": "no longer modelled", "changed": "with new or vanished clusters"}
    return "; ".join(f"{count(counts[name], 'group')} {words[name]}" for name in words if counts.get(name))


def group_cells(summary: dict[str, Any]) -> tuple[str, list[tuple[str, list[str]]]]:
    """Return the title and the columns of the table of the largest groups."""
    groups = summary["groups"]
    largest = sorted(range(len(groups)), key=lambda place: -groups[place]["rows"])[:_MOST_GROUPS]
    rows = [groups[place] for place in sorted(largest)]
    title = "Groups" if len(rows) == len(groups) else f"The {len(rows)} largest of {len(groups):,} groups"
    return title, [
        (", ".join(summary["by"]), [shorten(key_text(tuple(row["key"])), _KEY_WIDTH) for row in rows]),
        ("rows", [f"{row['rows']:,}" for row in rows]),
        ("k", [str(row["k"] or "no model") for row in rows]),
    ]
