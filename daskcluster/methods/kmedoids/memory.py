"""Refusing a matrix of distances that would not fit in memory."""

import math

from daskcluster.engine.memory import USABLE_SHARE, process_limit
from daskcluster.engine.scheduling import Scheduler


def largest_sample(n_searches: int) -> int:
    """The most rows whose float64 matrix fits, for each of the searches that can run at once."""
    return _side(Scheduler().task_memory(n_searches))


def largest_matrix(n_copies: int) -> int:
    """The most rows of whose float64 matrix this process can hold `n_copies`."""
    return _side(process_limit() / n_copies)


def _side(n_bytes: float) -> int:
    return math.isqrt(int(USABLE_SHARE * n_bytes) // 8)
