"""From a table's rows, with their gaps, levels and weights, to plain points in the columns that matter."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, chdtri

from daskcluster.engine.sampling import Sample, draw_marks, locate
from daskcluster.kernels.moments import Moments, share
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.ensemble import squared_distances
from daskcluster.methods.auto.valleys import adjusted_threshold, valley_between

# A table of few distinct rows is expanded to this many, so that their frequencies show.
_LEAST_EXPANDED = 256
# A row is isolated unless it has this many others near it.
_N_COMPANIONS = 5
# The nearest rows from which a gap may take its value.
_N_DONORS = 50
# Among more indicators than this, no one column can make clusters, and predicting them would be slow.
_MOST_PREDICTED = 1024
# Beyond this many features, principal axes are found by the randomised method.
_MOST_EXACT = 400
# A feature is compared with at most this many others, and so many at a time.
_MOST_PARTNERS, _BLOCK = 4096, 512


@dataclass(frozen=True)
class Embedding:
    """Rows of equal weight, and their places on principal axes."""

    sample: Sample
    by_deviation: np.ndarray  #: (n, m) where each number was divided by its standard deviation
    by_range: np.ndarray  #: (n, m) where it was divided by its range, which favours columns of several modes
    spikes: np.ndarray  #: (d,) the value that was taken for a gap in each numeric column, or NaN
    ignored: np.ndarray  #: whether each column was found to say nothing by itself
    of_levels: bool  #: whether most of the related columns are categorical


def embed(rows: Sample, steps: np.ndarray, least: int, constants: Constants) -> Embedding:
    """Draw at least `least` of the `rows` if there are so many, and place them.

    The leading columns are numbers of resolution `steps`, and the others are codes of levels. The result
    depends neither on the order of the rows or columns, nor on a seed.
    """
    d, generator, order = len(steps), np.random.default_rng(0), _canonical_order(rows, len(steps))
    sample, copies = equally_weighted(
        replace(rows, values=rows.values[:, order]), constants.sample_rows, least
    )
    usual = ~_isolated(sample.values[:, :d], constants.isolation) | (len(sample) < 2 * least)
    sample, copies = sample.take(usual), copies[usual]
    numbers, back = sample.values[:, :d], np.argsort(order)
    scores, stretch = _standardised(numbers, steps[order[:d]], generator)
    spikes = idle_spikes(numbers, np.nan_to_num(scores), constants)
    scores[numbers == spikes] = np.nan
    blocks = [*scores.T[:, :, None], *map(_indicators, _without_shared_levels(sample.values[:, d:]).T)]
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    gaps = np.isnan(features := np.hstack(blocks))
    features = np.nan_to_num(features - share(np.nansum(features, axis=0), (~gaps).sum(axis=0)))
    stretch = np.r_[stretch, np.ones(len(owners) - d)]

    used = informative(features, gaps, owners, d, constants)
    shared = _axes_above_noise(features[:, ~used[owners]], owners[~used[owners]], constants.axes)
    of_levels = bool(used[d:].sum() > used[:d].sum() + shared.shape[1])
    used |= not (used.any() or shared.size)
    kept = used[owners]
    features = _fill_from_neighbours(
        features[:, kept], gaps[:, kept], owners[kept], constants.neighbours, generator
    )
    features = _predict_levels(features, owners[kept], d, constants.blur, generator)
    spaces = [
        principal_scores(np.hstack([scaled, shared]), constants.axes)
        for scaled in (features, features * stretch[kept])
    ]
    by_deviation, by_range = (_jitter_copies(points, copies, generator) for points in spaces)
    sample = replace(sample, values=sample.values[:, back])
    return Embedding(
        sample, by_deviation, by_range, spikes[back[:d]], ~used[back] & (not shared.size), of_levels
    )


def principal_scores(features: np.ndarray, most: int) -> np.ndarray:
    """Return the rows on their leading principal axes: at least one, and at `most` so many."""
    features = features - features.mean(axis=0)
    if features.shape[1] > _MOST_EXACT:
        # scikit-learn takes a second to import, and only wide tables need it.
        from sklearn.utils.extmath import randomized_svd

        left, lengths, _ = randomized_svd(features, min(most, *features.shape), random_state=0)
        scores = left * lengths
    else:
        scores = features @ np.linalg.eigh(features.T @ features)[1][:, : -most - 1 : -1]
    variances = scores.var(axis=0)
    scores = scores[:, : max(1, (variances > 1e-9 * variances[0]).sum())]
    return scores * np.where((scores**3).sum(axis=0) < 0, -1, 1)


def _canonical_order(rows: Sample, d: int) -> np.ndarray:
    """Return an order of the columns, numbers first, that depends only on their values' shapes."""
    whole = Moments.observed(rows.values, rows.weights, np.zeros(len(rows), np.intp), 1)
    offsets = np.abs(rows.values - whole.means)
    shapes = share(
        rows.weights @ np.nan_to_num(offsets, copy=False), np.sqrt(whole.scatter * whole.counts)[0]
    )
    return np.lexsort((shapes.round(9), np.arange(len(shapes)) >= d))


def equally_weighted(rows: Sample, most: int, least: int = 1) -> tuple[Sample, np.ndarray]:
    """Return up to `most` rows of weight one, drawn evenly from the sorted `rows`, and which are repeats.

    A table that is repeated whole shows no more than one copy of it. Nor are heavy rows repeated much beyond
    the number of distinct ones, or each would be a cluster.
    """
    rows = rows.collapse()
    weights = (rows.weights / max(rows.weights.min(), 1e-100 * rows.weights.max())).round(9)
    size = min(most, weights.sum(), max(1.5 * len(rows), _LEAST_EXPANDED))
    marks = draw_marks(weights.sum(), max(round(size), least), np.random.default_rng(0))
    places, counts = locate(marks, weights, len(rows))
    # Heavy rows must not crowd out the distinct ones that a number of clusters needs.
    others = np.setdiff1d(np.arange(len(rows)), places)[: max(0, least - len(places))]
    places = np.sort(np.r_[places.repeat(counts), others])
    return replace(rows.take(places), weights=np.ones(len(places))), np.diff(places, prepend=-1) == 0


def _isolated(numbers: np.ndarray, isolation: float) -> np.ndarray:
    """Return which rows lie far from their neighbours. They would distort the scales and take up clusters."""
    if len(numbers) < 4 * _N_COMPANIONS or not numbers.size:
        return np.zeros(len(numbers), bool)
    least, low, middle, high, most = _quantiles(numbers, [0, 0.05, 0.5, 0.95, 1])
    # The central nine tenths of a Gaussian span 3.3 standard deviations.
    scores = np.nan_to_num(share(numbers - middle, np.where(high > low, high - low, most - least) / 3.3))
    squares = squared_distances(np.clip(scores, -1e3, 1e3))
    distances = np.sqrt(np.partition(squares, _N_COMPANIONS, axis=1)[:, _N_COMPANIONS])
    return distances > isolation * max(np.quantile(distances, 0.95), 1.0)


def _quantiles(numbers: np.ndarray, shares: list[float]) -> np.ndarray:
    """Return the values at these `shares` of each sorted column, without its gaps."""
    last = np.maximum((~np.isnan(numbers)).sum(axis=0) - 1, 0)
    return np.take_along_axis(np.sort(numbers, axis=0), np.outer(shares, last).round().astype(np.intp), 0)


def _standardised(
    numbers: np.ndarray, steps: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers in standard deviations, and the (d,) factors that put them in quarters of a range.

    Rounding would cut a valley between any two values, so it is undone at random. Outliers are pulled in.
    """
    least, low, high, most = _quantiles(numbers, [0, 0.005, 0.995, 1])
    spans = np.nan_to_num(np.where(high > low, high - low, most - least))
    numbers = numbers + steps * generator.uniform(-0.5, 0.5, numbers.shape)
    numbers = np.clip(numbers, low - spans / 4 - steps / 2, high + spans / 4 + steps / 2)
    whole = Moments.observed(numbers, None, np.zeros(len(numbers), np.intp), 1)
    deviations = np.sqrt(whole.covariances[0]) * (spans > 0)
    scores = np.clip(share(numbers - whole.means, deviations), -4, 4)
    return np.where(np.isnan(numbers), np.nan, scores), share(4 * deviations, spans + steps)


def _without_shared_levels(codes: np.ndarray) -> np.ndarray:
    """Return the codes with a gap for each level that has the same rows as one of an earlier column.

    Columns that all say "No internet" of the same customers would otherwise seem to bear each other out.
    """
    codes = codes.copy()
    seen: set[bytes] = set()
    for column in codes.T:
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        masks = {np.packbits(column == level).tobytes(): level for level in levels[counts > _N_COMPANIONS]}
        column[np.isin(column, [level for mask, level in masks.items() if mask in seen])] = np.nan
        seen.update(masks)
    return codes


def _indicators(codes: np.ndarray) -> np.ndarray:
    """Return a column of zeros and ones for each level that occurs, with NaN in the rows that have none."""
    gaps = np.isnan(codes)
    return np.where(gaps[:, None], np.nan, codes[:, None] == np.unique(codes[~gaps] if not gaps.all() else 0))


def _axes_above_noise(features: np.ndarray, owners: np.ndarray, most: int) -> np.ndarray:
    """Return the rows on those principal axes that are longer than independent columns would give.

    Many columns may each hold too little of the clusters to show it alone. The bound is Marchenko and
    Pastur's, with room for a small sample. The indicators of one column may add to an axis as two features
    would.
    """
    (n, p), deviations = features.shape, features.std(axis=0)
    if not deviations.any():
        return features[:, :0]
    scores = principal_scores(share(features, deviations), most)
    bound = (1 + (p / n) ** 0.5) ** 2 * (1.1 + 3 / n**0.5) * min(2, np.bincount(owners).max())
    return scores[:, scores.var(axis=0) > bound]


def _fill_from_neighbours(
    features: np.ndarray, gaps: np.ndarray, owners: np.ndarray, n_near: int, generator: np.random.Generator
) -> np.ndarray:
    """Return the centred features with each gap taken from one of the nearest rows that have a value there.

    The very nearest would give whole patches of rows one value, which would look like a cluster.
    """
    if not len(rows := np.flatnonzero(gaps.any(axis=1))):
        return features
    # A donor's own gaps count against it, or rows with few values would be near to all.
    squares = features**2 + 2 * gaps * features.var(axis=0)
    distances = ~gaps[rows] @ squares.T - 2 * features[rows] @ features.T
    donors = np.argpartition(distances, min(_N_DONORS, len(features) - 1), axis=1)[:, :_N_DONORS]
    donors = np.take_along_axis(donors, np.take_along_axis(distances, donors, 1).argsort(axis=1), 1)
    filled = features.copy()
    for column in np.unique(owners[gaps.any(axis=0)]):
        missing = gaps[:, (own := owners == column)][:, 0]
        near = donors[missing[rows]]
        ranks = (~missing[near]).cumsum(axis=1)
        drawn = generator.random(len(near)) * np.minimum(ranks[:, -1], min(n_near, 1 + len(features) // 20))
        sources = near[np.arange(len(near)), (ranks > drawn[:, None]).argmax(axis=1)]
        filled[np.ix_(missing, own)] = features[np.ix_(sources, own)]
    return filled - filled.mean(axis=0)


def _predict_levels(
    features: np.ndarray, owners: np.ndarray, d: int, blur: float, generator: np.random.Generator
) -> np.ndarray:
    """Replace each categorical column, at half a number's variance, by what the others predict of it.

    Its levels would otherwise cut every cluster into pieces. It now counts as far as other columns bear it
    out. The predictions are blurred, or whitening would find the levels again in their thinnest directions.
    """
    columns = [np.flatnonzero(owners == column) for column in np.unique(owners[owners >= d])]
    features, noise = features.copy(), np.zeros(features.shape)
    for own in columns:
        deviations, draws = features[:, own].std(axis=0), generator.normal(0, blur, (len(features), len(own)))
        draws = (draws - draws.mean(axis=1, keepdims=True)) * 2**0.5 * np.minimum(2 * deviations, 1)
        scale = 2**0.5 * np.linalg.norm(deviations) or 1.0
        features[:, own], noise[:, own] = features[:, own] / scale, draws / scale
    if 0 < (owners >= d).sum() <= _MOST_PREDICTED and owners[0] != owners[-1]:
        precision = shrunk_precision(features)
        pulls = features @ precision
        for own in columns:
            features[:, own] -= pulls[:, own] @ np.linalg.inv(precision[np.ix_(own, own)])
    return features + noise


def _jitter_copies(points: np.ndarray, copies: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Scatter the `copies` of a row as far as distinct rows usually lie apart, so they form no island."""
    spacing = 1e-6 * (points.std() or 1.0)
    if copies.any() and (~copies).sum() > 1:
        squares = squared_distances(points[~copies])
        np.fill_diagonal(squares, np.inf)
        spacing = np.maximum(spacing, copies[:, None] * np.median(squares.min(axis=1)) ** 0.5 / 2)
    return points + spacing * generator.standard_normal(points.shape) / points.shape[1] ** 0.5


def idle_spikes(numbers: np.ndarray, scores: np.ndarray, constants: Constants) -> np.ndarray:
    """Return (d,) the value of each column's spike if the other columns do not explain it, and else NaN.

    A spike is a value that is far commoner than those beside it, as surplus zeros are. One that falls on rows
    at random would cut every cluster in two. `scores` are the `numbers` (n, d) standardised, with no gaps.
    """
    (n, d), values = numbers.shape, np.array([_spike_value(column) for column in numbers.T])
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
    found = strongest > chdtri(1, chdtrc(1, constants.sure_valley**2) / len(owners) / np.bincount(owners))
    for j in np.flatnonzero(~found[:d]):
        if len(seen := features[~gaps[:, j], j]):
            valley = valley_between(seen, *np.quantile(seen, [0.02, 0.98]))
            found[j] = valley.significance > adjusted_threshold(constants.sure_valley, d)
    return found


def _spike_value(column: np.ndarray) -> float:
    """Return the commonest value if it has a twentieth of the rows and twice its neighbours', or else NaN."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 2:
        return np.nan
    top, padded = counts.argmax(), np.r_[0, counts, 0]
    least = max(counts.sum() / 20, 2 * max(padded[top], padded[top + 2]) + 3 * counts[top] ** 0.5)
    return values[top] if counts[top] > least else np.nan
