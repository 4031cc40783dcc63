"""What an E-step gives, and what the M-step needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.kernels.leap_kernel import leap
from daskcluster.kernels.moments import Moments, as_lines


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of K components: centred moments of numbers, and plain sums of the rest."""

    moments: Moments
    sums: np.ndarray  #: (K, m) of quantities that are never negative, such as the indicators of levels
    #: (K, ...) sums over a component's own latent variables. "counts" is there if the moments weigh rows
    #: otherwise.
    latent: dict[str, np.ndarray] = field(default_factory=dict)
    noise: float = 0.0  #: the summed responsibilities of a mixture's noise

    @staticmethod
    def of(moments: Moments, **latent: np.ndarray) -> "Statistics":
        """Of components that need no `sums`."""
        return Statistics(moments, np.empty((len(moments.counts), 0)), latent)

    @staticmethod
    def join(parts: Sequence["Statistics"]) -> "Statistics":
        """The components of all `parts`, side by side."""
        return Statistics(
            Moments.join([part.moments for part in parts]),
            np.concatenate([part.sums for part in parts]),
            {name: np.concatenate([part.latent[name] for part in parts]) for name in parts[0].latent},
            sum(part.noise for part in parts),
        )

    @property
    def counts(self) -> np.ndarray:
        """(K,) the summed responsibilities."""
        return self.latent.get("counts", self.moments.counts)

    @property
    def total(self) -> float:
        """The weight of all rows."""
        return float(self.counts.sum()) + self.noise

    def merge(self, other: "Statistics") -> "Statistics":
        """The statistics of both sets of rows."""
        latent = {name: sums + other.latent[name] for name, sums in self.latent.items()}
        return Statistics(
            self.moments.merge(other.moments), self.sums + other.sums, latent, self.noise + other.noise
        )

    def times(self, factors: float | np.ndarray) -> "Statistics":
        """With every weight multiplied by a factor, or by each component's own."""
        noise = self.noise if isinstance(factors, np.ndarray) else self.noise * factors
        return self._with(self.moments.times(factors), lambda sums: (sums.T * factors).T, noise)

    def take(self, components: np.ndarray | list[int], noise: bool = False) -> "Statistics":
        """Of some of the components, with or without the `noise`."""
        return self._with(self.moments.take(components), lambda sums: sums[components], self.noise * noise)

    def without(self, *components: int) -> "Statistics":
        """Of the other components, and the noise."""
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
    entropy: float  #: of the responsibilities
    rough: bool = False  #: whether the densities were worked out in float32

    def merge(self, other: "EStep") -> "EStep":
        """The E-step over both sets of rows."""
        return EStep(
            self.statistics.merge(other.statistics),
            self.log_likelihood + other.log_likelihood,
            self.entropy + other.entropy,
            self.rough or other.rough,
        )

    def amended(self, **statistics: object) -> "EStep":
        """With other values in some fields of the statistics."""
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
