"""One round of the search: propose mixtures, race them for a few EM steps, and let EM finish the best.

Each of the three is a wave of tasks. Where a single E-step is costly and the tasks are few, the client takes
them in turn and spreads their E-steps instead. That depends on the sizes alone, so any number of workers
finds the same mixtures.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.em import Estimate, Halves, Problem, is_costly, spread
from daskcluster.methods.mixture.moves import trade
from daskcluster.methods.mixture.starts import start_statistics

#: Suggests mixtures from which EM might reach a better optimum.
Proposer = Callable[[Problem, np.random.Generator], list[Estimate]]
#: The sample to search, and the one to validate on.
SamplePair = tuple[Sample, Sample]
_RACE = 6
#: A family's name and a number of components.
CandidateKey = tuple[str, int]
# From this many tasks on, a wave keeps the workers busy without spreading each.
_ENOUGH_TASKS = 8
# A task is sent the latest splits, up to this many for each component.
_RECALLED = 4


@dataclass(frozen=True)
class Scored:
    """A fit of the searched sample, and its objective on the validation sample."""

    estimate: Estimate
    objective: float


@dataclass(frozen=True)
class Attempt:
    """What the tasks of one proposal have in common, apart from the samples to search and to validate on."""

    family: Family
    max_iter: int
    large: bool
    seed: tuple[int, ...]
    to_beat: float

    def on(
        self, samples: SamplePair, halves: Sequence[Halves] = ()
    ) -> tuple[Problem, Callable[[Estimate], float]]:
        """The problem, and the judge of its fits."""
        problem = Problem(samples[0], self.family, self.max_iter, list(halves), self.large)
        same = samples[1] is samples[0]
        return problem, problem.objective if same else replace(problem, sample=samples[1]).validate


def propose(
    samples: SamplePair, attempt: Attempt, proposer: Proposer, halves: list[Halves]
) -> tuple[list[Estimate], list[Halves]]:
    """The runners, and the splits that were worked out for them."""
    problem = attempt.on(samples, halves)[0]
    return proposer(problem, np.random.default_rng(attempt.seed)), problem.halves[len(halves) :]


def race(samples: SamplePair, attempt: Attempt, runner: Estimate) -> Scored:
    """A few steps, which show whether a runner is worth more."""
    problem, judged = attempt.on(samples)
    runner = problem.improve(runner, _RACE, attempt.to_beat if attempt.large else -math.inf)
    return Scored(runner, judged(runner))


def finish(
    samples: SamplePair, attempt: Attempt, leader: Estimate, trading: bool
) -> tuple[Scored, list[Halves]]:
    """The leader's optimum, and the splits that were worked out on the way."""
    problem, judged = attempt.on(samples)
    if trading:
        leader = trade(
            problem, problem.improve(leader, 2 * _RACE), judged, np.random.default_rng(attempt.seed)
        )
    if not leader.converged:
        leader = problem.improve(leader, to_beat=attempt.to_beat)
    return Scored(leader, judged(leader)), problem.halves


def _likeliest(
    problem: Problem, proposals: Iterable[Statistics], n: int, near: Mixture | None = None
) -> list[Estimate]:
    """The best `n` of the mixtures that follow from the proposals, leaving out singular ones."""
    estimates = []
    for statistics in proposals:
        with contextlib.suppress(np.linalg.LinAlgError):
            estimates.append(problem.evaluate(problem.family.m_step(statistics, near)))
    return sorted(estimates, key=problem.objective)[-n:] if len(estimates) > n else estimates


def start(k: int, kind: str, problem: Problem, generator: np.random.Generator) -> list[Estimate]:
    """A partition of this `kind`."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return _likeliest(problem, [start_statistics(problem.sample, k, problem.family, kind, generator)], 1)
    return []


def refit(mixture: Mixture, problem: Problem, generator: np.random.Generator) -> list[Estimate]:
    """A mixture that was found elsewhere."""
    return _likeliest(problem, [problem.expect(mixture).statistics], 1, mixture)


def borrow(
    lenders: list[Estimate], n: int, problem: Problem, generator: np.random.Generator
) -> list[Estimate]:
    """The `n` likeliest mixtures that follow from other families' fits."""
    translated = (problem.family.translate(lender.statistics) for lender in lenders)
    return _likeliest(problem, filter(None, translated), n)


def grow(estimate: Estimate, problem: Problem, generator: np.random.Generator) -> list[Estimate]:
    """The best splits and births."""
    splits = moves.splits(problem, estimate, generator)
    births = moves.births(problem, estimate.mixture, generator)
    return [
        item for kind in (splits, births) for item in _likeliest(problem, (m.statistics for m in kind), 2)
    ]


def extend(mixture: Mixture, problem: Problem, generator: np.random.Generator) -> list[Estimate]:
    """The best births, beside the mixture as it is."""
    return _likeliest(problem, (move.statistics for move in moves.births(problem, mixture, generator)), 2)


def shrink(estimate: Estimate, problem: Problem, generator: np.random.Generator) -> list[Estimate]:
    """The best merges."""
    return _likeliest(problem, moves.merges(problem.family, estimate, 3), 3)


@dataclass(frozen=True)
class Proposal:
    """A way to improve a key."""

    key: CandidateKey
    proposer: Proposer
    trading: bool = False  #: whether its leader goes on to trade components


class Rounds:
    """Runs proposals on a pair of samples: here, or if `parallel` on the threads or workers."""

    def __init__(self, rows: Rows, samples: SamplePair, n_parameters: int, parallel: bool) -> None:
        """`n_parameters` are those of the largest mixture."""
        self._rows, self._samples, self._n_parameters = rows, samples, n_parameters
        self._held = rows.share(samples) if parallel else None
        self._costly = parallel and is_costly(len(samples[0]), n_parameters)
        self._halves: dict[str, list[Halves]] = defaultdict(list)

    def run(
        self, proposals: Sequence[Proposal], attempts: Sequence[Attempt]
    ) -> list[tuple[CandidateKey, Scored]]:
        """The fits that the proposals lead to."""
        fields = self._fields(proposals, attempts)
        calls = [(attempts[i], runner) for i, runners in fields.items() if runners[1:] for runner in runners]
        raced = iter(self._map(race, calls))
        results: dict[int, Scored] = {}
        finishing = {}
        for i, runners in fields.items():
            leader = runners[0]
            if runners[1:]:
                scored, problem = [next(raced) for _ in runners], attempts[i].on(self._samples)[0]
                results[i] = scored[problem.first_best([item.objective for item in scored])]
                leader = results[i].estimate
            if proposals[i].trading or not leader.converged:
                finishing[i] = attempts[i], leader, proposals[i].trading
        finished = self._map(finish, list(finishing.values()))
        for i, (result, halves) in zip(finishing, finished, strict=True):
            results[i] = result
            self._halves[proposals[i].key[0]] += halves
        return [(proposals[i].key, results[i]) for i in fields]

    def _fields(
        self, proposals: Sequence[Proposal], attempts: Sequence[Attempt]
    ) -> dict[int, list[Estimate]]:
        """The runners, by the proposal's number. Costly proposals for one key share a race."""
        calls = (
            (attempt, proposal.proposer, self._recalled(proposal))
            for proposal, attempt in zip(proposals, attempts, strict=True)
        )
        proposed = (
            self._rows.map(propose, [(self._held, *call) for call in calls])
            if self._held
            else (propose(self._samples, *call) for call in calls)
        )
        fields: dict[int, list[Estimate]] = defaultdict(list)
        firsts: dict[CandidateKey, int] = {}
        for i, (runners, halves) in enumerate(proposed):
            self._halves[proposals[i].key[0]] += halves
            fields[firsts.setdefault(proposals[i].key, i) if self._costly else i] += runners
        return {i: runners for i, runners in fields.items() if runners}

    def _recalled(self, proposal: Proposal) -> list[Halves]:
        name, k = proposal.key
        if getattr(proposal.proposer, "func", None) is not grow:
            return []
        return self._halves[name][-_RECALLED * k :] if self._held else self._halves[name]

    def _map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
        if not self._held:
            return [function(self._samples, *call) for call in calls]
        if self._costly and len(calls) < _ENOUGH_TASKS:
            return [
                self._rows.remember((function, self._held, *call), partial(function, self._spread, *call))
                for call in calls
            ]
        return self._rows.map(function, [(self._held, *call) for call in calls])

    @cached_property
    def _spread(self) -> SamplePair:
        sample, validation = self._samples
        searched = spread(self._rows, sample, self._n_parameters)
        return searched, searched if validation is sample else spread(
            self._rows, validation, self._n_parameters
        )
