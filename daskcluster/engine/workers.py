"""Waiting for a cluster's workers and tasks, but not for ever, and checking their version of daskcluster."""

from __future__ import annotations

import logging
import pkgutil
import queue
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask
from dask.utils import parse_timedelta

from daskcluster._version import __version__
from daskcluster.errors import DaskclusterError

if TYPE_CHECKING:
    from distributed import Client, Future

#: Dask's setting for how long a fit waits on a cluster that has no workers.
TIMEOUT_KEY = "daskcluster.worker-timeout"
_DEFAULT_TIMEOUT = "10 minutes"
_TASK_POLL_SECONDS = 1.0
logger = logging.getLogger("daskcluster")

POLL_SECONDS = 0.1
# A longer silence looks like a hang.
_QUIET_SECONDS = 15.0
# Only the standard library is sent, since a function of ours could not be unpickled where we are missing.
_VERSION_QUERY = (pkgutil.resolve_name, "daskcluster:__version__")


def worker_timeout() -> float:
    """Return the seconds to wait for a cluster."""
    return parse_timedelta(dask.config.get(TIMEOUT_KEY, _DEFAULT_TIMEOUT))


def completions(client: Client, futures: Sequence[Future]) -> Iterator[Future]:
    """Yield the futures as they finish, and raise the first one's error."""
    from distributed import KilledWorker, as_completed

    finished, last_seen = as_completed(futures).queue, time.monotonic()
    for _ in futures:
        while True:
            try:
                future = finished.get(timeout=_TASK_POLL_SECONDS)
                break
            except queue.Empty:
                workers = client.scheduler_info(n_workers=-1)["workers"].values()
                if any(worker["status"] != "paused" for worker in workers):
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > worker_timeout():
                    raise TimeoutError(
                        f"The Dask cluster has had no workers for {worker_timeout():g} seconds, or only ones "
                        "that are paused for lack of memory. Check their logs, their memory limit and the "
                        f"batch queue, or raise cluster.timeout (Dask's {TIMEOUT_KEY})."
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


def await_workers(client: Client, wanted: int) -> None:
    """Wait for `wanted` workers. When time is up, go on with those that came, if any did."""
    limit, start, announced = worker_timeout(), time.monotonic(), False
    while (present := len(client.nthreads())) < wanted and (waited := time.monotonic() - start) < limit:
        if waited > _QUIET_SECONDS and not announced:
            announced = True
            logger.warning("Waiting up to %g seconds for workers: %d of %d are here.", limit, present, wanted)
        time.sleep(POLL_SECONDS)
    if not present:
        raise TimeoutError(
            f"No worker joined the Dask scheduler at {client.scheduler.address} within {limit:g} seconds. "
            "Check the workers' logs and the batch queue, or raise cluster.timeout."
        )
    if present < wanted:
        logger.warning("Only %d of %d workers joined within %g seconds. Going on.", present, wanted, limit)


def check_versions(client: Client) -> None:
    """Refuse workers with another daskcluster or none, and a scheduler too, as it unpickles the tasks."""
    found: dict[str, Any] = {}
    # A cluster's owner may block these requests, and Dask then answers with a ValueError.
    with suppress(ValueError):
        answers = client.run(*_VERSION_QUERY, on_error="return")
        found = {f"the worker at {address}": answer for address, answer in sorted(answers.items())}
        try:
            found["the scheduler"] = client.run_on_scheduler(*_VERSION_QUERY)
        except (ImportError, AttributeError) as error:
            found["the scheduler"] = error
    # A worker that has just died cannot answer, and runs no task either.
    faults = [
        f"{place} has {_describe_answer(answer)}"
        for place, answer in found.items()
        if answer != __version__ and not isinstance(answer, OSError | ValueError)
    ]
    if faults:
        others = f" ({len(faults)} of the cluster's {len(found)} processes differ)" if faults[1:] else ""
        raise DaskclusterError(
            f"This process has daskcluster {__version__}, but {faults[0]}{others}. "
            f"Install daskcluster=={__version__} where the scheduler and the workers run, and restart them."
        )


def _describe_answer(answer: Any) -> str:
    return f"no daskcluster that imports ({answer})" if isinstance(answer, Exception) else f"version {answer}"
