"""What a run shows in Prefect's UI."""

from __future__ import annotations

import string
from typing import TYPE_CHECKING, Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from daskcluster.jobs.summary import label_facts, summarize, table_rows

if TYPE_CHECKING:
    import pandas as pd

    from daskcluster.store.record import ModelRecord


def attach_sweep(table: pd.DataFrame, criterion: str) -> None:
    description = f"A row per candidate. The best is chosen by {escape(criterion)}."
    create_table_artifact(table_rows(table), key="daskcluster-sweep", description=description)


def attach_summary(record: ModelRecord, run: str) -> None:
    create_markdown_artifact(
        summary_markdown(summarize(record), run), key="daskcluster-model", description="The published model."
    )


def attach_labels(written: dict[str, Any]) -> None:
    lines = [f"- {name}: {escape(fact)}" for name, fact in label_facts(written).items()]
    create_markdown_artifact("\n".join(lines), key="daskcluster-labels", description="The written labels.")


def summary_markdown(summary: dict[str, Any], run: str) -> str:
    columns = [escape(name) for name in summary["columns"]]
    header = ["cluster", "weight", "size", *columns]
    rows = [
        [str(row["cluster"]), f"{row['weight']:.4f}", f"{row['size']:,.0f}"]
        + [f"{value:.6g}" for value in row["centre"]]
        for row in summary["components"]
    ]
    return "\n".join(
        [
            f"## {summary['method']}, k={summary['k']}",
            "",
            f"- Run: {escape(run)}",
            f"- Columns: {', '.join(columns)}",
            f"- Rows: {summary['n_rows']:,} used, {summary['n_dropped']:,} dropped for missing values",
            *(f"- **Warning:** {escape(warning)}" for warning in summary["warnings"]),
            "",
            *(f"| {' | '.join(cells)} |" for cells in [header, ["--:"] * len(header), *rows]),
        ]
    )


def escape(text: str) -> str:
    """Make `text` literal in Markdown, in a table's cell too. Any ASCII punctuation may take a backslash."""
    return "".join(f"\\{sign}" if sign in string.punctuation else sign for sign in " ".join(text.split()))
