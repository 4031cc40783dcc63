"""The distribution of a mixture in one column."""

from typing import Any

import numpy as np
from scipy import stats

from daskcluster.estimation.mixture import Mixture

# Enough halvings to pass from the widest bracket to neighbouring floats at any scale that occurs.
_BISECTIONS = 120


def _parts(
    mixture: Mixture, name: str, x: np.ndarray, sign: np.ndarray | int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate SciPy's function `name` for each component and any noise. Also return their weights.

    Where `sign` is −1, the distributions are mirrored about zero.
    """
    components, x, sign = mixture.components, x[..., None], np.asarray(sign)[..., None]
    degrees: Any = components.arrays().get("degrees_of_freedom")
    family, shape = (stats.norm, ()) if degrees is None else (stats.t, (degrees,))
    with np.errstate(over="ignore"):
        values = getattr(family, name)(
            x, *shape, sign * components.means[:, 0], np.sqrt(components.variances[:, 0])
        )
    weights = mixture.weights
    if mixture.noise is not None:
        low, high = mixture.noise.bounds[:, 0]
        noise = getattr(stats.uniform, name)(x, np.minimum(sign * low, sign * high), high - low)
        values, weights = np.concatenate([values, noise], axis=-1), np.append(weights, mixture.noise.weight)
    return values, weights / weights.sum()


def pdf(mixture: Mixture, x: np.ndarray) -> np.ndarray:
    return np.asarray(np.matmul(*_parts(mixture, "pdf", x)))


def cdf(mixture: Mixture, x: np.ndarray, sign: np.ndarray | int = 1) -> np.ndarray:
    """Return the mass below each of `x`, or above it where `sign` is −1."""
    return np.minimum(np.matmul(*_parts(mixture, "cdf", sign * x, sign)), 1.0)


def quantile(mixture: Mixture, q: np.ndarray) -> np.ndarray:
    """Invert `cdf`, by bisection between the components' own quantiles."""
    own = _parts(mixture, "ppf", q)[0]
    low, high = own.min(axis=-1), own.max(axis=-1)
    # The upper tail is measured from above, where its small masses keep their digits.
    sign, tail = np.where(q > 0.5, -1, 1), np.minimum(q, 1 - q)
    for _ in range(_BISECTIONS):
        middle = low / 2 + high / 2
        short = sign * cdf(mixture, middle, sign) < sign * tail
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.where(q == 0, -np.inf, high)
