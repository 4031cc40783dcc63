"""The M-step of factor analysers, with their starts and merges."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from daskcluster.estimation.components import (
    principal_axes,
)
from daskcluster.estimation.constraints import CONSTRAINTS, Constraint
from daskcluster.estimation.covariances import Diagonal
from daskcluster.estimation.factors import FactorAnalysers, regress
from daskcluster.estimation.family import Calibration, Carryover
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.gaussian_family import GaussianFamily, Prior
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.moments import Moments, share

# The least share of a column's variance that the factors leave it. Woodbury's identity loses that many
# digits.
_LEAST_UNIQUE = 1e-6


@dataclass(frozen=True)
class FactorFamily(GaussianFamily):
    """The M-step of factor analysers. The floor, the ridge and the prior act on the diagonal Ψ."""

    rank: int = field(kw_only=True)
    linear: ClassVar[bool] = False

    @cached_property
    def constraint(self) -> Constraint:
        return CONSTRAINTS["diag"]

    def estimate(self, statistics: Statistics) -> Gaussians:
        """Also pad or cut the loadings, since the statistics of an earlier fit may have another rank."""
        fit = super().estimate(statistics)
        assert isinstance(fit, FactorAnalysers)
        if (missing := self.rank - fit.loadings.shape[2]) == 0:
            return fit
        # EM could not grow a factor of no length.
        seeds = 0.1 * np.sqrt(fit.covariances.values)[:, :, None] * np.eye(len(self.unit), max(missing, 0))
        return replace(fit, loadings=np.dstack([fit.loadings[:, :, : self.rank], seeds]))

    def n_component_parameters(self, k: int) -> int:
        """Rotations of the factors do not count, and the count never exceeds that of a full matrix."""
        d, rank = len(self.unit), min(self.rank, len(self.unit))
        return super().n_component_parameters(k) + k * min(
            d * rank - rank * (rank - 1) // 2, d * (d - 1) // 2
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> FactorAnalysers:
        means, unique = arrays["means"], Diagonal.of(arrays["unique_variances"])
        loadings = (
            arrays["loadings"].reshape(*means.shape, -1) if means.size else np.empty((len(means), 0, 1))
        )
        return FactorAnalysers(means, unique, self._restored_degrees(arrays), loadings=loadings)

    def group(self, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Statistics:
        """Start each group by probabilistic PCA, in the units of all groups together."""
        moments, values = self._group(values, weights, labels, k)
        variances, loadings = moments.covariances, np.zeros((*moments.means.shape, self.rank))
        scale = np.sqrt(np.maximum(moments.counts @ variances / moments.counts.sum(), self.rounding))
        for label in range(k):
            own = labels == label
            offsets = (values[own] - moments.means[label]) / scale
            axes, spreads = principal_axes(offsets, weights[own] / moments.counts[label], self.rank)
            axes, spreads = axes[:, : -self.rank - 1 : -1], spreads[: -self.rank - 1 : -1]
            rest = ((variances[label] / scale**2).sum() - spreads.sum()) / (len(scale) - self.rank)
            # EM could not grow a factor of no length, nor a Ψ of none.
            loadings[label, :, : len(spreads)] = (
                scale[:, None] * axes * np.sqrt(np.clip(spreads - rest, 0.1 * spreads, 0.99 * spreads))
            )
        return self._statistics(moments, loadings, self._starting_degrees(k))

    def translate(self, statistics: Statistics) -> Statistics | None:
        return None

    def merged(self, statistics: Statistics, pairs: np.ndarray) -> Statistics:
        """Keep the leading axes of both components' factors and of the line between their centres."""
        fit, counts = self.estimate(statistics), statistics.counts
        assert isinstance(fit, FactorAnalysers)
        first, second = (fit.implied(counts).moments.take(side) for side in pairs)
        moments = first.merge(second)
        a, b = (np.sqrt(share(side.counts, moments.counts))[:, None, None] for side in (first, second))
        spans = np.dstack(
            [
                a * fit.loadings[pairs[0]],
                b * fit.loadings[pairs[1]],
                a * b * (first.means - second.means)[:, :, None],
            ]
        )
        scaled = spans / np.sqrt(
            a**2 * fit.covariances.values[pairs[0], :, None]
            + b**2 * fit.covariances.values[pairs[1], :, None]
        )
        leading = np.linalg.eigh(scaled.swapaxes(1, 2) @ scaled)[1][:, :, -self.rank :]
        return self._statistics(moments, spans @ leading, fit.take(pairs[0]).degrees)

    def merge_losses(self, mixture: Mixture, statistics: Statistics, pairs: np.ndarray) -> np.ndarray:
        apart, merged = self.estimate(statistics), self.merged(statistics, pairs)
        return apart.expectation(statistics)[pairs].sum(axis=0) - self.estimate(merged).expectation(merged)

    def inherit(self, mixture: Mixture, carried: Carryover) -> Statistics:
        diagonal, fit = super().inherit(mixture, carried), mixture.components
        assert isinstance(fit, FactorAnalysers)
        loadings = fit.loadings[:, carried.columns] * np.isnan(carried.constants)[:, None]
        moments = replace(
            diagonal.moments,
            scatter=diagonal.moments.scatter + (loadings**2).sum(axis=2) * mixture.weights[:, None],
        )
        return replace(self._statistics(moments, loadings, fit.degrees), noise=diagonal.noise)

    @property
    def _min_rows(self) -> int:
        return 1 if self.regularised else self.rank + 3

    def _fit(
        self, statistics: Statistics, moments: Moments, counts: np.ndarray, near: np.ndarray | None
    ) -> Gaussians:
        common, unique = regress(statistics)
        own = statistics.moments.scatter
        rest = replace(moments, scatter=np.maximum(unique, _LEAST_UNIQUE * own) + (moments.scatter - own))
        fit = super()._fit(statistics, rest, counts, None)
        loadings = share(common, np.sqrt(statistics.counts)[:, None, None])
        return FactorAnalysers(fit.means, fit.covariances, fit.degrees, loadings=loadings)

    def _prior_from(self, data: Calibration) -> Prior:
        return replace(super()._prior_from(data), shrinkage=0.0)

    def _statistics(self, moments: Moments, loadings: np.ndarray, degrees: np.ndarray) -> Statistics:
        """Return the statistics of rows with these diagonal moments, which the loadings partly explain."""
        shape = FactorAnalysers(
            moments.means, Diagonal.of(np.ones(moments.means.shape)), degrees, loadings=loadings
        )
        return replace(shape.implied(moments.counts), moments=moments)
