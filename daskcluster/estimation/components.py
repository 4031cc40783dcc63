"""The interface of a mixture's components, and the cuts by which one component is split in two.

A new type needs `log_densities`, `expectation`, `means` and `variances`. The rest has defaults that suit a
frozen dataclass of (K, d) arrays whose sufficient statistics are each column's mean and variance.
"""

from abc import ABC, abstractmethod
from dataclasses import fields, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import entr, logsumexp

from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels.moments import Moments

# About this many responsibilities are held at a time.
_SLICE_VALUES = 2**17
# Wider rows are projected on about this many principal axes, so that the cost is linear in their columns.
_MOST_AXES = 32
_POWER_STEPS = 2


class Components(ABC):
    """K distributions over the rows of a block."""

    means: np.ndarray  #: (K, d)
    variances: np.ndarray  #: (K, d)

    @abstractmethod
    def log_densities(self, block: np.ndarray) -> np.ndarray:
        """Return the (K, n) log-density of each row of `block` (n, d) under each component."""

    @abstractmethod
    def expectation(self, statistics: Statistics) -> np.ndarray:
        """Return the (K,) expected log-density of the rows behind `statistics`, up to a constant."""

    def summarize(self, block: np.ndarray, responsibilities: np.ndarray) -> Statistics:
        """Return the statistics of rows with these weighted responsibilities (K, n)."""
        offsets = block - block[0].astype(np.float64)
        sums = responsibilities.sum(axis=1), responsibilities @ offsets, responsibilities @ offsets**2
        return Statistics.of(Moments.about(block[:1], *sums))

    def e_step(
        self, log_weights: np.ndarray, block: np.ndarray, weights: np.ndarray | None, densities: np.ndarray
    ) -> EStep:
        """Return the E-step under these weights. `densities`, unless empty, gets the log-densities."""
        steps = []
        for rows in slices(block, len(log_weights)):
            posteriors = np.empty((len(block[rows]), len(log_weights)))
            own = self.evaluate(log_weights, block[rows], posteriors)[1]
            copies = np.ones(len(own)) if weights is None else weights[rows]
            statistics = self.summarize(block[rows], posteriors.T * copies)
            steps.append(EStep(statistics, float(copies @ own), float(copies @ entr(posteriors).sum(axis=1))))
            if len(densities):
                densities[rows] = own
        return reduce(EStep.merge, steps)

    def evaluate(
        self, log_weights: np.ndarray, block: np.ndarray, posteriors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's likeliest component and log-density, and fill any `posteriors` (n, K)."""
        labels, densities = np.empty(len(block), np.int64), np.empty(len(block))
        for rows in slices(block, len(log_weights)):
            joint = log_weights[:, None] + self.log_densities(block[rows])
            labels[rows], densities[rows] = joint.argmax(axis=0), logsumexp(joint, axis=0)
            if posteriors.size:
                posteriors[rows] = np.exp(joint - densities[rows]).T
        return labels, densities

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form, which `Family.restore` reads. Components are on each first axis."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def take(self, components: np.ndarray | slice) -> Self:
        return replace(self, **{name: array[components] for name, array in self.arrays().items()})  # type: ignore[type-var]

    def marginal(self, columns: np.ndarray) -> Self:
        """Return the components' distributions over some of the columns."""
        return replace(self, **{name: array[:, columns] for name, array in self.arrays().items()})  # type: ignore[type-var]

    def implied(self, counts: np.ndarray) -> Statistics:
        """Return the statistics of `counts` (K,) rows that follow the components exactly."""
        return Statistics.of(Moments(counts, self.means, self.variances * counts[:, None]))

    def transplant(self, weights: np.ndarray, statistics: Statistics) -> Statistics:
        """Give groups of too few rows for a shape of their own the components' average shape."""
        counts, usual = statistics.counts, self.implied(weights / weights.sum()).moments.scatter.sum(axis=0)
        moments = Moments(counts, statistics.moments.means, np.multiply.outer(counts, usual))
        return replace(statistics, moments=moments)

    def covariance_matrices(self, columns: np.ndarray) -> np.ndarray:
        """Return the (K, m, m) covariances of a few columns."""
        return self.variances[:, columns, None] * np.eye(len(columns))

    def describe(self) -> dict[str, Any]:
        """Return the columns that these components add to components.parquet."""
        return {"centre": self.means.tolist(), "variance": self.variances.tolist()}

    def draw(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        """Draw `n` random rows from component `k`."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw rows")

    def complete(self, log_weights: np.ndarray, block: np.ndarray) -> np.ndarray:
        """Return the rows with each gap replaced by its expectation under the mixture."""
        raise NotImplementedError(f"{type(self).__name__} cannot fill gaps")

    def whiten(self, block: np.ndarray, k: int) -> np.ndarray:
        """Return the rows in finite coordinates in which component `k` has mean zero and unit variances."""
        return (block - self.means[k]) / np.sqrt(self.variances[k])

    def separations(self) -> np.ndarray:
        """Return the (K, K) squared distances between means, whitened by the first of each pair."""
        return np.array([(self.whiten(self.means, k) ** 2).sum(axis=1) for k in range(len(self.means))])

    def splits(self, block: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Return masks that cut the first component's rows in two, in ways that their shape suggests."""
        white = self.whiten(block, 0)
        scores = principal_scores(white, weights)
        return bisections(white, scores, scores[:, -1], weights)


def slices(block: np.ndarray, k: int) -> list[slice]:
    """Return runs of rows that are short enough to hold `k` responsibilities for each row."""
    step = max(512, _SLICE_VALUES // max(k, 8))
    return [slice(start, start + step) for start in range(0, len(block), step)]


def principal_axes(rows: np.ndarray, weights: np.ndarray, least: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading principal axes (d, m) of centred rows, longest last, and the scatter on each.

    Wide rows are sketched (Halko et al., 2011), with room for the `least` number of axes that is wanted.
    """
    scaled, size = rows * np.sqrt(weights)[:, None], max(_MOST_AXES, 2 * least)
    if rows.shape[1] <= size:
        spreads, axes = np.linalg.eigh(scaled.T @ scaled)
        return axes, np.maximum(spreads, 0)
    sketch = np.random.default_rng(0).standard_normal((min(size, len(rows)), rows.shape[1]))
    for _ in range(_POWER_STEPS):
        sketch = np.linalg.qr(scaled @ sketch.T)[0].T @ scaled
    spreads, turns = np.linalg.eigh(sketch @ sketch.T)
    kept = spreads >= 1e-12 * spreads[-1]
    return sketch.T @ turns[:, kept] / np.sqrt(np.maximum(spreads[kept], 1e-300)), spreads[kept]


def principal_scores(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Project centred rows (n, d) on their leading principal axes, the longest last."""
    return rows @ principal_axes(rows, weights)[0]


def subspace_cut(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a mask that parts rows of two subspaces, by the first axis of their squared directions."""
    white = scores / np.sqrt(np.maximum(weights @ scores**2, 1e-300))
    units = white / np.maximum(np.linalg.norm(white, axis=1, keepdims=True), 1e-300)
    left, right = np.triu_indices(scores.shape[1])
    squares = units[:, left] * units[:, right] * np.where(left == right, 1, np.sqrt(2))
    return principal_scores(squares - np.average(squares, 0, weights), weights)[:, -1] > 0


def bisections(white: np.ndarray, scores: np.ndarray, longest: np.ndarray, weights: np.ndarray) -> list:
    """Return masks that cut whitened rows, given their `scores` on a few axes and on the `longest`."""
    radii = np.einsum("ij,ij->i", white, white)
    stress = weights * radii
    # Two even lumps lower the kurtosis along their axis, and a small distant one raises it and skews.
    flattest, skew = np.linalg.eigh((scores * stress[:, None]).T @ scores)[1][:, 0], stress @ white
    cuts = [
        scores @ flattest > 0,
        white @ skew > 0.8 * np.linalg.norm(skew),
        radii > np.average(radii, weights=weights),
        longest > 0,
    ]
    return distinct_cuts(cuts)


def distinct_cuts(cuts: list[np.ndarray]) -> list[np.ndarray]:
    """Drop repeated cuts. An axis has no sign, so the first row decides which side is which."""
    return list({side.tobytes(): side for side in (cut ^ cut[0] for cut in cuts)}.values())
