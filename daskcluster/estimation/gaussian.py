"""Gaussian and Student-t components, whose E-step is one fused kernel."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskcluster.estimation import tails
from daskcluster.estimation.components import Components, bisections
from daskcluster.estimation.covariances import Covariances
from daskcluster.estimation.mixture import NONE
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels import gap_kernel, mixture_kernel
from daskcluster.kernels.moments import Moments, as_lines, diagonals, outer, per_group

NO_LINES, NO_LABELS = np.empty((0, 0)), np.empty(0, np.int64)
# components.parquet spells out a covariance that is held in less than a matrix up to this many columns.
_MOST_SPELT_OUT = 64


@dataclass(frozen=True)
class Gaussians(Components):
    """K Gaussians in d columns. Tied and spherical covariances are held repeated, and NaN is a gap.

    With `degrees` of freedom they are Student's t, which is a Gaussian whose scale varies from row to row.
    The covariances are then its scale matrices.
    """

    means: np.ndarray
    covariances: Covariances
    degrees: np.ndarray = field(default_factory=lambda: NONE)

    @property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return diagonals(self.covariances.values)

    def log_densities(self, block: np.ndarray) -> np.ndarray:
        alone = (self.take(slice(k, k + 1)) for k in range(len(self.means)))
        return np.array([item.evaluate(np.zeros(1), block, NO_LINES)[1] for item in alone])

    def expectation(self, statistics: Statistics) -> np.ndarray:
        moments, factors = statistics.moments, self.covariances.factors
        shifts = per_group(moments.counts, factors) * outer(moments.means - self.means, factors)
        traces = self.covariances.whiten(moments.scatter + shifts, slice(None)) * factors
        return self._expectation(statistics, traces.sum(axis=tuple(range(1, traces.ndim))), self._packed[0])

    def e_step(
        self,
        log_weights: np.ndarray,
        block: np.ndarray,
        weights: np.ndarray | None,
        densities: np.ndarray,
        others: tuple[np.ndarray, np.ndarray] = (NO_LINES, NO_LINES),
    ) -> EStep:
        """For mixed rows, `others` has the levels' log-densities and room for weighted responsibilities.

        Both are (n, `gap_kernel.line_length(K)`).
        """
        rows = (block, NONE if weights is None else weights, *self._model(log_weights, len(block)))
        step, sharp = self._e_step_about(self._packed[1], rows, densities, others)
        if sharp:
            return step
        centres = self._packed[1].copy()
        centres[:, : block.shape[1]] = step.statistics.moments.means
        return self._e_step_about(centres, rows, NONE, others)[0]

    def evaluate(
        self,
        log_weights: np.ndarray,
        block: np.ndarray,
        posteriors: np.ndarray,
        offsets: np.ndarray = NO_LINES,
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, densities = np.empty(len(block), np.int64), np.empty(len(block))
        rows = (block, NONE, *self._model(log_weights, len(block)))
        if offsets.size or not mixture_kernel.evaluate(*rows, densities, labels, posteriors):
            shares = np.empty((len(block) * bool(posteriors.size), gap_kernel.line_length(len(log_weights))))
            self._condition(rows, offsets, (densities, labels, shares, NO_LINES))
            if posteriors.size:
                posteriors[:] = shares[:, : len(log_weights)]
        return labels, densities

    def complete(
        self, log_weights: np.ndarray, block: np.ndarray, offsets: np.ndarray = NO_LINES
    ) -> np.ndarray:
        expected, rows = np.zeros(block.shape), (block, NONE, *self._model(log_weights, len(block)))
        self._condition(rows, offsets, (NONE, NO_LABELS, NO_LINES, expected))
        return np.where(np.isnan(block), expected, block)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"means": self.means, "covariances": self.covariances.values} | self._tails()

    def take(self, components: np.ndarray | slice) -> "Gaussians":
        degrees = self.degrees[components] if len(self.degrees) else NONE
        return Gaussians(self.means[components], self.covariances.take(components), degrees)

    def marginal(self, columns: np.ndarray) -> Self:
        form = self.covariances
        return replace(
            self, means=self.means[:, columns], covariances=form.of(form.select(form.values, columns))
        )

    def implied(self, counts: np.ndarray) -> Statistics:
        moments = Moments(counts, self.means, (self.covariances.values.T * counts).T)
        return Statistics.of(moments, **tails.implied(self.degrees, counts, self.means.shape[1]))

    def covariance_matrices(self, columns: np.ndarray) -> np.ndarray:
        return self.covariances.matrices(columns)

    def describe(self) -> dict[str, Any]:
        d = self.means.shape[1]
        affordable = d * d <= max(_MOST_SPELT_OUT**2, self.covariances.values[0].size)
        matrices = {"covariance": self.covariance_matrices(np.arange(d)).tolist()} if affordable else {}
        return super().describe() | matrices | self._tails()

    def whiten(self, block: np.ndarray, k: int) -> np.ndarray:
        if np.isnan(block).any():
            block = self.take(slice(k, k + 1)).complete(np.zeros(1), block)
        return self.covariances.whiten(block - self.means[k], k)

    def splits(self, block: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        white = self.whiten(block, 0)
        return bisections(white, *self.covariances.split_axes(white, weights), self._tempered(white, weights))

    def draw(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        return self.means[k] + self._offsets(k, n, generator) * tails.stretches(self.degrees, k, n, generator)

    def _offsets(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        return self.covariances.colour(generator.standard_normal((n, self.means.shape[1])), k)

    def _tails(self) -> dict[str, np.ndarray]:
        return {"degrees_of_freedom": self.degrees} if len(self.degrees) else {}

    def _tempered(self, white: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return weights under which the first component's heavy tails do not lead the fourth moments."""
        if not len(self.degrees):
            return weights
        return weights / (self.degrees[0] + np.einsum("ij,ij->i", white, white)) ** 2

    def _expectation(self, statistics: Statistics, traces: np.ndarray, log_roots: np.ndarray) -> np.ndarray:
        log_peaks = log_roots + tails.log_normalisers(NONE, self.means.shape[1])
        return (
            statistics.counts * log_peaks - 0.5 * traces + tails.expectation(self.degrees, statistics.latent)
        )

    def _e_step_about(
        self, centres: np.ndarray, rows: tuple, densities: np.ndarray, others: tuple
    ) -> tuple[EStep, bool]:
        """Return the E-step with sums taken about `centres`, and whether those were near enough."""
        (k, d), values = self.means.shape, self.covariances.values
        totals, scatter = np.zeros((3 if len(self.degrees) else 1, k)), np.zeros(values.shape)
        sums, scores, by_gaps = (
            (centres, np.zeros(centres.shape), np.zeros(self._packed[2].shape)),
            (np.nan, 0.0),
            None,
        )
        if not others[0].size:
            scores = mixture_kernel.accumulate(*rows, totals, sums, densities)
        if not math.isfinite(scores[0]):
            totals[:], sums[1][:], sums[2][:] = 0, 0, 0
            hidden = np.zeros(self._by_entry[1].shape), np.zeros(self._by_entry[2].shape)
            outputs = (densities, NO_LABELS, others[1], NO_LINES)
            scores = gap_kernel.run(*rows, self._by_entry, others[0], totals, sums, hidden, outputs)
            scatter[:], by_gaps = hidden[0].T[:k].reshape(values.shape), hidden[1][:, :k]
        moments = Moments(totals[min(mixture_kernel.WEIGHTED, len(totals) - 1)], np.empty((k, d)), scatter)
        sharp = mixture_kernel.centre(
            centres, moments.counts, *sums[1:], as_lines(values), moments.means, as_lines(scatter)
        )
        return EStep(
            Statistics.of(moments, **tails.summarize(self.degrees, totals, d, by_gaps)), *scores
        ), sharp

    def _condition(self, rows: tuple, offsets: np.ndarray, outputs: tuple) -> None:
        no_sums = (NO_LINES, NO_LINES, np.empty((0, 0, 0)))
        gap_kernel.run(*rows, self._by_entry, offsets, NO_LINES, no_sums, (NO_LINES, NO_LINES), outputs)

    def _model(self, log_weights: np.ndarray, n_rows: int) -> tuple[tuple, np.ndarray]:
        model = self.kernel_model(log_weights)
        return model, mixture_kernel.scratch(model, n_rows)

    def kernel_model(self, log_weights: np.ndarray) -> tuple[np.ndarray, ...]:
        log_roots, means, factors = self._packed
        log_scales = log_weights + log_roots + tails.log_normalisers(self.degrees, self.means.shape[1])
        return log_scales, means, factors, self.degrees

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each component's −½ ln |Σ|, and its means and factors in the kernel's layout."""
        (k, d), factors = self.means.shape, as_lines(self.covariances.factors)
        height, width = (d + -d % 4,) * 2 if factors.shape[1] > 1 else (1, d + d % 2)
        packed = np.zeros(k), np.zeros((k, width)), np.zeros((k, height, width))
        mixture_kernel.pack(self.means, factors, *packed)
        return packed

    @cached_property
    def _by_entry(self) -> tuple[np.ndarray, ...]:
        k, d = self.means.shape
        normalisers = np.zeros(k) + tails.log_normalisers(self.degrees, np.arange(d, -1, -1)[:, None])
        arrays = self.means, self.covariances.precisions, (normalisers - normalisers[0]).T
        return tuple(map(gap_kernel.by_component, arrays))
