"""What ties a job to the flow run around it: its date, secrets, working directory and logs."""

from __future__ import annotations

import datetime
import json
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from prefect import get_client, get_run_logger
from prefect.blocks.system import Secret
from prefect.client.schemas.objects import FlowRun
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from daskcluster.engine.connection import unwinding_on_sigterm
from daskcluster.errors import DaskclusterError
from daskcluster.jobs.config import JobT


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
    filled = config.with_date(date or scheduled)
    if filled != config:
        get_run_logger().info("The run's date is %s.", date or scheduled)
    return filled


def day_at(moment: datetime.datetime, timezone: str) -> datetime.date:
    """Return what the calendar shows in `timezone` at that moment."""
    try:
        # UTC must work on a system that has no time zone database.
        zone = datetime.UTC if timezone == "UTC" else ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DaskclusterError(
            f"{timezone!r} is not a time zone. Give an IANA name, such as UTC or Europe/Paris."
        ) from None
    return moment.astimezone(zone).date()


def check_output_lasts(output: str) -> None:
    """Refuse a relative output in a process worker's temporary folder, which is removed after the run."""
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


# `run_deployment` records "at once" as a time on the caller's clock, which may differ from the server's.
_AT_ONCE = datetime.timedelta(minutes=5)
_DATE_LABEL = "daskcluster.date"


def scheduled_time() -> datetime.datetime:
    """Return the scheduled time of the nearest run with a schedule of its own, or else of the outermost."""
    if not flow_run.parent_flow_run_id:
        return flow_run.scheduled_start_time
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(flow_run.id)
        while run.parent_task_run_id and not _has_own_schedule(run):
            if (parent := client.read_task_run(run.parent_task_run_id).flow_run_id) is None:
                break
            run = client.read_flow_run(parent)
    return run.expected_start_time or flow_run.scheduled_start_time


def record_date(day: datetime.date) -> None:
    """Label the flow run with its date, so that an automation can pass it on without working it out."""
    if flow_run.id:
        with get_client(sync_client=True) as client:
            client.update_flow_run_labels(flow_run.id, {_DATE_LABEL: day.isoformat()})


def _has_own_schedule(run: FlowRun) -> bool:
    # A flow may backfill by giving `run_deployment` a `scheduled_time` for each day.
    if not (run.deployment_id and run.expected_start_time and run.created):
        return False
    return abs(run.expected_start_time - run.created) > _AT_ONCE


logger = logging.getLogger("daskcluster")


@contextmanager
def forwarded_logs() -> Iterator[None]:
    """Send what the `daskcluster` logger says to the current flow run too."""
    run = flow_run.id
    if run is None or any(isinstance(handler, APILogHandler) for handler in logger.handlers):
        yield
        return

    def address(record: logging.LogRecord) -> bool:
        # Dask's threads have no run context from which the handler could take it.
        record.flow_run_id = run
        return True

    handler, level = APILogHandler(), logger.level
    handler.addFilter(address)
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def as_a_command() -> Iterator[None]:
    """Show no traceback for a fault that has a message, and leave no temporary server behind."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_expected_traceback)
    # Prefect passes SIGTERM on to the handler that it found. The default one would skip the exit
    # handlers, one of which stops the temporary server.
    with unwinding_on_sigterm():
        yield


def _is_not_expected_traceback(record: logging.LogRecord) -> bool:
    """Filter out an expected fault's traceback, as Prefect also logs the final state with its message."""
    return not (record.exc_info and isinstance(record.exc_info[1], DaskclusterError | OSError))
