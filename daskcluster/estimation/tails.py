"""The degrees of freedom ν of Student-t components (Peel and McLachlan, 2000). Gaussians have none.

EM's own step for ν takes thousands of iterations where the tails are light. So the E-step leaves a parabola
in 1/ν instead, with the likelihood's slope and its expected curvature, and the M-step is one of Fisher
scoring. The parabola's statistics (K, 3) are its curvature, that times the present 1/ν, and its slope.
"""

import math

import numpy as np
from scipy.special import digamma, gammaln, zeta

#: Learnt degrees of freedom lie between a Cauchy distribution's and those of what is a Gaussian in practice.
LEAST, MOST = 1.0, 10_000.0
#: The degrees of freedom with which a component starts.
START = 10.0
# The scale moves in the same step, and a curvature above the expected one leaves room for that.
_CAUTION = 1.5


def log_normalisers(degrees: np.ndarray, d: np.ndarray | int) -> np.ndarray | float:
    """Return the log-density at the centre of `d` columns of unit scale."""
    if not len(degrees):
        return -0.5 * math.log(2 * math.pi) * d
    return gammaln((degrees + d) / 2) - gammaln(degrees / 2) - d / 2 * np.log(np.pi * degrees)


def implied(degrees: np.ndarray, counts: np.ndarray, d: int) -> dict[str, np.ndarray]:
    """Return the latent sums of `counts` (K,) rows that follow the components exactly."""
    if not len(degrees):
        return {}
    information = (zeta(2, degrees / 2) - zeta(2, (degrees + d) / 2)) / 4 - d * (degrees + d + 4) / (
        2 * degrees * (degrees + d) * (degrees + d + 2)
    )
    curvature = _CAUTION * counts * np.maximum(information * degrees**4, 0.1)
    return {"counts": counts, "tails": np.array([curvature, curvature / degrees, 0 * curvature]).T}


def summarize(
    degrees: np.ndarray, totals: np.ndarray, d: int, by_gaps: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the latent sums, from the kernels' `totals` (3, K) and the rows (d + 1, K) by their gaps."""
    if not len(degrees):
        return {}
    counts, weighted, logarithms = totals
    complete = digamma((degrees + d) / 2)
    slopes = counts * (complete - digamma(degrees / 2)) - logarithms + (counts - weighted)
    if by_gaps is not None:
        slopes += (by_gaps * (digamma((degrees + np.arange(d, -1, -1)[:, None]) / 2) - complete)).sum(axis=0)
    latent = implied(degrees, counts, d)
    latent["tails"][:, 2] = -(degrees**2) * slopes / 2
    return latent


def expectation(degrees: np.ndarray, latent: dict[str, np.ndarray]) -> np.ndarray | float:
    """Return the parabola's (K,) value, which is the part of EM's Q that the degrees of freedom set."""
    if not len(degrees):
        return 0.0
    curvature, pull, slope = latent["tails"].T
    return (pull + slope - curvature / degrees / 2) / degrees


def estimate(latent: dict[str, np.ndarray]) -> np.ndarray:
    """Return the (K,) degrees of freedom at the parabola's maximum, within the range where it holds."""
    curvature, pull, slope = latent["tails"].T
    curvature = np.maximum(curvature, 1e-300)
    present = pull / curvature
    reach = np.abs(present) / 2 + 0.01
    step = np.minimum(np.maximum(slope, -reach * curvature), reach * curvature) / curvature
    return 1 / np.minimum(np.maximum(present + step, 1 / MOST), 1 / LEAST)


def stretches(degrees: np.ndarray, k: int, n: int, generator: np.random.Generator) -> np.ndarray | float:
    """Draw (n, 1) factors that turn Gaussian offsets into those of Student-t component `k`."""
    return np.sqrt(degrees[k] / generator.chisquare(degrees[k], (n, 1))) if len(degrees) else 1.0
