"""What the commands print, as text or JSON. Each function imports what it needs, to keep `--help` quick."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from daskcluster.io.files.credentials import redact

if TYPE_CHECKING:
    from daskcluster.io.options import StorageOptions
    from daskcluster.jobs.config import JobConfig


def print_model(path: str, storage_options: StorageOptions, as_json: bool) -> None:
    from daskcluster.jobs.job import from_environment
    from daskcluster.jobs.summary import summarize
    from daskcluster.store.model_files import read_model
    from daskcluster.terminal import print_summary

    summary = {"path": redact(path)} | summarize(read_model(path, from_environment(storage_options)))
    print_result(summary, as_json, print_summary)
    for warning in summary["warnings"]:
        tell("warning", warning)


def print_run(job: JobConfig, folder: str, as_json: bool) -> None:
    """Print the run that `job` published in `folder`, a name that lacks the output's credentials."""
    within = folder.removeprefix(redact(job.output).rstrip("/"))
    print_model(job.output.rstrip("/") + within, job.storage_options, as_json)


def print_result(result: Any, as_json: bool, in_words: Callable[[Any], None]) -> None:
    (_print_json if as_json else in_words)(result)


def print_labels(written: dict[str, Any], as_json: bool) -> None:
    from daskcluster.jobs.summary import label_facts
    from daskcluster.terminal import print_facts

    print_result(written, as_json, lambda _: print_facts(label_facts(written)))


def tell(level: str, message: str) -> None:
    """Print one line on standard error."""
    from daskcluster.terminal import printable

    print(f"{level}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def _print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))
