"""Learning a `Yardstick` from a sample, in such a way that odd rows shape none of it.

Nothing here depends on the fit's clusters, on the columns' units or on their order.
"""

from __future__ import annotations

import math

import numpy as np

from daskcluster.describe.margins import FEWEST, learn_margins
from daskcluster.model.sparse import packed
from daskcluster.model.yardstick import Groups, Yardstick, beyond_usual, drawn_in

_MOST_GROUPS, _MOST_RANK = 8, 16
# A group has on average at least this many rows, and this many for each of its factors.
_GROUP_ROWS, _FACTOR_ROWS = 60, 10
# A group that falls below this share of the rows is given up, so that odd rows never have their own.
_LEAST_SHARE = 0.04
# At most this share of the rows, which lie furthest out in their columns, has no say in the groups.
_TRIMMED = 0.08
# These are added to a group's variances, in squared spreads, and to the eigenvalues of its correlations.
_FLOOR, _RIDGE = 0.02, 0.02
# A group's variances, correlations and shares of levels are shrunk by the weight of this many rows.
_PRIOR_ROWS = 20
_LLOYD_STEPS, _POWER_STEPS = 3, 4
# The usual surprises are those of the rows that remain when this share is cut from either end.
_ENDS = 0.1
# The effect of gaps is measured on rows of this many values. In wider rows than this it averages out.
_BLANKED_VALUES, _MOST_BLANKED_COLUMNS = 640, 16
# A split is kept if it gains more nats per row than this. Cutting a Gaussian in two loses 0.19.
_LEAST_GAIN = 0.0


def learn_yardstick(rows: np.ndarray, weights: np.ndarray, n_levels: tuple[int, ...]) -> Yardstick:
    """Return the yardstick of encoded rows, with no `usual` surprises yet."""
    # No few rows may be so heavy that a mean shows them.
    weights = np.minimum(weights, np.sort(weights)[-min(FEWEST, len(weights))])
    d, weights = rows.shape[1] - len(n_levels), weights / weights.mean()
    margins, steps = learn_margins(rows[:, :d], weights)
    values, codes = margins.standardised(rows[:, :d]), rows[:, d:]
    points, far = drawn_in(values), margins.surprises(values).sum(axis=1)
    weights = weights * _between(far, weights, 0, 1 - _TRIMMED)
    labels = _bisected(_coordinates(points, codes, n_levels), weights)
    # Rounding to a step adds a twelfth of its square to a variance (Sheppard, 1898).
    groups = _groups(points, codes, n_levels, _large_groups(labels, weights), _FLOOR + steps**2 / 12)
    return Yardstick(margins=margins, groups=groups, usual=np.zeros(rows.shape[1]))


def calibrated(yardstick: Yardstick, rows: np.ndarray, weights: np.ndarray) -> tuple[Yardstick, np.ndarray]:
    """Return the yardstick by which gaps make these rows neither more nor less odd, and their oddness."""
    surprises, seen = yardstick.surprises(rows), ~np.isnan(rows)
    yardstick = yardstick.changed(usual=_usual_surprises(surprises, seen, weights))
    if 1 < (d := rows.shape[1]) <= _MOST_BLANKED_COLUMNS:
        oddness = yardstick.parts_of(surprises, seen).sum(axis=1)
        order, size = oddness.round(6).argsort(kind="stable"), min(len(rows), _BLANKED_VALUES // d)
        even = order[np.searchsorted(weights[order].cumsum(), (np.arange(size) + 0.5) / size * weights.sum())]
        yardstick = yardstick.changed(gap_shifts=_gap_shifts(yardstick, rows[even], oddness[even]))
    return yardstick, yardstick.parts_of(surprises, seen).sum(axis=1)


def _gap_shifts(yardstick: Yardstick, rows: np.ndarray, oddness: np.ndarray) -> np.ndarray:
    """Return by how much the oddness of middling rows falls without each column, and without all others."""
    d, alone = rows.shape[1], np.eye(rows.shape[1], dtype=bool)
    blanked = np.where(np.vstack([alone, ~alone])[:, None], np.nan, rows)
    usable = np.tile(~np.isnan(rows.T), (2, 1)) & ~np.isnan(blanked).all(axis=2)
    after, shifts = np.zeros(usable.shape), np.zeros(2 * d)
    after[usable] = yardstick.parts(blanked[usable]).sum(axis=1)
    for case in np.flatnonzero(usable.sum(axis=1) >= 2 * FEWEST):
        falls = np.sort(oddness[usable[case]]) - np.sort(after[case, usable[case]])
        shifts[case] = falls[len(falls) // 4 : -(len(falls) // 4)].mean()
    return shifts.reshape(2, d)


def _usual_surprises(surprises: np.ndarray, seen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's mean surprise in the rows of middling oddness."""
    known = weights @ seen
    usual = np.divide(weights @ surprises, known, out=np.zeros(len(known)), where=known > 0)
    own = weights * _between(beyond_usual(surprises, usual, seen).sum(axis=1), weights, _ENDS, 1 - _ENDS)
    known = own @ seen
    return np.divide(own @ surprises, known, out=usual, where=known > 0)


def _between(values: np.ndarray, weights: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return which values lie between two quantiles. Rounding errors part no equal ones."""
    values = values.round(6)
    order = values.argsort()
    sums = weights[order].cumsum()
    least, most = values[order[np.searchsorted(sums, np.array([low, high]) * sums[-1])]]
    return (values >= least) & (values <= most)


def _coordinates(points: np.ndarray, codes: np.ndarray, n_levels: tuple[int, ...]) -> np.ndarray:
    """Return the rows as complete points, with a column for each level that a whole group could have."""
    columns = [np.where(np.isnan(points), 0, points)]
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

    This is Boley's (1998) principal direction divisive partitioning. Splits that only cut a bell in two are
    then undone, and steps of K-means finish it.
    """
    labels, n_groups = np.zeros(len(points), np.intp), min(_MOST_GROUPS, len(points) // _GROUP_ROWS)
    squares, splits = np.einsum("ij,ij->i", points, points) * weights, []
    for new in range(1, n_groups):
        means = _means(points, labels, weights)
        scatter = np.bincount(labels, squares) - np.bincount(labels, weights) * (means**2).sum(axis=1)
        if scatter.max() < 1e-9 * len(points):
            break
        members = np.flatnonzero(labels == (old := int(scatter.round(6).argmax())))
        along = _along_axis(points[members] - means[old], weights[members])
        labels[members[along > 1e-9]] = new
        splits.append((old, new, _split_gain(along, weights[members])))
    divided: set[int] = set()
    for old, new, gain in reversed(splits):
        if gain > _LEAST_GAIN or {old, new} & divided:
            divided.add(old)
        else:
            labels[labels == new] = old
    labels = (np.bincount(labels) > 0).cumsum()[labels] - 1
    for _ in range(_LLOYD_STEPS if divided else 0):
        means = _means(points, labels, weights)
        labels = ((means**2).sum(axis=1) - 2 * points @ means.T).round(9).argmin(axis=1)
    return labels


def _along_axis(offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the rows' places on their principal axis, by power iteration from the farthest row."""
    axis = offsets[(np.einsum("ij,ij->i", offsets, offsets) * (weights > 0)).round(6).argmax()]
    for _ in range(_POWER_STEPS):
        axis = (offsets @ axis * weights) @ offsets
        axis /= math.sqrt(axis @ axis) or 1.0
    return offsets @ axis


def _split_gain(along: np.ndarray, weights: np.ndarray) -> float:
    """Return the nats per row by which a Gaussian on each side of zero beats one for both sides."""
    sides, weights = (along > 1e-9).astype(np.intp), weights / weights.sum()
    shares, sums, squares = (np.bincount(sides, weights * along**power, 2) + 1e-12 for power in range(3))
    variances = np.maximum(squares / shares - (sums / shares) ** 2, 1e-12)
    return float(math.log(squares.sum()) / 2 + shares @ (np.log(shares) - np.log(variances) / 2))


def _means(points: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    members = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    return members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1e-300)


def _large_groups(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (G, n) weight of each row in each group that is large enough."""
    members = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    sizes, counts = members.sum(axis=1), (members > 0).sum(axis=1)
    large = (sizes >= _LEAST_SHARE * sizes.sum()) & (counts >= 2 * FEWEST)
    return members[large] if large.any() else weights[None]


def _groups(
    points: np.ndarray, codes: np.ndarray, n_levels: tuple[int, ...], members: np.ndarray, floors: np.ndarray
) -> Groups:
    """Return the distributions of the groups, whose variances are raised by the (d,) `floors`."""
    seen, filled, d = 1.0 - np.isnan(points), np.where(np.isnan(points), 0, points), points.shape[1]
    sizes, known, sums = members.sum(axis=1), members @ seen, members @ filled
    means = sums / np.maximum(known, 1e-300) * ((members > 0) @ seen >= FEWEST)
    scatter = np.maximum(members @ filled**2 - 2 * means * sums + known * means**2, 0)
    pooled = scatter.sum(axis=0) / np.maximum(known.sum(axis=0), 1e-300)
    deviations = np.sqrt((scatter + _PRIOR_ROWS * pooled) / (known + _PRIOR_ROWS) + floors)
    ranks = np.clip((members > 0).sum(axis=1) // _FACTOR_ROWS, 0, max(0, min(d - 1, _MOST_RANK)))
    loadings = np.zeros((len(sizes), ranks.max(), d))
    for g in np.flatnonzero(ranks):
        rows = np.flatnonzero(members[g])
        offsets = (filled[rows] - means[g]) / deviations[g] * seen[rows]
        offsets *= np.sqrt(members[g, rows, None] / (sizes[g] + _PRIOR_ROWS))
        loadings[g, : ranks[g]], noise = _factor_model(offsets, ranks[g])
        deviations[g] *= math.sqrt(noise)
    # What a group's rarity and its factors cost a row is shared evenly by the columns.
    rarities = -np.log(sizes / sizes.sum())[:, None] / (d + len(n_levels))
    volumes = np.log1p((loadings**2).sum(axis=2)).sum(axis=1, keepdims=True) / (2 * max(d, 1))
    tables = [_level_costs(column, n, members) for column, n in zip(codes.T, n_levels, strict=True)]
    return Groups(
        means=means,
        deviations=deviations,
        loadings=packed(loadings.astype(np.float32)),
        costs=np.log(deviations) + volumes + rarities,
        level_costs=np.hstack([np.empty((len(sizes), 0)), *tables]) + rarities,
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
