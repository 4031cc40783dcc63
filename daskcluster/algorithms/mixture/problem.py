"""A sample to fit mixtures to, and how fits of it are compared."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from daskcluster.algorithms.mixture.em import Estimate, climb
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.mixture import Mixture, Statistics


@dataclass(frozen=True)
class Problem:
    """The sample's weights are scaled so that a typical row weighs at least one."""

    sample: Sample
    maximize: Maximizer
    max_iter: int

    def expect(self, mixture: Mixture) -> Statistics:
        """The E-step."""
        return mixture.summarize(self.sample.values, self.sample.weights)

    def evaluate(self, mixture: Mixture) -> Estimate:
        """The mixture as it is."""
        return Estimate(mixture, self.expect(mixture))

    def improve(self, start: Estimate, max_iter: int = 60, rival: float = -math.inf) -> Estimate:
        """Run EM for as long as it can matter to a comparison between optima."""
        tolerance = self.tolerance(len(start.mixture))
        return climb(start, self.expect, self.maximize, tolerance, min(max_iter, self.max_iter), rival)

    def tolerance(self, k: int) -> float:
        """A small share of the noise in a log-likelihood with this many parameters."""
        copies = max(1.0, self.sample.total_weight / len(self.sample))
        size = self.maximize.n_parameters(k)
        return 0.02 * max(math.sqrt(size), size / k) * math.sqrt(copies)

    def best(self, estimates: Sequence[Estimate], merit: Callable[[Estimate], float]) -> Estimate:
        """The first of the best. Rounding must not pick between one optimum's orders of components."""
        merits = np.array([merit(estimate) for estimate in estimates])
        return estimates[int((merits >= merits.max() - 1e-4 * self.tolerance(1)).argmax())]

    def merit(self, estimate: Estimate) -> float:
        """The log-likelihood, less what collapsed components add to it."""
        counts = estimate.statistics.moments.counts
        return estimate.log_likelihood - self.maximize.artefact(estimate.mixture, counts)

    def appraise(self, foreign: Estimate) -> float:
        """The merit that a fit of another sample is sure to have here after one step."""
        estimate = self.evaluate(foreign.mixture)
        moments = estimate.statistics.moments
        with contextlib.suppress(np.linalg.LinAlgError):
            stepped = self.maximize(moments)
            gain = stepped.expectation(moments) - foreign.mixture.expectation(moments)
            return estimate.log_likelihood + gain - self.maximize.artefact(stepped, moments.counts)
        return self.merit(estimate)
