"""Ways to give a mixture one component more or one fewer, ranked by what they promise."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, xlogy

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.problem import Problem
from daskcluster.methods.mixture.splitting import find_splits, members
from daskcluster.methods.mixture.starts import group, whole

#: How many of the worst-explained rows are looked at for a missing cluster.
N_WORST = 1024


@dataclass(frozen=True)
class Move:
    """The statistics that a move leads to, and a rough figure for its gain in log-likelihood."""

    gain: float
    statistics: Statistics


def splits(problem: Problem, estimate: Estimate, generator: np.random.Generator, n: int = 4) -> list[Move]:
    """The `n` best ways to replace a component by two."""
    found = find_splits(problem, estimate, members(problem.sample, estimate.mixture), generator)
    return [
        Move(split.gain, Statistics.join([estimate.statistics.without(split.component), split.pair]))
        for split in sorted(found, key=lambda split: -split.gain)[:n]
    ]


def births(problem: Problem, mixture: Mixture, generator: np.random.Generator) -> list[Move]:
    """New components for the worst-explained rows: one over them all, and a compact one if it pays."""
    sample, family = problem.sample, problem.family
    others = mixture.implied(sample.total_weight)
    densities = mixture.log_density(sample.values)
    order = np.argsort(densities, kind="stable")[: min(N_WORST, 1 + len(sample) // 4)]
    worst = sample.take(order)
    # A cluster hidden under others shows only in their tails, as an excess of rows along its wide axes.
    moves = [Move(0.0, Statistics.join([others, whole(worst, family).times(0.25)]))]
    gain, born, n_rows = _compact(problem, mixture, worst, densities[order], generator)
    if not family.starved(n_rows) or gain > family.n_parameters(1):
        moves.append(Move(gain, Statistics.join([others, born])))
    return moves


def _compact(
    problem: Problem, mixture: Mixture, worst: Sample, densities: np.ndarray, generator: np.random.Generator
) -> tuple[float, Statistics, np.ndarray]:
    """The gain, statistics and number of rows of a component of the usual shape, where it helps most."""
    family, total = problem.family, problem.sample.total_weight

    def usual(rows: Sample, labels: np.ndarray) -> Statistics:
        return mixture.components.transplant(mixture.weights, group(rows, family, labels, labels[-1] + 1))

    white = family.estimate(usual(worst, np.zeros(len(worst), int))).whiten(worst.values, 0)
    spread = kmeans_plus_plus(replace(worst, values=white), 8, np.ones(white.shape[1]), generator)
    nearest = Centroids(white, spread.scale).classify(spread.centres)[0]
    seeds = np.r_[nearest, np.unique(np.geomspace(1, len(white), 8).astype(int)) - 1]
    odds = family.estimate(usual(worst.take(seeds), np.arange(len(seeds)))).log_densities(worst.values)
    odds -= densities
    shares = np.full((len(seeds), 1), 0.01)
    for _ in range(4):
        claimed = expit(odds + np.log(shares))
        claims = claimed * worst.weights
        shares = np.maximum(claims.sum(axis=1, keepdims=True) / total, 1e-300)
    gains = np.logaddexp(0, odds + np.log(shares)) @ worst.weights - shares[:, 0] * total
    best = gains.argmax()
    born = usual(replace(worst, weights=claims[best] + 1e-300), np.zeros(len(worst), int))
    return gains[best], born, claimed[best].sum()


def merges(family: Family, estimate: Estimate, n_pairs: int) -> list[Statistics]:
    """The lightest component removed, the pairs that lose least by becoming one, and the lightest pair.

    Where there is noise, the component that is spread thinnest may also join that.
    """
    statistics, mixture = estimate.statistics, estimate.mixture
    moves, counts = [statistics.without(int(statistics.counts.argmin()))], mixture.weights * statistics.total
    for first, second in mergeable(family, estimate, n_pairs):
        merged = family.merged(statistics, np.array([[first], [second]]))
        moves.append(Statistics.join([statistics.without(first, second), merged]))
    if mixture.noise is not None:
        thinnest = int((mixture.log_weights - np.log(mixture.components.variances).sum(axis=1) / 2).argmin())
        moves.append(replace(statistics.without(thinnest), noise=statistics.noise + counts[thinnest]))
    return moves


def mergeable(family: Family, estimate: Estimate, n: int) -> list[tuple[int, int]]:
    """The `n` pairs that lose least by becoming one, by each of two bounds, and the lightest pair."""
    statistics, mixture = estimate.statistics, estimate.mixture
    pairs, counts = _close_pairs(mixture), mixture.weights * statistics.total
    losses = family.merge_losses(mixture, statistics, pairs)
    # The loss is overstated for pairs that lie apart, by up to the entropy of choosing between them.
    joint = counts[pairs].sum(axis=0)
    apart = losses - (xlogy(joint, joint) - xlogy(counts, counts)[pairs].sum(axis=0))
    best = pairs.T[np.column_stack([np.argsort(losses), np.argsort(apart)])[:n].ravel()].tolist()
    return list(dict.fromkeys(map(tuple, [*best, sorted(np.argsort(counts)[:2].tolist())])))


def _close_pairs(mixture: Mixture, n_neighbours: int = 8) -> np.ndarray:
    """(2, m) each component with its nearest few, so that the pairs grow with K and not with its square."""
    k, distances = len(mixture), mixture.components.separations()
    distances = np.minimum(distances, distances.T) + np.diag(np.full(k, np.inf))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(n_neighbours, k - 1)]
    close = np.zeros((k, k), bool)
    np.put_along_axis(close, nearest, True, axis=1)
    return np.array(np.nonzero(np.triu(close | close.T)))
