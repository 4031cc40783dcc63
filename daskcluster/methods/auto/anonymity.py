"""Rewriting a fitted mixture so that none of its numbers gives a row away, however the mixture was found."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.components import slices
from daskcluster.estimation.mixed import PRIOR, normalised
from daskcluster.estimation.mixture import Mixture
from daskcluster.kernels.moments import Moments, diagonals, effective_size, share
from daskcluster.methods.auto.pipeline import AutoClustering
from daskcluster.methods.mixture.cells import LEAST_EFFECTIVE_SIZE, LEAST_ROWS
from daskcluster.methods.samples import most_rows

# A component with this share of all rows is a part of a small table, and no outlier.
_SUBSTANTIAL = 0.05
_COUNTED_ROWS = 2**15


@dataclass(frozen=True)
class _Scarcity:
    """What lies behind each of K components. The arrays have its rows, and then its values in d columns."""

    enough: np.ndarray  #: (K, 1 + d) whether there are enough of them, whatever they weigh
    sizes: np.ndarray  #: (K, 1 + d) their effective size
    whole: np.ndarray  #: the effective size of all rows

    @property
    def scarce(self) -> np.ndarray:
        """Whether they are too few, or one of them outweighs the others."""
        return ~self.enough | (self.sizes < LEAST_EFFECTIVE_SIZE)

    @property
    def few(self) -> np.ndarray:
        """Whether (K,) that is so for a component's rows."""
        return self.scarce[:, 0]

    def take(self, components: np.ndarray) -> "_Scarcity":
        return replace(self, enough=self.enough[components], sizes=self.sizes[components])


def anonymous(clustering: AutoClustering, rows: Rows, most: np.ndarray | None = None) -> AutoClustering:
    """Return the same clusters, without the components of very few rows or with their centres blurred.

    Such a component has already kept its outliers from stretching the others, so it can go if its cluster has
    a larger one. Its rows then get the label of the likeliest component that remains. A component
    in which one row has most of the weight is treated in the same way.

    Known classes may keep rows from a component that would explain them, so `most` (K,) may bound its rows.
    """
    fit, counts, hierarchy = clustering.candidate.model, clustering.statistics.counts, clustering.hierarchy
    sample = rows.sample(min(_COUNTED_ROWS, most_rows(rows)), np.random.default_rng(0))
    clustering = _without_private_spikes(clustering, sample, rows)
    scarcity = _scarcity(fit.mixture, counts, sample, rows, most)
    few = scarcity.few
    groups = hierarchy.cut(hierarchy.n_clusters)
    kept = ~(few & np.isin(groups, groups[~few]) & (counts < _SUBSTANTIAL * counts.sum()))
    if not kept.all():
        clustering = _without_components(clustering, kept)
    if (scarcity := scarcity.take(kept)).scarce.any():
        clustering = _blurred(clustering, scarcity, rows)
    if (noise := (mixture := clustering.candidate.model.mixture).noise) is not None:
        # The bounds are the least and the greatest value of each column.
        step = _power_of_two(np.ptp(noise.bounds, axis=0) / 4)
        noise = replace(noise, bounds=(noise.bounds / step).round() * step)
        clustering = _with_mixture(clustering, replace(mixture, noise=noise))
    return clustering


def _without_private_spikes(clustering: AutoClustering, sample: Sample, rows: Rows) -> AutoClustering:
    """Forget the value of each spike that is only the weight of a few rows."""
    if not (spikes := dict(clustering.evidence.spikes)):
        return clustering
    numbers = rows.schema.decode(sample.values[:, : len(rows.schema.numeric)])
    for name, (value, size) in spikes.items():
        column = numbers[:, rows.columns.index(name)]
        if value is not None and np.isclose(column, value, rtol=1e-9, atol=0).sum() < LEAST_ROWS:
            spikes[name] = None, size
    return replace(clustering, evidence=replace(clustering.evidence, spikes=spikes))


def _scarcity(
    mixture: Mixture, counts: np.ndarray, sample: Sample, rows: Rows, most: np.ndarray | None
) -> _Scarcity:
    """Count the rows and values behind each component, whatever they weigh and by their effective size."""
    k, d = mixture.components.means.shape
    seen, sums = np.c_[np.ones(len(sample), bool), ~np.isnan(sample.values[:, :d])], np.zeros((3, k, 1 + d))
    weights, own = (side / sample.weights.max() for side in (sample.weights, sample.row_weights(d)))
    factors = np.array([np.ones(len(sample)), weights, weights * own])
    for some in slices(sample.values, k):
        posteriors = mixture.posteriors(sample.values[some])[:, :k].T
        sums += [(posteriors * factor) @ seen[some] for factor in factors[:, some]]
    sampled = np.array([sums[0], effective_size(sums[1], sums[2])])
    if len(sample) != rows.n_rows:
        # Rows are drawn by weight, so a heavy component shows all of its rows if they are few. A light one
        # may show none, and is judged by its weight.
        shares = counts[:, None] / rows.total_weight
        sampled = np.where(shares * sample.total_weight > 4 * LEAST_ROWS, sampled, shares * rows.n_rows)
    n_values, sizes = sampled
    enough = (n_values if most is None else np.minimum(n_values, most[:, None])) >= LEAST_ROWS - 0.5
    return _Scarcity(enough, sizes, effective_size(weights.sum(), weights @ own))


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


def _blurred(clustering: AutoClustering, scarcity: _Scarcity, rows: Rows) -> AutoClustering:
    """Move scarce means to the middles of coarse cells. Components of few rows get the largest's shape."""
    fit, statistics, few = clustering.candidate.model, clustering.statistics, scarcity.few
    components, moments = fit.mixture.components, statistics.moments
    donors = np.where(few, np.lexsort((-statistics.counts, few))[0], np.arange(len(few)))
    levels = {name: array for name, array in components.arrays().items() if name == "category_probabilities"}
    if levels and clustering.guidance:
        # A class's name would say whose levels they are, so it gets those of all rows.
        overall = normalised(statistics.sums.sum(axis=0, keepdims=True) + PRIOR, rows.schema.n_levels)
        levels = {name: np.where(few[:, None], overall, array) for name, array in levels.items()}
        statistics = replace(
            statistics, sums=np.where(few[:, None], np.outer(statistics.counts, overall), statistics.sums)
        )
    arrays, cells = components.take(donors).arrays() | levels, _cells(clustering, scarcity, donors, rows)
    moved = scarcity.scarce[:, 1:] & (rows.statistics.deviation[: cells.shape[1]] > 0)
    large = statistics.counts >= _SUBSTANTIAL * statistics.counts.sum()
    substantial = np.flatnonzero(few & large & moved.any(axis=1)).tolist()
    while True:
        means = np.where(moved, (np.floor(components.means / cells) + 0.5) * cells, components.means)
        mixture = replace(fit.mixture, components=fit.family.restore(arrays | {"means": means}))
        # Among correlated columns even a small move can cost a component its rows, and much of the table.
        lost = [k for k in substantial if _loses(mixture, k, components.means[k], rows)]
        if not lost:
            break
        cells[lost] /= 2
    scatter = (moments.covariances[donors].T * moments.counts).T
    moments = Moments(moments.counts, np.where(moved, means, moments.means), scatter)
    return replace(
        _with_mixture(clustering, mixture),
        statistics=replace(statistics, moments=moments),
        evidence=replace(clustering.evidence, n_blurred=int(few.sum())),
    )


def _cells(clustering: AutoClustering, scarcity: _Scarcity, donors: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the (K, d) widths of the cells, for components that take the shapes of their `donors`.

    Cells grow with the distance from the table's centre, so a far one tells only an order of magnitude.
    A mean of many rows, of which one is heavy, gets a cell as wide as the shape that it borrows.
    """
    means = clustering.candidate.model.mixture.components.means
    centre, deviation = (side[: means.shape[1]] for side in (rows.statistics.mean, rows.statistics.deviation))
    # A row with most of all weight has shrunk the table's variance by about this factor.
    shrinkage = np.clip(scarcity.whole - 1, 0, 1)
    usual = np.maximum(share(deviation, np.sqrt(shrinkage)) / 4, np.abs(means - centre) / 2)
    spreads = np.sqrt(np.maximum(diagonals(clustering.statistics.moments.covariances), 0))[donors]
    borrows = (scarcity.enough & ~scarcity.scarce[donors])[:, 1:] & (spreads > 0)
    return _power_of_two(np.where(borrows, spreads, usual))


def _loses(mixture: Mixture, k: int, centre: np.ndarray, rows: Rows) -> bool:
    """Return whether a component's true `centre` gets another label and lies beyond its usual rows."""
    row = np.r_[centre, np.full(len(rows.schema.levels), np.nan)][None]
    offset = mixture.components.marginal(np.arange(len(centre))).whiten(centre[None], k)
    return bool((offset**2).mean() > 1 and mixture.classify(row)[0][0] != k)


def _with_mixture(clustering: AutoClustering, mixture: Mixture) -> AutoClustering:
    candidate = clustering.candidate
    return replace(clustering, candidate=replace(candidate, model=replace(candidate.model, mixture=mixture)))


def _power_of_two(lengths: np.ndarray) -> np.ndarray:
    """Round down to powers of two, so that a grid's step tells nothing more about the rows."""
    return np.ldexp(0.5, np.frexp(lengths)[1])
