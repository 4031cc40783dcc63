"""From the texts of command-line flags to the values of a config."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Sequence
from typing import Any

from daskcluster.errors import DaskclusterError
from daskcluster.jobs.config_file import parse_yaml


def parameters(assignments: Sequence[str] | None) -> dict[str, Any] | None:
    parsed = {}
    for text in assignments or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise DaskclusterError(f"--parameter takes NAME=VALUE, such as max_iter=200, not {text!r}.")
        parsed[name] = parse_yaml(value, f"--parameter {name}")
    return parsed or None


def storage_options(assignments: Sequence[str] | None) -> dict[str, Any] | None:
    """A value is text, as YAML would mangle many a secret, unless it is plainly meant as JSON."""
    parsed = {}
    for text in assignments or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise DaskclusterError("--storage-option takes NAME=VALUE, such as anon=true.")
        try:
            parsed[name] = (
                json.loads(value) if re.fullmatch(r'true|false|0|[1-9]\d*|[{"].*', value) else value
            )
        except ValueError:
            raise DaskclusterError(
                f"--storage-option {name} starts as JSON but is not valid JSON. Check its quotes."
            ) from None
    return parsed or None


def labels(wanted: bool | None, keep: str | None) -> dict[str, Any] | bool | None:
    if keep is None:
        return {} if wanted else wanted
    if wanted is False:
        raise DaskclusterError("--keep adds columns to the labels, and --no-labels writes none. Give one.")
    return {"keep": keep}


def date(text: str | None) -> datetime.date:
    """Today is UTC's, as in a flow, so that a command means the same on every machine."""
    if text is None:
        return datetime.datetime.now(datetime.UTC).date()
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise DaskclusterError(f"--date takes a day such as 2026-01-31, not {text!r}.") from None


def cluster(workers: int | None, scheduler: str | None) -> dict[str, Any] | None:
    if workers is not None and scheduler is not None:
        raise DaskclusterError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
    if workers is not None:
        return {"kind": "local", "workers": workers}
    return None if scheduler is None else {"kind": "scheduler", "address": scheduler}
