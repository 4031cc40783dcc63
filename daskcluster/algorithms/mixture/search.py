"""The search for each K's best optimum on a sample.

Every K starts from a few partitions. Then, for as long as some K's best fit improves, that fit offers a
split to K+1 and a merge to K−1. A single K is searched with both its neighbours, so that going there and
back is a split-and-merge move; a sweep is the same search over more K.
"""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.algorithms.mixture import moves
from daskcluster.algorithms.mixture.em import Estimate
from daskcluster.algorithms.mixture.problem import Problem
from daskcluster.algorithms.mixture.starts import start_moments
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.moments import Moments

#: A family's name and a number of components.
Slot = tuple[str, int]
_MAX_ROUNDS = 40
# Below this many rows × parameters, an EM step is mostly Python, which threads only slow down.
_WORTH_A_TASK = 300_000


@dataclass(frozen=True)
class Contender:
    """A fit of the sample, and the figure by which it competes."""

    estimate: Estimate
    merit: float


class Search:
    """The best fits so far, on one sample, for the wanted slots and their neighbours."""

    def __init__(
        self,
        rows: Rows,
        sample: Sample,
        maximizers: dict[str, Maximizer],
        wanted: Iterable[Slot],
        max_iter: int,
        seed: int,
    ) -> None:
        self.best: dict[Slot, Contender] = {}
        self._rows, self._sample, self._maximizers = rows, sample, maximizers
        self._max_iter, self._seed = max_iter, seed
        self._wanted = list(wanted)
        self._slots = {(name, k + step) for name, k in self._wanted if k > 1 for step in (-1, 0, 1)}
        self._slots.update(self._wanted)
        size = len(sample) * max(maximizers[name].n_parameters(k) for name, k in self._wanted)
        self._held = rows.share(sample) if size > _WORTH_A_TASK else None
        self._n_rounds = 0

    def start(self, kinds: Sequence[str]) -> None:
        """Fit each wanted slot from one start of each of `kinds`."""
        self._round(
            [
                (slot, _start, (slot[1], kind))
                for slot in self._wanted
                for kind in kinds[: 1 if slot[1] == 1 else None]
            ]
        )

    def adopt(self, fits: dict[Slot, Estimate]) -> None:
        """Refit mixtures that were found on another sample."""
        self._round([(slot, _refit, (estimate.mixture,)) for slot, estimate in fits.items()])

    def explore(self) -> None:
        """Trade components between neighbouring K until no fit improves."""
        fresh = list(self.best)
        while fresh and self._n_rounds < _MAX_ROUNDS:
            fresh = self._round(
                [
                    ((name, k + step), move, (self.best[name, k].estimate,))
                    for name, k in fresh
                    for step, move in ((1, _grow), (-1, _shrink))
                    if (name, k + step) in self._slots
                ]
            )

    def _round(self, tasks: list[tuple[Slot, Any, tuple]]) -> list[Slot]:
        """Run the tasks side by side, and return the slots that improved by more than noise."""
        self._n_rounds += 1
        self._rows.report("searching a sample", self._n_rounds - 1, self._n_rounds + 2)
        tasks = sorted(tasks, key=lambda task: -task[0][1])
        calls = [
            (
                self._held or self._sample,
                self._maximizers[slot[0]],
                self._max_iter,
                (self._seed, self._n_rounds, slot[1], [task[0] for task in tasks[:index]].count(slot)),
                self.best[slot].merit if slot in self.best else -math.inf,
                function,
                arguments,
            )
            for index, (slot, function, arguments) in enumerate(tasks)
        ]
        results = self._rows.map(_attempt, calls) if self._held else [_attempt(*call) for call in calls]
        fresh = {}
        for (slot, _, _), contender in zip(tasks, results, strict=True):
            if contender is None:
                continue
            gain = contender.merit - self.best[slot].merit if slot in self.best else math.inf
            noise = Problem(self._sample, self._maximizers[slot[0]], self._max_iter).tolerance(slot[1])
            if gain > noise / 100:
                self.best[slot] = contender
            if gain > 10 * noise:
                fresh[slot] = None
        return list(fresh)


def _attempt(
    sample: Sample,
    maximize: Maximizer,
    max_iter: int,
    seed: tuple,
    rival: float,
    propose: Any,
    arguments: tuple,
) -> Contender | None:
    """Race the proposed moments for a few steps, and let the leader run on."""
    problem = Problem(sample, maximize, max_iter)
    runners = []
    for moments in propose(problem, np.random.default_rng(seed), *arguments):
        with contextlib.suppress(np.linalg.LinAlgError):
            runners.append(problem.evaluate(maximize(moments)))
    for n_kept, n_steps in ((3, 3), (2, 6)):
        if len(runners) > 1:
            runners = [
                problem.improve(item, n_steps) for item in sorted(runners, key=problem.merit)[-n_kept:]
            ]
    if not runners:
        return None
    leader = max(runners, key=problem.merit)
    leader = leader if leader.converged else problem.improve(leader, rival=rival)
    return Contender(leader, problem.merit(leader))


def _start(problem: Problem, generator: np.random.Generator, k: int, kind: str) -> list[Moments]:
    with contextlib.suppress(np.linalg.LinAlgError):
        return [start_moments(problem.sample, k, problem.maximize, kind, generator)]
    return []


def _refit(problem: Problem, generator: np.random.Generator, mixture: Any) -> list[Moments]:
    return [problem.expect(mixture).moments]


def _grow(problem: Problem, generator: np.random.Generator, estimate: Estimate) -> list[Moments]:
    options = moves.splits(problem, estimate, generator) + moves.births(problem, estimate, generator)
    return [move.moments for move in sorted(options, key=lambda move: -move.gain)[:3]]


def _shrink(problem: Problem, generator: np.random.Generator, estimate: Estimate) -> list[Moments]:
    return [move.moments for move in moves.merges(problem, estimate, 3)]
