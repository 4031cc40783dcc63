"""What holds while any kind of cluster is open."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any

import dask
from distributed import Client

from daskcluster.engine.clusters.joining import existing_scheduler
from daskcluster.engine.clusters.readiness import await_workers, check_versions
from daskcluster.engine.clusters.starting import class_cluster, local_cluster
from daskcluster.engine.waiting import TIMEOUT_KEY
from daskcluster.errors import DaskclusterError

_KINDS: dict[str, Callable[..., AbstractContextManager[Client]]] = {
    "local": local_cluster,
    "scheduler": existing_scheduler,
    "class": class_cluster,
}


@contextmanager
def open_cluster(kind: str, timeout: str | None = None, **options: Any) -> Iterator[Client | None]:
    """Yield the current client once its workers are ready, or None for Dask's threads."""
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_sigterm())
        if kind == "threads":
            yield None
            return
        if timeout is not None:
            stack.enter_context(dask.config.set({TIMEOUT_KEY: timeout}))
        client = stack.enter_context(_KINDS[kind](**options))
        stack.enter_context(_naming_a_lost_scheduler(client))
        await_workers(client, options.get("workers") or 1)
        check_versions(client)
        yield client


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends the process where it stands, which would leave batch jobs and pods behind."""
    # Only the main thread can set a handler. One that is set already, such as Prefect's, raises on its own.
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
    ):
        yield
        return
    received = False

    def leave(number: int, _: FrameType | None) -> None:
        nonlocal received
        # A batch system and a wrapping script may each send one, and the second must not stop the closing.
        if not received:
            received = True
            raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is leave:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _naming_a_lost_scheduler(client: Client) -> Iterator[None]:
    address = client.scheduler.address
    try:
        yield
    except Exception as error:
        # The loss surfaces as a cancelled future, a closed stream or a closed client.
        if client.status == "running" or isinstance(error, DaskclusterError):
            raise
        raise ConnectionError(
            f"The connection to the Dask scheduler at {address} was lost. Check its log, and run again."
        ) from error
