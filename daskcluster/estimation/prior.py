"""mclust's conjugate prior on a component's mean and covariance (Fraley and Raftery, 2007).

It is normal-inverse-Wishart, and acts as some rows more in each component's statistics.
"""

import math
from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.covariances.forms import Covariances
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.moments import Moments

#: The rows at the data's mean that each component's mean gets.
SHRINKAGE = 0.01


@dataclass(frozen=True)
class Prior:
    """Centred on the data as a whole."""

    mean: np.ndarray  #: (1, d)
    covariance: Covariances  #: one
    shared: bool  #: whether all components have one covariance, which then has one prior
    shrinkage: float = SHRINKAGE

    def pseudo_rows(self, k: int) -> tuple[Moments, np.ndarray]:
        """What each of `k` components adds to its moments, and to the count that divides its scatter."""
        d, sharers = self.mean.shape[1], k if self.shared else 1
        # Independent columns each have the prior of one column. A matrix has d + 2 degrees of freedom.
        size = d if self.covariance.n_axes == 2 else 1
        scatter = self.covariance.values / (k ** (2 / d) * sharers)
        moments = Moments(np.full(k, self.shrinkage), self.mean.repeat(k, axis=0), scatter.repeat(k, axis=0))
        return moments, np.full(k, (2 * size + 3) / sharers + 1)

    def log_density(self, means: np.ndarray, covariances: Covariances) -> float:
        """Of K components, relative to its maximum."""
        (k, d), (moments, counts) = means.shape, self.pseudo_rows(len(means))
        shrunk = moments.scatter.flat[0] / self.covariance.values.flat[0] / counts[0]
        peak = (
            -0.5
            * counts[0]
            * (self.covariance.log_determinants[0] + d * math.log(2 * math.pi * math.e * shrunk))
        )
        return float(
            Gaussians(means, covariances).expectation(Statistics.of(moments, counts=counts)).sum() - k * peak
        )
