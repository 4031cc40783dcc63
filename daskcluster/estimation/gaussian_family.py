"""The M-step of Gaussians and Student's t, under a constraint, the variance floor and a prior."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskcluster.estimation import tails
from daskcluster.estimation.components import Components
from daskcluster.estimation.constraints import CONSTRAINTS, Constraint
from daskcluster.estimation.covariances import Covariances
from daskcluster.estimation.family import Calibration, Carryover, Family
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.mixture import NONE, Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.kernels.column_statistics import grid_excess
from daskcluster.kernels.moments import Moments, diagonals, outer, per_group

#: The rows at the data's mean that each component's mean gets.
SHRINKAGE = 0.01
# A component is at the floor when its width is one, give or take the eigenvalue's rounding.
_AT_FLOOR = 1.01
# Components of fewer rows than this may be outliers, if they are also a small share.
_FEW_ROWS = 20
# A column is coarse if its deviation is under this many steps, as answers from 1 to 10 are.
_COARSE_STEPS = 4
# In such columns, a variance under this many times that of rounding is narrow.
_NARROW = 5
# With no floor, a variance under this share of rounding's is zero but for floating-point error.
_VANISHED = 1e-24


@dataclass(frozen=True)
class Prior:
    """mclust's normal-inverse-Wishart prior, centred on the whole data (Fraley and Raftery, 2007)."""

    mean: np.ndarray  #: (1, d)
    covariance: Covariances  #: one
    shared: bool  #: whether all components have one covariance, which then has one prior
    shrinkage: float = SHRINKAGE

    def pseudo_rows(self, k: int) -> tuple[Moments, np.ndarray]:
        """Return what the prior adds to `k` components' moments, and to the counts that divide scatter."""
        d, sharers = self.mean.shape[1], k if self.shared else 1
        # Independent columns each have the prior of one column. A matrix has d + 2 degrees of freedom.
        size = d if self.covariance.n_axes == 2 else 1
        scatter = self.covariance.values / (k ** (2 / d) * sharers)
        moments = Moments(np.full(k, self.shrinkage), self.mean.repeat(k, axis=0), scatter.repeat(k, axis=0))
        return moments, np.full(k, (2 * size + 3) / sharers + 1)

    def log_density(self, means: np.ndarray, covariances: Covariances) -> float:
        """Return the log-density of K components' parameters, relative to its maximum."""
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


@dataclass(frozen=True)
class GaussianFamily(Family):
    """Gaussian or Student-t components whose covariances meet the constraint called `name`."""

    unit: np.ndarray  #: (d,) each column's variance when standardised, else ones
    _: KW_ONLY
    ridge: float | None = None  #: added to the diagonal, in `unit`s; None to use the floor instead
    #: The degrees of freedom: infinite for a Gaussian, or None to estimate them.
    degrees: float | None = math.inf
    # The rest comes from the data, once the family is `calibrated`.
    rounding: np.ndarray = field(default_factory=lambda: NONE)  #: (d,) the variance of each column's rounding
    overall: Moments | None = None  #: each column's mean and variance over all rows
    coarse: np.ndarray | None = None  #: (d,) whether a narrow component is widened in each column
    prior: Prior | None = None

    @cached_property
    def constraint(self) -> Constraint:
        """With no columns all constraints are the same, and only this one counts no parameter for it."""
        return CONSTRAINTS[self.name if len(self.unit) else "diag"]

    def calibrated(self, data: Calibration) -> Self:
        """Also mark coarse columns, in which the likeliest components would be slices through one value."""
        spans = np.sqrt(data.overall.covariances[0]) / data.steps * (not data.exact and self.ridge is None)
        # Widening would break any constraint that ties variances to each other.
        free = self.constraint.code in ("VVV", "EEE", "VVI", "EEI")
        coarse = (spans**2 > _NARROW / 12) & (spans < _COARSE_STEPS) & free
        family = replace(
            self, rounding=data.steps**2 / 12, overall=data.overall, coarse=coarse if coarse.any() else None
        )
        return (
            replace(family, prior=family._prior_from(data)) if self.regularised and len(self.unit) else family
        )

    def estimate(self, statistics: Statistics) -> Gaussians:
        return self._fit(statistics, statistics.moments, statistics.counts, None)

    def update(self, statistics: Statistics, near: Gaussians | None) -> Gaussians:
        moments, counts = statistics.moments, statistics.counts
        if self.prior is not None:
            pseudo_moments, pseudo_counts = self.prior.pseudo_rows(len(counts))
            moments, counts = moments.merge(pseudo_moments), counts + pseudo_counts
        return self._fit(statistics, moments, counts, near.covariances.values if near else None)

    def log_prior(self, components: Gaussians) -> float:
        return self.prior.log_density(components.means, components.covariances) if self.prior else 0.0

    def n_component_parameters(self, k: int) -> int:
        return k * (len(self.unit) + (self.degrees is None)) + self.constraint.n_parameters(k, len(self.unit))

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Gaussians:
        means, form = arrays["means"], self.constraint.form
        values = arrays["covariances"].reshape(len(means), *[means.shape[1]] * form.n_axes)
        return Gaussians(means, form.of(values), self._restored_degrees(arrays))

    def group(self, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Statistics:
        moments = self._group(values, weights, labels, k)[0]
        return Statistics.of(
            moments, **tails.implied(self._starting_degrees(k), moments.counts, len(self.unit))
        )

    def translate(self, statistics: Statistics) -> Statistics | None:
        if "loadings" in statistics.latent:
            return None
        moments = statistics.moments
        return replace(
            statistics, moments=replace(moments, scatter=self.constraint.form.convert(moments.scatter))
        )

    def merge_losses(self, mixture: Mixture, statistics: Statistics, pairs: np.ndarray) -> np.ndarray:
        """Return Runnalls' bound (2007), which the fitted covariances make valid under every constraint."""
        fitted = mixture.components.implied(mixture.weights * statistics.total).moments
        joint = fitted.take(pairs[0]).merge(fitted.take(pairs[1]))
        apart = fitted.counts * _covariances(mixture).log_determinants
        return (
            joint.counts * self._floored(joint.covariances).log_determinants - apart[pairs].sum(axis=0)
        ) / 2

    def inherit(self, mixture: Mixture, carried: Carryover) -> Statistics:
        columns, constants = carried.columns, carried.constants
        form, varies = self.constraint.form, np.isnan(constants)
        ridge = form.convert((self.ridge or 0.0) * self.unit[None])
        values = form.select(_covariances(mixture).values - ridge, columns)
        if not self.constraint.compares_columns:
            values = values * outer(varies[None], values)
        means = np.where(varies, mixture.components.means[:, columns], constants)
        return replace(
            mixture.implied(1.0), moments=Moments(mixture.weights, means, (values.T * mixture.weights).T)
        )

    def starved(self, counts: np.ndarray) -> np.ndarray:
        return counts < self._min_rows - 0.5

    def collapsed(self, mixture: Mixture, statistics: Statistics) -> np.ndarray:
        pooled = statistics.moments.pooled()
        whole = self._constrained(pooled.scatter, pooled.counts, self.rounding, None)
        # A spherical variance hides a constant column.
        n_flat = max((diagonals(pooled.scatter) == 0).sum(), (whole.widths(self.rounding) < _AT_FLOOR).sum())
        return (_covariances(mixture).widths(self.rounding) < _AT_FLOOR).sum(axis=1) > n_flat

    def flat_columns(self, components: Components) -> np.ndarray:
        return components.variances < _AT_FLOOR * np.maximum(self.rounding, (self.ridge or 0) * self.unit)

    def spurious_likelihood(self, mixture: Mixture, counts: np.ndarray, across_k: bool = False) -> float:
        """Axes narrower than half a step give back their grid excess.

        A starved component gets no credit for being narrower than the average fed one. If all are starved,
        their own average ranks fits of one K fairly but shrinks as K grows, so `across_k` the measure is
        the data as a whole. Components of a few rows gain at most ½ ln N a row over one that holds them all.
        """
        covariances = _covariances(mixture)
        per_row = np.zeros(len(counts))
        if len(narrow := covariances.narrow(covariances.values, 3 * self.rounding)):
            widths = covariances.take(narrow).widths(self.rounding)
            per_row[narrow] = (grid_excess(widths / 12) * (widths < 3)).sum(axis=1)
        # A prior gives a row or two a usable shape, but a narrow one.
        if (starved := counts < max(self._min_rows, 3 * self.regularised) - 0.5).any():
            fed = counts if starved.all() else counts * ~starved
            pooled = (covariances.values.T @ (fed / fed.sum())).T[None]
            if across_k and starved.all():
                pooled = mixture.components.implied(mixture.weights).moments.pooled().covariances
            narrower = self._floored(pooled).log_determinants - covariances.log_determinants
            per_row = np.maximum(per_row, starved * 0.5 * narrower)
        # Scattered outliers gain without bound from a component each, and would take those of real clusters.
        few = starved | (counts < min(_FEW_ROWS, counts.sum() / 50))
        if 1 < few.sum() < len(few):
            together = mixture.components.implied(mixture.weights * few).moments.pooled().covariances
            narrower = self._floored(together).log_determinants - covariances.log_determinants
            per_row = np.maximum(per_row, few * 0.5 * (narrower - np.log(max(counts.sum(), 1.0))))
        return float(counts @ per_row)

    @property
    def _min_rows(self) -> int:
        return 1 if self.regularised or not len(self.unit) else self.constraint.min_rows(len(self.unit))

    def _fit(
        self, statistics: Statistics, moments: Moments, counts: np.ndarray, near: np.ndarray | None
    ) -> Gaussians:
        scatter, least, form = moments.scatter, self.rounding, self.constraint.form
        if self.ridge is not None:
            scatter, least = (
                scatter + per_group(counts, scatter) * form.convert(self.ridge * self.unit[None]),
                0 * self.unit,
            )
        elif self.coarse is not None:
            values = self.constraint.estimate(scatter, counts, 0 * least, self.unit, near)
            copies = 1 if "V" in self.constraint.code else len(values)
            floored = self._floored(form.widened(values[::copies], least * self.coarse, _NARROW * least))
            places = np.arange(len(values)) // copies
            return Gaussians(moments.means, floored.take(places), self._degrees(statistics))
        return Gaussians(
            moments.means, self._constrained(scatter, counts, least, near), self._degrees(statistics)
        )

    def _constrained(
        self, scatter: np.ndarray, counts: np.ndarray, least: np.ndarray, near: np.ndarray | None
    ) -> Covariances:
        """Maximise within the floor, so that EM stays monotone and wider components are left alone."""
        values = self.constraint.estimate(scatter, counts, least, self.unit, near)
        if self.ridge == 0 and (diagonals(values) < _VANISHED * self.rounding).any():
            raise np.linalg.LinAlgError("a variance has vanished")
        return self.constraint.form.of(values)

    def _degrees(self, statistics: Statistics) -> np.ndarray:
        return (
            tails.estimate(statistics.latent)
            if self.degrees is None
            else self._starting_degrees(len(statistics.sums))
        )

    def _starting_degrees(self, k: int) -> np.ndarray:
        return NONE if self.degrees == math.inf else np.full(k, float(self.degrees or tails.START))

    def _restored_degrees(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return (
            NONE
            if self.degrees == math.inf
            else np.ascontiguousarray(arrays["degrees_of_freedom"], float).ravel()
        )

    def _prior_from(self, data: Calibration) -> Prior:
        """Centre a prior on the data, without correlations if too few rows would leave them singular."""
        whole, n = (
            self._group(data.values, data.weights, np.zeros(len(data.values), np.intp), 1)[0],
            data.weights.sum(),
        )
        values, form = whole.scatter / max(n - 1, 1), self.constraint.form
        values = values if len(data.values) > 2 * len(self.unit) else form.convert(diagonals(values))
        return Prior(
            whole.means, form.of(form.clipped(values, self.rounding)), "V" not in self.constraint.code
        )

    def _group(
        self, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int
    ) -> tuple[Moments, np.ndarray]:
        """Return the moments of each group, and the rows with their gaps filled.

        A gap counts with the mean and variance that its column has in its group, or else in all rows.
        """
        form, unseen = self.constraint.form, None
        if (gaps := np.isnan(values)).any():
            own, whole = Moments.observed(values, weights, labels, k), self.overall
            assert whole is not None
            values = np.where(gaps, np.where(own.counts > 0, own.means, whole.means)[labels], values)
            variances = np.where(own.scatter > 0, own.covariances, whole.covariances)
            unseen = form.convert((np.bincount(labels, weights)[:, None] - own.counts) * variances)
        parts = []
        for label in range(k):
            rows = (labels == label).nonzero()[0]
            shares, offsets = weights[rows], values[rows] - values[rows[0]]
            shift = shares @ offsets / (count := shares.sum())
            parts.append(
                (count, values[rows[0]] + shift, form.scatter((offsets - shift) * np.sqrt(shares)[:, None]))
            )
        counts, means, scatter = map(np.array, zip(*parts, strict=True))
        return Moments(counts, means, scatter if unseen is None else scatter + unseen), values

    def _floored(self, values: np.ndarray) -> Covariances:
        form = self.constraint.form
        return form.of(form.clipped(values, self.constraint.floor(self.rounding, self.unit)))


def _covariances(mixture: Mixture) -> Covariances:
    assert isinstance(mixture.components, Gaussians)
    return mixture.components.covariances
