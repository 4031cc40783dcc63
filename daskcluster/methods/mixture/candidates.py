"""Scoring fitted mixtures for a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.kernels.criteria import information_criteria
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.sweep import Candidate


@dataclass(frozen=True)
class FittedMixture:
    """The model of one candidate in a sweep of mixtures."""

    family: Family
    mixture: Mixture
    degenerate: np.ndarray  #: (K,) whether a component has collapsed, or has too few rows
    rough: bool  #: whether its likelihood was worked out in float32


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
        FittedMixture(family, estimate.mixture, degenerate, estimate.e_step.rough),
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
    return replace(estimate, trace=estimate.trace[:-1]).then(shared, twins).finished(estimate.converged)
