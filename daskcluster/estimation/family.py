"""What EM and the search ask of a family of components.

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
    """How a refit's data relates to an earlier fit's."""

    columns: np.ndarray  #: where each column stood
    constants: np.ndarray  #: the value of each numeric column that is now constant, and NaN for the others
    codes: list[np.ndarray]  #: for each categorical column, the code that each level had, or NaN
    total_weight: float


@dataclass(frozen=True)
class Calibration:
    """What a family may know of the data."""

    steps: np.ndarray  #: (d,) the resolution of each numeric column
    overall: Moments  #: of each numeric column's values in all rows
    values: np.ndarray  #: (n, d) the numeric columns of a sample without extreme rows
    weights: np.ndarray  #: (n,)
    exact: bool = True  #: or else the family may give up a little likelihood for better clusters


@dataclass(frozen=True)
class Family(ABC):
    """The components that a fit may choose from, and all that its M-step depends on but the statistics."""

    name: str
    noise: Noise | None = field(default=None, kw_only=True)  #: as it starts
    regularised: bool = field(default=False, kw_only=True)  #: whether it has a prior
    #: whether `Components.expectation` is linear in the statistics, so that those of two fits can be combined
    linear: ClassVar[bool] = True

    @abstractmethod
    def estimate(self, statistics: Statistics) -> Components:
        """The likeliest components. It raises LinAlgError where they would be singular."""

    @abstractmethod
    def n_component_parameters(self, k: int) -> int:
        """The free parameters of `k` components."""

    @abstractmethod
    def restore(self, arrays: Mapping[str, np.ndarray]) -> Components:
        """The inverse of `Components.arrays`, each of which may be flattened to (K, -1)."""

    def update(self, statistics: Statistics, near: Any) -> Components:
        """As `estimate`, under any prior. An iterative one sets out from the components `near`, if given."""
        return self.estimate(statistics)

    def log_prior(self, components: Any) -> float:
        """Relative to its maximum."""
        return 0.0

    def m_step(self, statistics: Statistics, near: Mixture | None = None) -> Mixture:
        """The likeliest mixture, or one that is at least as likely as `near`."""
        return self.mixture(
            self.update(statistics, near and near.components), statistics.counts, statistics.noise
        )

    def mixture(self, components: Components, counts: np.ndarray, n_noisy: float = 0.0) -> Mixture:
        """With weights in proportion to the counts. Noise that has no rows yet gets its starting share."""
        total, noise = counts.sum(), self.noise
        if noise is not None:
            noise = replace(noise, weight=n_noisy / (total + n_noisy)) if n_noisy > 0 else noise
            total = total + n_noisy if n_noisy > 0 else total / (1 - noise.weight)
        return Mixture(counts / total, components, noise, self.log_prior(components))

    def n_parameters(self, k: int) -> int:
        """Of a mixture of `k` components. Noise counts its weight and its volume, as in mclust."""
        return k - 1 + self.n_component_parameters(k) + 2 * (self.noise is not None)

    def calibrated(self, data: Calibration) -> Self:
        """The family for this data."""
        return self

    def embed(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Finite coordinates in which K-means can find a start, and the scale of each."""
        whole = Moments.observed(values, weights, np.zeros(len(values), np.intp), 1)
        deviation = np.sqrt(whole.covariances[0])
        return np.where(np.isnan(values), whole.means, values), np.where(deviation > 0, deviation, 1.0)

    def group(self, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Statistics:
        """The statistics of rows by label. Each of the `k` labels has rows."""
        return Statistics.of(Moments.by_label(values, weights, labels, k))

    def translate(self, statistics: Statistics) -> Statistics | None:
        """Another family's statistics as a start for this one, if they can be."""
        return None

    def merged(self, statistics: Statistics, pairs: np.ndarray) -> Statistics:
        """The statistics of each of `pairs` (2, m) of components as one."""
        return statistics.take(pairs[0]).merge(statistics.take(pairs[1]))

    def merge_losses(self, mixture: Mixture, statistics: Statistics, pairs: np.ndarray) -> np.ndarray:
        """The expected log-density that is lost if each of `pairs` (2, m) of components becomes one."""
        merged = self.merged(statistics, pairs)
        apart = mixture.components.expectation(statistics)[pairs].sum(axis=0)
        return apart - self.estimate(merged).expectation(merged)

    def inherit(self, mixture: Mixture, carried: Carryover) -> Statistics:
        """The statistics behind one of this family's fits, for a refit."""
        return mixture.marginal(carried.columns).implied(1.0)

    def starved(self, counts: np.ndarray) -> np.ndarray:
        """(K,) whether a component has too few rows for a shape of its own."""
        return np.zeros(np.shape(counts), bool)

    def collapsed(self, mixture: Mixture, statistics: Statistics) -> np.ndarray:
        """(K,) whether a component is flat in a direction in which the data as a whole is not."""
        return np.zeros(len(mixture), bool)

    def flat_columns(self, components: Components) -> np.ndarray:
        """(K, d) whether a component has collapsed onto one value of a column."""
        return np.zeros(components.means.shape, bool)

    def spurious_likelihood(self, mixture: Mixture, counts: np.ndarray, across_k: bool = False) -> float:
        """The log-likelihood that is owed to rounding or to too few rows, and not to the distribution."""
        return 0.0
