"""Which columns of a sample, and which of their values, say something about clusters."""

import numpy as np
from scipy.stats import chi2

from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.valleys import among, valley_between

# A feature is compared with at most this many others, and so many at a time.
_MOST_PARTNERS, _BLOCK = 4096, 512


def idle_spikes(numbers: np.ndarray, scores: np.ndarray, constants: Constants) -> np.ndarray:
    """Return (d,) the value of each column's spike if the other columns do not explain it, and else NaN.

    A spike is a value that is far commoner than those beside it, as surplus zeros are. One that falls on rows
    at random would cut every cluster in two. `scores` are the `numbers` (n, d) standardised, with no gaps.
    """
    (n, d), values = numbers.shape, np.array([_spike(column) for column in numbers.T])
    if len(spiked := np.flatnonzero(~np.isnan(values))):
        flags = numbers[:, spiked] == values[spiked]
        flags = flags - flags.mean(axis=0)
        precision = shrunk_precision(scores)
        slopes = precision @ (scores.T @ flags / n)
        # This takes each flag's own column out of its regression.
        slopes -= precision[:, spiked] * (slopes[spiked].diagonal() / precision[spiked, spiked])
        explained = 1 - ((flags - scores @ slopes) ** 2).sum(axis=0) / (flags**2).sum(axis=0)
        values[spiked[explained - (d - 1) / n > constants.explained_spike]] = np.nan
    return values


def shrunk_precision(features: np.ndarray) -> np.ndarray:
    """Return the inverse covariance of centred `features`, with a ridge that grows with their number."""
    n, p = features.shape
    covariance = features.T @ features / n
    return np.linalg.inv(covariance + np.diag((covariance.diagonal() + 1e-9) * (0.01 + p / n)))


def informative(
    features: np.ndarray, gaps: np.ndarray, owners: np.ndarray, d: int, constants: Constants
) -> np.ndarray:
    """Return whether each column is related to another, or has a valley of its own.

    `features` (n, p) are centred, with zeros in their `gaps`. The first `d` are numbers, and the others the
    indicators of levels. `owners` (p,) gives each one's column. A number also counts by its distance from its
    mean, which shows rings and unequal spreads.
    """
    sizes = np.abs(features[:, :d])
    sizes = np.where(gaps[:, :d], 0, sizes - sizes.sum(axis=0) / np.maximum((~gaps[:, :d]).sum(axis=0), 1))
    tested, owners = np.hstack([features, sizes], dtype=np.float32), np.r_[owners, :d]
    tested /= tested.std(axis=0) + 1e-30
    squares, partners = tested**2, slice(None, None, 1 + (len(owners) - 1) // _MOST_PARTNERS)
    strongest = np.zeros(owners.max() + 1)
    for start in range(0, len(owners), _BLOCK):
        block = slice(start, start + _BLOCK)
        # The products' own variance keeps rare levels and outliers from passing for a relation.
        variances = np.maximum(squares[:, block].T @ squares[:, partners], len(tested))
        statistics = (tested[:, block].T @ tested[:, partners]) ** 2 / variances
        statistics[owners[block, None] == owners[partners]] = 0
        np.maximum.at(strongest, owners[block], statistics.max(axis=1))
    # Over all its comparisons, a relation must be as unlikely by chance as a sure valley is.
    found = strongest > chi2.isf(chi2.sf(constants.sure_valley**2, 1) / len(owners) / np.bincount(owners), 1)
    for j in np.flatnonzero(~found[:d]):
        if len(seen := features[~gaps[:, j], j]):
            valley = valley_between(seen, *np.quantile(seen, [0.02, 0.98]))
            found[j] = valley.significance > among(constants.sure_valley, d)
    return found


def _spike(column: np.ndarray) -> float:
    """Return the commonest value if it has a twentieth of the rows and twice its neighbours', or else NaN."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 2:
        return np.nan
    top, padded = counts.argmax(), np.r_[0, counts, 0]
    least = max(counts.sum() / 20, 2 * max(padded[top], padded[top + 2]) + 3 * counts[top] ** 0.5)
    return values[top] if counts[top] > least else np.nan
