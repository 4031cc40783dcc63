"""Factor analysers: components with Σ = W Wᵀ + Ψ, for W of a low rank and a diagonal Ψ.

A row is μ + W z plus independent errors, and z is standard normal (Ghahramani and Hinton, 1996). Woodbury's
identity gives its density and its expected z without a d×d matrix. Beside each column's moments, the
statistics hold the latent sums of z ("scores"), of z zᵀ ("products") and of x zᵀ ("loadings").
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from daskcluster.estimation import tails
from daskcluster.estimation.components import (
    bisections,
    distinct_cuts,
    principal_scores,
    subspace_cut,
)
from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.gaussian import NO_LINES, Gaussians
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels.factor_kernel import project
from daskcluster.kernels.mixture_kernel import LOG_FLOOR
from daskcluster.kernels.moments import Moments, diagonals, share

# About this many values are held at a time in any one array.
_SLICE_VALUES = 2**21
# A row that weighs this little in a component, beside the one that weighs most, is left out of its
# statistics.
_NEGLIGIBLE = 1e-13
# Gaps are multiplied as a sparse matrix from this many cells on, if they are at most this share of them.
_LEAST_SPARSE, _MOST_SPARSE = 2**15, 0.1


class _Fit(NamedTuple):
    """The fit of n rows to each of K components, in the factors of `FactorAnalysers._basis`."""

    distances: np.ndarray  #: (K, n) squared Mahalanobis distances
    log_densities: np.ndarray  #: (K, n)
    scores: np.ndarray  #: (K, rank, n) the factors' expected values
    gaps: np.ndarray | None  #: (n, d)
    #: (K, n, rank, rank) roots of the scores' covariances, which without gaps are the identity
    roots: np.ndarray | None


@dataclass(frozen=True)
class FactorAnalysers(Gaussians):
    """K factor analysers, whose `covariances` are the diagonal Ψ."""

    loadings: np.ndarray = field(kw_only=True)  #: (K, d, rank)

    @property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self.covariances.values + np.einsum("kji,kji->kj", self.loadings, self.loadings)

    def expectation(self, statistics: Statistics) -> np.ndarray:
        """Treat the rows' scatter as having the low rank of their statistics, so that z may differ."""
        (common, unique), moments = regress(statistics), statistics.moments
        shifts = (moments.means - self.means) * np.sqrt(moments.counts)[:, None]
        spans, precisions = np.concatenate([common, shifts[:, :, None]], axis=2), self.covariances.precisions
        directions = self._basis[1] * precisions[:, :, None]
        traces = (precisions * (unique + (spans**2).sum(axis=2)) - unique * (directions**2).sum(axis=2)).sum(
            axis=1
        )
        traces -= ((directions.swapaxes(1, 2) @ spans) ** 2).sum(axis=(1, 2))
        return self._expectation(statistics, traces, self._log_roots)

    def e_step(
        self,
        log_weights: np.ndarray,
        block: np.ndarray,
        weights: np.ndarray | None,
        densities: np.ndarray,
        others: tuple[np.ndarray, np.ndarray] = (NO_LINES, NO_LINES),
    ) -> EStep:
        def step(rows: slice) -> EStep:
            fit, posteriors, own = self._posteriors(log_weights, block[rows], others[0][rows])
            copies = np.ones(len(own)) if weights is None else weights[rows]
            if len(densities):
                densities[rows] = own
            if others[1].size:
                others[1][rows] = 0
                others[1][rows, : len(log_weights)] = (posteriors * copies).T
            statistics = self._summarize(block[rows], fit, posteriors * copies)
            return EStep(statistics, float(copies @ own), float(copies @ entr(posteriors).sum(axis=0)))

        return reduce(EStep.merge, map(step, self._slices(block)))

    def evaluate(
        self,
        log_weights: np.ndarray,
        block: np.ndarray,
        posteriors: np.ndarray,
        offsets: np.ndarray = NO_LINES,
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, densities = np.empty(len(block), np.int64), np.empty(len(block))
        for rows in self._slices(block):
            _, shares, densities[rows] = self._posteriors(log_weights, block[rows], offsets[rows])
            labels[rows] = shares.argmax(axis=0)
            if posteriors.size:
                posteriors[rows] = shares.T
        return labels, densities

    def complete(
        self, log_weights: np.ndarray, block: np.ndarray, offsets: np.ndarray = NO_LINES
    ) -> np.ndarray:
        expected = np.empty(block.shape)
        for rows in self._slices(block):
            fit, shares, _ = self._posteriors(log_weights, block[rows], offsets[rows])
            expected[rows] = shares.T @ self.means + np.tensordot(
                fit.scores * shares[:, None], self._basis[1], ((0, 1), (0, 2))
            )
        return np.where(np.isnan(block), expected, block)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "means": self.means,
            "loadings": self.loadings,
            "unique_variances": self.covariances.values,
        } | self._tails()

    def take(self, components: np.ndarray | slice) -> "FactorAnalysers":
        part = super().take(components)
        return FactorAnalysers(part.means, part.covariances, part.degrees, loadings=self.loadings[components])

    def marginal(self, columns: np.ndarray) -> Self:
        return replace(super().marginal(columns), loadings=self.loadings[:, columns])

    def implied(self, counts: np.ndarray) -> Statistics:
        sizes, rank = counts[:, None, None], self.loadings.shape[2]
        return Statistics.of(
            Moments(counts, self.means, self.variances * counts[:, None]),
            scores=np.zeros((len(counts), rank)),
            products=sizes * np.eye(rank),
            loadings=sizes * self.loadings,
            **tails.implied(self.degrees, counts, self.means.shape[1]),
        )

    def transplant(self, weights: np.ndarray, statistics: Statistics) -> Statistics:
        """Subspaces have no average, so the groups get the heaviest component's."""
        usual = self.take(np.full(len(statistics.counts), weights.argmax()))
        return replace(
            replace(usual, means=statistics.moments.means).implied(statistics.counts), sums=statistics.sums
        )

    def covariance_matrices(self, columns: np.ndarray) -> np.ndarray:
        loadings = self.loadings[:, columns]
        return self.covariances.matrices(columns) + loadings @ loadings.swapaxes(1, 2)

    def whiten(self, block: np.ndarray, k: int) -> np.ndarray:
        scaled, (axes, lengths) = super().whiten(block, k), self._axes(k)
        return scaled - scaled @ axes * (1 - 1 / lengths) @ axes.T

    def separations(self) -> np.ndarray:
        """Components with one centre may still lie in different subspaces."""
        units = self.loadings / np.sqrt(self.variances.mean(axis=0))[:, None]
        flat = np.linalg.qr(units)[0].swapaxes(1, 2)
        overlaps = np.array([((flat @ own.T) ** 2).sum(axis=(1, 2)) for own in flat])
        return self._fit(self.means).distances + 8 * (flat.shape[1] - overlaps)

    def splits(self, block: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """One component spends its factors on the gap between two clusters, or on the subspace of one."""
        scaled, white = super().whiten(block, 0), self.whiten(block, 0)
        scores = white @ self._axes(0)[0]
        leading = principal_scores(scaled, weights)[:, -2 * scores.shape[1] :]
        cuts = bisections(white, scores, scores[:, 0], self._tempered(white, weights))
        return distinct_cuts([*cuts, subspace_cut(leading, weights)])

    def _offsets(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        return (
            super()._offsets(k, n, generator)
            + generator.standard_normal((n, self.loadings.shape[2])) @ self.loadings[k].T
        )

    def _axes(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the factors' directions, longest first, and the deviations along them, in units of √Ψ."""
        axes, lengths, _ = np.linalg.svd(
            self.loadings[k] * self.covariances.factors[k, :, None], full_matrices=False
        )
        return axes, np.sqrt(1 + lengths**2)

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the factors whose covariance, given a complete row, is the identity.

        It is the map U from those to z, their loadings W U, and Ψ⁻¹ W U as `project` takes it.
        """
        (k, d, rank), scaled = self.loadings.shape, self.loadings * self.covariances.precisions[:, :, None]
        turn, directions = (
            Dense.of(np.eye(rank) + self.loadings.swapaxes(1, 2) @ scaled).factors,
            np.zeros((k, d, rank + -rank % 4)),
        )
        directions[:, :, :rank] = scaled @ turn
        return turn, self.loadings @ turn, directions

    @property
    def _log_roots(self) -> np.ndarray:
        return np.log(diagonals(self._basis[0])).sum(axis=1) - self.covariances.log_determinants / 2

    def _slices(self, block: np.ndarray) -> list[slice]:
        k, d, rank = self.loadings.shape
        step = max(64, _SLICE_VALUES // max(d, k * rank * (rank if np.isnan(block.sum()) else 2)))
        return [slice(start, start + step) for start in range(0, len(block), step)]

    def _fit(self, block: np.ndarray) -> _Fit:
        (k, d, rank), precisions = self.loadings.shape, self.covariances.precisions
        squares, pulls = project(
            block, np.ascontiguousarray(self.means), self._basis[2], np.ascontiguousarray(precisions)
        )
        scores = pulls = pulls[:, :rank]
        log_roots, n_values, gaps, roots = self._log_roots[:, None], np.full(1, d), None, None
        if np.isnan(block.sum()):
            # Each missing column takes its share out of the factors' precision.
            gaps = np.isnan(block)
            cells, scaled = _as_matrix(gaps), self._basis[1].swapaxes(0, 1) * precisions.T[:, :, None] ** 0.5
            kept = cells @ (scaled[:, :, :, None] * -scaled[:, :, None]).reshape(d, -1)
            kept.reshape(-1, rank * rank)[:, :: rank + 1] += 1
            roots = Dense.of(kept.reshape(-1, rank, rank)).factors.reshape(-1, k, rank, rank).swapaxes(0, 1)
            turned = np.ascontiguousarray(pulls.transpose(2, 0, 1)).swapaxes(0, 1)
            scores = np.einsum("knab,knb->kan", roots, np.einsum("knab,kna->knb", roots, turned))
            log_roots = (
                log_roots
                + np.log(roots.diagonal(axis1=2, axis2=3)).sum(axis=2)
                - (cells @ np.log(precisions.T)).T / 2
            )
            n_values = d - cells.sum(axis=1)
        distances, degrees = (
            np.maximum(squares - np.einsum("kan,kan->kn", pulls, scores), 0),
            self.degrees[:, None],
        )
        falls = (degrees + n_values) * np.log1p(distances / degrees) if len(degrees) else distances
        return _Fit(
            distances, log_roots + tails.log_normalisers(degrees, n_values) - falls / 2, scores, gaps, roots
        )

    def _posteriors(
        self, log_weights: np.ndarray, block: np.ndarray, offsets: np.ndarray
    ) -> tuple[_Fit, np.ndarray, np.ndarray]:
        """Return the rows' fit, their (K, n) responsibilities and their log-densities."""
        fit = self._fit(block)
        joint = (
            fit.log_densities + log_weights[:, None] + (offsets.T[: len(log_weights)] if offsets.size else 0)
        )
        peaks = joint.max(axis=0)
        shares = np.exp(np.maximum(joint - peaks, LOG_FLOOR))
        return fit, shares / shares.sum(axis=0), peaks + np.log(shares.sum(axis=0))

    def _summarize(self, block: np.ndarray, fit: _Fit, shares: np.ndarray) -> Statistics:
        d, weights, latent = self.means.shape[1], shares, {}
        if len(self.degrees):
            n_gaps, degrees = (
                np.zeros(len(block), int) if fit.gaps is None else fit.gaps.sum(axis=1),
                self.degrees[:, None],
            )
            weights = shares * (degrees + d - n_gaps) / (degrees + fit.distances)
            totals = np.array([shares, weights, shares * np.log1p(fit.distances / degrees)]).sum(axis=2)
            latent = tails.summarize(
                self.degrees, totals, d, np.array([np.bincount(n_gaps, s, d + 1) for s in shares]).T
            )
        least = _NEGLIGIBLE * np.maximum(shares.max(axis=1), _NEGLIGIBLE * shares.max())
        parts = [
            self._summarize_one(k, block, fit, shares[k], weights[k], least[k]) for k in range(len(shares))
        ]
        means, scatter, scores, products, loadings = map(np.array, zip(*parts, strict=True))
        turn = self._basis[0].swapaxes(1, 2)
        latent |= {
            "scores": (scores[:, None] @ turn)[:, 0],
            "products": self._basis[0] @ products @ turn,
            "loadings": loadings @ turn,
        }
        return Statistics.of(Moments(weights.sum(axis=1), means, scatter), **latent)

    def _summarize_one(
        self, k: int, block: np.ndarray, fit: _Fit, shares: np.ndarray, weights: np.ndarray, least: float
    ) -> tuple:
        """Sum component `k`'s rows by `weights`, and their conditional covariances by `shares`."""
        rows = (
            np.flatnonzero(shares > least) if shares.max() > least else shares.argmax(axis=0, keepdims=True)
        )
        shares, weights, scores, loadings = (
            shares[rows],
            weights[rows],
            fit.scores[k][:, rows].T,
            self._basis[1][k],
        )
        offsets, rank, count = block[rows].astype(np.float64, copy=False), scores.shape[1], weights.sum()
        doubt, cross, scatter = shares.sum() * np.eye(rank), 0.0, 0.0
        if fit.gaps is not None and fit.roots is not None:
            gaps, roots = fit.gaps[rows], fit.roots[k, rows]
            doubts = roots @ roots.swapaxes(1, 2) * shares[:, None, None]
            offsets = np.where(gaps, self.means[k] + scores @ loadings.T, offsets)
            cross = np.einsum(
                "jab,jb->ja", (gaps.T @ doubts.reshape(len(rows), -1)).reshape(-1, rank, rank), loadings
            )
            doubt, scatter = (
                doubts.sum(axis=0),
                (cross * loadings).sum(axis=1) + shares @ gaps * self.covariances.values[k],
            )
        # Summing about one of the rows leaves a constant with no spread at all.
        origin, weighted = offsets[weights.argmax()].copy(), scores * weights[:, None]
        offsets -= origin
        shift, total = share(weights @ offsets, count), weighted.sum(axis=0)
        cross = cross + offsets.T @ weighted + np.outer(origin, total)
        scatter = scatter + weights @ np.square(offsets, out=offsets) - count * shift**2
        return origin + shift, scatter, total, doubt + scores.T @ weighted, cross


def regress(statistics: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """Split the scatter into the factors' F Fᵀ and a diagonal rest. Return F (K, d, rank) and the rest.

    z may have any mean and covariance here, which is PX-EM (Liu, Rubin and Wu, 1998). Plain EM would take
    thousands of steps over the length of a strong factor.
    """
    moments, scores = statistics.moments, statistics.latent["scores"]
    cross = statistics.latent["loadings"] - moments.means[:, :, None] * scores[:, None]
    centred = (
        statistics.latent["products"] - scores[:, :, None] * share(scores, moments.counts[:, None])[:, None]
    )
    spreads, axes = np.linalg.eigh(centred)
    if spreads.min() < 0:
        raise np.linalg.LinAlgError("the factors' scatter is not positive definite")
    common = cross @ (axes * np.maximum(spreads, 1e-300)[:, None] ** -0.5 @ axes.swapaxes(1, 2))
    return common, moments.scatter - np.einsum("kji,kji->kj", common, common)


def _as_matrix(gaps: np.ndarray) -> np.ndarray | csr_array:
    """Return the flags as ones and zeros to multiply with, in a sparse matrix where that is faster."""
    (n, d), places = gaps.shape, np.flatnonzero(gaps)
    if gaps.size < _LEAST_SPARSE or len(places) > _MOST_SPARSE * gaps.size:
        return gaps.astype(np.float64)
    return csr_array(
        (np.ones(len(places)), places % d, np.searchsorted(places, np.arange(n + 1) * d)), (n, d)
    )
