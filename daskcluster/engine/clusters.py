"""Where passes run. Each context manager makes its client the current one and closes what it started."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from daskcluster.errors import DaskclusterError

if TYPE_CHECKING:
    from distributed import Client

# Whoever reaches a scheduler's port can run code on its workers.
LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(
    workers: int | None = None, threads_per_worker: int | None = None, memory_limit: str | int = "auto"
) -> Iterator[Client]:
    """Start worker processes on this machine. Dask shares out the cores and memory that are not given."""
    from distributed import Client, LocalCluster

    with (
        _warnings_only(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads_per_worker,
            memory_limit=memory_limit,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
        # A heartbeat that is under way when its worker closes logs a traceback, though nothing has failed.
        client.run(logging.disable, logging.ERROR, on_error="ignore")


@contextmanager
def _warnings_only() -> Iterator[None]:
    # LocalCluster quietens only Dask's own handler, and Prefect's would print every connection.
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def existing_scheduler(address: str) -> Iterator[Client]:
    """Connect to a running scheduler, and leave it running."""
    from distributed import Client

    try:
        # A default client that fails to connect stays the default, and later fits would wait on it.
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise DaskclusterError(
            f"{address!r} is not a scheduler's address ({error}). Write it as tcp://HOST:PORT."
        ) from error
    with client, client.as_current():
        yield client


_KINDS: dict[str, Callable[..., AbstractContextManager[Client | None]]] = {
    "threads": nullcontext,
    "local": local_cluster,
    "scheduler": existing_scheduler,
}


def open_cluster(kind: str, **options: Any) -> AbstractContextManager[Client | None]:
    """The context yields the client, or None for Dask's threads."""
    return _KINDS[kind](**options)
