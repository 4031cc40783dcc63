"""What the commands print: progress, and results as text or JSON. All text is `Text`, so none is markup."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from daskcluster.cli.conventions import printable, tell
from daskcluster.engine.progress import Listener, Progress
from daskcluster.io.files.credentials import redact
from daskcluster.jobs.config_values import from_environment
from daskcluster.jobs.group_summary import group_cells, group_facts
from daskcluster.jobs.summary import (
    cluster_cells,
    descriptions,
    hidden_clusters_note,
    input_facts,
    label_facts,
    refit_facts,
    shown_columns,
    summarize,
)
from daskcluster.store.model_files import read_model
from daskcluster.wording import count, with_name

if TYPE_CHECKING:
    from daskcluster.io.options import StorageOptions
    from daskcluster.jobs.config import JobConfig

#: A heading and its cells.
Column = tuple[str, list[str]]

_CANDIDATE_KEYS = ("k", "covariance_type")
_FLAGS = ("best", "converged", "degenerate")
_WIDTH_OFF_TERMINAL = 160
_COLUMN_GAP = 2


@contextmanager
def progress_bar() -> Iterator[Listener | None]:
    """Draw progress on standard error if that is a terminal, and erase it afterwards."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn())
    passes = TextColumn("{task.fields[passes]}")
    with Bar(*columns, passes, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None, passes="")

        def listen(event: Progress) -> None:
            # A bar that fills counts as finished and stops its clock, but another stage may follow.
            done = min(event.done / max(event.total, 1), 0.999)
            stage = f"passes: {event.n_passes}" if event.n_passes else f"parts: {event.done}/{event.total}"
            bar.update(task, description=event.stage, completed=done, total=1, passes=stage)

        yield listen


def print_model(path: str, storage_options: StorageOptions, as_json: bool) -> None:
    summary = {"path": redact(path)} | summarize(read_model(path, from_environment(storage_options)))
    print_result(summary, as_json, print_groups if "by" in summary else print_summary)
    for warning in summary["warnings"]:
        tell("warning", warning)


def print_run(job: JobConfig, folder: str, as_json: bool) -> None:
    """Print the run that `job` published in `folder`, a name that lacks the output's credentials."""
    within = folder.removeprefix(redact(job.output).rstrip("/"))
    print_model(job.output.rstrip("/") + within, job.storage_options, as_json)


def print_result(result: Any, as_json: bool, in_words: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        in_words(result)


def print_labels(written: dict[str, Any], as_json: bool) -> None:
    print_result(written, as_json, lambda _: print_facts(label_facts(written)))


def print_summary(summary: dict[str, Any]) -> None:
    """Print what `jobs.summary.summarize` returns, with the model's `path`."""
    console = _console()
    scores = summary["scores"]
    criterion = scores["criterion"]
    numeric = len(summary["columns"]) > len(summary["levels"])
    family = f", {scores['covariance_type']} covariance" if numeric and scores.get("covariance_type") else ""
    # The knee is a criterion, but not a score.
    score = f", {criterion} {_score(scores[criterion])}" if criterion in scores else ""
    facts = {
        "Model": f"{summary['method']}, k={summary['k']}{family}{score}",
        **input_facts(summary),
    }
    if summary["noise_weight"] is not None:
        facts["Noise"] = f"{summary['noise_weight']:.1%} of the rows, labelled -1"
    facts["Path"] = summary["path"]
    if summary.get("choices"):
        _print_rows(console, "Choices", summary["choices"])
    if len(summary["sweep"]) > 1:
        _print_sweep(console, summary["sweep"], criterion)
    if summary["components"]:
        _print_components(console, summary)
    if summary["drift"]:
        keys = [("cluster", [_cluster(row) for row in summary["drift"]])]
        _print_drift(console, summary["drift"], "Drift since the previous model", keys)
    print_facts(facts | (refit_facts(summary["refit"]) if summary["refit"] else {}))


def print_groups(summary: dict[str, Any]) -> None:
    """Print the summary of a grouped model, with its `path`."""
    title, cells = group_cells(summary)
    key, *columns = [(printable(name), list(map(printable, own))) for name, own in cells]
    _print_table(_console(), title, [key], columns)
    print_facts(group_facts(summary) | {"Path": summary["path"]})


def print_roles(checked: dict[str, Any]) -> None:
    """Print what `jobs.stages.check` returns."""
    if checked["roles"]:
        _print_rows(_console(), f"Columns, as {checked['n_rows']:,} rows show them", checked["roles"])


def print_runs(rows: list[dict[str, Any]]) -> None:
    """Print what `store.runs.list_runs` returns."""
    marks = ("latest", "pinned", "held_back", "rolled_back")
    columns = [
        ("method", [printable(row["method"]) for row in rows]),
        ("k", [count(row["n_groups"], "group") if "n_groups" in row else str(row["k"]) for row in rows]),
        ("rows", [f"{row['n_rows']:,}" for row in rows]),
        ("note", [", ".join(mark.replace("_", " ") for mark in marks if row[mark]) for row in rows]),
    ]
    latest = next((index for index, row in enumerate(rows) if row["latest"]), None)
    _print_table(
        _console(), "Runs, the oldest first", [("run", [row["run"] for row in rows])], columns, latest
    )


def print_comparison(comparison: dict[str, Any]) -> None:
    """Print what `jobs.refits.compare` returns."""
    rows = comparison["drift"]
    keys = [
        (title, [_cluster(row, prefix) for row in rows])
        for title, prefix in (("in the first", "previous_"), ("in the second", ""))
    ]
    _print_drift(_console(), rows, "Clusters, matched by centre and spread", keys)
    sides = {
        name.capitalize(): f"{side['method']}, k={side['k']}, {side['n_rows']:,} rows, from {side['path']}"
        for name in ("first", "second")
        for side in [comparison[name]]
    }
    print_facts(sides | refit_facts(comparison))


def _cluster(row: dict[str, Any], prefix: str = "") -> str:
    cluster = row[f"{prefix}cluster"]
    return "-" if cluster is None else printable(with_name(cluster, row.get(f"{prefix}name")))


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_OFF_TERMINAL)


def print_facts(facts: dict[str, str]) -> None:
    """Print each fact on a line, after its label."""
    console = Console()
    for label, fact in facts.items():
        console.print(Text.assemble((f"{label:<9}", "bold"), printable(fact)), soft_wrap=True)


def _print_rows(console: Console, title: str, rows: list[dict[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row.values()))
    console.print(Text(title, style="bold"), table, "")


def _print_sweep(console: Console, rows: list[dict[str, Any]], criterion: str) -> None:
    def column(name: str) -> Column:
        return name.replace("_", " "), [_score(row[name]) for row in rows]

    keys = [name for name in _CANDIDATE_KEYS if name in rows[0]]
    scores = [name for name in rows[0] if name not in (*keys, *_FLAGS)]
    scores.sort(key=lambda name: name != criterion)
    columns = [column(scores[0]), ("note", [_note(row) for row in rows]), *map(column, scores[1:])]
    best = next((index for index, row in enumerate(rows) if row["best"]), None)
    _print_table(console, f"Candidates, chosen by {criterion}", [*map(column, keys)], columns, best)


def _note(row: dict[str, Any]) -> str:
    notes = {
        "best": row["best"],
        "not converged": row.get("converged") is False,
        "degenerate": row.get("degenerate"),
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _print_components(console: Console, summary: dict[str, Any]) -> None:
    key, *columns = [(printable(name), list(map(printable, cells))) for name, cells in cluster_cells(summary)]
    contents = ["fitted centres"] if len(shown_columns(summary)) > len(summary["levels"]) else []
    if summary["levels"]:
        contents.append("commonest levels")
    units = ", in the input's units" if summary["transforms"] else ""
    title = f"Clusters and their {' and '.join(contents)}{units}" if contents else "Clusters"
    _print_table(console, title, [key], columns)
    if lines := descriptions(summary):
        console.print(Text("What sets them apart", style="bold"))
        console.print(*(Text(printable(line)) for line in lines), "", sep="\n", soft_wrap=True)
    if note := hidden_clusters_note(summary):
        console.print(Text(note), "", sep="\n")


def _print_drift(console: Console, rows: list[dict[str, Any]], title: str, keys: list[Column]) -> None:
    columns = [
        ("status", [row["status"] for row in rows]),
        ("weight", [f"{row['weight']:.4f}" for row in rows]),
        ("change", [f"{row['weight_change']:+.4f}" for row in rows]),
        ("shift, in deviations", ["-" if row["shift"] is None else f"{row['shift']:.2f}" for row in rows]),
    ]
    _print_table(console, title, keys, columns)


def _print_table(
    console: Console, title: str, keys: list[Column], columns: list[Column], bold_row: int | None = None
) -> None:
    """Continue a wide table below with its `keys` repeated, because a squeezed one cuts digits off."""
    pages = [list(keys)]
    for column in columns:
        if len(pages[-1]) > len(keys) and _width([*pages[-1], column]) > console.width:
            pages.append(list(keys))
        pages[-1].append(column)
    console.print(Text(title, style="bold"))
    for page in pages:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
        for heading, _ in page:
            table.add_column(Text(heading), justify="right", overflow="fold")
        for index, cells in enumerate(zip(*(cells for _, cells in page), strict=True)):
            table.add_row(*map(Text, cells), style="bold green" if index == bold_row else None)
        console.print(table)
        console.print()


def _width(columns: list[Column]) -> int:
    return sum(max(map(cell_len, [heading, *cells])) + _COLUMN_GAP for heading, cells in columns)


def _score(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4g}"
    return printable(str(value))
