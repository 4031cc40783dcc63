"""Mixtures that were fitted without some redundant columns, extended to all columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.estimation.covariances import Dense, Diagonal
from daskcluster.estimation.factors import FactorAnalysers
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.mixed import Mixed
from daskcluster.estimation.mixture import NONE, Mixture
from daskcluster.estimation.statistics import EStep
from daskcluster.kernels.matrix_kernel import CONDITION
from daskcluster.kernels.moments import Moments, diagonals
from daskcluster.model.redundancy import Redundancy


@dataclass(frozen=True)
class Extended(Mixture):
    """A mixture whose parameters cover all columns, but whose density is that of the free ones alone."""

    redundancy: Redundancy = field(kw_only=True)

    @staticmethod
    def of(core: Mixture, redundancy: Redundancy) -> "Extended":
        """Return the mixture of all columns, from that of the free ones."""
        noise = core.noise
        if noise is not None:
            middle, widths = noise.bounds.mean(axis=0, keepdims=True), np.diff(noise.bounds, axis=0)
            widths = redundancy.spaced(widths)[0]
            widths[redundancy.derived] = np.abs(redundancy.slopes) @ widths[redundancy.sources]
            widths[redundancy.derived] += np.sqrt(12 * redundancy.slack)
            bounds = redundancy.widen(middle) + np.outer([-0.5, 0.5], widths)
            bounds[:, redundancy.free(len(widths))] = noise.bounds
            noise = replace(noise, bounds=bounds)
        return Extended(core.weights, extend(redundancy, core.components), noise, redundancy=redundancy)

    @cached_property
    def core(self) -> Mixture:
        """Return the mixture of the free columns."""
        n_coded = len(self.components.categories.sizes) if isinstance(self.components, Mixed) else 0
        return super().marginal(self.redundancy.free(self.components.means.shape[1] + n_coded))

    def densely(self) -> "Extended":
        """Return the same mixture with whole covariance matrices."""
        return replace(self, components=extend(self.redundancy, self.core.components, dense=True))

    def needs_matrices(self, columns: np.ndarray) -> bool:
        """Return whether the `marginal` of these columns has a derived one without its sources."""
        return bool((np.isin(self.redundancy.derived, columns) & ~self._stay_derived(columns)).any())

    def marginal(self, columns: np.ndarray) -> Mixture:
        """A derived column that loses a source becomes an ordinary one."""
        plain, kept = super().marginal(columns), self.redundancy.take(self._stay_derived(columns))
        if not len(kept.derived):
            return plain
        places = np.zeros(columns.max() + 1, np.intp)
        places[columns] = np.arange(len(columns))
        kept = replace(kept, derived=places[kept.derived], sources=places[kept.sources])
        return Extended(
            plain.weights, plain.components, plain.noise, redundancy=kept.take(np.argsort(kept.derived))
        )

    def summarize(self, block: np.ndarray, weights: np.ndarray | None, densities: np.ndarray = NONE) -> EStep:
        return self.core.summarize(self.redundancy.narrow(block), weights, densities)

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.core.classify(self.redundancy.narrow(block))

    def posteriors(self, block: np.ndarray) -> np.ndarray:
        return self.core.posteriors(self.redundancy.narrow(block))

    def complete(self, block: np.ndarray) -> np.ndarray:
        filled = self.redundancy.widen(self.core.complete(self.redundancy.narrow(block)))
        return np.where(np.isnan(block), filled, block)

    def draw(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows, sources = self.core.draw(n, generator)
        return self.redundancy.widen(rows), sources

    def _stay_derived(self, columns: np.ndarray) -> np.ndarray:
        """Return (m,) whether each derived column is among these, with its sources and some free number."""
        redundancy = self.redundancy
        whole = ~redundancy.slopes[:, ~np.isin(redundancy.sources, columns)].any(axis=1)
        anchored = np.isin(redundancy.free(self.components.means.shape[1]), columns).any()
        return np.isin(redundancy.derived, columns) & whole & anchored


def extend(redundancy: Redundancy, components: Any, dense: bool = False) -> Any:
    """Return components of the free columns as those of all, in their own form unless `dense`.

    Only a matrix can hold how a derived column varies with its sources. Other forms get its variance.
    """
    if isinstance(components, Mixed):
        return replace(components, numbers=extend(redundancy, components.numbers, dense))
    means, form = redundancy.widen(components.means), components.covariances
    # Beside wide sources, the slack must still show in floating point, and be the same in all components.
    reach = np.sqrt(redundancy.spaced(components.variances)[:, redundancy.sources]) @ np.abs(
        redundancy.slopes.T
    )
    slack = np.maximum(redundancy.slack, CONDITION * reach.max(axis=0) ** 2)
    if dense or isinstance(form, Dense):
        values = components.covariance_matrices(np.arange(components.means.shape[1]))
        values = _mapped(redundancy, _mapped(redundancy, values).swapaxes(1, 2))
        values = (values + values.swapaxes(1, 2)) / 2
        values[:, redundancy.derived, redundancy.derived] += slack
        return Gaussians(means, Dense.of(values), components.degrees)
    values = redundancy.spaced(form.values)
    values[:, redundancy.derived] = values[:, redundancy.sources] @ (redundancy.slopes**2).T + slack
    if isinstance(components, FactorAnalysers):
        components = replace(components, loadings=_mapped(redundancy, components.loadings))
    return replace(components, means=means, covariances=Diagonal.of(values))


def extend_moments(redundancy: Redundancy, moments: Moments) -> Moments:
    """Return the moments of the free columns as those of all, with only the diagonal of the scatter."""
    scatter = redundancy.spaced(diagonals(moments.scatter))
    scatter[:, redundancy.derived] = scatter[:, redundancy.sources] @ (redundancy.slopes**2).T
    if moments.scatter.ndim == 3:
        scatter = diagonals(_mapped(redundancy, _mapped(redundancy, moments.scatter).swapaxes(1, 2)))
    return Moments(moments.counts, redundancy.widen(moments.means), scatter)


def _mapped(redundancy: Redundancy, vectors: np.ndarray) -> np.ndarray:
    """Extend (K, free columns, r) directions to all columns."""
    vectors = redundancy.spaced(vectors)
    vectors[:, redundancy.derived] = redundancy.slopes @ vectors[:, redundancy.sources]
    return vectors
