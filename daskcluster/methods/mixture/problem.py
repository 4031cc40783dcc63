"""A sample to fit mixtures to, and how fits of it are compared."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.spreading import Spread
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.estimation.supports import Anchor, Supports
from daskcluster.estimation.truncated import truncated
from daskcluster.methods.mixture.em import Estimate, assured_gain, squarem
from daskcluster.methods.samples import SAMPLE_BYTES

#: More components than this are many.
MANY = 32
# Rows × parameters of an E-step that takes about 10 ms, which is several times the cost of a task.
_WORTH_A_SLICE = 1.2e8
# The supports of a mixture serve so many steps, and take at most so much memory.
_SUPPORT_STEPS, _SUPPORT_BYTES = 15, 2 * SAMPLE_BYTES
# The least responsibility in a support, among few and among many components. Few have births, which must
# find rows that they hardly explain at first.
_LEAST_SUPPORTED = (1e-6, 1e-3)


@dataclass(frozen=True)
class Halves:
    """The best two components for the rows `core`, and their gain over one."""

    core: np.ndarray
    gain: float
    pair: Statistics


@dataclass(frozen=True)
class Problem:
    """The sample's weights are scaled so that a typical row weighs at least one."""

    sample: Sample
    family: Family
    max_iter: int
    #: the splits found so far, as most components of one K recur in the next
    halves: list[Halves] = field(default_factory=list)
    large: bool = False  #: whether there are so many rows that steps had better be quick than exact

    def expect(self, mixture: Mixture) -> EStep:
        """The E-step."""
        return expect(self.sample, truncated(mixture, rough=True) if self.large else mixture)

    def stepper(self) -> Callable[[Mixture], EStep]:
        """The E-step for one run of EM, whose mixtures differ little from each to the next."""
        return _Stepper(self) if self.large else self.expect

    def evaluate(self, mixture: Mixture) -> Estimate:
        """The mixture as it is."""
        return Estimate(mixture, self.expect(mixture))

    def improve(self, start: Estimate, max_iter: int = 60, to_beat: float = -math.inf) -> Estimate:
        """Run EM for as long as it can matter to a comparison between optima."""
        tolerance = self.tolerance(len(start.mixture))
        return squarem(start, self.stepper(), self.family, tolerance, min(max_iter, self.max_iter), to_beat)

    def tolerance(self, k: int) -> float:
        """A small share of the noise in a log-likelihood with this many parameters."""
        copies = max(1.0, self.sample.total_weight / len(self.sample))
        size = self.family.n_parameters(k)
        return 0.02 * max(math.sqrt(size), size / (min(k, MANY) if self.large else k)) * math.sqrt(copies)

    def best(self, estimates: Sequence[Estimate], objective: Callable[[Estimate], float]) -> Estimate:
        """The first of the best."""
        return estimates[self.first_best([objective(estimate) for estimate in estimates])]

    def first_best(self, scores: Sequence[float]) -> int:
        """Rounding must not pick between one optimum's orders of components."""
        return int((np.array(scores) >= max(scores) - 1e-4 * self.tolerance(1)).argmax())

    def objective(self, estimate: Estimate) -> float:
        """The log-likelihood, less what collapsed components add to it.

        A prior is left out, as it would favour components without rows, which can sit at its mode.
        """
        counts = estimate.statistics.counts
        return estimate.log_likelihood - self.family.spurious_likelihood(estimate.mixture, counts)

    def validate(self, foreign: Estimate) -> float:
        """The objective that a fit of another sample is sure to have here after one step."""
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
    """The E-step on a sample."""
    return reduce(EStep.merge, sample.by_slice(_summarize, mixture))


def _summarize(sample: Sample, mixture: Mixture) -> EStep:
    return mixture.summarize(sample.values, sample.weights)


def is_costly(n_rows: int, n_parameters: int) -> bool:
    """Whether one E-step is worth several tasks."""
    return n_rows * n_parameters >= 2 * _WORTH_A_SLICE


def spread(rows: Rows, sample: Sample, n_parameters: int) -> Sample:
    """The sample, with its E-steps on all workers if they are costly."""
    if not is_costly(len(sample), n_parameters):
        return sample
    return Spread.over(rows, sample, min(len(sample), len(sample) * n_parameters / _WORTH_A_SLICE))
