"""The `cluster` section of a job."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, field_validator, model_validator

from daskcluster.engine.clusters import open_cluster
from daskcluster.jobs.validation import Section

if TYPE_CHECKING:
    from distributed import Client

_KEYS = {
    "threads": (),
    "local": ("workers", "threads_per_worker", "memory_limit"),
    "scheduler": ("address",),
}
# A worker's imports alone take about this much, and a worker over its limit is restarted for ever.
_MIN_WORKER_BYTES = 250 * 10**6


class ClusterConfig(Section):
    """Where the job's passes over the data run."""

    kind: Literal["threads", "local", "scheduler"] = Field(
        default="threads",
        description="Threads in this process, worker processes on this machine, or a running Dask scheduler.",
    )
    workers: int | None = Field(default=None, ge=1, description="Local: the number of worker processes.")
    threads_per_worker: int | None = Field(
        default=None, ge=1, description="Local: the threads in each worker."
    )
    memory_limit: str | None = Field(
        default=None, description="Local: the memory of each worker, such as 4GB."
    )
    address: str | None = Field(
        default=None, description="Scheduler: its address, such as tcp://127.0.0.1:8786."
    )

    @field_validator("memory_limit")
    @classmethod
    def _check_memory(cls, limit: str | None) -> str | None:
        from dask.utils import parse_bytes

        if limit is not None and parse_bytes(limit) < _MIN_WORKER_BYTES:
            raise ValueError(f"{limit} is under the 250MB that a worker needs; give a size such as 4GB")
        return limit

    @model_validator(mode="after")
    def _check_keys_suit_kind(self) -> Self:
        for key in self._options():
            if key not in _KEYS[self.kind]:
                owner = next(kind for kind, keys in _KEYS.items() if key in keys)
                raise ValueError(f"{key} needs kind {owner!r}, and the kind is {self.kind!r}")
        if self.kind == "scheduler" and not self.address:
            raise ValueError("kind 'scheduler' needs an address, such as tcp://127.0.0.1:8786")
        return self

    def open(self) -> AbstractContextManager[Client | None]:
        """Start or connect to the cluster for the length of a `with` block."""
        return open_cluster(self.kind, **self._options())

    def _options(self) -> dict[str, object]:
        return self.model_dump(exclude={"kind"}, exclude_none=True)
