"""Columns that are constant or follow from others, and mixtures that are fitted without them.

In such a direction every row lies at the centre of every component. That would make tails look heavy, hide
noise, and charge the criteria for parameters that nothing estimates.
"""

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


@dataclass(frozen=True)
class Redundancy:
    """Each derived column is a constant plus a weighted sum of some free columns, its sources."""

    derived: np.ndarray  #: (m,) places among the numeric columns
    sources: np.ndarray  #: (s,) their sources' places
    slopes: np.ndarray  #: (m, s)
    intercepts: np.ndarray  #: (m,)
    slack: np.ndarray  #: (m,) the nominal variance about that sum, which keeps covariances invertible

    @staticmethod
    def restore(stored: dict[str, Any]) -> "Redundancy":
        """Return the redundancy with these fields, which may be lists."""
        derived, sources = (np.array(stored[name], np.intp) for name in ("derived", "sources"))
        slopes = np.array(stored["slopes"], float).reshape(len(derived), len(sources))
        return Redundancy(derived, sources, slopes, np.array(stored["intercepts"]), np.array(stored["slack"]))

    def take(self, relations: np.ndarray) -> "Redundancy":
        """Return the redundancy of some of the derived columns."""
        used = self.slopes[relations].any(axis=0)
        own = self.slopes[relations][:, used], self.intercepts[relations], self.slack[relations]
        return Redundancy(self.derived[relations], self.sources[used], *own)

    def free(self, width: int) -> np.ndarray:
        """Return the places of the other columns, among `width` of them."""
        return np.delete(np.arange(width), self.derived)

    def implied(self, block: np.ndarray) -> np.ndarray:
        """Return the (n, m) values that the rows' sources give the derived columns; NaN where one lacks."""
        gaps = np.isnan(sources := block[:, self.sources])
        values = self.intercepts + np.where(gaps, 0, sources) @ self.slopes.T
        return np.where(gaps @ (self.slopes.T != 0), np.nan, values) if gaps.any() else values

    def narrow(self, block: np.ndarray) -> np.ndarray:
        """Return the free columns. A gap that a derived column settles is filled, so that nothing is lost."""
        if np.isnan(block[:, self.sources]).any():
            block = block.copy()
            for j in np.flatnonzero(self.slopes.any(axis=1)):
                places, slopes = self.sources[self.slopes[j] != 0], self.slopes[j, self.slopes[j] != 0]
                gaps = np.isnan(block[:, places])
                rows, lacking = np.nonzero(gaps & (gaps.sum(axis=1, keepdims=True) == 1))
                others = self.intercepts[j] + np.nan_to_num(block[np.ix_(rows, places)]) @ slopes
                block[rows, places[lacking]] = (block[rows, self.derived[j]] - others) / slopes[lacking]
        return np.delete(block, self.derived, axis=1)

    def widen(self, rows: np.ndarray) -> np.ndarray:
        """Return rows of the free columns with the derived ones put back."""
        block = self.spaced(rows)
        block[:, self.derived] = self.implied(block)
        return block

    def spaced(self, values: np.ndarray) -> np.ndarray:
        """Return an array with the free columns on its second axis, and zeros for the derived ones."""
        return np.insert(values, self.derived - np.arange(len(self.derived)), 0, axis=1).astype(np.float64)

    def extend(self, components: Any, dense: bool = False) -> Any:
        """Return components of the free columns as those of all, in their own form unless `dense`.

        Only a matrix can hold how a derived column varies with its sources. Other forms get its variance.
        """
        if isinstance(components, Mixed):
            return replace(components, numbers=self.extend(components.numbers, dense))
        means, form = self.widen(components.means), components.covariances
        # Beside wide sources, the slack must still show in floating point, and be the same in all components.
        reach = np.sqrt(self.spaced(components.variances)[:, self.sources]) @ np.abs(self.slopes.T)
        slack = np.maximum(self.slack, CONDITION * reach.max(axis=0) ** 2)
        if dense or isinstance(form, Dense):
            values = components.covariance_matrices(np.arange(components.means.shape[1]))
            values = self._mapped(self._mapped(values).swapaxes(1, 2))
            values = (values + values.swapaxes(1, 2)) / 2
            values[:, self.derived, self.derived] += slack
            return Gaussians(means, Dense.of(values), components.degrees)
        values = self.spaced(form.values)
        values[:, self.derived] = values[:, self.sources] @ (self.slopes**2).T + slack
        if isinstance(components, FactorAnalysers):
            components = replace(components, loadings=self._mapped(components.loadings))
        return replace(components, means=means, covariances=Diagonal.of(values))

    def extend_moments(self, moments: Moments) -> Moments:
        """Return the moments of the free columns as those of all, with only the diagonal of the scatter."""
        scatter = self.spaced(diagonals(moments.scatter))
        scatter[:, self.derived] = scatter[:, self.sources] @ (self.slopes**2).T
        if moments.scatter.ndim == 3:
            scatter = diagonals(self._mapped(self._mapped(moments.scatter).swapaxes(1, 2)))
        return Moments(moments.counts, self.widen(moments.means), scatter)

    def _mapped(self, vectors: np.ndarray) -> np.ndarray:
        """Extend (K, free columns, r) directions to all columns."""
        vectors = self.spaced(vectors)
        vectors[:, self.derived] = self.slopes @ vectors[:, self.sources]
        return vectors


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
        return Extended(core.weights, redundancy.extend(core.components), noise, redundancy=redundancy)

    @cached_property
    def core(self) -> Mixture:
        """Return the mixture of the free columns."""
        n_coded = len(self.components.categories.sizes) if isinstance(self.components, Mixed) else 0
        return super().marginal(self.redundancy.free(self.components.means.shape[1] + n_coded))

    def densely(self) -> "Extended":
        """Return the same mixture with whole covariance matrices."""
        return replace(self, components=self.redundancy.extend(self.core.components, dense=True))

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
