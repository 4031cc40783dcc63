"""Starting a cluster for one job, and closing it however the job ends."""

import logging
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from distributed import Client, LocalCluster, SpecCluster

from daskcluster.engine.clusters.classes import find_class, with_defaults
from daskcluster.engine.clusters.masking import Mask
from daskcluster.engine.clusters.replacing import replacing_lost_jobs, submit_workers
from daskcluster.errors import DaskclusterError
from daskcluster.io.files.stores import raise_unchained

logger = logging.getLogger("daskcluster")


def local_cluster(workers: int | None = None, **sizes: Any) -> AbstractContextManager[Client]:
    """Start worker processes on this machine. Dask shares out the cores and memory that are not given."""
    return _started(LocalCluster, sizes, Mask({}), workers)


def class_cluster(
    class_path: str, arguments: dict[str, Any] | None = None, workers: int = 1, max_workers: int | None = None
) -> AbstractContextManager[Client]:
    """Start any Dask cluster with `workers`, which may grow to `max_workers` while there is work."""
    arguments = arguments or {}
    return _started(find_class(class_path), arguments, Mask(arguments), workers, max_workers)


@contextmanager
def _started(
    cls: Any, arguments: dict[str, Any], mask: Mask, workers: int | None, max_workers: int | None = None
) -> Iterator[Client]:
    with ExitStack() as stack:
        stack.enter_context(_warnings_only())
        stack.enter_context(mask.over_logs(cls.__module__.partition(".")[0]))
        try:
            # Constructors start processes or pods and then wait, so an interrupt there must find a cluster.
            cluster = cls.__new__(cls)
            with ExitStack() as unfinished:
                unfinished.callback(_close, cluster, mask, logging.DEBUG)
                cluster.__init__(**with_defaults(cls, arguments, workers))
                _size(cluster, workers, max_workers)
                client = cluster.get_client()
                unfinished.pop_all()
        except Exception as error:
            # The original's text, in a traceback, could show the arguments.
            raise_unchained(_start_error(cls, error, mask))
        stack.callback(_close, cluster, mask, logging.WARNING)
        stack.enter_context(client)
        if isinstance(cluster, LocalCluster):
            stack.enter_context(_closing_quietly(client) if cluster.processes else nullcontext())
        elif isinstance(cluster, SpecCluster):
            stack.enter_context(replacing_lost_jobs(cluster, mask))
        yield client


def _size(cluster: Any, workers: int | None, max_workers: int | None) -> None:
    if isinstance(cluster, SpecCluster):
        cluster.sync(submit_workers, cluster, workers or 0)
    elif max_workers is None:
        cluster.scale(workers)
    if max_workers is not None:
        cluster.adapt(minimum=workers, maximum=max_workers)


def _start_error(cls: type, error: Exception, mask: Mask) -> Exception:
    # Dask wraps the reason in layers of "failed to start".
    while isinstance(error, RuntimeError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    cause = " ".join(mask(f"{type(error).__name__}: {error}").split()).rstrip(".")
    # A bad argument fails again on a retry, while a queue or a gateway may come back.
    if isinstance(error, TypeError | ValueError):
        return DaskclusterError(f"{cls.__name__} refused its settings ({cause}). Check the cluster section.")
    return OSError(
        f"{cls.__name__} did not start ({cause}). Check the cluster section, and that this machine "
        "can start such workers."
    )


def _close(cluster: Any, mask: Mask, level: int) -> None:
    """A failure here must not replace the job's own result or error."""
    try:
        cluster.close()
    except Exception as error:
        logger.log(
            level,
            "%s did not close cleanly (%s). Check that none of its workers is left.",
            type(cluster).__name__,
            mask(repr(error)),
        )


@contextmanager
def _closing_quietly(client: Client) -> Iterator[None]:
    # A terminal sends Ctrl-C to the workers too. Each would print a traceback, and be restarted.
    client.run(_ignore_interrupts, on_error="ignore")
    try:
        yield
    finally:
        # A heartbeat that is under way when its worker closes logs a traceback, though nothing has failed.
        if client.status == "running":
            client.run(logging.disable, logging.ERROR, on_error="ignore")


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _warnings_only() -> Iterator[None]:
    # A cluster quietens only Dask's own handler, and Prefect's would print every connection.
    dask_logger = logging.getLogger("distributed")
    level = dask_logger.level
    dask_logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        dask_logger.setLevel(level)
