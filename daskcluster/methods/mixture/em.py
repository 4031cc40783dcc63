"""Expectation-maximisation in three forms: plain, accelerated on a sample, and guided by a sample.

On a sample in memory, SQUAREM extrapolates between steps (Varadhan and Roland, 2008).

On all rows, a sample does the iterating between a few passes. After a pass at θ₀, the
log-likelihood is exactly Q(θ | θ₀) + entropy + KL(θ₀ ‖ θ), where the divergence is between the rows'
responsibilities. The pass gives the first two terms. Plain EM ignores the third, which is why it crawls when
components overlap. Here a sample estimates it. That surrogate has the true value and gradient at θ₀ and
nearly the true curvature, so its maximum is close to a Newton step, and the gain that it predicts says how
far the optimum still is.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.spreading import Spread
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics, extrapolate
from daskcluster.estimation.truncated import Anchor, Supports, truncated
from daskcluster.methods.loop import Fit, Work
from daskcluster.methods.samples import SAMPLE_BYTES

#: Beyond this many components, starts are grown, trades replace single moves, and EM stops sooner.
MANY = 32
# Rows × parameters of an E-step that takes about 10 ms, which is several times the cost of a task.
_WORTH_A_SLICE = 1.2e8
# The supports of a mixture serve so many steps, and take at most so much memory.
_SUPPORT_STEPS, _SUPPORT_BYTES = 15, 2 * SAMPLE_BYTES
# The least responsibility in a support, among few and among many components. Few have births, which must
# find rows that they hardly explain at first.
_LEAST_SUPPORTED = (1e-6, 1e-3)


@dataclass(frozen=True)
class Estimate:
    """A mixture together with its own E-step."""

    mixture: Mixture
    e_step: EStep
    converged: bool = False
    #: log-likelihood and entropy of the start, then after each iteration
    trace: tuple[tuple[float, float], ...] = ()

    @property
    def log_likelihood(self) -> float:
        return self.e_step.log_likelihood

    @property
    def log_posterior(self) -> float:
        """Return what EM maximises, which without a prior is the log-likelihood."""
        return self.e_step.log_likelihood + self.mixture.log_prior

    @property
    def statistics(self) -> Statistics:
        return self.e_step.statistics

    def then(self, mixture: Mixture, e_step: EStep) -> "Estimate":
        """Return the estimate one iteration later, with this one's trace extended."""
        return Estimate(mixture, e_step, False, (*self.trace, (e_step.log_likelihood, e_step.entropy)))

    @staticmethod
    def first(mixture: Mixture, e_step: EStep) -> "Estimate":
        """Return the estimate of a start, whose trace begins with it."""
        return Estimate(mixture, e_step).then(mixture, e_step)

    def finished(self, converged: bool) -> "Estimate":
        return Estimate(self.mixture, self.e_step, bool(converged), self.trace)


def assured_gain(estimate: Estimate, mixture: Mixture) -> float:
    """Return what `mixture` is sure to gain over the estimate: the rise in EM's Q and in the prior."""
    after, before = (
        item.expectation(estimate.statistics) + item.log_prior for item in (mixture, estimate.mixture)
    )
    return after - before


def plain_em(start: Mixture, family: Family, tol: float | None, max_iter: int) -> Fit[Estimate]:
    """Run plain EM. `tol` bounds the change per row as in scikit-learn, and None the gain still to come."""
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
    """Return the sum of the gains to come, if they keep shrinking at this rate."""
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
    """Run EM with SQUAREM's extrapolation, of which a step is kept only if it raises the likelihood.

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


@dataclass(frozen=True)
class Halves:
    """The best two components for the rows `core` of one component, and their gain over that one."""

    core: np.ndarray
    gain: float
    pair: Statistics


@dataclass(frozen=True)
class Problem:
    """A family and the sample to fit it to, in which a typical row weighs at least one."""

    sample: Sample
    family: Family
    max_iter: int
    large: bool = False  #: whether there are so many rows that steps had better be quick than exact
    #: the splits found so far, as most components of one K recur in the next
    halves: list[Halves] = field(default_factory=list)

    def expect(self, mixture: Mixture) -> EStep:
        return expect(self.sample, truncated(mixture, rough=True) if self.large else mixture)

    def stepper(self) -> Callable[[Mixture], EStep]:
        """Return the E-step for one run of EM, which may reuse work between its similar mixtures."""
        return _Stepper(self) if self.large else self.expect

    def evaluate(self, mixture: Mixture) -> Estimate:
        """Return the mixture with its E-step on the sample, and take no M-step."""
        return Estimate(mixture, self.expect(mixture))

    def improve(self, start: Estimate, max_iter: int, to_beat: float = -math.inf) -> Estimate:
        """Run EM for up to `max_iter` steps, while they can matter to a comparison between optima."""
        tolerance = self.tolerance(len(start.mixture))
        return squarem(start, self.stepper(), self.family, tolerance, min(max_iter, self.max_iter), to_beat)

    def tolerance(self, k: int) -> float:
        """Return the gain that EM may leave: a small share of the noise in the log-likelihood."""
        copies = max(1.0, self.sample.total_weight / len(self.sample))
        size = self.family.n_parameters(k)
        return 0.02 * max(math.sqrt(size), size / (min(k, MANY) if self.large else k)) * math.sqrt(copies)

    def best(self, estimates: Sequence[Estimate], objective: Callable[[Estimate], float]) -> Estimate:
        """Return the first estimate whose objective is the highest, to within rounding."""
        return estimates[self.first_best([objective(estimate) for estimate in estimates])]

    def first_best(self, scores: Sequence[float]) -> int:
        """Return the first index of the highest score, so that rounding does not pick between equal fits."""
        return int((np.array(scores) >= max(scores) - 1e-4 * self.tolerance(1)).argmax())

    def objective(self, estimate: Estimate) -> float:
        """Return the log-likelihood, less what collapsed components add to it.

        A prior is left out, as it would favour components without rows, which can sit at its mode.
        """
        counts = estimate.statistics.counts
        return estimate.log_likelihood - self.family.spurious_likelihood(estimate.mixture, counts)

    def validate(self, foreign: Estimate) -> float:
        """Return the objective that a fit of another sample is sure to have on this one after one step."""
        estimate = self.evaluate(foreign.mixture)
        statistics = estimate.statistics
        with contextlib.suppress(np.linalg.LinAlgError):
            stepped = self.family.m_step(statistics, foreign.mixture)
            spurious = self.family.spurious_likelihood(stepped, statistics.counts)
            return estimate.log_likelihood + assured_gain(estimate, stepped) - spurious
        return self.objective(estimate)


class _Stepper:
    """E-steps on the supports of a recent mixture, where its components allow."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._n_left = problem, 0
        self._anchor: Anchor | None = None
        self._by_slice: Callable[..., list[EStep]] | None = None

    def __call__(self, mixture: Mixture) -> EStep:
        if not (self._anchor and self._n_left and self._anchor.reaches(mixture)):
            # The old supports go before the new ones are made.
            self._anchor, self._by_slice, self._n_left = Anchor.of(mixture), None, _SUPPORT_STEPS
        if not self._anchor:
            return self._problem.expect(mixture)
        sample, self._n_left = self._problem.sample, self._n_left - 1
        self._by_slice = self._by_slice or sample.prepared(_supports, self._anchor, len(sample))
        return reduce(EStep.merge, self._by_slice(Supports.e_step, mixture))


def _supports(rows: Sample, anchor: Anchor, n_rows: int) -> Supports:
    # Every row must be in some support.
    least = min(_LEAST_SUPPORTED[len(anchor.mixture) > MANY], 0.5 / len(anchor.mixture))
    return Supports.of(anchor, rows.values, rows.weights, least, _SUPPORT_BYTES / n_rows)


def expect(sample: Sample, mixture: Mixture) -> EStep:
    """Return the E-step on a sample, in slices if the sample is spread over the workers."""
    return reduce(EStep.merge, sample.by_slice(_summarize, mixture))


def _summarize(sample: Sample, mixture: Mixture) -> EStep:
    return mixture.summarize(sample.values, sample.weights)


def is_costly(n_rows: int, n_parameters: int) -> bool:
    """Return whether one E-step is worth several tasks."""
    return n_rows * n_parameters >= 2 * _WORTH_A_SLICE


def spread(rows: Rows, sample: Sample, n_parameters: int) -> Sample:
    """Return the sample, set to take its E-steps on all workers if they are costly."""
    if not is_costly(len(sample), n_parameters):
        return sample
    return Spread.over(rows, sample, min(len(sample), len(sample) * n_parameters / _WORTH_A_SLICE))


class StepControl(NamedTuple):
    """The precision to which `surrogate_em` approaches the optimum."""

    tolerance: float  #: the gain in log-likelihood that may be left
    damping: float  #: the share of the estimated divergence to ignore; a step is at most 1/damping plain ones
    quick: bool = False  #: whether E-steps may be truncated
    rough: bool = False  #: whether truncated E-steps on all rows may use float32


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
    """Return the gain of one M-step. The surrogate can gain at most that divided by its damping."""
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
    """Return the mixture at the surrogate's maximum, and the gain that the surrogate predicts for it."""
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
