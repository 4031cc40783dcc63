"""A mixture is a weighted sum of components, and may have uniform noise (Banfield and Raftery, 1993)."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr, expit

from daskcluster.estimation.components import Components, slices
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.model.mixtures import LOG_FLOOR

# The share of the rows with which noise starts.
_NOISE_START = 0.1
NONE = np.empty(0)
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class Noise:
    """A uniform component. Its density holds outside its bounds too, so that remote rows are noise."""

    weight: float
    bounds: np.ndarray  #: (2, d) the lowest and highest value of each numeric column
    sizes: tuple[int, ...]  #: the number of levels of each categorical column, which are equally likely

    @staticmethod
    def around(values: np.ndarray, steps: np.ndarray, sizes: tuple[int, ...]) -> "Noise":
        """Return starting noise over the range of the numeric `values`, which are rounded to `steps`."""
        low, high = (np.nan_to_num(extreme.reduce(values, axis=0)) for extreme in (np.fmin, np.fmax))
        return Noise(_NOISE_START, np.array([low - steps / 2, high + steps / 2]), sizes)

    @property
    def log_weight(self) -> float:
        """Return the logarithm of the weight, which stays finite even without rows."""
        return float(np.log(max(self.weight, 1e-300)))

    def log_densities(self, block: np.ndarray) -> np.ndarray:
        """Return each row's log-density (n,) over the values that it has."""
        log_widths = np.log(np.concatenate([self.bounds[1] - self.bounds[0], self.sizes]))
        gaps = np.isnan(block)
        return (gaps @ log_widths if gaps.any() else np.zeros(len(block))) - log_widths.sum()

    def marginal(self, columns: np.ndarray) -> "Noise":
        """Return the noise in some of the columns, of which the numeric ones must come first."""
        d = self.bounds.shape[1]
        sizes = tuple(self.sizes[j - d] for j in columns[columns >= d])
        return replace(self, bounds=self.bounds[:, columns[columns < d]], sizes=sizes)

    def draw(self, n: int, generator: np.random.Generator) -> np.ndarray:
        numbers = generator.uniform(self.bounds[0], self.bounds[1], (n, self.bounds.shape[1]))
        return np.column_stack([numbers, *(generator.integers(size, size=n) for size in self.sizes)])


@dataclass(frozen=True)
class Mixture:
    """K components, and the share of the rows that each gives."""

    weights: np.ndarray  #: (K,) summing to one together with the noise's weight
    components: Components
    noise: Noise | None = None
    log_prior: float = 0.0  #: the components' log-density under their family's prior, if it has one

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def log_weights(self) -> np.ndarray:
        """Return the (K,) logarithms of the weights, which stay finite even without rows."""
        return np.log(np.maximum(self.weights, _TINY))

    def take(self, components: np.ndarray | slice) -> "Mixture":
        """Return some of the components, without renormalising their weights or the noise's."""
        return replace(self, weights=self.weights[components], components=self.components.take(components))

    def marginal(self, columns: np.ndarray) -> "Mixture":
        """Return the mixture's distribution over some of the columns."""
        return Mixture(
            self.weights, self.components.marginal(columns), self.noise and self.noise.marginal(columns)
        )

    def implied(self, total: float) -> Statistics:
        """Return the statistics of `total` rows that follow the mixture exactly."""
        statistics = self.components.implied(self.weights * total)
        return replace(statistics, noise=self.noise.weight * total) if self.noise else statistics

    def expectation(self, statistics: Statistics) -> float:
        """Return EM's Q, the expected complete log-likelihood of the rows behind `statistics`."""
        noise = statistics.noise * self.noise.log_weight if self.noise else 0.0
        return float(
            statistics.counts @ self.log_weights + self.components.expectation(statistics).sum() + noise
        )

    def summarize(self, block: np.ndarray, weights: np.ndarray | None, densities: np.ndarray = NONE) -> EStep:
        """Return the E-step on `block` (n, d). `densities` (n,), if given, gets the log-densities."""
        if self.noise is None:
            return self.components.e_step(self.log_weights, block, weights, densities)
        # The components' own E-step takes what the noise leaves of each row.
        _, whole, noisy, clean = self._evaluate(block, np.empty((len(block), 0)))
        weights = np.ones(len(block)) if weights is None else weights
        step = self.components.e_step(self.log_weights, block, weights * np.maximum(clean, 1e-50), NONE)
        if len(densities):
            densities[:] = whole
        return EStep(
            replace(step.statistics, noise=max(float(weights @ noisy), 1e-200)),
            float(weights @ whole),
            step.entropy + float(weights @ (entr(noisy) + entr(clean))),
        )

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's likeliest component (n,), which is −1 for noise, and its log-density (n,)."""
        if self.noise is None:
            return self.components.evaluate(self.log_weights, block, np.empty((len(block), 0)))
        labels, densities = np.empty(len(block), np.int64), np.empty(len(block))
        for rows in slices(block, len(self)):
            shares = np.empty((len(block[rows]), len(self)))
            own, densities[rows], noisy, clean = self._evaluate(block[rows], shares)
            labels[rows] = np.where(noisy > clean * shares.max(axis=1), -1, own)
        return labels, densities

    def log_density(self, block: np.ndarray) -> np.ndarray:
        return self.classify(block)[1]

    def posteriors(self, block: np.ndarray) -> np.ndarray:
        """Return the (n, K) responsibilities, with those of any noise in a last column."""
        posteriors = np.empty((len(block), len(self)))
        if self.noise is None:
            self.components.evaluate(self.log_weights, block, posteriors)
        else:
            noisy, clean = self._evaluate(block, posteriors)[2:]
            posteriors = np.column_stack([posteriors * clean[:, None], noisy])
        posteriors[posteriors < 2 * math.exp(LOG_FLOOR)] = 0.0
        return posteriors

    def complete(self, block: np.ndarray) -> np.ndarray:
        """Return the rows with their conditional means and most probable levels in their gaps."""
        completed = self.components.complete(self.log_weights, block)
        if self.noise is not None:
            middle, noisy = (
                self.noise.bounds.mean(axis=0),
                self._evaluate(block, np.empty((len(block), 0)))[2],
            )
            numbers = completed[:, : len(middle)]
            numbers += np.isnan(block[:, : len(middle)]) * noisy[:, None] * (middle - numbers)
        return completed

    def draw(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `n` random rows in order of component, with any noise last, and each one's component."""
        weights = np.append(self.weights, [self.noise.weight] if self.noise else [])
        counts, sources = generator.multinomial(n, weights / weights.sum()), np.r_[: len(self), -1]
        rows = [self.components.draw(k, counts[k], generator) for k in range(len(self))]
        rows += [self.noise.draw(counts[-1], generator)] if self.noise else []
        return np.concatenate(rows), np.repeat(sources[: len(counts)], counts)

    def _evaluate(self, block: np.ndarray, posteriors: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return labels among the components, log-densities, and the shares of the noise and the rest."""
        assert self.noise is not None
        labels, own = self.components.evaluate(self.log_weights, block, posteriors)
        background = self.noise.log_weight + self.noise.log_densities(block)
        odds = background - own
        return (
            labels,
            np.maximum(own, background) + np.log1p(np.exp(-np.abs(odds))),
            expit(odds),
            expit(-odds),
        )
