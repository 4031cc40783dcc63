"""The tasks of the search: propose some mixtures, race them, and let EM pursue the best."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.problem import Halves, Problem
from daskcluster.methods.mixture.starts import start_statistics
from daskcluster.methods.mixture.trading import trade

#: Suggests mixtures from which EM might reach a better optimum.
Proposer = Callable[[Problem, np.random.Generator], list[Estimate]]
#: The sample to search, and the one to validate on.
Pair = tuple[Sample, Sample]
_RACE = 6


@dataclass(frozen=True)
class Scored:
    """A fit of the searched sample, and its objective on the validation sample."""

    estimate: Estimate
    objective: float


@dataclass(frozen=True)
class Attempt:
    """What the tasks of one offer have in common, apart from the samples to search and to validate on."""

    family: Family
    max_iter: int
    large: bool
    seed: tuple[int, ...]
    to_beat: float

    def on(self, samples: Pair, halves: Sequence[Halves] = ()) -> tuple[Problem, Callable[[Estimate], float]]:
        """The problem, and the judge of its fits."""
        problem = Problem(samples[0], self.family, self.max_iter, list(halves), self.large)
        same = samples[1] is samples[0]
        return problem, problem.objective if same else replace(problem, sample=samples[1]).validate


def propose(
    samples: Pair, attempt: Attempt, proposer: Proposer, halves: list[Halves]
) -> tuple[list[Estimate], list[Halves]]:
    """The runners, and the splits that were worked out for them."""
    problem = attempt.on(samples, halves)[0]
    return proposer(problem, np.random.default_rng(attempt.seed)), problem.halves[len(halves) :]


def race(samples: Pair, attempt: Attempt, runner: Estimate) -> Scored:
    """A few steps, which show whether a runner is worth more."""
    problem, judged = attempt.on(samples)
    runner = problem.improve(runner, _RACE, attempt.to_beat if attempt.large else -math.inf)
    return Scored(runner, judged(runner))


def finish(samples: Pair, attempt: Attempt, leader: Estimate, trading: bool) -> tuple[Scored, list[Halves]]:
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
