"""Expectation-maximisation: plain, and accelerated for rows in memory."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics, extrapolate
from daskcluster.methods.loop import Fit


@dataclass(frozen=True)
class Estimate:
    """A mixture with its own exact E-step."""

    mixture: Mixture
    e_step: EStep
    converged: bool = False
    #: log-likelihood and entropy of the start, then after each iteration
    trace: tuple[tuple[float, float], ...] = ()

    @property
    def log_likelihood(self) -> float:
        """Summed over the rows."""
        return self.e_step.log_likelihood

    @property
    def log_posterior(self) -> float:
        """What EM raises. Without a prior it is the log-likelihood."""
        return self.e_step.log_likelihood + self.mixture.log_prior

    @property
    def statistics(self) -> Statistics:
        """What the next M-step needs."""
        return self.e_step.statistics

    def then(self, mixture: Mixture, e_step: EStep) -> "Estimate":
        """The estimate one iteration later."""
        return Estimate(mixture, e_step, False, (*self.trace, (e_step.log_likelihood, e_step.entropy)))

    @staticmethod
    def first(mixture: Mixture, e_step: EStep) -> "Estimate":
        """The estimate before any iteration."""
        return Estimate(mixture, e_step).then(mixture, e_step)

    def finished(self, converged: bool) -> "Estimate":
        """The same estimate, marked as converged or not."""
        return Estimate(self.mixture, self.e_step, bool(converged), self.trace)


def assured_gain(estimate: Estimate, mixture: Mixture) -> float:
    """What `mixture` is sure to gain over the estimate, which is the rise in EM's Q and in the prior."""
    after, before = (
        item.expectation(estimate.statistics) + item.log_prior for item in (mixture, estimate.mixture)
    )
    return after - before


def plain_em(start: Mixture, family: Family, tol: float | None, max_iter: int) -> Fit[Estimate]:
    """Plain EM. `tol` bounds the change per row as in scikit-learn; None bounds the gain still to come."""
    estimate = Estimate.first(start, (yield start))
    weight, heights = estimate.statistics.total, [estimate.log_posterior]
    for _ in range(max_iter):
        mixture = family.m_step(estimate.statistics, estimate.mixture)
        estimate = estimate.then(mixture, (yield mixture))
        heights = [*heights[-2:], estimate.log_posterior]
        gains = np.diff(heights) / weight
        # scikit-learn sees an iteration's change one iteration late.
        if len(gains) == 2 and (_remaining(*gains) < 1e-8 if tol is None else abs(gains[0]) < tol):
            return estimate.finished(True)
    return estimate


def _remaining(earlier: float, later: float) -> float:
    """The sum of the gains to come, if they keep shrinking at this rate."""
    if abs(later) < 1e-12:
        return 0.0
    return abs(later) / (1 - abs(later / earlier)) if abs(later) < abs(earlier) else math.inf


#: The E-step. It returns None for a mixture that it cannot vouch for.
Expect = Callable[[Mixture], EStep | None]


def squarem(
    start: Estimate,
    expect: Expect,
    family: Family,
    tolerance: float,
    max_iter: int,
    to_beat: float = -math.inf,
) -> Estimate:
    """EM with SQUAREM's extrapolation, of which a step is kept only if it raises the likelihood.

    It converges when two whole cycles gain less than `tolerance`, in summed log-likelihood. It gives up
    when its pace leaves no hope of reaching the log-likelihood `to_beat`.
    """

    best, budget, reach, gains = start, max_iter, 4.0, [math.inf]

    def step(statistics: Statistics) -> Estimate | None:
        nonlocal budget
        with contextlib.suppress(np.linalg.LinAlgError):
            mixture = family.m_step(statistics, best.mixture)
            budget -= 1
            if e_step := expect(mixture):
                return Estimate(mixture, e_step)
        return None

    while budget > 0:
        origin, before = best, best.statistics
        first = step(before)
        if first is None:
            break
        if first.log_posterior - origin.log_posterior <= 1e-3 * tolerance:
            return max(origin, first, key=_height).finished(True)
        best = first
        if budget <= 0 or (second := step(first.statistics)) is None:
            break
        best = max(first, second, key=_height)
        path = (before, first.statistics, second.statistics)
        leap, stride = extrapolate(path, second.mixture.components.variances, reach)
        if budget > 0 and stride > 1:
            third = step(leap)
            if third is not None and third.log_posterior >= best.log_posterior:
                best, reach = third, max(reach, 4 * stride)
            else:
                reach = max(2.0, stride / 2)
        gains.append(best.log_posterior - origin.log_posterior)
        recent = sum(gains[-2:])
        if recent < tolerance:
            return best.finished(True)
        if best.log_posterior + 10 * recent < to_beat:
            break
    return best.finished(False)


def _height(estimate: Estimate) -> float:
    return estimate.log_posterior
