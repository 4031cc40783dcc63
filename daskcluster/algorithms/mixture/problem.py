"""A sample to fit mixtures to, and how fits of it are compared."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from daskcluster.algorithms.mixture.em import Estimate, assured_gain, squarem
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.spreading import Spread
from daskcluster.models.family import Family
from daskcluster.models.mixture import Mixture
from daskcluster.models.statistics import EStep, Statistics
from daskcluster.models.truncated import truncated

#: More components than this are many.
MANY = 32
# Rows × parameters of an E-step that takes about 10 ms, which is several times the cost of a task.
_WORTH_A_SLICE = 1.2e8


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

    def evaluate(self, mixture: Mixture) -> Estimate:
        """The mixture as it is."""
        return Estimate(mixture, self.expect(mixture))

    def improve(self, start: Estimate, max_iter: int = 60, to_beat: float = -math.inf) -> Estimate:
        """Run EM for as long as it can matter to a comparison between optima."""
        tolerance = self.tolerance(len(start.mixture))
        return squarem(start, self.expect, self.family, tolerance, min(max_iter, self.max_iter), to_beat)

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
