"""One round of the search: propose mixtures, race them for a few EM steps, and let EM finish the best.

Each of the three is a wave of tasks. Where a single E-step is costly and the tasks are few, the client takes
them in turn and spreads their E-steps instead. That depends on the sizes alone, so any number of workers
finds the same mixtures.
"""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from numpy.linalg import LinAlgError
from numpy.random import Generator, default_rng

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.em import Estimate, Halves, Problem, is_costly, spread
from daskcluster.methods.mixture.starts import start_statistics

#: A family's name and a number of components.
CandidateKey = tuple[str, int]
#: The sample to search, and the one to validate on, which may be the same.
SamplePair = tuple[Sample, Sample]
#: A function of a problem, a generator and its own arguments, which returns mixtures for EM to start from.
Proposer = Callable[..., list[Estimate]]
#: The EM steps that show whether a mixture is worth more, and those after which no comparison would change.
RACE_STEPS, FINISH_STEPS = 6, 60
# From this many tasks on, a wave keeps the workers busy without spreading each.
_ENOUGH_TASKS = 8
# A task is sent the latest splits, up to this many for each component.
_RECALLED = 4


class EmSettings(NamedTuple):
    """The fields of a `Problem` apart from its sample, which the workers already hold."""

    family: Family
    max_iter: int
    large: bool


@dataclass(frozen=True)
class Proposal:
    """A way to improve one candidate: a proposer of starts for EM, and its arguments."""

    key: CandidateKey
    proposer: Proposer
    arguments: tuple[Any, ...]
    n_steps: int = FINISH_STEPS  #: the most EM steps that the best of those starts is given


@dataclass(frozen=True)
class Scored:
    """A fit of the searched sample, and its objective on the validation sample."""

    estimate: Estimate
    objective: float


def start(problem: Problem, generator: Generator, k: int, kind: str) -> list[Estimate]:
    """Propose the mixture of a fresh partition of this `kind`."""
    with contextlib.suppress(LinAlgError):
        return _likeliest(problem, [start_statistics(problem.sample, k, problem.family, kind, generator)], 1)
    return []


def resume(problem: Problem, generator: Generator, estimate: Estimate) -> list[Estimate]:
    """Propose a fit of this sample as it is, for more steps of EM."""
    return [estimate]


def refit(problem: Problem, generator: Generator, mixture: Mixture) -> list[Estimate]:
    """Propose a mixture that was fitted to other rows."""
    return _likeliest(problem, [problem.expect(mixture).statistics], 1, mixture)


def borrow(problem: Problem, generator: Generator, lenders: list[Estimate], n: int) -> list[Estimate]:
    """Propose the `n` likeliest mixtures that follow from the statistics of other families' fits."""
    translated = (problem.family.translate(lender.statistics) for lender in lenders)
    return _likeliest(problem, filter(None, translated), n)


def grow(problem: Problem, generator: Generator, estimate: Estimate) -> list[Estimate]:
    """Propose the best splits and births, which have one component more than the estimate."""
    splits = [move.statistics for move in moves.splits(problem, estimate, generator)]
    return _likeliest(problem, splits, 2) + extend(problem, generator, estimate.mixture)


def extend(problem: Problem, generator: Generator, mixture: Mixture) -> list[Estimate]:
    """Propose the mixture with one new component for the rows that it explains worst."""
    return _likeliest(problem, (move.statistics for move in moves.births(problem, mixture, generator)), 2)


def shrink(problem: Problem, generator: Generator, estimate: Estimate) -> list[Estimate]:
    """Propose the best merges, which have one component fewer than the estimate."""
    return _likeliest(problem, moves.merges(problem.family, estimate, 3), 3)


def trade(problem: Problem, generator: Generator, estimate: Estimate) -> list[Estimate]:
    """Propose the estimate with many components split and as many pairs merged."""
    with contextlib.suppress(LinAlgError):
        return _likeliest(problem, moves.trades(problem, estimate, generator), 1)
    return []


def _likeliest(
    problem: Problem, options: Iterable[Statistics], n: int, near: Mixture | None = None
) -> list[Estimate]:
    """Take an M-step from each of the statistics, and return the best `n` mixtures that are not singular."""
    estimates = []
    for statistics in options:
        with contextlib.suppress(LinAlgError):
            estimates.append(problem.evaluate(problem.family.m_step(statistics, near)))
    return sorted(estimates, key=problem.objective)[-n:] if len(estimates) > n else estimates


class Rounds:
    """Runs proposals on a pair of samples, either here or as tasks on the threads or workers."""

    def __init__(
        self,
        rows: Rows,
        samples: SamplePair,
        settings: Mapping[str, EmSettings],
        n_parameters: int,
        parallel: bool,
        seed: int,
        race_steps: int,
    ) -> None:
        """`settings` are by the family's name, and `n_parameters` are those of the largest mixture."""
        self._rows, self._samples, self._settings = rows, samples, settings
        self._n_parameters, self._seed, self._n_rounds = n_parameters, seed, 0
        self._race_steps = race_steps
        self._held = rows.share(samples) if parallel else None
        self._halves: dict[str, list[Halves]] = defaultdict(list)

    def run(
        self, proposals: Sequence[Proposal], to_beat: Mapping[CandidateKey, float]
    ) -> list[tuple[CandidateKey, Scored]]:
        """Return the fit that each proposal leads to. EM gives up on one that cannot reach `to_beat`."""
        self._rows.report("searching a sample", self._n_rounds, self._n_rounds + 3)
        self._n_rounds += 1
        races = [race for race in zip(proposals, self._starts(proposals), strict=True) if race[1]]

        def call(key: CandidateKey, estimate: Estimate, n_steps: int, patient: bool = False) -> tuple:
            bar = -math.inf if patient else to_beat.get(key, -math.inf)
            return self._settings[key[0]], estimate, n_steps, bar

        calls = [
            call(proposal.key, runner, self._race_steps, patient=not self._settings[proposal.key[0]].large)
            for proposal, runners in races
            if len(runners) > 1
            for runner in runners
        ]
        raced = self._map(_pursue, calls)
        results: dict[int, Scored] = {}
        unfinished = {}
        for index, (proposal, runners) in enumerate(races):
            leader = runners[0]
            if len(runners) > 1:
                scored = [next(raced) for _ in runners]
                problem = Problem(self._samples[0], *self._settings[proposal.key[0]])
                results[index] = scored[problem.first_best([item.objective for item in scored])]
                leader = results[index].estimate
            if not leader.converged:
                unfinished[index] = call(proposal.key, leader, proposal.n_steps)
        results.update(zip(unfinished, self._map(_pursue, list(unfinished.values())), strict=True))
        return [(proposal.key, results[index]) for index, (proposal, _) in enumerate(races)]

    def _starts(self, proposals: Sequence[Proposal]) -> list[list[Estimate]]:
        """Return the mixtures that each proposal puts forward, and remember the splits that they found."""
        calls, repeats = [], Counter[CandidateKey]()
        for proposal in proposals:
            name, k = proposal.key
            repeats[name, k] += 1
            halves = self._halves[name] if proposal.proposer in (grow, trade) else []
            seed = self._seed, self._n_rounds, k, repeats[name, k]
            calls.append(
                (self._settings[name], proposal, seed, halves[-_RECALLED * k :] if self._held else halves)
            )
        # The K-means behind a fresh start cannot be spread, so those are always tasks.
        found = self._map(_propose, calls, spreads=proposals[0].proposer is not start)
        starts = []
        for proposal, (runners, halves) in zip(proposals, found, strict=True):
            self._halves[proposal.key[0]] += halves
            starts.append(runners)
        return starts

    def _map(self, task: Callable[..., Any], calls: Sequence[tuple], spreads: bool = True) -> Iterator[Any]:
        """Yield the results of a wave. Calls that run here do so lazily, and so see earlier calls' splits."""
        if not self._held:
            return (task(self._samples, *call) for call in calls)
        if spreads and len(calls) < _ENOUGH_TASKS and is_costly(len(self._samples[0]), self._n_parameters):
            return (
                self._rows.remember((task, self._held, *call), partial(task, self._spread, *call))
                for call in calls
            )
        return iter(self._rows.map(task, [(self._held, *call) for call in calls]))

    @cached_property
    def _spread(self) -> SamplePair:
        sample, validation = self._samples
        searched = spread(self._rows, sample, self._n_parameters)
        if validation is sample:
            return searched, searched
        return searched, spread(self._rows, validation, self._n_parameters)


def _propose(
    samples: SamplePair, settings: EmSettings, proposal: Proposal, seed: tuple[int, ...], halves: list[Halves]
) -> tuple[list[Estimate], list[Halves]]:
    problem = Problem(samples[0], *settings, halves=list(halves))
    return proposal.proposer(problem, default_rng(seed), *proposal.arguments), problem.halves[len(halves) :]


def _pursue(
    samples: SamplePair, settings: EmSettings, begun: Estimate, n_steps: int, to_beat: float
) -> Scored:
    problem = Problem(samples[0], *settings)
    estimate = problem.improve(begun, n_steps, to_beat)
    if samples[1] is samples[0]:
        return Scored(estimate, problem.objective(estimate))
    return Scored(estimate, replace(problem, sample=samples[1]).validate(estimate))
