"""The `cluster` section of a job."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from daskcluster.io.files.credentials import MASK, REFERENCE, mask
from daskcluster.jobs.config_file import Section
from daskcluster.jobs.config_values import each_text, variable

if TYPE_CHECKING:
    from distributed import Client

_TLS_KEYS = ("tls_ca_file", "tls_cert", "tls_key")
_KEYS = {
    "threads": (),
    "local": ("workers", "threads_per_worker", "memory_limit", "timeout"),
    "scheduler": ("address", "scheduler_file", *_TLS_KEYS, "workers", "timeout"),
    "class": ("class_path", "arguments", "workers", "max_workers", "timeout"),
}
# A worker's imports alone take about this much, and a worker over its limit is restarted for ever.
_MIN_WORKER_BYTES = 600 * 10**6


class ClusterConfig(Section):
    """Where the job's passes over the data run."""

    kind: Literal["threads", "local", "scheduler", "class"] = Field(
        default="threads",
        description="Threads in this process, worker processes on this machine, a running Dask scheduler, "
        "or a Dask cluster class that the job starts.",
    )
    workers: int | None = Field(
        default=None, ge=1, description="The number of workers to start or, on a scheduler, to wait for."
    )
    timeout: str | None = Field(
        default=None, description="How long to wait for the scheduler and for workers. Default: 10 minutes."
    )
    threads_per_worker: int | None = Field(
        default=None, ge=1, description="Local: the threads in each worker."
    )
    memory_limit: str | None = Field(
        default=None, description="Local: the memory of each worker, such as 4GB."
    )
    address: str | None = Field(
        default=None, description="Scheduler: its address, such as tcp://127.0.0.1:8786."
    )
    scheduler_file: str | None = Field(
        default=None, min_length=1, description="Scheduler: the file to which it writes its address."
    )
    tls_ca_file: str | None = Field(
        default=None,
        title="TLS CA File",
        description="Scheduler: the PEM file of the authority that signed its certificate.",
    )
    tls_cert: str | None = Field(
        default=None, title="TLS Certificate", description="Scheduler: the PEM file of our certificate."
    )
    tls_key: str | None = Field(
        default=None,
        title="TLS Key",
        description="Scheduler: the PEM file of our key, unless tls_cert holds it.",
    )
    class_path: str | None = Field(
        default=None, description="Class: its import path, such as dask_jobqueue.SLURMCluster."
    )
    arguments: dict[str, Any] | None = Field(
        default=None,
        repr=False,
        description="Class: its constructor's arguments. A value ${NAME} is taken from the environment.",
    )
    max_workers: int | None = Field(
        default=None, ge=1, description="Class: adapt to the load, between workers and this many."
    )

    @field_validator("memory_limit")
    @classmethod
    def _check_memory(cls, limit: str | None) -> str | None:
        from dask.utils import parse_bytes

        if limit is not None and parse_bytes(limit) < _MIN_WORKER_BYTES:
            raise ValueError(f"{limit} is under the 600MB that a worker needs; give a size such as 4GB")
        return limit

    @field_validator("timeout")
    @classmethod
    def _check_timeout(cls, timeout: str | None) -> str | None:
        from dask.utils import parse_timedelta

        try:
            if timeout is None or 0 < parse_timedelta(timeout) < math.inf:
                return timeout
        except (ValueError, LookupError, OverflowError):
            pass
        raise ValueError(f"{timeout!r} is not a length of time above zero, such as 90s, 10 minutes or 2h")

    @field_validator(*_TLS_KEYS)
    @classmethod
    def _refuse_inline_pem(cls, path: str | None) -> str | None:
        if path is not None and "-----BEGIN" in path:
            raise ValueError("give the path of a PEM file, not its content")
        return path

    @field_validator("arguments", mode="before")
    @classmethod
    def _check_arguments(cls, arguments: Any) -> Any:
        # Pydantic's own complaint would quote the value.
        if arguments is None:
            return None
        if not (isinstance(arguments, dict) and all(isinstance(name, str) for name in arguments)):
            raise ValueError("give a mapping from names to values, such as {cores: 8, memory: 32GB}")
        if "n_workers" in arguments:
            raise ValueError("give the worker count as cluster.workers, not as n_workers")
        if arguments.get("asynchronous"):
            raise ValueError("a job cannot drive an asynchronous cluster; leave that argument out")
        return each_text(arguments, _refuse_masked)

    @field_serializer("arguments", when_used="json")
    def _mask_arguments(self, arguments: dict[str, Any] | None) -> Any:
        # JSON is the form in which Prefect stores a flow's parameters.
        return mask(arguments)

    @model_validator(mode="after")
    def _check_keys_suit_kind(self) -> Self:
        for key in self._options():
            if key not in _KEYS[self.kind]:
                owners = " or ".join(repr(kind) for kind, keys in _KEYS.items() if key in keys)
                raise ValueError(f"{key} needs kind {owners}, and the kind is {self.kind!r}")
        if self.kind == "scheduler":
            self._check_scheduler()
        if self.kind == "class":
            self._check_class()
        return self

    def _check_scheduler(self) -> None:
        if not (self.address or self.scheduler_file):
            raise ValueError(
                "kind 'scheduler' needs an address, such as tcp://127.0.0.1:8786, or a scheduler_file"
            )
        if self.address and self.scheduler_file:
            raise ValueError("address and scheduler_file both name the scheduler; give only one")
        if self._options().keys() & _TLS_KEYS and not (self.tls_ca_file and self.tls_cert):
            raise ValueError("TLS needs both tls_ca_file and tls_cert, as each side checks the other")

    def _check_class(self) -> None:
        if not self.class_path:
            raise ValueError("kind 'class' needs a class_path, such as dask_jobqueue.SLURMCluster")
        if not (self.workers or self.max_workers):
            raise ValueError("kind 'class' needs workers for a fixed count, or max_workers to adapt")
        if self.workers and self.max_workers and self.max_workers < self.workers:
            raise ValueError(
                f"max_workers is {self.max_workers}; raise it to at least workers, {self.workers}"
            )

    def open(self) -> AbstractContextManager[Client | None]:
        """Start or connect to the cluster for the length of a `with` block."""
        # Dask takes a second to import, and a bad config should be refused before that.
        from daskcluster.engine.connection import open_cluster

        options = self._options()
        if self.arguments:
            options["arguments"] = each_text(self.arguments, _resolve)
        return open_cluster(self.kind, **options)

    def _options(self) -> dict[str, Any]:
        return {key: value for key, value in self if key != "kind" and value is not None}


def _refuse_masked(text: str) -> str:
    if text == MASK:
        raise ValueError(
            "they were masked when this config was stored; store it as a plain mapping, "
            "with each secret as ${NAME}"
        )
    return text


def _resolve(text: str) -> str:
    # Inside a longer value, such as a line of a batch script, ${NAME} is for the worker's shell.
    return variable("cluster.arguments", reference) if (reference := REFERENCE.fullmatch(text)) else text
