"""The mergeable sums over the rows that lie nearest to each of some spheres."""

from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels.moments import Moments, grouping, share
from daskcluster.model.spheres import Spheres


@dataclass(frozen=True)
class SphereSums:
    """Sums by each row's likeliest component. Those of values are about the spheres' origin."""

    sizes: np.ndarray  #: (M,) the weight of all rows
    observed: np.ndarray  #: (M, d), or (M, 1) without gaps: the weight of the values that are summed
    squared_weights: np.ndarray  #: of the same values, which show how many rows those are worth
    first: np.ndarray  #: (M, d)
    second: np.ndarray  #: (M, d) of squares
    log_likelihood: float
    entropy: float

    @staticmethod
    def of(spheres: Spheres, reach: float, values: np.ndarray, weights: np.ndarray | None) -> "SphereSums":
        """Sum some rows. One whose squared distance from all spheres exceeds `reach` counts only in size."""
        m, d = spheres.means.shape
        sizes, observed, first, second = np.zeros(m), np.zeros((m, 1)), np.zeros((m, d)), np.zeros((m, d))
        squared_weights, log_likelihood, entropy = np.zeros((m, 1)), 0.0, 0.0
        for some, scores in spheres.scored(values):
            offsets, nearest = scores.offsets, scores.log_odds.argmax(axis=1)
            own = np.ones(len(offsets)) if weights is None else weights[some]
            top, behind = scores.relative()
            odds = np.exp(behind)
            totals = odds.sum(axis=1)
            log_likelihood += own @ (spheres.shared_term(scores) + top + np.log(totals))
            pull = 2 * spheres.variance * (top - np.log(spheres.weights)[nearest])
            far = np.einsum("ij,ij->i", offsets, offsets) - pull > reach
            entropy += own @ (np.log(totals) - np.einsum("ij,ij->i", odds, behind) / totals)
            sizes += np.bincount(nearest, own, m)
            offsets[far] = 0
            groups = grouping(nearest, (own * ~far).astype(offsets.dtype), m)
            counted = np.ones((len(offsets), 1)) if scores.seen is None else scores.seen
            observed = observed + groups @ counted
            squared_weights = squared_weights + grouping(nearest, own**2 * ~far, m) @ counted
            first += groups @ offsets
            second += groups @ np.square(offsets, out=offsets)
        return SphereSums(
            sizes, observed, squared_weights, first, second, float(log_likelihood), float(entropy)
        )

    def merge(self, other: "SphereSums") -> "SphereSums":
        return SphereSums(**{name: sums + getattr(other, name) for name, sums in vars(self).items()})

    def e_step(self, spheres: Spheres) -> EStep:
        """Return the sums as the statistics of a mixture. Where no value was seen, a mean stays as it was."""
        shifts = share(self.first, self.observed)
        means = np.where(self.observed > 0, spheres.origin + shifts, spheres.means)
        variances = np.maximum(share(self.second, self.observed) - shifts**2, 0)
        moments = Moments(self.sizes, means, variances * self.sizes[:, None])
        return EStep(Statistics.of(moments), self.log_likelihood, self.entropy)
