"""Components that are a Gaussian over the numeric columns times latent classes over the categorical ones.

Within a component, each categorical column is an independent multinomial. There may be no numeric column.
The Gaussians use the statistics' moments, and the classes use their sums.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
from scipy.special import xlogy

from daskcluster.estimation.components import Components, distinct_cuts, principal_scores, slices
from daskcluster.estimation.family import Calibration, Carryover, Family
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.gaussian_family import GaussianFamily
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels import gap_kernel
from daskcluster.kernels.gap_kernel import by_component, line_length
from daskcluster.kernels.moments import share

#: The rows that the Dirichlet prior adds to every level of every component, so that none is impossible.
PRIOR = 1e-4
# Starts and splits look at a column's commonest levels only, so that their cost does not grow with the rest.
_MOST_INDICATORS = 24
# A start's groups get this share of rows with the levels of all rows, as EM cannot move a row to a component
# in which its level is nearly impossible.
_BLEND = 0.05


@dataclass(frozen=True)
class Categories:
    """K components' probabilities of all levels, column after column. Rows are codes, and NaN is a gap."""

    probabilities: np.ndarray  #: (K, sum(sizes))
    sizes: tuple[int, ...]  #: the number of levels of each column

    @staticmethod
    def estimate(counts: np.ndarray, sizes: tuple[int, ...]) -> "Categories":
        """Return the posterior mode of the probabilities, from (K, sum(sizes)) counts."""
        return Categories(normalised(np.maximum(counts, 0) + PRIOR, sizes), sizes)

    @cached_property
    def by_column(self) -> list[np.ndarray]:
        """Split the probabilities into a (K, L) table for each column."""
        return np.split(self.probabilities, np.cumsum(self.sizes)[:-1], axis=1)

    def log_densities(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's log-density under each component, as (n, `line_length(K)`)."""
        sums = np.empty((len(codes), line_length(len(self.probabilities))))
        gap_kernel.look_up(codes, _starts(self.sizes), self._table, sums)
        return sums

    def indicators(self, codes: np.ndarray, k: int) -> np.ndarray:
        """Return (n, m) indicators of the common levels, less component `k`'s probabilities of them.

        A column's indicators have a total variance of one, as a standardised number has. A gap gives zeros.
        """
        parts = []
        for cells, probabilities in zip(codes.T, self.by_column, strict=True):
            p = probabilities[k]
            common = np.argsort(-p.round(9), kind="stable")[:_MOST_INDICATORS]
            offsets = np.where(np.isnan(cells)[:, None], 0.0, (cells[:, None] == common) - p[common])
            # A column that barely varies would otherwise make outliers of the rows that differ.
            parts.append(offsets / np.sqrt(max(p[common] @ (1 - p[common]), 0.25)))
        return np.hstack(parts)

    def separations(self) -> np.ndarray:
        """Return (K, K) Hellinger distances, on the scale of Mahalanobis distances for close components."""
        roots = np.sqrt(self.probabilities)
        return 8 * (len(self.sizes) - roots @ roots.T)

    def draw(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        """Draw `n` random rows from component `k`."""
        return np.column_stack([generator.choice(p.shape[1], n, p=p[k]) for p in self.by_column])

    @cached_property
    def _table(self) -> np.ndarray:
        return by_component(np.column_stack([np.log(self.probabilities), np.zeros(len(self.probabilities))]))


def count_levels(codes: np.ndarray, shares: np.ndarray, sizes: tuple[int, ...], k: int) -> np.ndarray:
    """Return (k, sum(sizes)) counts of levels, from weighted responsibilities (n, `line_length(k)`)."""
    table = np.zeros((sum(sizes) + 1, shares.shape[1]))
    gap_kernel.add_up(codes, _starts(sizes), shares, table)
    return table[:-1, :k].T


def count_by_label(
    codes: np.ndarray, weights: np.ndarray, labels: np.ndarray, sizes: tuple[int, ...], k: int
) -> np.ndarray:
    """Return the (k, sum(sizes)) counts of levels, from each row's label."""
    shares = np.zeros((len(codes), line_length(k)))
    shares[np.arange(len(codes)), labels] = weights
    return count_levels(codes, shares, sizes, k)


def normalised(counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Divide each count by the total of its column's levels."""
    return share(counts, np.add.reduceat(counts, _starts(sizes), axis=1).repeat(sizes, axis=1))


def log_likelihoods(counts: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Return the (K,) log-likelihood of the counts under their own shares."""
    return xlogy(counts, normalised(counts, sizes)).sum(axis=1)


@cache
def _starts(sizes: tuple[int, ...]) -> np.ndarray:
    return np.cumsum((0, *sizes[:-1]))


@dataclass(frozen=True)
class Mixed(Components):
    """Gaussians times latent classes. `means` and `variances` are those of the numeric columns."""

    numbers: Gaussians
    categories: Categories

    @property
    def means(self) -> np.ndarray:  # type: ignore[override]
        return self.numbers.means

    @property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self.numbers.variances

    def log_densities(self, block: np.ndarray) -> np.ndarray:
        numbers, codes = self._apart(block)
        return self.numbers.log_densities(numbers) + self.categories.log_densities(codes).T[: len(self.means)]

    def expectation(self, statistics: Statistics) -> np.ndarray:
        return self.numbers.expectation(statistics) + (
            statistics.sums * np.log(self.categories.probabilities)
        ).sum(axis=1)

    def e_step(
        self, log_weights: np.ndarray, block: np.ndarray, weights: np.ndarray | None, densities: np.ndarray
    ) -> EStep:
        steps = []
        for rows in slices(block, len(log_weights)):
            numbers, codes = self._apart(block[rows])
            offsets = self.categories.log_densities(codes)
            shares, own = np.empty(offsets.shape), None if weights is None else weights[rows]
            step = self.numbers.e_step(log_weights, numbers, own, densities[rows], (offsets, shares))
            sums = count_levels(codes, shares, self.categories.sizes, len(log_weights))
            steps.append(step.amended(sums=sums))
        return reduce(EStep.merge, steps)

    def evaluate(
        self, log_weights: np.ndarray, block: np.ndarray, posteriors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, densities = np.empty(len(block), np.int64), np.empty(len(block))
        for rows in slices(block, len(log_weights)):
            numbers, codes = self._apart(block[rows])
            offsets = self.categories.log_densities(codes)
            labels[rows], densities[rows] = self.numbers.evaluate(
                log_weights, numbers, posteriors[rows], offsets
            )
        return labels, densities

    def complete(self, log_weights: np.ndarray, block: np.ndarray) -> np.ndarray:
        """A missing level becomes the most probable one."""
        completed, d = block.astype(np.float64), self.means.shape[1]
        for rows in slices(block, max(len(log_weights), *self.categories.sizes)):
            (numbers, codes), posteriors = (
                self._apart(block[rows]),
                np.empty((len(block[rows]), len(log_weights))),
            )
            self.evaluate(log_weights, block[rows], posteriors)
            completed[rows, :d] = self.numbers.complete(
                log_weights, numbers, self.categories.log_densities(codes)
            )
            likeliest = np.column_stack([(posteriors @ p).argmax(axis=1) for p in self.categories.by_column])
            completed[rows, d:] = np.where(np.isnan(codes), likeliest, codes)
        return completed

    def arrays(self) -> dict[str, np.ndarray]:
        return self.numbers.arrays() | {"category_probabilities": self.categories.probabilities}

    def take(self, components: np.ndarray | slice) -> "Mixed":
        categories = replace(self.categories, probabilities=self.categories.probabilities[components])
        return Mixed(self.numbers.take(components), categories)

    def marginal(self, columns: np.ndarray) -> Any:
        """The numeric columns must come first."""
        d = self.means.shape[1]
        numbers, chosen = (
            self.numbers.marginal(columns[columns < d]),
            [self.categories.by_column[j - d] for j in columns[columns >= d]],
        )
        return (
            Mixed(numbers, Categories(np.hstack(chosen), tuple(p.shape[1] for p in chosen)))
            if chosen
            else numbers
        )

    def implied(self, counts: np.ndarray) -> Statistics:
        return replace(self.numbers.implied(counts), sums=counts[:, None] * self.categories.probabilities)

    def transplant(self, weights: np.ndarray, statistics: Statistics) -> Statistics:
        """The groups' own levels count half, and the components' average the other half."""
        usual = np.outer(statistics.counts, np.average(self.categories.probabilities, 0, weights))
        return replace(self.numbers.transplant(weights, statistics), sums=(statistics.sums + usual) / 2)

    def covariance_matrices(self, columns: np.ndarray) -> np.ndarray:
        return self.numbers.covariance_matrices(columns)

    def describe(self) -> dict[str, Any]:
        return self.numbers.describe() | {"shares": self.categories.probabilities.tolist()}

    def draw(self, k: int, n: int, generator: np.random.Generator) -> np.ndarray:
        return np.hstack([self.numbers.draw(k, n, generator), self.categories.draw(k, n, generator)])

    def whiten(self, block: np.ndarray, k: int) -> np.ndarray:
        numbers, codes = self._apart(block)
        return np.hstack([self.numbers.whiten(numbers, k), self.categories.indicators(codes, k)])

    def separations(self) -> np.ndarray:
        return self.numbers.separations() + self.categories.separations()

    def splits(self, block: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Levels that go together, with each other or with numbers, show on the first principal axes."""
        numbers, scores = self._apart(block)[0], principal_scores(self.whiten(block, 0), weights)
        own = self.numbers.splits(numbers, weights) if numbers.size else []
        return distinct_cuts([*own, *(scores[:, -2:] > 0).T])

    def _apart(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return block[:, : self.means.shape[1]], block[:, self.means.shape[1] :]


@dataclass(frozen=True)
class MixedFamily(Family):
    """A Gaussian family, with latent classes of `sizes` levels beside it."""

    numbers: GaussianFamily
    sizes: tuple[int, ...]

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return self.numbers.linear

    def estimate(self, statistics: Statistics) -> Mixed:
        return Mixed(self.numbers.estimate(statistics), Categories.estimate(statistics.sums, self.sizes))

    def update(self, statistics: Statistics, near: Mixed | None) -> Mixed:
        numbers = self.numbers.update(statistics, near.numbers if near else None)
        return Mixed(numbers, Categories.estimate(statistics.sums, self.sizes))

    def log_prior(self, components: Mixed) -> float:
        return self.numbers.log_prior(components.numbers)

    def n_component_parameters(self, k: int) -> int:
        return self.numbers.n_component_parameters(k) + k * (sum(self.sizes) - len(self.sizes))

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Mixed:
        return Mixed(self.numbers.restore(arrays), Categories(arrays["category_probabilities"], self.sizes))

    def calibrated(self, data: Calibration) -> "MixedFamily":
        return replace(self, numbers=self.numbers.calibrated(data))

    def embed(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        d = len(self.numbers.unit)
        counts = count_by_label(values[:, d:], weights, np.zeros(len(values), np.intp), self.sizes, 1)
        indicators = Categories.estimate(counts, self.sizes).indicators(values[:, d:], 0)
        points, scale = self.numbers.embed(values[:, :d], weights)
        return np.hstack([points, indicators]), np.r_[scale, np.ones(indicators.shape[1])]

    def group(self, values: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> Statistics:
        d = len(self.numbers.unit)
        numbers = self.numbers.group(values[:, :d], weights, labels, k)
        sums = count_by_label(values[:, d:], weights, labels, self.sizes, k)
        overall = np.outer(numbers.counts, sums.sum(axis=0) / weights.sum())
        return replace(numbers, sums=(1 - _BLEND) * sums + _BLEND * overall)

    def translate(self, statistics: Statistics) -> Statistics | None:
        return self.numbers.translate(statistics)

    def merged(self, statistics: Statistics, pairs: np.ndarray) -> Statistics:
        return replace(self.numbers.merged(statistics, pairs), sums=statistics.sums[pairs].sum(axis=0))

    def merge_losses(self, mixture: Mixture, statistics: Statistics, pairs: np.ndarray) -> np.ndarray:
        apart = log_likelihoods(statistics.sums, self.sizes)[pairs].sum(axis=0)
        merged = log_likelihoods(statistics.sums[pairs].sum(axis=0), self.sizes)
        return self.numbers.merge_losses(_numeric(mixture), statistics, pairs) + apart - merged

    def inherit(self, mixture: Mixture, carried: Carryover) -> Statistics:
        """A level that is new starts equally rare in every component, so it moves no row."""
        assert isinstance(mixture.components, Mixed)
        # The refit may have fewer numeric columns than this family, as it leaves out those that are constant.
        d, first, earlier = (
            len(carried.constants),
            len(self.numbers.unit),
            mixture.components.categories.by_column,
        )
        numbers = self.numbers.inherit(_numeric(mixture), replace(carried, columns=carried.columns[:d]))
        columns = [
            np.where(
                np.isnan(codes),
                1e-3 / len(codes),
                earlier[j - first][:, np.nan_to_num(codes).astype(np.intp)],
            )
            for j, codes in zip(carried.columns[d:], carried.codes, strict=True)
        ]
        probabilities = normalised(np.hstack(columns), tuple(map(len, carried.codes)))
        return replace(numbers, sums=mixture.weights[:, None] * probabilities).times(carried.total_weight)

    def starved(self, counts: np.ndarray) -> np.ndarray:
        return self.numbers.starved(counts)

    def collapsed(self, mixture: Mixture, statistics: Statistics) -> np.ndarray:
        return self.numbers.collapsed(_numeric(mixture), statistics)

    def flat_columns(self, components: Components) -> np.ndarray:
        return self.numbers.flat_columns(components)

    def spurious_likelihood(self, mixture: Mixture, counts: np.ndarray, across_k: bool = False) -> float:
        """A component also gets no credit for sitting on one value of a column, such as its zeros.

        Levels gain a few nats a row at most, so that one value would outweigh all of them.
        """
        variances, flat = mixture.components.variances, self.flat_columns(mixture.components)
        usual = share(counts @ (variances * ~flat), counts @ ~flat)
        spikes = counts @ (flat * np.log(np.maximum(usual / variances, 1))).sum(axis=1) / 2
        return max(float(spikes), self.numbers.spurious_likelihood(_numeric(mixture), counts, across_k))


def _numeric(mixture: Mixture) -> Mixture:
    assert isinstance(mixture.components, Mixed)
    return Mixture(mixture.weights, mixture.components.numbers, mixture.noise)
