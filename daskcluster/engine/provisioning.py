"""Starting a cluster for one job, keeping up its workers, and closing it however the job ends."""

import asyncio
import inspect
import logging
import pkgutil
import re
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster, SpecCluster

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.credentials import scrub, secrets_of
from daskcluster.io.files.stores import raise_unchained

# Shorter values are counts and sizes, and hiding every "2" would leave a message unreadable.
_SHORTEST_SECRET = 4
_DASK_LOGGERS = ("distributed", "tornado", "asyncio")
logger = logging.getLogger("daskcluster")
# Whoever reaches a scheduler's port can run code on its workers, and a dashboard has no login.
LOOPBACK = "127.0.0.1"
_DASHBOARD = f"{LOOPBACK}:0"
# GatewayCluster has Dask's interface without its base class.
_INTERFACE = ("scale", "adapt", "get_client", "close")
_WATCH_SECONDS = 0.5


async def _submit_workers(cluster: SpecCluster, workers: int) -> None:
    """Scale the cluster, and raise if a submission is refused. `scale` would only log it and wait."""
    while cluster.new_spec and len(cluster.plan) < workers:
        cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster


class Mask:
    """Replaces the values of a cluster's `arguments`, at any depth, with stars. Any may be a secret."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        spellings = {text for value in secrets_of("", arguments) for text in _spellings(value)}
        self._secrets = [text for text in spellings if len(text) >= _SHORTEST_SECRET]

    def __call__(self, text: str) -> str:
        return scrub(text, self._secrets)

    @contextmanager
    def over_logs(self, package: str) -> Iterator[None]:
        """Mask what Dask and `package` log. A logger's filter would miss the records of its children."""
        previous, active = logging.getLogRecordFactory(), True

        def make_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
            record = previous(*arguments, **keywords)
            if active and self._secrets and (record.name or "").startswith((*_DASK_LOGGERS, package)):
                lines = [record.getMessage()]
                if record.exc_info:
                    lines.append("".join(traceback.format_exception(*record.exc_info)).rstrip())
                record.msg, record.args, record.exc_info = self("\n".join(lines)), (), None
            return record

        logging.setLogRecordFactory(make_record)
        try:
            yield
        finally:
            # Another thread's cluster may have wrapped this factory in its own since.
            active = False
            if logging.getLogRecordFactory() is make_record:
                logging.setLogRecordFactory(previous)


def _spellings(value: str) -> list[str]:
    # A message may escape the value, or quote one line of it, or only what a shell line assigns.
    return [value, repr(value)[1:-1], *value.splitlines(), *re.findall(r"=['\"]?([^\s'\"]+)", value)]


def local_cluster(workers: int | None = None, **sizes: Any) -> AbstractContextManager[Client]:
    """Start worker processes on this machine. Dask shares out the cores and memory that are not given."""
    return _started(LocalCluster, sizes, Mask({}), workers)


def class_cluster(
    class_path: str, arguments: dict[str, Any] | None = None, workers: int = 1, max_workers: int | None = None
) -> AbstractContextManager[Client]:
    """Start any Dask cluster with `workers`, which may grow to `max_workers` while there is work."""
    arguments = arguments or {}
    return _started(_find_class(class_path), arguments, Mask(arguments), workers, max_workers)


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
                _scale(cluster, workers, max_workers)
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
            stack.enter_context(_replacing_lost_jobs(cluster, mask))
        yield client


def _scale(cluster: Any, workers: int | None, max_workers: int | None) -> None:
    if isinstance(cluster, SpecCluster):
        cluster.sync(_submit_workers, cluster, workers or 0)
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
    """Close the cluster, and only log a failure, which must not replace the job's own result or error."""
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


def _find_class(path: str) -> type:
    """Import the class, and refuse anything else before it is called."""
    try:
        found = pkgutil.resolve_name(path)
    except ModuleNotFoundError as error:
        package = (error.name or path).partition(".")[0].replace("_", "-")
        raise DaskclusterError(
            f"Cannot import {path}: there is no module {error.name}. "
            f"Check the spelling, or install it: pip install {package}"
        ) from error
    except (ImportError, AttributeError, ValueError) as error:
        raise DaskclusterError(
            f"Cannot import {path} ({error}). Give a class's full path, such as dask_jobqueue.SLURMCluster."
        ) from error
    if not (inspect.isclass(found) and all(callable(getattr(found, name, None)) for name in _INTERFACE)):
        raise DaskclusterError(
            f"{path} is not a Dask cluster class. Name a class with the methods {', '.join(_INTERFACE)}, "
            "such as dask_jobqueue.SLURMCluster."
        )
    return found


def with_defaults(cls: type, given: dict[str, Any], workers: int | None) -> dict[str, Any]:
    """Add the first worker count, and keep what listens on this machine private. The user's values win."""
    if hasattr(cls, "job_cls"):
        return _for_batch_queue(cls, given)
    accepted = {name for base in cls.__mro__ for name in inspect.signature(base.__init__).parameters}  # type: ignore[misc]
    defaults: dict[str, Any] = {}
    if "n_workers" in accepted:
        # A local cluster shares out cores and memory by this count, which later scaling cannot redo.
        defaults["n_workers"] = workers
    if issubclass(cls, LocalCluster) and not given.get("interface"):
        defaults["host"] = LOOPBACK
        if given.get("processes") is False and not given.get("security"):
            # Dask's in-process protocol takes no host, and its workers then serve HTTP on the network.
            defaults["protocol"] = "tcp"
    if "dashboard_address" in accepted:
        defaults["dashboard_address"] = _DASHBOARD
    elif "scheduler_options" in accepted:
        return (
            defaults | given | {"scheduler_options": _with_private_dashboard(given.get("scheduler_options"))}
        )
    elif cls is SpecCluster:
        spec = given.get("scheduler") or {"cls": "distributed.Scheduler", "options": {"host": LOOPBACK}}
        return given | {"scheduler": spec | {"options": _with_private_dashboard(spec.get("options"))}}
    return defaults | given


def _for_batch_queue(cls: Any, given: dict[str, Any]) -> dict[str, Any]:
    section = given.get("config_name") or cls.job_cls.config_name

    def setting(name: str) -> Any:
        # An argument hides the site's jobqueue.yaml, so what we pass has to carry that file's value.
        value = given.get(name)
        return dask.config.get(f"jobqueue.{section}.{name}", None) if value is None else value

    scheduler_options = _with_private_dashboard(setting("scheduler_options"))
    flags = list(setting("worker_extra_args") or [])
    named = set(re.findall(r"--[\w-]+", " ".join(map(str, flags))))
    if "--dashboard-address" not in named:
        flags += ["--dashboard-address", _DASHBOARD]
    placed = setting("interface") or named & {"--host", "--interface", "--listen-address"}
    if scheduler_options.get("host") == LOOPBACK and not placed:
        # Such workers share the scheduler's machine, yet would listen on every interface.
        flags += ["--host", LOOPBACK]
    return given | {
        "scheduler_options": scheduler_options,
        "worker_extra_args": flags,
        # Left to choose, dask-jobqueue splits a job into several workers that it then counts as one.
        # The kernels release the GIL, so one process uses all of a job's cores.
        "processes": setting("processes") or 1,
    }


def _with_private_dashboard(scheduler_options: dict[str, Any] | None) -> dict[str, Any]:
    return {"dashboard_address": _DASHBOARD} | (scheduler_options or {})


@contextmanager
def _replacing_lost_jobs(cluster: SpecCluster, mask: Mask) -> Iterator[None]:
    """Submit a job for each that ends, as on pre-emption. `scale` and `adapt` both go on counting it."""
    stop = asyncio.Event()
    loop = cluster.sync(_running_loop)
    watch = asyncio.run_coroutine_threadsafe(_watch_jobs(cluster, stop, mask), loop)
    try:
        yield
    finally:
        # A submission that is cut short would leave a job whose id nobody knows.
        loop.call_soon_threadsafe(stop.set)
        watch.result()


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


async def _watch_jobs(cluster: SpecCluster, stop: asyncio.Event, mask: Mask) -> None:
    # A nanny that restarts its worker needs this long.
    grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
    # Jobs that were never seen are still in the queue, and would lose their place.
    last_seen: dict[Any, float] = {}
    while not stop.is_set():
        now = time.monotonic()
        connected = {str(worker["name"]) for worker in cluster.scheduler_info["workers"].values()}
        last_seen = {job: seen for job, seen in last_seen.items() if job in cluster.worker_spec}
        for job, spec in cluster.worker_spec.items():
            if any(f"{job}{suffix}" in connected for suffix in spec.get("group", [""])):
                last_seen[job] = now
        if cluster.new_spec and (lost := [job for job, seen in last_seen.items() if now - seen > grace]):
            last_seen |= dict.fromkeys(await _replace_jobs(cluster, lost, mask), now)
        try:
            await asyncio.wait_for(stop.wait(), _WATCH_SECONDS)
        except TimeoutError:
            continue


async def _replace_jobs(cluster: SpecCluster, lost: list[Any], mask: Mask) -> set[Any]:
    """Submit jobs for the `lost` ones, and return those that were refused, to be tried again."""
    logger.warning("Submitting new jobs for the lost workers %s.", ", ".join(map(str, lost)))
    # The names must be new: Dask has a timer running that cancels whichever job has the old one.
    before = set(cluster.worker_spec)
    for _ in lost:
        cluster.worker_spec.update(cluster.new_worker_spec())
    new = set(cluster.worker_spec) - before
    try:
        await cluster.scale_down(lost)
    except Exception as error:
        logger.warning("The submission failed, and will be tried again: %s", mask(str(error)))
        return {job for job in new if not getattr(cluster.workers.get(job), "job_id", None)}
    return set()
