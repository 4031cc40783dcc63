"""What a job takes from the flow run around it: its date, its secrets and its working directory."""

from __future__ import annotations

import datetime
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from prefect import get_run_logger
from prefect.blocks.system import Secret

from daskcluster.errors import DaskclusterError
from daskcluster.flows.schedule import record_date, scheduled_time
from daskcluster.jobs.dates import JobT, day_at, with_date


def dated(config: JobT, date: datetime.date | None = None, timezone: str = "UTC") -> JobT:
    """Fill {date} in the config's paths: with `date`, or else the flow run's scheduled day in `timezone`.

    A subflow has the schedule of the run that started it. The flow run gets the label `daskcluster.date`.

    Examples:
        >>> import datetime
        >>> from prefect import flow
        >>> from daskcluster.flows import JobConfig, dated
        >>> @flow
        ... def inputs(config: JobConfig):
        ...     return dated(config, datetime.date(2024, 3, 1)).data
        >>> inputs(JobConfig(data="events/day={date-1}", k=3, output="out"))
        ['events/day=2024-02-29']
    """
    scheduled = day_at(scheduled_time(), timezone)
    record_date(date or scheduled)
    filled = with_date(config, date or scheduled)
    if filled != config:
        get_run_logger().info("The run's date is %s.", date or scheduled)
    return filled


def check_output_lasts(output: str) -> None:
    """A process worker runs each flow in a temporary folder, and removes it with whatever is inside."""
    if "://" in output or os.path.isabs(os.path.expanduser(output)):
        return
    here, temporary = Path.cwd(), Path(tempfile.gettempdir()).resolve()
    if any(
        folder.parent == temporary and re.fullmatch(r"tmp\w+prefect", folder.name)
        for folder in (here, *here.parents)
    ):
        raise DaskclusterError(
            f"The output {output} is relative, and the worker removes this run's working directory when it "
            "ends. Give an absolute path or a URL."
        )


@contextmanager
def exported(secrets: Mapping[str, str] | None) -> Iterator[None]:
    """Set each variable to its Secret block's value, so that only names pass through Prefect's records."""
    values = {name: _read_secret(name, block) for name, block in (secrets or {}).items()}
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _read_secret(name: str, block: str) -> str:
    # Nothing that was entered as a block's name is repeated, in case it was the secret itself.
    if not re.fullmatch(r"\w+", name):
        raise DaskclusterError("Each key of secrets must be a variable's name, such as LAKE_KEY.")
    missing = DaskclusterError(
        f"secrets.{name} names no Secret block. Create one in Prefect, and give its name, not its value."
    )
    if not re.fullmatch(r"[a-z0-9-]+", block):
        raise missing
    try:
        secret = Secret.load(block)
    except ValueError:
        raise missing from None
    assert isinstance(secret, Secret)
    value = secret.get()
    # Prefect's UI stores a secret that is valid JSON as what it parses to.
    return value if isinstance(value, str) else json.dumps(value)
