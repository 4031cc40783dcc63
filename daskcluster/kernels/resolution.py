"""How finely each column is recorded, and what a Gaussian narrower than that gains by it."""

import numpy as np

# Values this close, relative to their size, differ by floating-point rounding alone.
_SAME = 8 * np.finfo(np.float64).eps
# A value that fills this share of its column is a spike.
_COMMON = 0.05


def column_steps(values: np.ndarray, weights: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The (d,) distance between neighbouring values, from a sample (n, d) of columns with `deviation`.

    Where most rows repeat a value, the column is rounded and its step is the usual gap. Elsewhere it is
    one of the smallest gaps, so that it binds no real cluster. A constant has no step of its own, and any
    serves; the widest column's deviation follows the data's units.
    """
    steps = np.where(deviation > 0, deviation, deviation.max(initial=0) or 1.0)
    n_rows = max(len(values), weights.sum())
    n_seen = n_rows * (1 - np.isnan(values).mean(axis=0))
    for j, column in enumerate(np.sort(values.T, axis=1)):
        gaps = np.diff(column)
        gaps = np.sort(gaps[gaps > _SAME * np.abs(column[1:])])
        if len(gaps):
            rounded = 2 * len(gaps) < n_seen[j]
            steps[j] = gaps[(len(gaps) - 1) // (2 if rounded else 20)]
    return steps


def grid_excess(variances: np.ndarray) -> np.ndarray:
    """ln of a normal density summed over the integers, when it is centred on one and has `variances`.

    Probabilities would sum to one, so this bounds what each row gains from rounding alone.
    """
    wide = 1 + 2 * np.exp(-2 * np.pi**2 * variances) + 2 * np.exp(-8 * np.pi**2 * variances)
    return np.log(np.maximum(wide, 1 / np.sqrt(2 * np.pi * variances)))


def spikes(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(3, d) each column's commonest value, its share, and its reach, which is zero unless it is common.

    Its excess is what it has beyond three times its neighbour's rows. Within the reach lie half as many other
    rows as that, or half of all the others.
    """
    found = np.zeros((3, values.shape[1]))
    for j, column in enumerate(values.T):
        seen = ~np.isnan(column)
        points, places = np.unique(column[seen], return_inverse=True)
        counts = np.bincount(places, weights[seen])
        if len(points) > 1 and counts.max() > max(_COMMON * counts.sum(), 3 * np.median(weights)):
            top, shares = counts.argmax(), counts / counts.sum()
            distances = np.abs(points - points[top])
            others = np.argsort(distances, kind="stable")[1:]
            excess = min(shares[top] - 3 * shares[others[0]], 1 - shares[top])
            last = np.searchsorted(shares[others].cumsum(), excess / 2)
            found[:, j] = points[top], shares[top], distances[others[min(last, len(others) - 1)]]
    return found
