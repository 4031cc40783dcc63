"""Mending many misplaced components at once: split some, let EM settle, and merge as many.

This is the breathing of Fritzke (2020), with the moves of split-and-merge EM (Ueda et al., 2000). A round
costs a few dozen E-steps however many components it moves.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.problem import Problem
from daskcluster.methods.mixture.splitting import Members, Split, find_splits, members

_MOST_ROUNDS, _MOST_FAILURES = 12, 2
# The steps of EM after each half of a round.
_N_STEPS = 6
# The share of a merge's loss that is left, at the least, once the neighbours have closed in.
_LOST = 0.25


def trade(
    problem: Problem, start: Estimate, judged: Callable[[Estimate], float], generator: np.random.Generator
) -> Estimate:
    """The best mixture that trades lead to from `start`, which EM has yet to finish."""
    best, height, depth, n_failures = start, judged(start), len(start.mixture) // 3, 0
    futile: list[Split] = []
    for _ in range(_MOST_ROUNDS):
        owners = members(problem.sample, best.mixture)
        splits = [
            split
            for split in find_splits(problem, best, owners, generator)
            if split.gain > 0 and not any(split.source is other.source for other in futile)
        ]
        splits = sorted(splits, key=lambda split: -split.gain)[:depth]
        losses = _cheapest_merges(problem, best, owners, len(splits)).values()
        splits = [split for split, loss in zip(splits, losses, strict=False) if split.gain > _LOST * loss]
        if not splits:
            break
        trial = None
        with contextlib.suppress(np.linalg.LinAlgError):
            trial = _breathe(problem, best, splits)
        gain = judged(trial) - height if trial else 0.0
        if trial and gain > 0:
            best, height = trial, height + gain
        if gain < 10 * problem.tolerance(len(best.mixture)):
            futile, n_failures = futile + splits, n_failures + 1
            if n_failures == _MOST_FAILURES:
                break
    return best


def _breathe(problem: Problem, estimate: Estimate, splits: Sequence[Split]) -> Estimate | None:
    family = problem.family

    def settled(parts: list[Statistics]) -> Estimate:
        return problem.improve(problem.evaluate(family.m_step(Statistics.join(parts))), _N_STEPS)

    others = estimate.statistics.without(*(split.component for split in splits))
    grown = settled([others, *(split.pair for split in splits)])
    merges = _cheapest_merges(problem, grown, members(problem.sample, grown.mixture), len(splits))
    if len(merges) < len(splits):
        return None
    pairs = np.array(list(merges)).T
    return settled([grown.statistics.without(*pairs.ravel()), family.merged(grown.statistics, pairs)])


def _cheapest_merges(
    problem: Problem, estimate: Estimate, owners: Sequence[Members], n: int
) -> dict[tuple[int, int], float]:
    """Up to `n` pairs without a component in common, and the log-likelihood that each loses as one."""
    if not n:
        return {}
    shortlist = moves.mergeable(problem.family, estimate, 2 * n + 2)
    mixture, alone = estimate.mixture, replace(problem.family, noise=None)
    merged = alone.estimate(alone.merged(estimate.statistics, np.array(shortlist).T))
    losses = {}
    for index, pair in enumerate(shortlist):
        rows, places = np.unique(np.concatenate([owners[k].rows for k in pair]), return_inverse=True)
        shares = np.bincount(places, np.concatenate([owners[k].shares for k in pair]))
        own, both = problem.sample.take(rows), replace(mixture.take(np.array(pair)), noise=None)
        one = replace(
            both, weights=both.weights.sum(keepdims=True), components=merged.take(np.array([index]))
        )
        odds = one.log_density(own.values) - both.log_density(own.values)
        rest = np.log(np.maximum(1 - shares, 1e-300))
        losses[pair] = -float(own.weights @ np.logaddexp(rest, np.log(shares) + odds))
    chosen: dict[tuple[int, int], float] = {}
    taken: set[int] = set()
    for pair in sorted(losses, key=losses.__getitem__):
        if len(chosen) < n and taken.isdisjoint(pair):
            chosen[pair] = losses[pair]
            taken.update(pair)
    return chosen
