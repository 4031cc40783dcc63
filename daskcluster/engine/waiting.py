"""Waiting for a cluster's tasks, but not for ever."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import dask
from dask.utils import parse_timedelta

if TYPE_CHECKING:
    from distributed import Client, Future

#: Dask's setting for how long a fit waits on a cluster that has no workers.
TIMEOUT_KEY = "daskcluster.worker-timeout"
_DEFAULT_TIMEOUT = "10 minutes"
_POLL_SECONDS = 1.0


def patience() -> float:
    """The seconds to wait for a cluster."""
    return parse_timedelta(dask.config.get(TIMEOUT_KEY, _DEFAULT_TIMEOUT))


def completions(client: Client, futures: Sequence[Future]) -> Iterator[Future]:
    """Yield the futures as they finish, and raise the first one's error."""
    from distributed import KilledWorker, as_completed

    finished, last_seen = as_completed(futures).queue, time.monotonic()
    for _ in futures:
        while True:
            try:
                future = finished.get(timeout=_POLL_SECONDS)
                break
            except queue.Empty:
                workers = client.scheduler_info(n_workers=-1)["workers"].values()
                if any(worker["status"] != "paused" for worker in workers):
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > patience():
                    raise TimeoutError(
                        f"The Dask cluster has had no workers for {patience():g} seconds, or only ones that "
                        "are paused for lack of memory. Check their logs, their memory limit and the batch "
                        f"queue, or raise cluster.timeout (Dask's {TIMEOUT_KEY})."
                    ) from None
        if future.status not in ("finished", "lost", "pending"):
            try:
                future.result()
            except KilledWorker as error:
                raise ChildProcessError(
                    "Every worker that ran one of the tasks died, most likely for lack "
                    "of memory. Check their logs, and give each more memory or fewer threads."
                ) from error
        last_seen = time.monotonic()
        yield future
