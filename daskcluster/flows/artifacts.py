"""What a run shows in Prefect's UI: its progress, its sweep, its model and its labels."""

from __future__ import annotations

import logging
import math
import string
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.runtime import flow_run

from daskcluster.engine.progress import Progress
from daskcluster.jobs.group_summary import group_cells, group_facts
from daskcluster.jobs.summary import (
    cluster_cells,
    descriptions,
    hidden_clusters_note,
    input_facts,
    label_facts,
    table_rows,
)
from daskcluster.wording import with_name

if TYPE_CHECKING:
    import pandas as pd


def attach_sweep(table: pd.DataFrame, criterion: str) -> None:
    description = f"A row per candidate. The best is chosen by {escape(criterion)}."
    # The UI shows about six columns before it scrolls.
    leading = [name for name in ("k", "covariance_type", "best", criterion) if name in table]
    table = table[[*leading, *table.columns.drop(leading)]]
    create_table_artifact(table_rows(table), key="daskcluster-sweep", description=description)


def attach_summary(summary: dict[str, Any], run: str) -> None:
    markdown = (groups_markdown if "by" in summary else summary_markdown)(summary, run)
    create_markdown_artifact(markdown, key="daskcluster-model", description="The fitted model.")


def attach_labels(written: dict[str, Any]) -> None:
    lines = [f"- {name}: {escape(fact)}" for name, fact in label_facts(written).items()]
    create_markdown_artifact("\n".join(lines), key="daskcluster-labels", description="The written labels.")


def summary_markdown(summary: dict[str, Any], run: str) -> str:
    facts = input_facts(summary)
    # The cells of numbers need no escapes, and read better without.
    columns = [
        [escape(name), *(map(escape, cells) if name in (*summary["levels"], "name") else cells)]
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
            *([f"- Update: {escape(facts['Update'])}"] if "Update" in facts else []),
            *_warnings(summary),
            *_table(header, rows),
            *([""] if (lines := descriptions(summary)) else []),
            *(f"- {escape(line)}" for line in lines),
            *(["", note] if (note := hidden_clusters_note(summary)) else []),
            *(_choices(summary["choices"]) if summary.get("choices") else []),
            *(_drift(summary["refit"], summary["drift"]) if summary["refit"] else []),
        ]
    )


def groups_markdown(summary: dict[str, Any], run: str) -> str:
    facts, (title, columns) = group_facts(summary), group_cells(summary)
    header, *rows = zip(*([escape(name), *map(escape, cells)] for name, cells in columns), strict=True)
    return "\n".join(
        [
            f"## {escape(facts.pop('Model'))}",
            "",
            *(f"- {name}: {escape(fact)}" for name, fact in {"Run": run, **facts}.items()),
            *_warnings(summary),
            "",
            f"### {title}",
            *_table(list(header), list(map(list, rows))),
        ]
    )


def _warnings(summary: dict[str, Any]) -> list[str]:
    held = summary["held_back"]
    lines = [f"- **Warning:** {escape(warning)}" for warning in summary["warnings"] if warning != held]
    return [*lines, f"- **Held back:** {escape(held)}"] if held else lines


def _choices(rows: list[dict[str, str]]) -> list[str]:
    lines = (
        f"- {row['choice'].capitalize()}: {escape(row['value'])}. {escape(row['reason'])}" for row in rows
    )
    return ["", "### Choices", "", *lines]


def _drift(refit: dict[str, Any], drift: list[dict[str, Any]]) -> list[str]:
    header = ["cluster", "status", "weight", "previous weight", "weight change", "shift"]
    formats = {"weight": ".4f", "previous_weight": ".4f", "weight_change": "+.4f", "shift": ".3g"}
    rows = [
        [
            escape(with_name(row["cluster"], row.get("name"))),
            escape(row["status"]),
            *(_number(row[key], formats[key]) for key in formats),
        ]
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


logger = logging.getLogger("daskcluster")

# An update costs about 20 ms, and a fit on little data reports far more often than that.
_SECONDS_BETWEEN_UPDATES = 2.0


class ProgressBar:
    """A listener that keeps one progress artifact on the present stage."""

    def __init__(self) -> None:
        self._artifact: UUID | None = None
        self._shown_at = -math.inf
        self._warned = False

    def __call__(self, event: Progress) -> None:
        if time.monotonic() - self._shown_at < _SECONDS_BETWEEN_UPDATES:
            return
        # Another stage may follow, so only `finish` fills the bar.
        percent = min(100 * event.done // max(event.total, 1), 99)
        passes = f" Passes over all rows: {event.n_passes:,}." if event.n_passes else ""
        self._show(percent, f"{event.stage.capitalize()}: {event.done:,} of {event.total:,}.{passes}")

    def finish(self) -> None:
        self._show(100, "Finished.")

    def _show(self, percent: float, description: str) -> None:
        try:
            if self._artifact is None:
                created = create_progress_artifact(percent, "daskcluster-progress", description)
                self._artifact = cast(UUID, created)
            else:
                update_progress_artifact(self._artifact, percent, description)
        except Exception as error:
            # Hours of fitting must not be lost to a server that restarts.
            if not self._warned:
                logger.warning("Prefect did not take the progress (%s). Going on.", type(error).__name__)
            self._warned = True
        self._shown_at = time.monotonic()


def progress_bar() -> ProgressBar:
    """Return the bar of the current flow run, which its tasks and their retries share."""
    return _bar_of(flow_run.id) if flow_run.id else ProgressBar()


@lru_cache(maxsize=64)
def _bar_of(run: str) -> ProgressBar:
    return ProgressBar()
