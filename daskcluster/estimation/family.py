"""The interface of a family of components, through which EM and the search estimate them.

A new family needs `name`, `estimate`, `n_component_parameters` and `restore`. The defaults of the rest suit
components that cannot collapse.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from daskcluster.estimation.components import Components
from daskcluster.estimation.mixture import Mixture, Noise
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.moments import Moments


@dataclass(frozen=True)
class Carryover:
    """The correspondence between the columns and levels of a refit and those of an earlier fit."""

    columns: np.ndarray  #: where each column stood
    constants: np.ndarray  #: the value of each numeric column that is now constant, and NaN for the others
    codes: list[np.ndarray]  #: for each categorical column, the code that each level had, or NaN
    total_weight: float


@dataclass(frozen=True)
class Calibration:
    """The properties of the data from which a family sets its variance floor and its prior."""

    steps: np.ndarray  #: (d,) the resolution of each numeric column
    overall: Moments  #: each numeric column's mean and variance over all rows
    values: np.ndarray  #: (n, d) the numeric columns of a sample without extreme rows
    weights: np.ndarray  #: (n,)
    exact: bool = True  #: whether the likelihood must be maximal; if not, coarse columns may be widened


@dataclass(frozen=True)
class Family(ABC):
    """A set of components that a fit may choose from, with the settings of their M-step."""

    name: str
    noise: Noise | None = field(default=None, kw_only=True)  #: any noise, with its starting weight
    regularised: bool = field(default=False, kw_only=True)  #: whether it has a prior
    #: whether `Components.expectation` is linear in the statistics, so that those of two fits can be combined
    linear: ClassVar[bool] = True

    @abstractmethod
    def estimate(self, statistics: Statistics) -> Components:
        """Return the likeliest components, or raise LinAlgError where they would be singular."""

    @abstractmethod
    def n_component_parameters(self, k: int) -> int:
        """Count the free parameters of `k` components."""

    @abstractmethod
    def restore(self, arrays: Mapping[str, np.ndarray]) -> Components:
        """Rebuild components from `Components.arrays`, each of which may be flattened to (K, -1)."""

    def update(self, statistics: Statistics, near: Any) -> Components:
        """Estimate the components under any prior. An iterative M-step starts from `near`, if given."""
        return self.estimate(statistics)

    def log_prior(self, components: Any) -> float:
        """Return the log-density of the components under the prior, relative to its maximum."""
        return 0.0

    def m_step(self, statistics: Statistics, near: Mixture | None = None) -> Mixture:
        """Return the likeliest mixture, or one that is at least as likely as `near`."""
        return self.mixture(
            self.update(statistics, near and near.components), statistics.counts, statistics.noise
        )

    def mixture(self, components: Components, counts: np.ndarray, n_noisy: float = 0.0) -> Mixture:
        """Weight the components by their counts. Noise that has no rows yet gets its starting share."""
        total, noise = counts.sum(), self.noise
        if noise is not None:
            noise = replace(noise, weight=n_noisy / (total + n_noisy)) if n_noisy > 0 else noise
            total = total + n_noisy if n_noisy > 0 else total / (1 - noise.weight)
        return Mixture(counts / total, components, noise, self.log_prior(components))

    def n_parameters(self, k: int) -> int:
        """Count a mixture's free parameters. Noise adds its weight and its volume, as in mclust."""
        return k - 1 + self.n_component_parameters(k) + 2 * (self.noise is not None)

    def calibrated(self, data: Calibration) -> Self:
        """Return the family with its variance floor and prior calibrated to the data."""
        return self

    def embed(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in finite coordinates in which K-means can find a start, and their scales."""
        whole = Moments.observed(values, weights, np.zeros(len(values), np.intp), 1)
        deviation = np.sqrt(whole.covariances[0])
        return np.where(np.isnan(values), whole.means, values), np.where(deviation > 0, deviation, 1.0)

    def group(self, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Statistics:
        """Return the statistics of the rows by label. Each of the `k` labels must have rows."""
        return Statistics.of(Moments.by_label(values, weights, labels, k))

    def translate(self, statistics: Statistics) -> Statistics | None:
        """Convert another family's statistics to a start for this one, or return None if they cannot be."""
        return None

    def merged(self, statistics: Statistics, pairs: np.ndarray) -> Statistics:
        """Return the statistics of each of `pairs` (2, m) of components, merged into one."""
        return statistics.take(pairs[0]).merge(statistics.take(pairs[1]))

    def merge_losses(self, mixture: Mixture, statistics: Statistics, pairs: np.ndarray) -> np.ndarray:
        """Return the expected log-density that is lost by merging each of `pairs` (2, m) of components."""
        merged = self.merged(statistics, pairs)
        apart = mixture.components.expectation(statistics)[pairs].sum(axis=0)
        return apart - self.estimate(merged).expectation(merged)

    def inherit(self, mixture: Mixture, carried: Carryover) -> Statistics:
        """Return the statistics that an earlier fit implies, in the columns of a refit."""
        return mixture.marginal(carried.columns).implied(1.0)

    def starved(self, counts: np.ndarray) -> np.ndarray:
        """Return (K,) whether each component has too few rows for a shape of its own."""
        return np.zeros(np.shape(counts), bool)

    def collapsed(self, mixture: Mixture, statistics: Statistics) -> np.ndarray:
        """Return (K,) whether each component is flat in a direction in which the whole data is not."""
        return np.zeros(len(mixture), bool)

    def flat_columns(self, components: Components) -> np.ndarray:
        """Return (K, d) whether each component has collapsed onto one value of each column."""
        return np.zeros(components.means.shape, bool)

    def spurious_likelihood(self, mixture: Mixture, counts: np.ndarray, across_k: bool = False) -> float:
        """Return the log-likelihood that is owed to rounding or to too few rows, not to the distribution."""
        return 0.0
