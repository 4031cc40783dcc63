"""Which transform each column gets: the one that the user names, or the one that suits its values."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.io.columns import no_such_column
from daskcluster.model.steps import Transform

# A column is left alone unless its skewness is above this.
_SKEWED = 0.5
_MOST_COMPONENTS, _EM_STEPS, _N_COFACTORS = 8, 10, 7
# Bins of equal weight, of equal width and of equal width after the strongest transform: so many of each.
_N_BINS = 20


def resolve_transforms(given: Mapping[Any, Any], columns: Sequence[str], named: bool) -> dict[int, Transform]:
    """Return the transform at each place among the numeric `columns`. A name wins over a pattern."""
    places = {name: place for place, name in enumerate(columns)}
    by_name: dict[int, Transform] = {}
    by_pattern: dict[int, Transform] = {}
    for key, value in given.items():
        name, transform = str(key) if named or not str(key).isdigit() else f"x{key}", Transform.parse(value)
        assert transform is not None
        if name in places:
            by_name[places[name]] = transform
        elif matches := [places[column] for column in columns if fnmatch.fnmatchcase(column, name)]:
            by_pattern |= dict.fromkeys(matches, transform)
        else:
            raise DaskclusterError(f"In `transforms`: {no_such_column(name, columns, 'the numeric choice')}")
    return dict(sorted((by_pattern | by_name).items()))


def choose_transform(values: np.ndarray, weights: np.ndarray) -> Transform | None:
    """Return the asinh that suits a sample of one column, if any does. A logarithm could fail later.

    Clusters of unequal sizes skew a column too, and a transform would only bend them. So it must also give a
    better BIC when the column is fitted with a few Gaussians. `weights` count rows.
    """
    seen = ~np.isnan(values)
    x, places = np.unique(values[seen], return_inverse=True)
    weights = np.bincount(places, weights[seen])
    if len(x) < 10 or abs(_skewness(x, weights / weights.sum())) < _SKEWED:
        return None
    tried, gaps = list(map(Transform, _cofactors(x))), np.diff(x)
    y = np.array([x, *(item.apply(x) for item in tried)])
    slopes = np.array([0 * x, *(item.log_derivative(row) for item, row in zip(tried, y[1:], strict=True))])
    # Each value is spread as far as its nearest neighbour, so no component gains without bound on a tie.
    widths = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf]) * np.exp(slopes)
    spans = np.ptp(y, axis=1, keepdims=True)
    bins = _bins((y - y[:, :1]) / spans, (widths / spans) ** 2 / 12, weights)
    scores = _bics(*bins) - 2 * (slopes - np.log(spans)) @ weights
    if scores[1:].min() + 2 * np.log(weights.sum()) >= scores[0]:
        return None
    # Of the cofactors that do about equally well, the largest bends the column least.
    return tried[np.flatnonzero(scores[1:] < scores[1:].min() + 2)[-1]]


def _skewness(x: np.ndarray, weights: np.ndarray) -> float:
    offsets = (x - weights @ x) / np.ptp(x)
    return weights @ offsets**3 / (weights @ offsets**2) ** 1.5


def _cofactors(x: np.ndarray) -> list[float]:
    """Return the cofactors to try, in ascending order.

    One below the values nearest to zero would split them in two, or set zero itself far apart.
    Where many values lie on both sides of zero, the rarer side shows how wide the group around it is.
    """
    sizes, rarer = np.sort(np.abs(x[x != 0])), min(x[x > 0], -x[x < 0], key=len)
    least = sizes[len(sizes) // 100] / 10 if x[0] > 0 or x[-1] < 0 else sizes[0]
    least = 1.5 * np.median(rarer) if len(rarer) > len(x) / 50 else least
    spread = np.geomspace(least, max(3 * sizes[len(sizes) // 2], 2 * least), _N_COFACTORS)
    return [float(f"{cofactor:.2g}") for cofactor in spread]


def _bins(y: np.ndarray, spreads: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Bin T versions of sorted values in [0, 1], and return counts (B,), means and variances (T, B)."""
    scales = np.array([weights.cumsum() / weights.sum(), y[0], y[1]])
    changes = np.diff(np.floor(scales * _N_BINS), axis=1, prepend=-1).any(axis=0)
    starts = np.flatnonzero(changes)
    counts = np.add.reduceat(weights, starts)
    means = np.add.reduceat(y * weights, starts, axis=1) / counts
    squares = (y - means[:, changes.cumsum() - 1]) ** 2 + spreads
    return counts, means, np.add.reduceat(squares * weights, starts, axis=1) / counts + 1e-30


def _bics(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return each version's best BIC under a few Gaussians, which start from the best runs of bins."""
    n, (n_versions, n_bins) = counts.sum(), means.shape
    versions, bins = np.arange(n_versions), np.arange(n_bins)
    # Indexed by version, then by a run's first and last bin.
    inside, offsets = np.triu(np.broadcast_to(counts, (n_bins, n_bins))), means[:, None] - means[:, :, None]
    sizes = np.maximum(inside.cumsum(axis=1), 1e-300)
    squares = (inside * (offsets**2 + variances[:, None])).cumsum(axis=2) / sizes
    scatter = np.maximum(squares - ((inside * offsets).cumsum(axis=2) / sizes) ** 2, 1e-30)
    costs = np.where(inside > 0, sizes * (np.log(scatter) - 2 * np.log(sizes)), np.inf)

    best, cheapest = np.full(n_versions, np.inf), costs[:, 0]
    firsts: list[np.ndarray] = []  # for each further run, where it starts if it ends at each bin
    for k in range(1, min(_MOST_COMPONENTS, n_bins) + 1):
        labels, last = np.zeros(means.shape, int), np.full(n_versions, n_bins - 1)
        for first in reversed(firsts):
            last = first[versions, last] - 1
            labels += bins > last[:, None]
        shares = (labels[:, None] == np.arange(k)[:, None]).astype(float)
        scores = _deviances(shares, counts, means, variances) + 3 * k * np.log(n)
        if k > 2 and (scores > best).all():
            break
        best = np.minimum(best, scores)
        extended = cheapest[:, :-1, None] + costs[:, 1:]
        cheapest = extended.min(axis=1)
        firsts.append(extended.argmin(axis=1) + 1)
    return best


def _deviances(
    shares: np.ndarray, counts: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return each version's −2 log L after EM from the responsibilities `shares` (T, K, B) of its bins."""
    means, variances = means[:, None], variances[:, None]
    for _ in range(_EM_STEPS if shares.shape[1] > 1 else 1):
        sizes = shares @ counts + 1e-100
        squares = (means - ((shares * means) @ counts / sizes)[..., None]) ** 2 + variances
        scatter = ((shares * squares) @ counts / sizes + 1e-30)[..., None]
        joint = sizes[..., None] / np.sqrt(scatter) * np.exp(np.maximum(-0.5 * squares / scatter, -300))
        shares = joint / joint.sum(axis=1, keepdims=True)
    return -2 * np.log(joint.sum(axis=1)) @ counts
