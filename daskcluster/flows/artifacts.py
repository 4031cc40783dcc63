"""What a run shows in Prefect's UI."""

from __future__ import annotations

import string
from typing import TYPE_CHECKING, Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from daskcluster.jobs.summary import cluster_cells, descriptions, input_facts, label_facts, table_rows

if TYPE_CHECKING:
    import pandas as pd


def attach_sweep(table: pd.DataFrame, criterion: str) -> None:
    description = f"A row per candidate. The best is chosen by {escape(criterion)}."
    # The UI shows about six columns before it scrolls.
    leading = [name for name in ("k", "covariance_type", "best", criterion) if name in table]
    table = table[[*leading, *table.columns.drop(leading)]]
    create_table_artifact(table_rows(table), key="daskcluster-sweep", description=description)


def attach_summary(summary: dict[str, Any], run: str) -> None:
    create_markdown_artifact(
        summary_markdown(summary, run), key="daskcluster-model", description="The fitted model."
    )


def attach_labels(written: dict[str, Any]) -> None:
    lines = [f"- {name}: {escape(fact)}" for name, fact in label_facts(written).items()]
    create_markdown_artifact("\n".join(lines), key="daskcluster-labels", description="The written labels.")


def summary_markdown(summary: dict[str, Any], run: str) -> str:
    facts = input_facts(summary)
    warnings = [warning for warning in summary["warnings"] if warning != summary["held_back"]]
    # The cells of numbers need no escapes, and read better without.
    columns = [
        [escape(name), *(map(escape, cells) if name in summary["levels"] else cells)]
        for name, cells in cluster_cells(summary)
    ]
    header, *rows = map(list, zip(*columns, strict=True))
    return "\n".join(
        [
            f"## {summary['method']}, k={summary['k']}",
            "",
            f"- Run: {escape(run)}",
            f"- Columns: {escape(facts['Columns'])}",
            f"- Rows: {facts['Rows']}",
            *(f"- **Warning:** {escape(warning)}" for warning in warnings),
            *([f"- **Held back:** {escape(summary['held_back'])}"] if summary["held_back"] else []),
            *_table(header, rows),
            *([""] if (lines := descriptions(summary)) else []),
            *(f"- {escape(line)}" for line in lines),
            *(_choices(summary["choices"]) if summary.get("choices") else []),
            *(_drift(summary["refit"], summary["drift"]) if summary["refit"] else []),
        ]
    )


def _choices(rows: list[dict[str, str]]) -> list[str]:
    lines = (
        f"- {row['choice'].capitalize()}: {escape(row['value'])}. {escape(row['reason'])}" for row in rows
    )
    return ["", "### Choices", "", *lines]


def _drift(refit: dict[str, Any], drift: list[dict[str, Any]]) -> list[str]:
    header = ["cluster", "status", "weight", "previous weight", "weight change", "shift"]
    formats = {"weight": ".4f", "previous_weight": ".4f", "weight_change": "+.4f", "shift": ".3g"}
    rows = [
        [str(row["cluster"]), escape(row["status"]), *(_number(row[key], formats[key]) for key in formats)]
        for row in drift
    ]
    score, previous = (_number(refit[key], ".6g") for key in ("score", "previous_score"))
    return [
        "",
        "### Drift from the previous model",
        "",
        f"- On this data, {escape(refit['measure'])}: {score}, and {previous} for the previous model",
        *(
            f"- {change.capitalize()}: {', '.join(f'cluster {one}' for one in refit[change]) or 'none'}"
            for change in ("new", "vanished", "moved")
        ),
        *(_table(header, rows) if rows else []),
    ]


def _number(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    return ["", *(f"| {' | '.join(cells)} |" for cells in [header, ["--:"] * len(header), *rows])]


def escape(text: str) -> str:
    """Make `text` literal in Markdown, in a table's cell too. Any ASCII punctuation may take a backslash."""
    return "".join(f"\\{sign}" if sign in string.punctuation else sign for sign in " ".join(text.split()))
