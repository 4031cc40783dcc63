"""From embeddings to clusters: search a sample that grows with their number, and carry them in spheres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.sphere_sums import SphereSums
from daskcluster.estimation.statistics import EStep
from daskcluster.features.chunk import Chunk
from daskcluster.kernels.criteria import information_criteria
from daskcluster.kernels.moments import Moments, effective_size, share
from daskcluster.methods.auto.anonymity import anonymous
from daskcluster.methods.auto.carrier import Shape
from daskcluster.methods.auto.embedding import equally_weighted
from daskcluster.methods.auto.ensemble import renumbered
from daskcluster.methods.auto.pipeline import CONSTANTS, AutoClustering, Evidence
from daskcluster.methods.auto.selection import Nesting
from daskcluster.methods.auto.topics import EarlierTopics, TopicSearch
from daskcluster.methods.mixture.candidates import CandidateMixture
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.methods.sweep import Candidate
from daskcluster.model.spheres import Spheres

#: The components that carry the clusters of embeddings.
SPHERES = Shape("spherical", prior=False, student=False)
#: The rows of the first sample.
FIRST_ROWS = 10_000
# The principal axes on which neighbours are found.
_AXES = 128
# The sample grows by this factor, within these bytes, unless nine clusters in ten have so many rows in it.
_GROWTH, _MOST_BYTES, _CLUSTER_ROWS = 4, 2**28, 50
# The rows on which the spheres' centres are settled.
_SETTLING_ROWS = 2**17
# A row is an outlier if it lies this many times as far out as 99 in 100 lie from the middle.
_OUTLYING = 4
# Beyond this many columns, principal axes are found by the randomised method.
_MOST_EXACT = 1024


def fit_topics(rows: Rows, family: Family, ks: Sequence[int], previous: Spheres | None) -> AutoClustering:
    """Select clusters on a sample, settle their spheres on a larger one, and measure them on all rows."""
    rows.report("clustering a sample", 0, 1)
    size = FIRST_ROWS
    most = max(size, min(_GROWTH * size, _MOST_BYTES // (rows.source.dtype.itemsize * len(rows.columns))))
    size = most if rows.n_rows <= 1.5 * size or _CLUSTER_ROWS * max(ks, default=1) > size else size
    found = _search(rows, size, ks, previous, may_be_one_cloud=True)
    if size < min(most, rows.n_rows) and not ks and np.quantile(found.cluster_sizes, 0.1) < _CLUSTER_ROWS:
        rows.report("clustering a larger sample", 0, 1)
        found = _search(rows, most, ks, previous, may_be_one_cloud=False)
    rows.report("fitting all rows", 0, 1)
    found = _settled(rows, found, keeps_count=bool(ks))
    passes = [partial(sum_rows, item, found.reach) for item in (found.spheres, previous) if item]
    sums, *earlier = rows.aggregate(passes)
    step = sums.e_step(found.spheres)
    candidate = replace(
        _candidate(family, found.spheres, step), previous_score=earlier[0].log_likelihood if earlier else None
    )
    nesting = found.nesting
    clustering = AutoClustering(
        SPHERES, candidate, step.statistics, nesting.hierarchy, nesting, found.evidence
    )
    enough = effective_size(sums.observed, sums.squared_weights).min() >= LEAST_ROWS
    return clustering if enough else anonymous(clustering, rows)


@dataclass(frozen=True)
class _Topics:
    """The clusters of a sample."""

    spheres: Spheres
    nesting: Nesting  #: of the spheres
    reach: float  #: the squared distance from every sphere beyond which a row is an outlier
    evidence: Evidence

    @property
    def cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.spheres.groups, self.nesting.sizes)


def _search(
    rows: Rows, size: int, ks: Sequence[int], previous: Spheres | None, may_be_one_cloud: bool
) -> _Topics:
    drawn = rows.sample(size, np.random.default_rng(0), None)
    values, copies, reach = _usual_rows(drawn, size, max(ks, default=1))
    pieces, nesting, n_found = np.zeros(len(values), np.intp), Nesting.single(), 1
    if len(values) > 1:
        points = _principal_points(values, copies)
        earlier = EarlierTopics.of(previous, values) if previous else None
        search = TopicSearch(points, max(ks, default=1), CONSTANTS, partial(rows.map, remember=False))
        labels = search.natural(earlier, may_be_one_cloud)
        n_found = int(labels.max()) + 1
        if (k := min(ks, key=lambda k: abs(k - n_found), default=n_found)) != n_found:
            labels = search.with_count(k, earlier)
        pieces, nesting = search.nest(labels)
    moments = Moments.by_label(values, None, pieces, len(nesting.sizes))
    spheres = likeliest_spheres(moments, nesting.levels[nesting.chosen])
    return _Topics(spheres, nesting, reach, Evidence(len(values), [], n_found=n_found))


def batch_communities(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of equal weights with no gaps or outliers, and the community of each of its rows."""
    values, copies, _ = _usual_rows(rows.sample(FIRST_ROWS, np.random.default_rng(0), None), FIRST_ROWS, 1)
    if len(values) < 2:
        return values, np.zeros(len(values), np.intp)
    search = TopicSearch(_principal_points(values, copies), 1, CONSTANTS, partial(rows.map, remember=False))
    return values, search.natural(None, may_be_one_cloud=True)


def _usual_rows(drawn: Sample, size: int, least: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return rows of equal weight with no gaps or outliers, which are repeats, and the outliers' reach.

    Their order follows from their values, so that of the input does not matter.
    """
    values = drawn.values
    some = np.sort(values[:: 1 + len(values) // 512], axis=0)
    middle = np.nan_to_num(np.take_along_axis(some, (~np.isnan(some)).sum(axis=0)[None] // 2, 0)[0])
    if (gaps := np.isnan(values)).any():
        values = np.where(gaps, middle, values)
    keys = np.einsum("ij,j->i", values, np.random.default_rng(0).standard_normal(values.shape[1]))
    keyed, copies = equally_weighted(Sample(keys[:, None], drawn.weights, np.arange(len(keys))), size, least)
    values = values[keyed.row_numbers]
    offsets = values - middle
    squares = np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64)
    reach = float(_OUTLYING**2 * np.quantile(squares, 0.99, method="lower") or np.inf)
    usual = squares <= reach
    # Far rows that lie together are a cluster, and no errors.
    usual[~usual] = (cdist(offsets[~usual], offsets[~usual], "sqeuclidean") <= reach).sum(
        axis=1
    ) >= LEAST_ROWS
    usual |= usual.sum() < least
    return values[usual], copies[usual], reach


def _principal_points(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Return the rows on their leading principal axes, each shortened by its share of noise.

    The first axis that is left out measures the noise, as in probabilistic principal components.
    """
    centred, most = values - values.mean(axis=0, dtype=np.float64).astype(values.dtype), _AXES
    centred = (centred / (np.abs(centred).max() or 1)).astype(np.float32, copy=False)
    if centred.shape[1] > _MOST_EXACT:
        # scikit-learn takes a second to import, and only the widest rows need it.
        from sklearn.utils.extmath import randomized_svd

        _, lengths, lines = randomized_svd(centred, min(most + 1, *centred.shape), n_iter=3, random_state=0)
        variances, axes = lengths**2, lines.T
    else:
        variances, axes = (array[..., ::-1] for array in np.linalg.eigh(centred.T @ centred))
    noise = max(variances[most], 0) if len(variances) > most else 0
    factors = np.sqrt(np.maximum(1 - share(np.array(noise), np.abs(variances[:most])), 0))
    points = centred @ (axes[:, :most] * factors).astype(np.float32)
    # Copies of a row are scattered a little, so that they do not all have the same neighbours.
    points[copies] += (
        1e-2 * points.std(axis=0) * np.random.default_rng(0).standard_normal(points[copies].shape)
    )
    return points


def likeliest_spheres(moments: Moments, groups: np.ndarray) -> Spheres:
    """Return the likeliest spheres of rows with these moments."""
    floor = 1e-6 * moments.pooled().covariances.mean() or 1.0
    variance = max(float(moments.scatter.mean(axis=1).sum() / moments.counts.sum()), floor)
    return Spheres(moments.means, variance, moments.counts / moments.counts.sum(), groups)


def _settled(rows: Rows, found: _Topics, keeps_count: bool) -> _Topics:
    """Move each sphere to the mean of its rows in a large sample, and drop those that few rows choose."""
    tally = partial(sum_rows, found.spheres, found.reach)
    sums = rows.aggregate_sample(_SETTLING_ROWS, np.random.default_rng(1), tally)
    moments = sums.e_step(found.spheres).statistics.moments
    sizes, groups = moments.counts, found.spheres.groups
    kept = (sizes >= 2 * LEAST_ROWS) | (sizes == sizes.max())
    for group in np.unique(groups):
        largest = np.flatnonzero(groups == group)[sizes[groups == group].argmax()]
        kept[largest] |= keeps_count or sizes[largest] >= LEAST_ROWS
    moments = replace(moments, counts=np.maximum(sizes, 1e-9)).take(places := np.flatnonzero(kept))
    nesting = found.nesting.take(places)
    return replace(found, spheres=likeliest_spheres(moments, renumbered(groups[places])), nesting=nesting)


def sum_rows(spheres: Spheres, reach: float, rows: Sample | Chunk) -> SphereSums:
    return SphereSums.of(spheres, reach, rows.values, rows.weights)


def _candidate(family: Family, spheres: Spheres, step: EStep) -> Candidate:
    """Return the spheres as a spherical Gaussian mixture, with its scores on all rows."""
    (m, d), total = spheres.means.shape, step.statistics.total
    arrays = {"means": spheres.means, "covariances": np.full((m, d), spheres.variance)}
    fit = CandidateMixture(family, Mixture(spheres.weights, family.restore(arrays)), np.zeros(m, bool), False)
    criteria = information_criteria(step.log_likelihood, step.entropy, family.n_parameters(m), total)
    scores = {"k": m, "covariance_type": family.name, **criteria}
    scores |= {"converged": True, "degenerate": False, "n_iter": 1}
    last = {"log_likelihood": step.log_likelihood, "entropy": step.entropy}
    history = [{"iteration": 1, **last, "q": step.log_likelihood - step.entropy}]
    return Candidate(fit, scores, step.statistics.counts, history)
