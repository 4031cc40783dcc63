"""Mergeable statistics: those that an E-step gives the M-step, and the tallies of labelled rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.kernels.matrix_kernel import leap
from daskcluster.kernels.moments import Moments, as_lines, share


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of K components: centred moments of numbers, and plain sums of the rest."""

    moments: Moments
    sums: np.ndarray  #: (K, m) sums of quantities that are never negative, such as the indicators of levels
    #: (K, ...) sums over a component's own latent variables. "counts" is there if the moments weigh rows
    #: otherwise.
    latent: dict[str, np.ndarray] = field(default_factory=dict)
    noise: float = 0.0  #: the summed responsibilities of a mixture's noise

    @staticmethod
    def of(moments: Moments, **latent: np.ndarray) -> "Statistics":
        """Return the statistics of components that need no `sums`."""
        return Statistics(moments, np.empty((len(moments.counts), 0)), latent)

    @staticmethod
    def join(parts: Sequence["Statistics"]) -> "Statistics":
        """Put the components of all `parts` side by side."""
        return Statistics(
            Moments.join([part.moments for part in parts]),
            np.concatenate([part.sums for part in parts]),
            {name: np.concatenate([part.latent[name] for part in parts]) for name in parts[0].latent},
            sum(part.noise for part in parts),
        )

    @property
    def counts(self) -> np.ndarray:
        """Return each component's summed responsibilities (K,)."""
        return self.latent.get("counts", self.moments.counts)

    @property
    def total(self) -> float:
        """Return the weight of all rows, including the noise's."""
        return float(self.counts.sum()) + self.noise

    def merge(self, other: "Statistics") -> "Statistics":
        """Return the statistics of the same components over both sets of rows."""
        latent = {name: sums + other.latent[name] for name, sums in self.latent.items()}
        return Statistics(
            self.moments.merge(other.moments), self.sums + other.sums, latent, self.noise + other.noise
        )

    def times(self, factors: float | np.ndarray) -> "Statistics":
        """Multiply every row's weight by one factor, or by a factor for each component."""
        noise = self.noise if isinstance(factors, np.ndarray) else self.noise * factors
        return self._with(self.moments.times(factors), lambda sums: (sums.T * factors).T, noise)

    def take(self, components: np.ndarray | list[int], noise: bool = False) -> "Statistics":
        """Return the statistics of some of the components, with or without the `noise`."""
        return self._with(self.moments.take(components), lambda sums: sums[components], self.noise * noise)

    def without(self, *components: int) -> "Statistics":
        """Return the statistics of the other components and of the noise."""
        return self.take([k for k in range(len(self.sums)) if k not in components], noise=True)

    def _with(
        self, moments: Moments, change: Callable[[np.ndarray], np.ndarray], noise: float
    ) -> "Statistics":
        return Statistics(
            moments, change(self.sums), {name: change(a) for name, a in self.latent.items()}, noise
        )


@dataclass(frozen=True)
class EStep:
    """A mixture's statistics over some rows, and how well it explains them."""

    statistics: Statistics
    log_likelihood: float
    entropy: float  #: the summed entropy of the rows' responsibilities
    rough: bool = False  #: whether the densities were worked out in float32

    def merge(self, other: "EStep") -> "EStep":
        return EStep(
            self.statistics.merge(other.statistics),
            self.log_likelihood + other.log_likelihood,
            self.entropy + other.entropy,
            self.rough or other.rough,
        )

    def amended(self, **statistics: object) -> "EStep":
        """Return the E-step with some fields of its statistics replaced."""
        return replace(self, statistics=replace(self.statistics, **statistics))  # type: ignore[arg-type]


def extrapolate(path: Sequence[Statistics], variances: np.ndarray, reach: float) -> tuple[Statistics, float]:
    """Follow the parabola through three successive statistics for a stride of at most `reach` EM steps.

    This is the step of SQUAREM. `variances` (K, d) are those of the last fit.
    """
    # A surrogate's statistics take rows away, which can leave less than none of a rare level.
    last, seen, sizes = path[-1], np.maximum(path[-1].sums, 0), [0.0, 0.0]
    if seen.size:
        a, b, c = (item.sums for item in path)
        sizes = [float((part**2 / (1 + seen)).sum()) for part in (b - a, c - 2 * b + a)]
    moments = Moments(*(np.empty(array.shape) for array in (last.counts, variances, last.moments.scatter)))
    stride = leap(variances, tuple(_lines(item.moments) for item in path), *sizes, reach, *_lines(moments))
    if stride == 1:
        return last, 1.0

    def point(a: Any, b: Any, c: Any) -> Any:
        return a + 2 * stride * (b - a) + stride**2 * (c - 2 * b + a)

    latent = {name: point(*(item.latent[name] for item in path)) for name in last.latent}
    if "counts" in latent and latent["counts"].min() <= 0:
        return last, 1.0
    sums = np.maximum(point(*(item.sums for item in path)), seen / 4) if seen.size else seen
    return Statistics(
        moments, sums, latent, max(point(*(item.noise for item in path)), last.noise / 4)
    ), stride


def _lines(moments: Moments) -> tuple[np.ndarray, ...]:
    return (
        np.ascontiguousarray(moments.counts),
        np.ascontiguousarray(moments.means),
        as_lines(moments.scatter),
    )


def level_tables(
    block: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, k: int, n_levels: Sequence[int]
) -> tuple[np.ndarray, ...]:
    """Return the (K, L) weight of each label and level, for each of the block's last, coded columns."""
    tables = []
    for column, n in enumerate(n_levels, block.shape[1] - len(n_levels)):
        # Gaps are counted as one more level, which is then cut off.
        cells = labels * (n + 1) + np.nan_to_num(block[:, column], nan=n).astype(np.intp)
        tables.append(np.bincount(cells, weights, k * (n + 1)).reshape(k, -1)[:, :n].astype(np.float64))
    return tuple(tables)


@dataclass(frozen=True)
class Tally:
    """The size, moments and counts of levels of K clusters, over the values that their rows have."""

    sizes: np.ndarray  #: (K,) summed weights
    observed: Moments  #: the moments of the numeric columns, with (K, d) counts
    levels: tuple[np.ndarray, ...]  #: (K, L) for each categorical column

    @staticmethod
    def of(
        block: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, k: int, n_levels: Sequence[int]
    ) -> "Tally":
        """Tally encoded rows by their labels."""
        numbers = block[:, : block.shape[1] - len(n_levels)]
        moments = Moments.by_label(numbers, weights, labels, k)
        if np.isnan(moments.means).any():
            observed = Moments.observed(numbers, weights, labels, k)
        else:
            observed = replace(moments, counts=moments.counts[:, None] * np.ones(moments.means.shape))
        return Tally(moments.counts, observed, level_tables(block, weights, labels, k, n_levels))

    def merge(self, other: "Tally") -> "Tally":
        levels = tuple(map(np.add, self.levels, other.levels))
        return Tally(self.sizes + other.sizes, self.observed.merge(other.observed), levels)

    @property
    def means(self) -> np.ndarray:
        """Return each cluster's (K, d) means, or the overall mean in a column where it has no value."""
        counts, means = self.observed.counts, self.observed.means
        overall = (share(counts, counts.sum(axis=0)) * means).sum(axis=0)
        return np.where(counts > 0, means, overall)

    @property
    def shares(self) -> np.ndarray:
        """Return the (K, all levels) shares of each column. A cluster with no value has the overall ones."""
        tables = [np.where(item.any(axis=1, keepdims=True), item, item.sum(axis=0)) for item in self.levels]
        return np.hstack([share(table, table.sum(axis=1, keepdims=True)) for table in tables])
