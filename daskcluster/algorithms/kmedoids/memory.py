"""Refusing a matrix of distances that would not fit in memory."""

import math

from daskcluster.engine.scheduling import Scheduler

#: The rest is left for the interpreter and for the rows themselves.
_USABLE_SHARE = 0.75


def largest_sample(n_searches: int) -> int:
    """The most rows whose float64 matrix fits, for each of the searches that can run at once."""
    scheduler = Scheduler()
    limits = []
    if scheduler.client is not None:
        workers = scheduler.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [w["memory_limit"] / min(w["nthreads"], n_searches) for w in workers if w["memory_limit"]]
    if not limits:
        return largest_matrix(min(scheduler.parallelism, n_searches))
    return _side(min(limits))


def largest_matrix(n_copies: int) -> int:
    """The most rows of whose float64 matrix this process can hold `n_copies`."""
    # Importing distributed is slow, and a fit on threads has no other use for it.
    from distributed.system import MEMORY_LIMIT

    return _side(MEMORY_LIMIT / n_copies)


def _side(n_bytes: float) -> int:
    return math.isqrt(int(_USABLE_SHARE * n_bytes) // 8)
