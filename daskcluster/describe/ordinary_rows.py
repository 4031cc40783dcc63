"""Learning a `Yardstick` from a sample, in such a way that odd rows shape none of it.

Nothing here depends on the fit's clusters, on the columns' units or on their order.
"""

from __future__ import annotations

import math

import numpy as np

from daskcluster.describe.margins import FEWEST, learn_margins
from daskcluster.model.yardstick import Groups, Yardstick, beyond_usual, drawn_in

_MOST_GROUPS, _MOST_RANK = 8, 16
# A group has on average at least this many rows, and this many for each of its factors.
_GROUP_ROWS, _FACTOR_ROWS = 60, 10
# A group that falls below this share of the rows is given up, so that odd rows never have their own.
_LEAST_SHARE = 0.04
# The share of the rows that is set aside as odd while the groups are learnt.
_TRIMMED = 0.08
# These are added to a group's variances, in squared spreads, and to the eigenvalues of its correlations.
_FLOOR, _RIDGE = 0.01, 0.02
# A group's variances and shares of levels lean to those of all groups by the weight of this many rows.
_PRIOR_ROWS = 20
_LLOYD_STEPS, _POWER_STEPS = 3, 4
_WIDTH = 1.0
_ROUNDS = 0
_STEP=1/12


def learn_yardstick(rows: np.ndarray, weights: np.ndarray, n_levels: tuple[int, ...]) -> Yardstick:
    """Return the yardstick of encoded rows, with no `usual` surprises yet."""
    d, weights = rows.shape[1] - len(n_levels), weights / weights.mean()
    margins, steps = learn_margins(rows[:, :d], weights)
    floors = _FLOOR + steps**2 * _STEP
    values, codes = margins.standardised(rows[:, :d]), rows[:, d:]
    points = drawn_in(values)
    far = margins.surprises(values).sum(axis=1)
    kept = _ordinary(far, weights)
    labels = _bisected(_coordinates(points, codes, n_levels), weights * kept)
    for _ in range(_ROUNDS):
        labels, surprises = _groups(points, codes, n_levels, labels, weights * kept, floors).surprises(points, codes)
        kept = (
            _ordinary(surprises.sum(axis=1) + far, weights)
            if not np.isnan(rows).any()
            else _ordinary(_excess(surprises, ~np.isnan(rows)) + far, weights)
        )
    groups = _groups(points, codes, n_levels, labels, weights * kept, floors)
    return Yardstick(margins=margins, groups=groups, usual=np.zeros(rows.shape[1]))


def _excess(surprises, seen):
    return ((surprises - surprises.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen).sum(axis=1)


_MID=.1
def usual_surprises(surprises, seen, weights):
    usual = weights @ surprises / np.maximum(weights @ seen, 1e-300)
    for _ in range(2):
        oddness = beyond_usual(surprises, usual, seen).sum(axis=1)
        low, high = np.quantile(oddness, [_MID, 1-_MID], weights=weights, method="inverted_cdf")
        own = weights * (oddness >= low) * (oddness <= high)
        usual = own @ surprises / np.maximum(own @ seen, 1e-300)
    return usual


def _ordinary(oddness: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return which rows are not among the oddest."""
    limit = np.quantile(oddness, 1 - _TRIMMED, weights=weights, method="inverted_cdf")
    return oddness <= limit + 1e-9 * (1 + abs(limit))


def _coordinates(points: np.ndarray, codes: np.ndarray, n_levels: tuple[int, ...]) -> np.ndarray:
    """Return the rows as complete points, with a column for each level that a whole group could have."""
    columns = [np.nan_to_num(points)]
    for column, n in zip(codes.T, n_levels, strict=True):
        counts = np.bincount(column[~np.isnan(column)].astype(np.intp), minlength=n)
        common = np.flatnonzero(counts >= _LEAST_SHARE * len(column))
        columns.append(
            np.where(
                np.isnan(column)[:, None], counts[common] / max(1, counts.sum()), column[:, None] == common
            )
        )
    return np.hstack(columns)


def _bisected(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return labels from splitting the most scattered group across its principal axis, again and again.

    This is Boley's (1998) principal direction divisive partitioning, finished by steps of K-means.
    """
    labels, n_groups = np.zeros(len(points), np.intp), min(_MOST_GROUPS, len(points) // _GROUP_ROWS)
    squares, means = np.einsum("ij,ij->i", points, points), _means(points, labels, weights)
    for new in range(1, n_groups):
        scatter = np.bincount(labels, weights * squares) - np.bincount(labels, weights) * (means**2).sum(
            axis=1
        )
        if scatter.max() < 1e-6:
            break
        members = np.flatnonzero(labels == (old := scatter.round(6).argmax()))
        offsets, own = points[members] - means[old], weights[members]
        axis = offsets[(np.einsum("ij,ij->i", offsets, offsets) * (own > 0)).round(6).argmax()]
        for _ in range(_POWER_STEPS):
            axis = (offsets @ axis * own) @ offsets
            axis /= np.sqrt(axis @ axis)
        labels[members[offsets @ axis > 1e-9]] = new
        means = _means(points, labels, weights)
    for _ in range(_LLOYD_STEPS if len(means) > 1 else 0):
        labels = ((means**2).sum(axis=1) - 2 * points @ means.T).round(9).argmin(axis=1)
        means = _means(points, labels, weights)
    return labels


def _means(points: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    members = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    return members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1e-300)


def _groups(
    points: np.ndarray, codes: np.ndarray, n_levels: tuple[int, ...], labels: np.ndarray, weights: np.ndarray, floors
) -> Groups:
    """Return the distributions of those groups that are large enough."""
    members = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    sizes, counts = members.sum(axis=1), (members > 0).sum(axis=1)
    large = (sizes >= _LEAST_SHARE * sizes.sum()) & (counts >= 2 * FEWEST)
    members = members[large] if large.any() else weights[None]
    sizes, seen, filled, d = members.sum(axis=1), ~np.isnan(points), np.nan_to_num(points), points.shape[1]
    known = members @ seen
    means = members @ filled / np.maximum(known, 1e-300) * ((members > 0) @ seen.astype(float) >= FEWEST)
    scatter = np.maximum(members @ filled**2 - 2 * means * (members @ filled) + known * means**2, 0)
    pooled = scatter.sum(axis=0) / np.maximum(known.sum(axis=0), 1e-300)
    deviations = np.sqrt((scatter + _PRIOR_ROWS * pooled) / (known + _PRIOR_ROWS) + floors)
    rank = max(0, min(d - 1, _MOST_RANK))
    loadings, volumes = np.zeros((len(sizes), rank, d)), np.zeros(len(sizes))
    for g, own in enumerate(members):
        rows = np.flatnonzero(own)
        if (r := min(rank, len(rows) // _FACTOR_ROWS)) > 0:
            offsets = (filled[rows] - means[g]) / deviations[g] * seen[rows]
            offsets *= np.sqrt(own[rows, None] / (sizes[g] + _PRIOR_ROWS))
            loadings[g, :r], noise = _factor_model(offsets, r)
            deviations[g] *= math.sqrt(noise)
            volumes[g] = np.log1p((loadings[g] ** 2).sum(axis=1)).sum() / 2
    rarities = -np.log(sizes / sizes.sum())[:, None] / (d + len(n_levels))
    costs = _WIDTH * (np.log(deviations) + volumes[:, None] / max(d, 1)) + rarities
    tables = [
        _level_costs(column, n, members) + rarities for column, n in zip(codes.T, n_levels, strict=True)
    ]
    return Groups(
        means=means,
        deviations=deviations,
        loadings=loadings,
        costs=costs,
        level_costs=np.hstack([np.empty((len(sizes), 0)), *tables]),
        n_levels=np.array(n_levels),
    )


def _factor_model(offsets: np.ndarray, rank: int) -> tuple[np.ndarray, float]:
    """Return the (rank, d) loadings in units of the noise, and the noise's variance.

    The covariance is offsetsᵀ offsets with its diagonal raised to one, and this is its probabilistic PCA
    (Tipping and Bishop, 1999).
    """
    d = offsets.shape[1]
    if d <= 3 * _MOST_RANK:
        matrix = offsets.T @ offsets
        np.fill_diagonal(matrix, 1)
        widths, axes = np.linalg.eigh(matrix)
    else:
        # The leading axes of wide rows come from a random sketch (Halko, Martinsson and Tropp, 2011).
        sketch = np.random.default_rng(0).standard_normal((len(offsets), rank + FEWEST))
        basis = np.linalg.qr(offsets.T @ (offsets @ (offsets.T @ sketch)))[0]
        widths, axes = np.linalg.eigh((along := offsets @ basis).T @ along)
        axes = basis @ axes
    widths, axes = widths[-rank:], axes[:, -rank:]
    rest = max(d - widths.sum(), 0) / (d - rank)
    return (axes * np.sqrt(np.maximum(widths - rest, 0) / (rest + _RIDGE))).T, rest + _RIDGE


def _level_costs(codes: np.ndarray, n_levels: int, members: np.ndarray) -> np.ndarray:
    """Return the (G, levels) −ln of each level's share in each group."""
    cells = np.where(np.isnan(codes), n_levels, codes).astype(np.intp)
    counts = np.array([np.bincount(cells, own, n_levels + 1)[:-1] for own in members])
    overall = counts.sum(axis=0) + 0.5
    counts += _PRIOR_ROWS * overall / overall.sum()
    return -np.log(counts / counts.sum(axis=1, keepdims=True))
