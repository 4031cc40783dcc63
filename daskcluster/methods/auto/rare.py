"""Separate groups that were too small to show in the views' sample, found in a much larger one."""

from dataclasses import dataclass

import numpy as np

from daskcluster.estimation.mixture import Mixture
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import principal_scores
from daskcluster.methods.auto.ensemble import squared_distances, ward_tree
from daskcluster.methods.auto.valleys import adjusted_threshold, discriminant, valley_along
from daskcluster.methods.auto.views import Mapper, whitened

# Fewer rows than this, or a smaller share of them, are outliers and no cluster.
_LEAST_ROWS, _LEAST_SHARE = 8, 0.0005
# The rows of a tree, among the worst explained and in one component.
_WORST_LEAVES, _OWN_LEAVES = 2048, 256
# In more columns than this, distances ignore their correlations.
_MOST_WHITENED = 400


@dataclass(frozen=True)
class _Pool:
    """Rows among which to look, and how many levels of their tree are tried whatever is found."""

    rows: np.ndarray
    n_leaves: int
    depth: float


def separate_groups(
    values: np.ndarray,
    mixture: Mixture,
    components: np.ndarray,
    clusters: np.ndarray,
    steps: np.ndarray,
    constants: Constants,
    mapper: Mapper,
) -> list[np.ndarray]:
    """Return the rows of each small group that a deep valley parts from all others, the largest first.

    A group that the views missed is either explained badly, or hides in a small component. `values` are
    distinct rows, with their likeliest `components` and those components' `clusters`. Only the numeric
    columns whose `steps` are not NaN are searched.
    """
    n, least = len(values), max(_LEAST_ROWS, _LEAST_SHARE * len(values))
    if np.isnan(steps).all() or n < 2 * least:
        return []
    points, oddness = _whitened_rows(values, mixture, components, steps, constants)
    # A component that is too small to be searched may hold a part of a group, and explain it well.
    sizes = np.bincount(components)
    oddness[sizes[components] < 2 * least] = np.inf
    worst = np.sort(np.argsort(-oddness, kind="stable")[: int(constants.worst_share * n)])
    small = np.flatnonzero(sizes < constants.worst_share * n)
    own = [_Pool(np.flatnonzero(components == k), _OWN_LEAVES, 2) for k in small]
    calls = [(points, pools, least, constants) for pools in ([_Pool(worst, _WORST_LEAVES, np.inf)], own)]
    found = [rows for several in mapper(_search_pools, calls) for rows in several]

    # A group of groups is passed over, and so is one that would leave little of its cluster.
    free, groups = np.ones(n, bool), []
    for whole in sorted(found, key=len):
        if len(rows := whole[free[whole]]) < 0.9 * len(whole):
            continue
        host = np.bincount(clusters[rows]).argmax()
        if 2 * (clusters[rows] == host).sum() <= (free & (clusters == host)).sum():
            free[rows] = False
            groups.append(rows)
    return groups[::-1]


def _whitened_rows(
    values: np.ndarray, mixture: Mixture, components: np.ndarray, steps: np.ndarray, constants: Constants
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in units of the spread within components, and their squared distances from their own.

    Gaps and rounding are filled in at random, as either would heap rows together.
    """
    generator, d, used = np.random.default_rng(0), len(steps), np.flatnonzero(~np.isnan(steps))
    parts = mixture.components
    spreads = np.sqrt(mixture.weights @ parts.variances[:, used] / mixture.weights.sum())
    points, oddness = np.empty((len(values), len(used)), np.float32), np.empty(len(values))
    centres = (parts.means - mixture.weights @ parts.means / mixture.weights.sum())[:, used] / spreads
    for k in np.unique(components):
        block = values[(own := components == k)]
        oddness[own] = (parts.whiten(block, k)[:, :d] ** 2).sum(axis=1)
        offsets = block[:, used] - parts.means[k, used]
        gaps = np.isnan(offsets)
        offsets[gaps] = generator.normal(0, np.sqrt(parts.variances[k, used])[gaps.nonzero()[1]])
        offsets += steps[used] * generator.uniform(-0.5, 0.5, offsets.shape)
        # Squares must stay within float32.
        points[own] = np.clip(offsets / spreads, -1e9, 1e9)
    if len(used) > _MOST_WHITENED:
        return points + centres[components].astype(np.float32), oddness
    usual = points[oddness <= np.quantile(oddness, 1 - constants.worst_share)].astype(float)
    points = whitened(points + centres[components], usual.T @ usual / len(usual), constants)
    return points.astype(np.float32), oddness


def _search_pools(
    points: np.ndarray, pools: list[_Pool], least: float, constants: Constants
) -> list[np.ndarray]:
    """Try the branches of each pool's Ward tree as seeds of a group, from the root down."""
    found = []
    for pool in pools:
        if len(pool.rows) < least:
            continue
        stride = 1 + (len(pool.rows) - 1) // pool.n_leaves
        seeds = [[row] for row in pool.rows[::stride]]
        leaves = points[pool.rows[::stride]].astype(float)
        tree = ward_tree(squared_distances(leaves - np.median(leaves, axis=0)))[:, :2].astype(np.intp)
        for left, right in tree:
            seeds.append(seeds[left] + seeds[right])
        waiting = [(len(seeds) - 1, pool.depth)]
        while waiting:
            node, depth = waiting.pop()
            if (size := stride * len(seeds[node])) < least or node < len(leaves):
                continue
            rows = _group_around(points, np.array(seeds[node]), size, constants)
            if rows is not None and least <= len(rows) <= constants.worst_share * len(points):
                found.append(rows)
            if depth > 0 or rows is not None:
                waiting += [(child, depth - 1) for child in tree[node - len(leaves)]]
    return found


def _group_around(
    points: np.ndarray, seeds: np.ndarray, size: int, constants: Constants
) -> np.ndarray | None:
    """Return the group of about `size` rows around the `seeds`, if a deep valley sets it apart.

    Every row within a ball counts, so a piece of a tail or of scattered junk shows no valley. It is looked
    for along the radius, which suits neighbours on all sides, and along the discriminant, which suits many
    columns.
    """
    offsets = points - points[seeds].mean(axis=0)
    # Each seed is measured from the mean of the others, since in many columns it is far nearer to its own.
    offsets[seeds] *= len(seeds) / (len(seeds) - 1)
    radii, n_near = np.einsum("ij,ij->i", offsets, offsets), min(4 * size + 32, len(points) - 1)
    near = np.argpartition(radii, n_near)[:n_near]
    near, first = near[np.argsort(radii[near], kind="stable")], np.arange(n_near) < size
    if first.all():
        return None
    ball = points[near].astype(float)
    ball = principal_scores(ball, constants.axes) if ball.shape[1] > constants.axes else ball
    sure = adjusted_threshold(constants.sure_valley, len(points) / size)
    for places in (-discriminant(ball, first), np.sqrt(radii[near], dtype=float)):
        valley = valley_along(places, first)
        rows = near[inside := places < valley.place]
        # What reaches the ball's rim is a piece of something longer.
        if inside[-n_near // 10 :].mean() > 0.1:
            continue
        # Ten rows cannot pass so many tries, but pass with three quarters of the most that they could show.
        least = np.clip(1.25 * len(rows) ** 0.5, constants.sure_valley, sure)
        if valley.significance > least and valley.level < constants.deep_valley:
            return np.sort(rows)
    return None
