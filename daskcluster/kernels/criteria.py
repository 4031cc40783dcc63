"""Information criteria. Lower is better."""

import math

import numpy as np


def information_criteria(
    log_likelihood: float, entropy: float, n_parameters: int, n: float
) -> dict[str, float]:
    """AIC, BIC and ICL of a model of `n` rows, after the figures that they come from."""
    bic = -2 * log_likelihood + n_parameters * math.log(n)
    return {
        "log_likelihood": log_likelihood,
        "n_parameters": n_parameters,
        "aic": -2 * log_likelihood + 2 * n_parameters,
        "bic": bic,
        "icl": bic + 2 * entropy,
    }


def knee(ks: np.ndarray, losses: np.ndarray) -> int:
    """The index at which a falling curve lies farthest below its chord, and never past its minimum."""
    chord = np.interp(ks, ks[[0, -1]], losses[[0, -1]])
    below = (chord - losses)[1:-1]
    lowest = int(losses.argmin())
    return min(1 + int(below.argmax()), lowest) if len(below) and below.max() > 0 else lowest
