"""How much memory there is, and how much of it the rows may take."""

import threading
import weakref

from daskcluster.engine.threads import current_worker

#: Any process that can import this package has room for this much, so less needs no asking.
SMALL_BYTES = 32 * 2**20
#: What one large allocation may take. The rest is left for the interpreter and the rows.
USABLE_SHARE = 0.75
# The interpreter with its libraries, the samples, and what a task decodes at once.
_OVERHEAD_BYTES = 450 * 10**6
# A collection's own blocks and temporaries. Without room for them, Dask would spill even the cached parts.
_COLLECTION_BYTES = 250 * 10**6
# A Dask worker starts to spill at 60% of its limit.
_ROWS_SHARE = 0.55

_lock = threading.RLock()
_reserved = 0


def process_limit() -> int:
    """Return this worker's memory limit, or else the least of the machine's, container's and process's."""
    # Importing distributed is slow, and a small fit on threads has no other use for it.
    from distributed.system import MEMORY_LIMIT

    worker = current_worker()
    return (worker and worker.memory_manager.memory_limit) or MEMORY_LIMIT


def reserve(owner: object, n_bytes: int, budget: int | None, computed: bool = False) -> bool:
    """Count `n_bytes` against this process's budget for rows while `owner` lives, if they fit.

    `computed` says that the rows come from a Dask collection.
    """
    with _lock:
        wanted = _reserved + n_bytes
        if budget is None:
            budget = SMALL_BYTES
            if wanted > budget:
                overhead = _OVERHEAD_BYTES + computed * _COLLECTION_BYTES
                budget = max(budget, int(_ROWS_SHARE * process_limit()) - overhead)
        if wanted > budget:
            return False
        _count(n_bytes)
    weakref.finalize(owner, _count, -n_bytes)
    return True


def _count(n_bytes: int) -> None:
    global _reserved
    with _lock:
        _reserved += n_bytes
