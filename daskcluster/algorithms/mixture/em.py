"""Expectation-maximisation: as in the textbook, and accelerated for rows in memory."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskcluster.algorithms.loop import Fit
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.mixture import Mixture, Statistics
from daskcluster.numerics.moments import Moments, diagonals, outer, per_group


@dataclass(frozen=True)
class Estimate:
    """A mixture with its own exact statistics."""

    mixture: Mixture
    statistics: Statistics
    converged: bool = False
    #: log-likelihood and entropy of the start, then after each iteration
    trace: tuple[tuple[float, float], ...] = ()

    @property
    def log_likelihood(self) -> float:
        """Summed over the rows."""
        return self.statistics.log_likelihood

    def then(self, mixture: Mixture, statistics: Statistics) -> "Estimate":
        """The estimate one iteration later."""
        return Estimate(
            mixture, statistics, False, (*self.trace, (statistics.log_likelihood, statistics.entropy))
        )

    @staticmethod
    def first(mixture: Mixture, statistics: Statistics) -> "Estimate":
        """The estimate before any iteration."""
        return Estimate(mixture, statistics).then(mixture, statistics)

    def finished(self, converged: bool) -> "Estimate":
        """The same estimate, with the verdict."""
        return Estimate(self.mixture, self.statistics, bool(converged), self.trace)


def textbook(start: Mixture, maximize: Maximizer, tol: float | None, max_iter: int) -> Fit[Estimate]:
    """Plain EM. `tol` bounds the change per row as in scikit-learn; None bounds the gain still to come."""
    estimate = Estimate.first(start, (yield start))
    weight = estimate.statistics.moments.counts.sum()
    for _ in range(max_iter):
        mixture = maximize(estimate.statistics.moments)
        estimate = estimate.then(mixture, (yield mixture))
        gains = np.diff([likelihood for likelihood, _ in estimate.trace[-3:]]) / weight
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
Expect = Callable[[Mixture], Statistics | None]


def climb(
    start: Estimate,
    expect: Expect,
    maximize: Maximizer,
    tolerance: float,
    max_iter: int,
    rival: float = -math.inf,
) -> Estimate:
    """EM with SQUAREM's extrapolation, of which a step is kept only if it raises the likelihood.

    It converges when two whole cycles gain less than `tolerance`, in summed log-likelihood. It gives up
    when its pace leaves no hope of reaching the log-likelihood `rival`.
    """

    best, budget, reach, gains = start, max_iter, 4.0, [math.inf]

    def step(moments: Moments) -> Estimate | None:
        nonlocal budget
        with contextlib.suppress(np.linalg.LinAlgError):
            mixture = maximize(moments)
            budget -= 1
            if statistics := expect(mixture):
                return Estimate(mixture, statistics)
        return None

    while budget > 0:
        origin, before = best, best.statistics.moments
        first = step(before)
        if first is None:
            break
        if first.log_likelihood - origin.log_likelihood <= 1e-3 * tolerance:
            return max(origin, first, key=_likelihood).finished(True)
        best = first
        if budget <= 0 or (second := step(first.statistics.moments)) is None:
            break
        best = max(first, second, key=_likelihood)
        path = (before, first.statistics.moments, second.statistics.moments)
        leap, stride = _extrapolate(path, second.mixture, reach)
        if budget > 0 and stride > 1:
            third = step(leap)
            if third is not None and third.log_likelihood >= best.log_likelihood:
                best, reach = third, max(reach, 4 * stride)
            else:
                reach = max(2.0, stride / 2)
        gains.append(best.log_likelihood - origin.log_likelihood)
        recent = sum(gains[-2:])
        if recent < tolerance:
            return best.finished(True)
        if best.log_likelihood + 10 * recent < rival:
            break
    return best.finished(False)


def _likelihood(estimate: Estimate) -> float:
    return estimate.log_likelihood


def _extrapolate(path: tuple[Moments, ...], near: Mixture, reach: float) -> tuple[Moments, float]:
    """Follow the parabola through three successive moments for a stride of at most `reach` EM steps."""
    counts = np.maximum(path[-1].counts, 1e-100)
    inverse = diagonals(near.covariances) ** -0.5
    # Lengths are measured by each parameter's information, so that no unit of measurement matters.
    metrics = (
        1 / counts,
        counts[:, None] * inverse**2,
        per_group(counts / 2, near.covariances) * outer(inverse, near.covariances) ** 2,
    )
    origins, middles, ends = ((item.counts, item.means, item.covariances) for item in path)
    slopes = [middle - origin for origin, middle in zip(origins, middles, strict=True)]
    bends = [end - middle - slope for end, middle, slope in zip(ends, middles, slopes, strict=True)]
    slope_size, bend_size = (
        sum(np.vdot(metric * part, part) for metric, part in zip(metrics, parts, strict=True))
        for parts in (slopes, bends)
    )
    stride = min(reach, math.sqrt(slope_size / bend_size)) if bend_size > 0 else 1.0
    while stride > 1.1:
        counts, means, covariances = (
            origin + 2 * stride * slope + stride**2 * bend
            for origin, slope, bend in zip(origins, slopes, bends, strict=True)
        )
        if (counts > 0).all() and (
            diagonals(covariances) >= diagonals(ends[2]) / 4 - 1e-9 / inverse**2
        ).all():
            return Moments(counts, means, per_group(counts, covariances) * covariances), stride
        stride = (stride + 1) / 2
    return path[-1], 1.0
