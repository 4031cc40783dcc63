"""Ways to give a mixture one component more or one fewer, ranked by what they promise."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, xlogy

from daskcluster.algorithms.kmeans.seeding import kmeans_plus_plus
from daskcluster.algorithms.mixture.em import Estimate
from daskcluster.algorithms.mixture.problem import Problem
from daskcluster.algorithms.mixture.starts import group_moments
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.mixture import Mixture
from daskcluster.numerics.moments import Moments, diagonals

#: How many of the worst-explained rows are looked at for a missing cluster.
N_WORST = 1024
_SLICE = 8192


@dataclass(frozen=True)
class Move:
    """The moments that a move leads to, and a rough figure for its gain in log-likelihood."""

    gain: float
    moments: Moments


def splits(problem: Problem, estimate: Estimate, generator: np.random.Generator) -> list[Move]:
    """Each component replaced by the best two-component fit to its own rows."""
    moments, moves = estimate.statistics.moments, []
    # What a second component gains on pure noise. Scaled up from a thinned sample, it would win.
    luck = 0.7 * problem.maximize.n_parameters(1)
    for k, own in enumerate(_own_rows(problem.sample, estimate.mixture)):
        if len(own) < 2:
            continue
        thinned = own.thin(1000 + 20 * problem.maximize.n_parameters(1), generator)
        with contextlib.suppress(np.linalg.LinAlgError):
            gain, pair = _halve(replace(problem, sample=thinned), estimate.mixture.take(slice(k, k + 1)))
            factor = moments.counts[k] / thinned.total_weight
            others = moments.take(np.delete(np.arange(len(moments.counts)), k))
            moves.append(Move((gain - luck) * factor, Moments.join([others, pair.times(factor)])))
    return moves


def _own_rows(sample: Sample, mixture: Mixture) -> list[Sample]:
    """Each component's rows, weighted by responsibility, without the rows that it barely explains."""
    found = []
    for start in range(0, len(sample), _SLICE):
        posteriors = mixture.posteriors(sample.values[start : start + _SLICE])
        rows, components = np.nonzero(posteriors > 0.01)
        found.append((start + rows, components, posteriors[rows, components]))
    rows, components, shares = map(np.concatenate, zip(*found, strict=True))
    owned = (components == k for k in range(len(mixture)))
    return [
        Sample(
            sample.values[rows[own]], sample.weights[rows[own]] * shares[own], sample.row_numbers[rows[own]]
        )
        for own in owned
    ]


def _halve(problem: Problem, component: Mixture) -> tuple[float, Moments]:
    """Cut the rows in the ways that their shape suggests, and let EM pursue the best cut."""
    sample, maximize = problem.sample, problem.maximize
    single = problem.evaluate(maximize(problem.expect(component).moments))
    white = single.mixture.whiten(sample.values, 0)
    radii = np.einsum("ij,ij->i", white, white)
    stressed = white * (sample.weights * radii)[:, None]
    # Two even lumps lower the kurtosis along their axis, and a small distant one raises it and skews.
    axes = np.linalg.eigh(stressed.T @ white)[1]
    skew = stressed.sum(axis=0)
    cuts = [
        white @ axes[:, 0] > 0,
        white @ skew > 0.8 * np.linalg.norm(skew),
        radii > np.average(radii, weights=sample.weights),
    ]
    if white.shape[1] > 1:
        cuts.append(white @ np.linalg.eigh(_elongation(single.mixture, white, sample.weights))[1][:, -1] > 0)
    # An axis has no sign, so the first row names the sides. Cuts that then agree are tried once.
    distinct = {side.tobytes(): side for side in (cut ^ cut[0] for cut in cuts)}
    trials = [
        problem.improve(
            problem.evaluate(maximize(group_moments(sample, cut, 2, maximize.family.diagonal))), 3
        )
        for cut in distinct.values()
    ]
    best = problem.improve(problem.best(trials, problem.merit), 9)
    return problem.merit(best) - problem.merit(single), best.statistics.moments


def _elongation(component: Mixture, white: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A matrix whose top eigenvector, applied to whitened rows, is their correlations' longest axis."""
    if component.covariances.ndim == 2:
        return (white * weights[:, None]).T @ white
    root = np.linalg.inv(component.factors[0]) / np.sqrt(diagonals(component.covariances)[0])
    return root @ root.T


def births(problem: Problem, estimate: Estimate, generator: np.random.Generator) -> list[Move]:
    """New components for the worst-explained rows: one over them all, and a compact one if it pays."""
    sample, moments, maximize = problem.sample, estimate.statistics.moments, problem.maximize
    densities = estimate.mixture.classify(sample.values)[1]
    order = np.argsort(densities, kind="stable")[: min(N_WORST, 1 + len(sample) // 4)]
    worst = sample.take(order)
    # A cluster hidden under others shows only in their tails, as an excess of rows along its wide axes.
    broad = group_moments(worst, np.zeros(len(worst), int), 1, maximize.family.diagonal).times(0.25)
    moves = [Move(0.0, Moments.join([moments, broad]))]
    gain, born, n_rows = _compact(estimate.mixture, worst, densities[order], sample.total_weight, generator)
    if not maximize.starved(n_rows) or gain > maximize.n_parameters(1):
        moves.append(Move(gain, Moments.join([moments, born])))
    return moves


def _compact(
    mixture: Mixture, worst: Sample, densities: np.ndarray, total: float, generator: np.random.Generator
) -> tuple[float, Moments, np.ndarray]:
    """The gain, moments and number of rows of a component of the usual shape, where it helps most."""
    usual = Mixture.of(
        np.ones(1), mixture.means[:1], np.average(mixture.covariances, 0, mixture.weights, keepdims=True)
    )
    white = Sample(usual.whiten(worst.values, 0), worst.weights, worst.row_numbers)
    spread = kmeans_plus_plus(white, 8, np.ones(white.values.shape[1]), generator).centres
    seeds = np.concatenate([spread, white.values[np.unique(np.geomspace(1, len(white), 8).astype(int)) - 1]])
    peak = -0.5 * (usual.log_determinants[0] + seeds.shape[1] * math.log(2 * math.pi))
    odds = np.array([peak - 0.5 * ((white.values - seed) ** 2).sum(axis=1) for seed in seeds]) - densities
    shares = np.full((len(seeds), 1), 0.01)
    for _ in range(4):
        claimed = expit(odds + np.log(shares))
        claims = claimed * worst.weights
        shares = np.maximum(claims.sum(axis=1, keepdims=True) / total, 1e-300)
    gains = np.logaddexp(0, odds + np.log(shares)) @ worst.weights - shares[:, 0] * total
    best = gains.argmax()
    count = shares[best] * total
    mean = worst.values[0] + claims[best] @ (worst.values - worst.values[0]) / count
    return gains[best], Moments(count, mean[None], usual.covariances * count), claimed[best].sum()


def merges(estimate: Estimate, n_pairs: int) -> list[Moments]:
    """The pairs that lose least by becoming one, and the lightest component removed."""
    moments, mixture = estimate.statistics.moments, estimate.mixture
    firsts, seconds = _close_pairs(mixture)
    merged = moments.take(firsts).merge(moments.take(seconds))
    # Runnalls' bound on the loss. The fitted covariances make it valid in every family.
    fitted = mixture.moments(moments.counts.sum())
    joint = fitted.take(firsts).merge(fitted.take(seconds))
    sizes = (
        np.log(joint.covariances).sum(axis=1)
        if joint.scatter.ndim == 2
        else np.linalg.slogdet(joint.covariances)[1]
    )
    own = fitted.counts * mixture.log_determinants
    losses = 0.5 * (joint.counts * sizes - own[firsts] - own[seconds])
    # The bound is loosest for pairs that lie apart, by up to the entropy of choosing between them.
    choice = xlogy(fitted.counts, fitted.counts)
    apart = losses - (xlogy(joint.counts, joint.counts) - choice[firsts] - choice[seconds])
    everyone = np.arange(len(mixture))
    moves = [moments.take(np.delete(everyone, moments.counts.argmin()))]
    for pair in dict.fromkeys(np.column_stack([np.argsort(losses), np.argsort(apart)])[:n_pairs].flat):
        others = moments.take(np.delete(everyone, [firsts[pair], seconds[pair]]))
        moves.append(Moments.join([others, merged.take([int(pair)])]))
    return moves


def _close_pairs(mixture: Mixture, n_neighbours: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Each component with its nearest few, so that the pairs grow with K and not with its square."""
    k = len(mixture)
    distances = np.array([(mixture.whiten(mixture.means, i) ** 2).sum(axis=1) for i in range(k)])
    distances = np.minimum(distances, distances.T) + np.diag(np.full(k, np.inf))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(n_neighbours, k - 1)]
    close = np.zeros((k, k), bool)
    np.put_along_axis(close, nearest, True, axis=1)
    firsts, seconds = np.nonzero(np.triu(close | close.T))
    return firsts, seconds
