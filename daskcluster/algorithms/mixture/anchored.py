"""EM on all rows in a few passes, by letting a sample do the iterating between them.

After a pass at θ₀, the log-likelihood is exactly Q(θ | θ₀) + entropy + KL(θ₀ ‖ θ), where the divergence is
between the rows' responsibilities. The pass gives the first two terms. Plain EM ignores the third, which
is why it crawls when components overlap. Here a sample estimates it. That surrogate has the true value
and gradient at θ₀ and nearly the true curvature, so its maximum is close to a Newton step, and the gain
that it predicts says how far the optimum still is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskcluster.algorithms.loop import Fit, Work
from daskcluster.algorithms.mixture.em import Estimate, climb
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.mixture import Mixture, Statistics


class Care(NamedTuple):
    """How closely the optimum is approached."""

    tolerance: float  #: the gain in log-likelihood that may be left
    doubt: float  #: the share of the estimated divergence to ignore; a step is at most 1/doubt plain ones


def anchored(
    start: Estimate,
    sample: Any,
    maximize: Maximizer,
    care: Callable[[Estimate], Care],
    max_iter: int,
) -> Fit[Estimate]:
    """Iterate, at least once, until the predicted gain is within `care(estimate)`'s tolerance.

    `sample` is a `Sample` or a held one. A step that fails is discarded and raises the doubt, up to plain EM.
    """
    estimate, caution = start, 0.0
    for attempt in range(max_iter + 1):
        limit, doubt = care(estimate)
        caution = max(caution, doubt)
        mixture, gain = yield Work(_step, (estimate, sample, maximize, caution, limit, max_iter))
        if attempt and gain < limit:
            return estimate.finished(True)
        if attempt == max_iter:
            break
        statistics = yield mixture
        achieved = statistics.log_likelihood - estimate.log_likelihood
        if achieved >= 0:
            estimate = estimate.then(mixture, statistics)
        elif caution == 1 or gain < limit:
            return estimate.then(estimate.mixture, estimate.statistics).finished(True)
        caution = caution / 2 if achieved > gain / 4 else min(1.0, max(0.05, 4 * caution))
    return estimate


def _step(
    anchor: Estimate, sample: Sample, maximize: Maximizer, doubt: float, tolerance: float, max_iter: int
) -> tuple[Mixture, float]:
    """The surrogate's maximum, and the gain that it predicts."""
    whole = anchor.statistics.moments
    if doubt == 1:
        mixture = maximize(whole)
        return mixture, mixture.expectation(whole) - anchor.mixture.expectation(whole)
    factor = (1 - doubt) * whole.counts.sum() / sample.total_weight
    at_anchor = anchor.mixture.summarize(sample.values, sample.weights)
    retraction = at_anchor.moments.times(-factor)

    def surrogate(mixture: Mixture, on_sample: Statistics) -> float:
        divergence = on_sample.log_likelihood - mixture.expectation(at_anchor.moments)
        return mixture.expectation(whole) + factor * divergence

    base = surrogate(anchor.mixture, at_anchor)

    def expect(mixture: Mixture) -> Statistics | None:
        on_sample = mixture.summarize(sample.values, sample.weights)
        moments = whole.merge(on_sample.moments.times(factor)).merge(retraction)
        if doubt and np.any(moments.counts < whole.counts / 4):
            return None
        return Statistics(moments, surrogate(mixture, on_sample) - base, 0.0)

    start = Estimate(anchor.mixture, Statistics(whole, 0.0, 0.0))
    end = climb(start, expect, maximize, tolerance / 4, min(max_iter, 60) if doubt else max_iter)
    if end.mixture is anchor.mixture and not end.converged:
        return _step(anchor, sample, maximize, 1.0, tolerance, max_iter)
    return end.mixture, end.log_likelihood
