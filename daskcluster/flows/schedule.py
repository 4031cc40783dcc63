"""When a flow run was scheduled, which a subflow takes from the runs above it, and the day that it took."""

from __future__ import annotations

import datetime

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.runtime import flow_run

# `run_deployment` records "at once" as a time on the caller's clock, which may differ from the server's.
_AT_ONCE = datetime.timedelta(minutes=5)
_DATE_LABEL = "daskcluster.date"


def scheduled_time() -> datetime.datetime:
    """That of the nearest run that has a schedule of its own, or else of the outermost one."""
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
    """A flow may backfill by giving `run_deployment` a `scheduled_time` for each day."""
    if not (run.deployment_id and run.expected_start_time and run.created):
        return False
    return abs(run.expected_start_time - run.created) > _AT_ONCE
