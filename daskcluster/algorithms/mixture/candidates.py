"""Scoring fitted mixtures for a sweep."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskcluster.algorithms.mixture.em import Estimate
from daskcluster.algorithms.sweep import Candidate
from daskcluster.numerics.criteria import information_criteria
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.mixture import Mixture, Statistics
from daskcluster.numerics.moments import Moments, diagonals

# A component is at the floor when its width is one, give or take the eigenvalue's rounding.
_AT_FLOOR = 1.01


def flat_axes(estimate: Estimate, maximize: Maximizer) -> int:
    """The number of directions in which the data as a whole has no spread."""
    floored = Maximizer(maximize.family, maximize.unit, maximize.steps, None)
    pooled = estimate.statistics.moments.pooled()
    # A spherical variance hides a constant column.
    n_constant = (diagonals(pooled.scatter) == 0).sum()
    return int(max(n_constant, (maximize.widths(floored(pooled)) < _AT_FLOOR).sum()))


def collapsed(estimate: Estimate, maximize: Maximizer, row_weight: float) -> np.ndarray:
    """(K,) whether a component has too few rows, or is flat where the data as a whole is not."""
    flat = (maximize.widths(estimate.mixture) < _AT_FLOOR).sum(axis=1) > flat_axes(estimate, maximize)
    return flat | maximize.starved(estimate.statistics.moments.counts / row_weight)


def score_family(estimates: Sequence[Estimate], maximize: Maximizer, row_weight: float) -> list[Candidate]:
    """Score one family's estimates, which come in order of K. `row_weight` is what one row weighs.

    Beyond the K that the data supports, optima differ by noise. Where that leaves a larger K less likely
    than a smaller, the smaller one with a component halved takes its place.
    """
    candidates: list[Candidate] = []
    smaller = estimates[0]
    for estimate in estimates:
        candidate = _score(estimate, maximize, row_weight)
        lead = smaller.log_likelihood - estimate.log_likelihood
        if candidates and lead > max(0.0, candidates[-1].artefact - candidate.artefact):
            estimate = _with_twins(smaller, len(estimate.mixture))
            candidate = _score(estimate, maximize, row_weight)
        candidates.append(candidate)
        smaller = estimate
    return candidates


def _score(estimate: Estimate, maximize: Maximizer, row_weight: float) -> Candidate:
    k, counts = len(estimate.mixture), estimate.statistics.moments.counts
    criteria = information_criteria(
        estimate.log_likelihood, estimate.statistics.entropy, maximize.n_parameters(k), float(counts.sum())
    )
    degenerate = collapsed(estimate, maximize, row_weight)
    scores = {"k": k, "covariance_type": maximize.family.name, **criteria}
    scores |= {
        "converged": estimate.converged,
        "degenerate": bool(degenerate.any()),
        "n_iter": len(estimate.trace) - 1,
    }
    history = [
        {"iteration": index, "log_likelihood": likelihood, "entropy": entropy, "q": likelihood - entropy}
        for index, (likelihood, entropy) in enumerate(estimate.trace)
    ]
    artefact = row_weight * maximize.artefact(estimate.mixture, counts / row_weight, across_k=True)
    return Candidate((estimate.mixture, degenerate), scores, counts, history, artefact)


def _with_twins(estimate: Estimate, k: int) -> Estimate:
    """The same density with `k` components, the heaviest being shared out. Its statistics follow exactly."""
    mixture, statistics = estimate.mixture, estimate.statistics
    heaviest, n_twins = mixture.weights.argmax(), k - len(mixture) + 1
    components = np.r_[np.arange(len(mixture)), np.full(n_twins - 1, heaviest)]
    shares = np.where(components == heaviest, 1 / n_twins, 1.0)
    copies, moments = mixture.take(components), statistics.moments.take(components)
    twins = Statistics(
        Moments(moments.counts * shares, moments.means, (moments.scatter.T * shares).T),
        statistics.log_likelihood,
        statistics.entropy + statistics.moments.counts[heaviest] * np.log(n_twins),
    )
    shared = Mixture(copies.weights * shares, copies.means, copies.covariances, copies.factors)
    return replace(estimate, trace=estimate.trace[:-1]).then(shared, twins).finished(estimate.converged)
