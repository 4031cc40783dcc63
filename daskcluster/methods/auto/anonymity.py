"""Rewriting a fitted mixture so that none of its numbers gives a row away, however the mixture was found."""

from dataclasses import replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.components import slices
from daskcluster.estimation.mixed import PRIOR, normalised
from daskcluster.estimation.mixture import Mixture
from daskcluster.kernels.moments import Moments
from daskcluster.methods.auto.pipeline import AutoClustering
from daskcluster.methods.samples import most_rows

#: No stored centre or figure rests on fewer rows than this.
LEAST_ROWS = 5
# A component with this share of all rows is a part of a small table, and no outlier.
_SUBSTANTIAL = 0.05
_COUNTED_ROWS = 2**15


def anonymous(clustering: AutoClustering, rows: Rows, most: np.ndarray | None = None) -> AutoClustering:
    """Return the same clusters, without the components of very few rows or with their centres blurred.

    Such a component has already kept its outliers from stretching the others, so it can go if its cluster has
    a larger one. Its rows then get the label of the likeliest component that remains.

    Known classes may keep rows from a component that would explain them, so `most` (K,) may bound its rows.
    """
    fit, counts, hierarchy = clustering.candidate.model, clustering.statistics.counts, clustering.hierarchy
    n_values = _n_values(fit.mixture, counts, rows)
    scarce = (n_values if most is None else np.minimum(n_values, most[:, None])) < LEAST_ROWS - 0.5
    few, scarce = scarce[:, 0], scarce[:, 1:]
    groups = hierarchy.cut(hierarchy.n_clusters)
    kept = ~(few & np.isin(groups, groups[~few]) & (counts < _SUBSTANTIAL * counts.sum()))
    if not kept.all():
        clustering = _without_components(clustering, kept)
    if few[kept].any() or scarce[kept].any():
        clustering = _blurred(clustering, few[kept], scarce[kept], rows)
    if (noise := (mixture := clustering.candidate.model.mixture).noise) is not None:
        # The bounds are the least and the greatest value of each column.
        step = _power_of_two(np.ptp(noise.bounds, axis=0) / 4)
        noise = replace(noise, bounds=(noise.bounds / step).round() * step)
        clustering = _with_mixture(clustering, replace(mixture, noise=noise))
    return clustering


def _n_values(mixture: Mixture, counts: np.ndarray, rows: Rows) -> np.ndarray:
    """Return (K, 1 + d) each component's rows and then its values in each column, whatever they weigh."""
    k, d = mixture.components.means.shape
    sample = rows.sample(min(_COUNTED_ROWS, most_rows(rows)), np.random.default_rng(0))
    seen, sampled = np.c_[np.ones(len(sample), bool), ~np.isnan(sample.values[:, :d])], np.zeros((k, 1 + d))
    for some in slices(sample.values, k):
        sampled += mixture.posteriors(sample.values[some])[:, :k].T @ seen[some]
    if len(sample) == rows.n_rows:
        return sampled
    # Rows are drawn by weight, so a heavy component shows all of its rows if they are few. A light one may
    # show none, and is judged by its weight.
    shares = counts[:, None] / rows.total_weight
    heavy = shares * sample.total_weight > 4 * LEAST_ROWS
    return np.where(heavy, sampled, shares * rows.n_rows)


def _without_components(clustering: AutoClustering, kept: np.ndarray) -> AutoClustering:
    """Remove components. Each one's weight goes to the nearest that remains."""
    candidate, places = clustering.candidate, np.flatnonzero(kept)
    mixture, counts = candidate.model.mixture, clustering.statistics.counts
    heirs = np.where(kept, kept.cumsum() - 1, mixture.components.separations()[places].argmin(axis=0))
    sizes = np.bincount(heirs, counts)
    smaller = replace(mixture.take(places), weights=np.bincount(heirs, mixture.weights))
    fit = replace(candidate.model, mixture=smaller, degenerate=candidate.model.degenerate[places])
    scores = candidate.scores | {"k": len(places), "degenerate": bool(fit.degenerate.any())}
    return replace(
        clustering,
        candidate=replace(candidate, model=fit, sizes=sizes, scores=scores),
        statistics=clustering.statistics.take(places, noise=True).times(
            sizes / np.maximum(counts[kept], 1e-300)
        ),
        hierarchy=clustering.hierarchy.among(kept),
        nesting=clustering.nesting.take(places),
        evidence=replace(clustering.evidence, n_removed=int((~kept).sum())),
    )


def _blurred(clustering: AutoClustering, few: np.ndarray, scarce: np.ndarray, rows: Rows) -> AutoClustering:
    """Move `scarce` (K, d) means to the middles of coarse cells, and give `few` (K,) the largest's shape.

    Cells grow with the distance from the table's centre, so a far one tells only an order of magnitude.
    """
    fit, statistics = clustering.candidate.model, clustering.statistics
    components, moments = fit.mixture.components, statistics.moments
    centre, deviation = (
        side[: components.means.shape[1]] for side in (rows.statistics.mean, rows.statistics.deviation)
    )
    cells = _power_of_two(np.maximum(deviation / 4, np.abs(components.means - centre) / 2))
    moved = scarce & (deviation > 0)
    means = np.where(moved, (np.floor(components.means / cells) + 0.5) * cells, components.means)
    donors = np.where(few, statistics.counts.argmax(), np.arange(len(few)))
    levels = {name: array for name, array in components.arrays().items() if name == "category_probabilities"}
    if levels and clustering.guidance:
        # A class's name would say whose levels they are, so it gets those of all rows.
        overall = normalised(statistics.sums.sum(axis=0, keepdims=True) + PRIOR, rows.schema.n_levels)
        levels = {name: np.where(few[:, None], overall, array) for name, array in levels.items()}
        statistics = replace(
            statistics, sums=np.where(few[:, None], np.outer(statistics.counts, overall), statistics.sums)
        )
    blurred = fit.family.restore(components.take(donors).arrays() | levels | {"means": means})
    scatter = (moments.covariances[donors].T * moments.counts).T
    moments = Moments(moments.counts, np.where(moved, means, moments.means), scatter)
    return replace(
        _with_mixture(clustering, replace(fit.mixture, components=blurred)),
        statistics=replace(statistics, moments=moments),
        evidence=replace(clustering.evidence, n_blurred=int(few.sum())),
    )


def _with_mixture(clustering: AutoClustering, mixture: Mixture) -> AutoClustering:
    candidate = clustering.candidate
    return replace(clustering, candidate=replace(candidate, model=replace(candidate.model, mixture=mixture)))


def _power_of_two(lengths: np.ndarray) -> np.ndarray:
    """Round down to powers of two, so that a grid's step tells nothing more about the rows."""
    return np.ldexp(0.5, np.frexp(lengths)[1])
