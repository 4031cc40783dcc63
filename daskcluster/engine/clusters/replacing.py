"""Keeping up the workers of a cluster that submits them one by one, as dask-jobqueue's do."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import SpecCluster

from daskcluster.engine.clusters.masking import Mask

logger = logging.getLogger("daskcluster")

_POLL_SECONDS = 0.5


async def submit_workers(cluster: SpecCluster, workers: int) -> None:
    """Like `scale`, but a refused submission raises here. `scale` logs it, and the wait would run out."""
    while cluster.new_spec and len(cluster.plan) < workers:
        cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster


@contextmanager
def replacing_lost_jobs(cluster: SpecCluster, mask: Mask) -> Iterator[None]:
    """Submit a job for each that ends, as on pre-emption. `scale` and `adapt` both go on counting it."""
    stop = asyncio.Event()
    loop = cluster.sync(_running_loop)
    watch = asyncio.run_coroutine_threadsafe(_watch(cluster, stop, mask), loop)
    try:
        yield
    finally:
        # A submission that is cut short would leave a job whose id nobody knows.
        loop.call_soon_threadsafe(stop.set)
        watch.result()


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


async def _watch(cluster: SpecCluster, stop: asyncio.Event, mask: Mask) -> None:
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
            last_seen |= dict.fromkeys(await _replace(cluster, lost, mask), now)
        try:
            await asyncio.wait_for(stop.wait(), _POLL_SECONDS)
        except TimeoutError:
            continue


async def _replace(cluster: SpecCluster, lost: list[Any], mask: Mask) -> set[Any]:
    """Return the new jobs that were refused, to be tried again."""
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
