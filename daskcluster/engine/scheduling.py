"""Running tasks on the current Dask client, or else on Dask's threads."""

import copy
import sys
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate, cycle, pairwise
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.local import get_sync
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

from daskcluster.engine.memory import process_limit
from daskcluster.engine.threads import current_worker, free_worker_thread, in_local_task, one_blas_thread
from daskcluster.engine.workers import check_versions, completions
from daskcluster.io.source import Source

if TYPE_CHECKING:
    from distributed import Client, Future

#: Results merged by one task. Each level of the tree costs a round of scheduling.
_FAN_IN = 16
# In-memory input and samples travel inside the graph on purpose: unlike scattered data, they then
# outlive their worker.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
# Dask never moves a task of this name to a worker that lacks its input.
_UNSTOLEN = "split-shuffle"
# Dask's settings belong to the process, and so does a worker's client, which is made on first use.
_process_lock = threading.RLock()


@dataclass(frozen=True, eq=False)
class Held:
    """A value that stays where the tasks run: a future on a cluster, else the value itself."""

    value: Any


def _call_on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with one_blas_thread():
        return function(*arguments)


def _configured_scheduler() -> Callable[..., Any] | None:
    """Return Dask's present scheduler, without the slow import of distributed where no client can exist."""
    if "distributed" in sys.modules or dask.config.get("scheduler", None):
        return get_scheduler()
    return None


def _task_name(function: Callable[..., Any]) -> str:
    return f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"


class Scheduler:
    """Runs tasks on whatever Dask would use when it is made, or in a worker's task on that task's thread."""

    def __init__(self, inline: bool = False) -> None:
        """One that is `inline` runs every task on the calling thread, as suits a fit within a task."""
        self._worker = current_worker()
        self._inline = inline or bool(self._worker)
        #: the bytes of rows that a process may hold, where they are not to follow its memory
        self.row_budget: int | None = None
        self._use(get_sync if self._inline else _configured_scheduler())

    def within(self, row_budget: int) -> "Scheduler":
        """Return a scheduler whose fits keep only so many bytes of rows in memory, and the rest on disk."""
        frugal = copy.copy(self)
        frugal.row_budget = row_budget
        return frugal

    def for_source(self, source: Source) -> "Scheduler":
        """Return the scheduler to read `source` with.

        A task on a worker turns to its cluster for a Dask collection, or for files of several parts. It then
        gives up its thread. If every task did, a worker would start all of its fits at once.
        """
        large = source.lazy and len(source.parts) > 1
        if not (self._worker and (large or any(isinstance(part, Delayed) for part in source.parts))):
            return self
        free_worker_thread()
        with _process_lock:
            get = get_scheduler()
        spread = copy.copy(self)
        spread._worker, spread._inline = None, False
        spread._use(get)
        spread._checked_workers()
        return spread

    @property
    def parallelism(self) -> int:
        """How many tasks can run at once. All work is planned by it, so it refuses unfit workers."""
        if self._inline:
            return 1
        if self.client is None:
            return dask.config.get("num_workers", None) or CPU_COUNT
        return max(1, sum(self._checked_workers().values()))

    @property
    def local_threads(self) -> int:
        """How many threads this process may keep busy with work that it does not send out."""
        return 1 if self._inline or self._nested else dask.config.get("num_workers", None) or CPU_COUNT

    def task_memory(self, n_tasks: int | None = None) -> float:
        """Return the least memory that a task has, when `n_tasks` or else all threads run side by side."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values() if self.client else ()
        limits = [(w["memory_limit"], w["nthreads"]) for w in workers if w["memory_limit"]]
        limits = limits or [
            (process_limit(), self._worker.state.nthreads if self._worker else self.parallelism)
        ]
        return min(limit / min(threads, n_tasks or threads) for limit, threads in limits)

    def hold(self, recipes: Sequence[Delayed], on_done: Callable[[int], None] | None = None) -> list[Held]:
        """Compute and keep the results. A cluster keeps the recipes too, and redoes a lost worker's."""
        keys, finished = {recipe.key for recipe in recipes}, set()

        def note(key: Any, *_: Any) -> None:
            if on_done and key in keys:
                finished.add(key)
                on_done(len(finished))

        if self.client is None:
            # Callbacks given to one computation stay out of other threads' computations.
            callbacks = [Callback(posttask=note)._callback]
            with self._thread_pool() as pool:
                values = dask.compute(*recipes, scheduler=self._get, callbacks=callbacks, **pool)
            return list(map(Held, values))
        with _process_lock, dask.config.set(_QUIET):
            futures = self.client.compute(list(recipes))
        try:
            with self._blaming_new_workers():
                for future in completions(self.client, futures):
                    note(future.key)
            self._checked_workers()
        except BaseException:
            self.client.cancel(futures)
            raise
        return list(map(Held, futures))

    def derive(
        self, function: Callable[..., Any], calls: Sequence[Sequence[Any]], apart: bool = False
    ) -> list[Held]:
        """Keep what `map` would return, where it is made."""
        if self.client is None:
            return list(map(Held, self.map(function, calls)))
        graph = self._tasks(function, calls)
        futures = self._submit(graph, list(graph), apart)
        self._wait(futures)
        return list(map(Held, futures))

    def derive_in_place(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Held]:
        """Start each call on the worker that holds its first argument, which must not move. Keep the results.

        If that worker is lost, another makes the argument again.
        """
        if self.client is None:
            return [Held(function(held.value, *others)) for held, *others in calls]
        holders = self.client.who_has(list({call[0].value for call in calls}))
        graph, by_holder = (
            self._tasks(function, calls, f"{_UNSTOLEN}-{uuid.uuid4().hex}"),
            defaultdict[tuple, dict](dict),
        )
        for (key, task), call in zip(graph.items(), calls, strict=True):
            by_holder[tuple(holders.get(call[0].value.key, ()))][key] = task
        futures: dict[Any, Future] = {}
        with _process_lock:
            for workers, own in by_holder.items():
                place = {"workers": list(workers), "allow_other_workers": True} if workers else {}
                futures.update(zip(own, self.client.get(own, list(own), sync=False, **place), strict=True))
        return [Held(futures[key]) for key in graph]

    def exchange(
        self,
        cut: Callable[..., Any],
        cuts: Sequence[Sequence[Sequence[Any]]],
        function: Callable[..., Any],
        calls: Sequence[Sequence[Any]],
    ) -> list[Any]:
        """Return `function(pieces, *call)` for each call, whose own `cuts` give it the pieces by `cut`.

        A piece is cut from a held value where that lies, and only the piece travels.
        """
        pieces = self.derive_in_place(cut, [each for own in cuts for each in own])
        try:
            spans = pairwise(accumulate(map(len, cuts), initial=0))
            tasks = [
                (function, stop - start, *pieces[start:stop], *call)
                for (start, stop), call in zip(spans, calls, strict=True)
            ]
            return self.map(_on_pieces, tasks, apart=True)
        finally:
            self.release(pieces)

    def collect(self, held: Sequence[Held]) -> list[Any]:
        """Return small values that were kept, and free them."""
        try:
            return self.map(_identity, [(item,) for item in held])
        finally:
            self.release(held)

    def as_argument(self, held: Held) -> Any:
        """Return what stands for a kept value in a graph of `dask.delayed`."""
        return held.value if self.client is None else dask.delayed(_identity, pure=False)(held.value)

    def share(self, value: Any) -> Held:
        """Send a value that many tasks will read."""
        if self.client is None:
            return Held(value)
        key = f"shared-{uuid.uuid4().hex}"
        return self.hold([Delayed(key, {key: Task(key, _identity, DataNode(None, value))})])[0]

    def release(self, held: Sequence[Held]) -> None:
        """Free a cluster's copies now, even if a traceback still refers to them."""
        if self.client is not None:
            for item in held:
                item.value.release()

    def map(
        self, function: Callable[..., Any], calls: Sequence[Sequence[Any]], apart: bool = False
    ) -> list[Any]:
        """Return `function(*call)` for each call. `Held` arguments arrive as their values.

        Dask runs a few calls where their arguments are, one after another. Those that run `apart` go to
        different workers instead.
        """
        graph = self._tasks(function, calls)
        return self._run(graph, list(graph), apart)

    def map_reduce(
        self, function: Callable[..., Any], calls: Sequence[Sequence[Any]], merge: Callable[..., Any]
    ) -> Any:
        """Combine what `map` would return with `merge(*results)`, in a tree that timing cannot change."""
        graph = self._tasks(function, calls)
        level = list(graph)
        while len(level) > _FAN_IN:
            name = _task_name(merge)
            groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
            level = [(name, index) for index in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = Task(key, merge, *map(TaskRef, group))
        return merge(*self._run(graph, level))

    def _use(self, get: Any) -> None:
        self.client: Client | None = getattr(get, "__self__", None)
        # A pool that the user gave to Dask may be full of tasks that wait as this one will.
        self._nested = self.client is None and get is not get_sync and in_local_task()
        self._get = dask.threaded.get if get is None or self._nested else get
        self._checked: set[str] | None = None

    def _checked_workers(self) -> dict[str, int]:
        """Return each worker's threads, and check the versions whenever a worker is new."""
        if self.client is None:
            return {}
        workers = self.client.nthreads()
        if self._checked is None or not workers.keys() <= self._checked:
            check_versions(self.client)
            self._checked = set(workers)
        return workers

    @contextmanager
    def _blaming_new_workers(self) -> Iterator[None]:
        """Check the versions after a failure, since a worker may have joined late with another one."""
        try:
            yield
        except Exception:
            if self.client and self.client.status == "running":
                with suppress(OSError):
                    self._checked_workers()
            raise

    @contextmanager
    def _thread_pool(self) -> Iterator[dict[str, Any]]:
        """Yield the arguments for a pool that ends with the block. In Dask's, tasks outlive an interrupt."""
        if self._get is not dask.threaded.get or (dask.config.get("pool", None) and not self._nested):
            yield {}
            return
        with dask.threaded.ContextAwareThreadPoolExecutor(self.parallelism) as pool:
            yield {"pool": pool}

    def _tasks(
        self, function: Callable[..., Any], calls: Sequence[Sequence[Any]], name: str | None = None
    ) -> dict[Any, Task]:
        name = name or _task_name(function)
        return {
            (name, index): Task((name, index), _call_on_one_thread, function, *map(self._argument, call))
            for index, call in enumerate(calls)
        }

    def _argument(self, argument: Any) -> Any:
        if not isinstance(argument, Held):
            return DataNode(None, argument)
        return DataNode(None, argument.value) if self.client is None else argument.value

    def _run(self, graph: dict[Any, Task], keys: list[Any], apart: bool = False) -> list[Any]:
        if self.client is None:
            with one_blas_thread(), self._thread_pool() as pool:
                return [graph[keys[0]]()] if len(graph) == 1 else list(self._get(graph, keys, **pool))
        futures = self._submit(graph, keys, apart)
        try:
            self._wait(futures)
            return self.client.gather(futures)
        finally:
            for future in futures:
                future.release()

    def _submit(self, graph: dict[Any, Task], keys: list[Any], apart: bool) -> "list[Future]":
        assert self.client is not None
        with _process_lock, dask.config.set(_QUIET):
            return self._submit_round_robin(graph) if apart else self.client.get(graph, keys, sync=False)

    def _wait(self, futures: "list[Future]") -> None:
        assert self.client is not None
        with self._blaming_new_workers():
            for _ in completions(self.client, futures):
                pass

    def _submit_round_robin(self, graph: dict[Any, Task]) -> "list[Future]":
        """Offer the workers a task each, in turn. Dask shares out more than two for each thread by itself."""
        assert self.client is not None
        threads = self.client.nthreads()
        if not 1 < len(graph) <= 2 * sum(threads.values()):
            return self.client.get(graph, list(graph), sync=False)
        turns = sorted((turn, worker) for worker, n in threads.items() for turn in range(n))
        return [
            self.client.get({key: task}, [key], workers=[worker], allow_other_workers=True, sync=False)[0]
            for (key, task), (_, worker) in zip(graph.items(), cycle(turns))
        ]


def _on_pieces(function: Callable[..., Any], n_pieces: int, *arguments: Any) -> Any:
    return function(arguments[:n_pieces], *arguments[n_pieces:])


def _identity(value: Any) -> Any:
    return value
