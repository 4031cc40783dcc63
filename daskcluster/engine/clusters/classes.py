"""Finding a cluster class by its import path, and the arguments that we add to the user's."""

import inspect
import pkgutil
import re
from typing import Any

import dask
from distributed import LocalCluster, SpecCluster

from daskcluster.errors import DaskclusterError

# Whoever reaches a scheduler's port can run code on its workers, and a dashboard has no login.
LOOPBACK = "127.0.0.1"
_DASHBOARD = f"{LOOPBACK}:0"
# GatewayCluster has Dask's interface without its base class.
_INTERFACE = ("scale", "adapt", "get_client", "close")


def find_class(path: str) -> type:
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
        return defaults | given | {"scheduler_options": _private(given.get("scheduler_options"))}
    elif cls is SpecCluster:
        spec = given.get("scheduler") or {"cls": "distributed.Scheduler", "options": {"host": LOOPBACK}}
        return given | {"scheduler": spec | {"options": _private(spec.get("options"))}}
    return defaults | given


def _for_batch_queue(cls: Any, given: dict[str, Any]) -> dict[str, Any]:
    section = given.get("config_name") or cls.job_cls.config_name

    def setting(name: str) -> Any:
        # An argument hides the site's jobqueue.yaml, so what we pass has to carry that file's value.
        value = given.get(name)
        return dask.config.get(f"jobqueue.{section}.{name}", None) if value is None else value

    scheduler_options = _private(setting("scheduler_options"))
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


def _private(scheduler_options: dict[str, Any] | None) -> dict[str, Any]:
    return {"dashboard_address": _DASHBOARD} | (scheduler_options or {})
