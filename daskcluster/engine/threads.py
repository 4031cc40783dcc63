"""This process's threads: BLAS's, and those of Dask's own tasks, from which a fit may be called."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from dask.local import execute_task
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
if TYPE_CHECKING:
    from distributed import Worker


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is the process's, so only the first thread in sets and lifts it."""
    if not _lock.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _lock.release()


def current_worker() -> Worker | None:
    """Return the cluster's worker that runs the calling task, or None outside a task."""
    # Importing distributed is slow, and a process that has not done so is no worker.
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def in_local_task() -> bool:
    """Return whether one of Dask's local schedulers runs the caller, which only the call stack shows."""
    return any(frame.f_code is execute_task.__code__ for frame, _ in traceback.walk_stack(None))


def free_worker_thread() -> None:
    """Let the worker run other tasks beside the calling one, until that ends."""
    from distributed import secede
    from distributed.utils import thread_state

    # An actor holds none of the worker's threads, and neither does a task that has left their pool.
    if hasattr(thread_state, "start_time"):
        with suppress(KeyError, AttributeError):
            secede()
