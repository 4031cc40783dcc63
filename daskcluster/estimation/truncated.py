"""Gaussian and Student-t components with a quicker E-step, whose moments are very nearly right.

Where a row's responsibility is too small for it to join a component's moments, the component's own mean and
covariance stand in for it. So counts stay exact, and a component without rows stays as it is.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.estimation import tails
from daskcluster.estimation.gaussian import NO_LINES, Gaussians
from daskcluster.estimation.mixture import NONE, Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels import layout_kernel, truncated_kernel
from daskcluster.kernels.moments import Moments, as_lines, per_group

# float32 keeps four digits of a distance while a centre lies within this many of its widths of the others.
_SINGLE_REACH = 500
# The lists of rows pay from this many components, and from this many numbers in all their covariances. In
# float64 they pay only for dense covariances of this many columns.
_LEAST_K, _LEAST_VALUES, _LEAST_COLUMNS = 6, 200, 12


@dataclass(frozen=True)
class Truncated(Gaussians):
    """Unless `rough`, which allows float32, the likelihood is exact."""

    rough: bool = False

    def e_step(
        self,
        log_weights: np.ndarray,
        block: np.ndarray,
        weights: np.ndarray | None,
        densities: np.ndarray,
        others: tuple[np.ndarray, np.ndarray] = (NO_LINES, NO_LINES),
    ) -> EStep:
        (k, d), values, stride = self.means.shape, self.covariances.values, truncated_kernel.STRIDE
        origin, peak, model = self.centred(log_weights)
        centres = np.zeros((k, d + -d % stride))
        centres[:, :d] = self.means
        sums = centres, np.zeros(centres.shape), np.zeros((k, model[2].shape[1], centres.shape[1]))
        totals, kept = np.zeros((3 if len(self.degrees) else 1, k)), np.zeros(k)
        likelihood, entropy = truncated_kernel.ACCUMULATE[model[0].dtype.type](
            block,
            NONE if weights is None else weights,
            origin,
            model,
            truncated_kernel.scratch(model, centres.shape[1]),
            totals,
            sums,
            (kept, densities),
        )
        if not math.isfinite(likelihood):
            return super().e_step(log_weights, block, weights, densities)
        if len(densities):
            densities += peak
        scatter = per_group(np.maximum(totals[0] - kept, 0), values) * values
        moments = Moments(totals[len(totals) // 2], np.empty((k, d)), scatter)
        layout_kernel.centre(
            centres, moments.counts, *sums[1:], as_lines(values), moments.means, as_lines(scatter)
        )
        statistics = Statistics.of(moments, **tails.summarize(self.degrees, totals, d, None))
        weight = len(block) if weights is None else float(weights.sum())
        return EStep(statistics, likelihood + peak * weight, entropy, model[0].dtype == np.float32)

    def centred(
        self, log_weights: np.ndarray, reach: float = _SINGLE_REACH
    ) -> tuple[np.ndarray, float, tuple]:
        """The kernel's model, after what was taken from its means and from its log-densities."""
        log_scales, means, factors, degrees = model = self.kernel_model(log_weights)
        if self.rough:
            origin, peak = np.exp(log_weights) @ means / np.exp(log_weights).sum(), float(log_scales.max())
            if (np.abs(factors).max(axis=1) * np.abs(means - origin)).max() < reach:
                arrays = log_scales - peak, means - origin, factors, degrees
                with np.errstate(over="ignore", under="ignore"):
                    return origin, peak, tuple(array.astype(np.float32) for array in arrays)
        return np.zeros(means.shape[1]), 0.0, model


def truncated(mixture: Mixture, rough: bool) -> Mixture:
    """The mixture with the quicker E-step, if its components have one and are large enough to gain by it."""
    own = mixture.components
    if type(own) not in (Gaussians, Truncated):
        return mixture
    assert isinstance(own, Gaussians)
    values = own.covariances.values
    if len(mixture) < _LEAST_K or values.size < _LEAST_VALUES:
        return mixture
    if not rough and (values.ndim < 3 or values.shape[1] < _LEAST_COLUMNS):
        return mixture
    return replace(mixture, components=Truncated(own.means, own.covariances, own.degrees, rough))
