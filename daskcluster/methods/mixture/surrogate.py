"""EM on all rows in a few passes, by letting a sample do the iterating between them.

After a pass at θ₀, the log-likelihood is exactly Q(θ | θ₀) + entropy + KL(θ₀ ‖ θ), where the divergence is
between the rows' responsibilities. The pass gives the first two terms. Plain EM ignores the third, which
is why it crawls when components overlap. Here a sample estimates it. That surrogate has the true value
and gradient at θ₀ and nearly the true curvature, so its maximum is close to a Newton step, and the gain
that it predicts says how far the optimum still is.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep
from daskcluster.estimation.truncated import truncated
from daskcluster.methods.loop import Fit, Work
from daskcluster.methods.mixture.em import Estimate, assured_gain, squarem
from daskcluster.methods.mixture.problem import Problem


class StepControl(NamedTuple):
    """How closely the optimum is approached."""

    tolerance: float  #: the gain in log-likelihood that may be left
    damping: float  #: the share of the estimated divergence to ignore; a step is at most 1/damping plain ones
    quick: bool = False  #: whether E-steps may be truncated
    rough: bool = False  #: whether even those on all rows may then be rough


def surrogate_em(
    start: Estimate,
    sample: Any,
    family: Family,
    control: Callable[[Estimate], StepControl],
    max_iter: int,
) -> Fit[Estimate]:
    """Iterate, at least once, until the predicted gain is within `control(estimate)`'s tolerance.

    `sample` may be spread or held. A step that fails is discarded and raises the damping, up to
    plain EM.
    """
    estimate, caution = start, 0.0
    for attempt in range(max_iter + 1):
        limit, damping, quick, rough = control(estimate)
        caution = max(caution, damping)
        if attempt and 0 < caution < 1 and 2 * _plain_gain(estimate, family) < caution * limit:
            return estimate.finished(True)
        mixture, gain = yield Work(
            surrogate_step, (estimate, sample, family, caution, limit, max_iter, quick)
        )
        if attempt and gain < limit:
            return estimate.finished(True)
        if attempt == max_iter:
            break
        e_step = yield truncated(mixture, rough) if quick else mixture
        achieved = e_step.log_likelihood + mixture.log_prior - estimate.log_posterior
        if achieved >= 0:
            estimate = estimate.then(mixture, e_step)
        elif caution == 1 or gain < limit:
            return estimate.then(estimate.mixture, estimate.e_step).finished(True)
        caution = caution / 2 if achieved > gain / 4 else min(1.0, max(0.05, 4 * caution))
    return estimate


def _plain_gain(estimate: Estimate, family: Family) -> float:
    """Of one M-step. The surrogate gains at most that over its damping, so it need not always be asked."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return assured_gain(estimate, family.m_step(estimate.statistics, estimate.mixture))
    return math.inf


def surrogate_step(
    anchor: Estimate,
    sample: Sample,
    family: Family,
    damping: float,
    tolerance: float,
    max_iter: int,
    quick: bool = False,
) -> tuple[Mixture, float]:
    """The surrogate's maximum, and the gain that it predicts."""
    whole = anchor.statistics
    if damping == 1:
        mixture = family.m_step(whole, anchor.mixture)
        return mixture, assured_gain(anchor, mixture)
    factor = (1 - damping) * whole.total / sample.total_weight
    step = Problem(sample, family, max_iter, large=quick).stepper()
    at_anchor = step(anchor.mixture)
    retraction = at_anchor.statistics.times(-factor)

    def surrogate(mixture: Mixture, on_sample: EStep) -> float:
        divergence = on_sample.log_likelihood - mixture.expectation(at_anchor.statistics)
        return mixture.expectation(whole) + factor * divergence

    base = surrogate(anchor.mixture, at_anchor)

    def expect(mixture: Mixture) -> EStep | None:
        on_sample = step(mixture)
        statistics = whole.merge(on_sample.statistics.times(factor)).merge(retraction)
        if damping and np.any(statistics.counts < whole.counts / 4):
            return None
        if whole.noise:
            statistics = replace(statistics, noise=max(statistics.noise, whole.noise * 1e-6))
        return EStep(statistics, surrogate(mixture, on_sample) - base, 0.0)

    start = Estimate(anchor.mixture, EStep(whole, 0.0, 0.0))
    end = squarem(start, expect, family, tolerance / 4, min(max_iter, 60) if damping else max_iter)
    if end.mixture is anchor.mixture and not end.converged:
        return surrogate_step(anchor, sample, family, 1.0, tolerance, max_iter)
    return end.mixture, end.log_posterior - start.log_posterior
