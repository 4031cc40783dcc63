"""Scoring fitted mixtures for a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep
from daskcluster.estimation.truncated import truncated
from daskcluster.kernels.criteria import information_criteria
from daskcluster.methods.loop import Summarize
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.proposals import CandidateKey
from daskcluster.methods.sweep import Candidate, choose


@dataclass(frozen=True)
class CandidateMixture:
    """The model of one candidate in a sweep of mixtures."""

    family: Family
    mixture: Mixture
    degenerate: np.ndarray  #: (K,) whether a component has collapsed, or has too few rows
    rough: bool  #: whether its likelihood was worked out in float32


def score_estimates(
    rows: Rows, estimates: dict[CandidateKey, Estimate], families: Mapping[str, Family], criterion: str
) -> list[Candidate]:
    """Score all estimates. If the winner's likelihood came from float32, one more pass makes it exact."""
    while True:
        candidates = [
            candidate
            for name, keys in groupby(estimates, itemgetter(0))
            for candidate in score_family([estimates[key] for key in keys], families[name])
        ]
        best = candidates[choose(candidates, criterion, "bic")]
        if not best.model.rough:
            return candidates
        # The winner may be a smaller fit with a component halved.
        name, k = best.scores["covariance_type"], best.scores["k"]
        keys = [(name, k)] if estimates[name, k].e_step.rough else [s for s in estimates if s[0] == name]
        steps = rows.aggregate([Summarize(truncated(estimates[key].mixture, rough=False)) for key in keys])
        for key, step in zip(keys, steps, strict=True):
            estimates[key] = _amended(estimates[key], estimates[key].mixture, step)


def score_family(estimates: Sequence[Estimate], family: Family) -> list[Candidate]:
    """Score one family's estimates, which come in order of K.

    Beyond the K that the data supports, optima differ by noise. Where that leaves a larger K less likely
    than a smaller, the smaller one with a component halved takes its place. A prior may cost that much by
    right.
    """
    candidates: list[Candidate] = []
    smaller = None
    for estimate in estimates:
        smaller = smaller or estimate
        candidate = _score(estimate, family)
        lead = smaller.log_likelihood - estimate.log_likelihood
        excused = (
            max(0.0, candidates[-1].spurious_likelihood - candidate.spurious_likelihood)
            if candidates
            else 0.0
        )
        if lead > excused and not estimate.mixture.log_prior:
            estimate = _with_twins(smaller, len(estimate.mixture))
            candidate = _score(estimate, family)
        candidates.append(candidate)
        smaller = estimate
    return candidates


def _score(estimate: Estimate, family: Family) -> Candidate:
    k, counts = len(estimate.mixture), estimate.statistics.counts
    criteria = information_criteria(
        estimate.log_likelihood, estimate.e_step.entropy, family.n_parameters(k), estimate.statistics.total
    )
    degenerate = family.collapsed(estimate.mixture, estimate.statistics) | family.starved(counts)
    scores = {"k": k, "covariance_type": family.name, **criteria}
    scores |= {
        "converged": estimate.converged,
        "degenerate": bool(degenerate.any()),
        "n_iter": len(estimate.trace) - 1,
    }
    history = [
        {"iteration": index, "log_likelihood": likelihood, "entropy": entropy, "q": likelihood - entropy}
        for index, (likelihood, entropy) in enumerate(estimate.trace)
    ]
    spurious = family.spurious_likelihood(estimate.mixture, counts, across_k=True)
    return Candidate(
        CandidateMixture(family, estimate.mixture, degenerate, estimate.e_step.rough),
        scores,
        counts,
        history,
        spurious,
        noise=estimate.statistics.noise,
    )


def _with_twins(estimate: Estimate, k: int) -> Estimate:
    """Return the same density with `k` components, by dividing the heaviest into equal copies."""
    mixture, statistics = estimate.mixture, estimate.statistics
    heaviest, n_twins = mixture.weights.argmax(), k - len(mixture) + 1
    components = np.r_[np.arange(len(mixture)), np.full(n_twins - 1, heaviest)]
    shares = np.where(components == heaviest, 1 / n_twins, 1.0)
    entropy = estimate.e_step.entropy + statistics.counts[heaviest] * np.log(n_twins)
    twins = replace(
        estimate.e_step, statistics=statistics.take(components, noise=True).times(shares), entropy=entropy
    )
    shared = replace(mixture.take(components), weights=mixture.weights[components] * shares)
    return _amended(estimate, shared, twins)


def _amended(estimate: Estimate, mixture: Mixture, e_step: EStep) -> Estimate:
    """Return the estimate with another result of its last iteration."""
    return replace(estimate, trace=estimate.trace[:-1]).then(mixture, e_step).finished(estimate.converged)
