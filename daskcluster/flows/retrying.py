"""Trying a job again after a fault that may pass."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from distributed import KilledWorker
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import State

from daskcluster.io.files.faults import is_lasting

T = TypeVar("T")


def is_transient(error: object) -> bool:
    """Whether the same job may succeed later, with nobody mending anything."""
    if isinstance(error, OSError):
        return not is_lasting(error)
    return isinstance(error, KilledWorker | CancelledError)


def with_retries(name: str, job: Callable[[], T], retries: int, delay_seconds: float) -> T:
    """Run `job` as a task, because a flow's own retries cannot tell one fault from another.

    The whole job is repeated rather than the stage that failed, whose cluster and rows may be gone.
    """
    as_task = task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retries,
        retry_delay_seconds=delay_seconds,
        retry_condition_fn=_should_retry,
    )
    return as_task(job)()


def _should_retry(task: Any, task_run: Any, state: State[Any]) -> bool:
    return is_transient(state.data)
