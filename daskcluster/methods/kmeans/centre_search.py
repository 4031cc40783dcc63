"""The stages of a K-means fit: search on a sample, refine on a larger one, and finish on all rows.

Few centres escape local optima by breathing (Fritzke, 2020). A breath splits the clusters that gain most by
it, lets all centres settle, and removes the least useful. Many centres are grown by `growing` instead.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.estimation.centroids import Centroids
from daskcluster.kernels.moments import grouping, share
from daskcluster.methods.kmeans.growing import Grown, Mapper, Points
from daskcluster.methods.kmeans.lloyd import Clustering, descend, plain_lloyd
from daskcluster.methods.kmeans.seeding import SEEDINGS
from daskcluster.methods.loop import Fit, run_on, run_together
from daskcluster.methods.partitions import Outcome, score_partitions
from daskcluster.methods.samples import SAMPLE_BYTES, Samples, draw_samples, most_rows
from daskcluster.methods.sweep import Candidate

#: The centres that a breath trades at first.
DEPTH = 5
# Centres grow on a sample of this many rows for each, within these bounds.
_ROWS_EACH, _LEAST_ROWS, _MOST_BYTES = 256, 2**13, 400 * 2**20
# In multiplications of a row's value by a centre's: the work from which breathing takes seconds, and that
# under which a pass is too cheap to be worth saving.
_COSTLY, _CHEAP_PASS = 3e8, 3e8
# scikit-learn's default, which serves an explicit start.
_PLAIN_TOL = 1e-4
# A start may be found without the rows that have gaps, if they are no more than this share.
_MOST_INCOMPLETE = 0.05
_MAX_BREATHS = 200
_POWER_STEPS = 4


@dataclass(frozen=True)
class KMeansSettings:
    """The parameters of a K-means fit, checked and resolved."""

    frame: Centroids  #: with the scale and the kind of centres, and none yet
    init: str | np.ndarray  #: a key of `SEEDINGS`, or the centres
    n_init: int | None  #: None to suit the sample's size
    tol: float | None  #: scikit-learn's; None to stop by the gain that remains
    max_iter: int
    seed: int
    previous: np.ndarray | None = None  #: the centres of earlier data
    effort: float = 1.0


def fit_kmeans(rows: Rows, ks: Sequence[int], settings: KMeansSettings) -> list[Clustering]:
    """Return a clustering of all rows for each K."""
    if not isinstance(settings.init, str):
        tol = _PLAIN_TOL if settings.tol is None else settings.tol
        return run_together(rows, [_plain(rows, settings.init, tol, settings)])
    grown = grow_centres(rows, ks, settings)
    starts = {k: (item.centres, _least_gain(rows, k, settings.effort)) for k, item in grown.items()}
    if few := [k for k in ks if k not in grown]:
        size = int(np.clip(128 * few[-1], 2**13, 2**17))
        sizes = (size, max(2**16, 2 * size), max(2**18, 8 * size))
        samples = draw_samples(rows, sizes, np.random.default_rng(settings.seed), least=4 * few[-1])
        min_gain = 0.0 if samples.complete and settings.effort >= 1 else 1e-6 / settings.effort**2
        for k, found in zip(few, search(rows, samples, few, settings), strict=True):
            starts[k] = _start_from(found, samples.large, settings), min_gain
    if settings.tol is not None:
        return run_together(rows, [_plain(rows, starts[k][0], settings.tol, settings) for k in ks])
    return run_together(
        rows,
        [descend(centroids_of(rows, starts[k][0], settings), starts[k][1], settings.max_iter) for k in ks],
    )


def grow_centres(
    rows: Rows, ks: Sequence[int], settings: KMeansSettings, size: int | None = None, haste: float = 1.0
) -> dict[int, Grown]:
    """Find starts for those K at which breathing would cost too much.

    It takes no other seeding, and only complete rows, so nearly all rows must be complete.
    """
    n_incomplete = rows.statistics.n_incomplete
    suits = settings.init == "k-means++" and n_incomplete <= _MOST_INCOMPLETE * rows.n_rows
    most = (rows.n_rows - n_incomplete) // 2 if n_incomplete else rows.n_rows
    large = [k for k in ks if suits and 1 < k <= most and is_costly(rows, k)]
    if not large:
        return {}
    # Narrow rows are cheap, and more of them show rarer clusters.
    usual = max(_ROWS_EACH * large[-1], min(most_rows(rows), 2**18))
    # A smaller share would save little beside the pass over all rows.
    size = max(size or math.ceil(max(settings.effort, 1 / 4) * usual), _LEAST_ROWS)
    size = max(4 * large[-1], min(size, _MOST_BYTES // (len(rows.columns) * rows.source.dtype.itemsize)))
    drawn = rows.sample(size, np.random.default_rng(settings.seed), None)
    if n_incomplete:
        drawn = drawn.take(~np.isnan(drawn.values).any(axis=1))
    sample = Points.of(drawn, settings.frame.scale, rows.statistics.deviation)
    n_init, n_threads = settings.n_init or 1, Scheduler().local_threads
    calls = [(k, attempt, settings, haste) for k in large for attempt in range(n_init)]
    # One search's steps are too short for a cluster's tasks, but its workers can each take a whole search.
    if min(len(calls), rows.parallelism) > n_threads and sample.values.nbytes <= 2 * SAMPLE_BYTES:
        rows.report("searching a sample", 0, 1)
        held = rows.share(sample)
        found = rows.map(_grow, [(held, *call) for call in calls], remember=False)
        rows.unshare(held)
    else:
        found = []
        with ThreadPoolExecutor(n_threads) as pool:
            for call in calls:
                rows.report("searching a sample", len(found), len(calls))
                found.append(_grow(sample, *call, pool.map))
    return {
        k: min(found[index * n_init :][:n_init], key=lambda item: item.inertia)
        for index, k in enumerate(large)
    }


def _grow(
    sample: Points, k: int, attempt: int, settings: KMeansSettings, haste: float, mapper: Mapper = map
) -> Grown:
    warm = not attempt and settings.previous is not None and len(settings.previous) == k
    start, seed = settings.previous if warm else None, [settings.seed, k, attempt]
    return sample.search(k, start, haste * settings.effort, settings.max_iter, mapper, seed)


def is_costly(rows: Rows, k: int) -> bool:
    """Return whether breathing would take seconds. Its steps grow with K times its samples' rows."""
    return k * (len(rows.columns) + 16) * min(rows.n_rows, 2**16) * max(1, k / 64) > _COSTLY


def _least_gain(rows: Rows, k: int, effort: float) -> float:
    """Return the share of the inertia that a pass must gain to be worth its time."""
    work = rows.n_rows * k * len(rows.columns)
    return 0.0 if work < _CHEAP_PASS * effort**2 else min(3e-4, work * 3e-14) / effort**2


def _start_from(found: Clustering, sample: Sample, settings: KMeansSettings) -> np.ndarray:
    """Return the previous centres, which saw all earlier rows, unless the search is clearly better."""
    previous = settings.previous
    if previous is not None and len(previous) == len(found.centroids):
        earlier = found.centroids.at(previous)
        partition = earlier.summarize(sample.values, sample.weights)
        if partition.inertia - earlier.gain(partition) <= 1.002 * found.inertia:
            return previous
    return found.centroids.centres


def search(rows: Rows, samples: Samples, ks: Sequence[int], settings: KMeansSettings) -> list[Clustering]:
    """Return, for each K, the best clustering of the large sample that breathing finds."""
    held = rows.share(samples)
    n_init = settings.n_init or math.ceil(
        settings.effort * (4 if len(samples.small) * ks[-1] < 50_000 else 2)
    )
    rows.report("searching a sample", 0, 2)
    # The longest searches go first, so that they do not end alone.
    calls = [(held, k, settings, attempt) for k in reversed(ks) for attempt in range(n_init)]
    found = rows.map(_search_small, calls)
    groups = (found[start : start + n_init] for start in range(0, len(found), n_init))
    # Rounding must not pick between attempts that found the same optimum in different orders.
    best = [min(group, key=lambda item: float(f"{item[0]:.9e}"))[1] for group in groups]
    if samples.small is not samples.large:
        rows.report("searching a sample", 1, 2)
        best = rows.map(_refine, [(held, item.centroids, settings) for item in best])
    return [_neutral(item, rows.statistics.mean) for item in best[::-1]]


def _neutral(found: Clustering, means: np.ndarray) -> Clustering:
    """Give a centre the column's mean wherever none of its rows has a value in that column."""
    unknown = (found.partition.observed == 0) & (found.partition.sizes > 0)[:, None]
    return replace(found, centroids=found.centroids.at(np.where(unknown, means, found.centroids.centres)))


def _search_small(
    samples: Samples, k: int, settings: KMeansSettings, attempt: int
) -> tuple[float, Clustering]:
    """Breathe on the small sample, and return the inertia on the medium one with the clustering."""
    generator, medium = np.random.default_rng([settings.seed, k, attempt]), samples.medium
    start = settings.frame.at(
        SEEDINGS[str(settings.init)](samples.small, k, settings.frame.scale, generator).centres
    )
    if attempt == 0 and settings.previous is not None and len(settings.previous) == k:
        start = start.at(settings.previous)
    found = breathe(samples.small, start, math.ceil(DEPTH * settings.effort), settings.max_iter, generator)
    return found.centroids.summarize(medium.values, medium.weights).inertia, found


def _refine(samples: Samples, centroids: Centroids, settings: KMeansSettings) -> Clustering:
    """Take one shallow breath on the large sample, to find a cluster too rare for the small one."""
    generator = np.random.default_rng([settings.seed, len(centroids)])
    return breathe(samples.large, centroids, 1, settings.max_iter, generator)


def centroids_of(rows: Rows, centres: np.ndarray, settings: KMeansSettings) -> Centroids:
    """Return the centres as centroids in the precision of the encoded rows."""
    return replace(settings.frame, dtype="float64" if rows.schema.transforms else rows.source.dtype.name).at(
        centres
    )


def _plain(rows: Rows, centres: np.ndarray, tol: float, settings: KMeansSettings) -> Fit[Clustering]:
    variance = ((rows.statistics.deviation / settings.frame.scale) ** 2).mean() or 1.0
    return plain_lloyd(centroids_of(rows, centres, settings), tol * variance, settings.max_iter)


def score_clusterings(
    clusterings: Sequence[Clustering], histories: Sequence[list[dict[str, float]]], audit: Sample
) -> list[Candidate]:
    """Return a sweep's candidate for each clustering of all rows."""
    outcomes = [
        Outcome(
            item,
            item.centroids.centres,
            item.partition.moments,
            item.inertia,
            item.centroids.labels(audit.values),
            item.converged,
            history,
            item.partition.sizes,
        )
        for item, history in zip(clusterings, histories, strict=True)
    ]
    centroids = clusterings[0].centroids
    return score_partitions(outcomes, audit, centroids.scale, centroids.pairwise)


def breathe(
    sample: Sample, start: Centroids, depth: int, max_iter: int, generator: np.random.Generator
) -> Clustering:
    """Trade `depth` centres at a time, and one fewer after each breath that gains nothing.

    Centres that stay keep their places in the list.
    """
    k = len(start)
    # A misplaced centre costs about 1/K of the inertia, so the thresholds shrink as K grows.
    precision = min(1e-4, 5e-3 / k)

    def settle(centroids: Centroids) -> Clustering:
        return run_on(sample, descend(centroids, precision, max_iter))

    best = current = settle(start)
    depth = min(depth, k, len(sample) - k) if k > 1 else 0
    for _ in range(_MAX_BREATHS):
        if depth <= 0 or best.inertia == 0:
            break
        current = settle(_exhale(settle(_inhale(sample, current, depth, generator)), k))
        if current.inertia > best.inertia * (1 - 10 * precision):
            depth -= 1
        if current.inertia < best.inertia * (1 - 1e-9):
            best = current
    return best


def _inhale(sample: Sample, clustering: Clustering, n: int, generator: np.random.Generator) -> Centroids:
    """Cut `n` clusters across their longest axes.

    Fritzke picks those with the largest errors, but in many columns these are large round clusters, which
    a cut barely helps.
    """
    centroids, k = clustering.centroids, len(clustering.centroids)
    labels = centroids.labels(sample.values)
    offsets = (sample.values - clustering.partition.moments.means[labels]) / centroids.scale
    gaps = np.isnan(offsets)
    offsets[gaps] = 0.0
    axes = generator.standard_normal(centroids.centres.shape)
    for _ in range(_POWER_STEPS):
        axes = share(axes, np.abs(axes).max(axis=1, keepdims=True))
        along = np.einsum("ij,ij->i", offsets, axes[labels])
        axes = grouping(labels, sample.weights * along, k) @ offsets
    halves = grouping(labels + k * (along > 0), sample.weights, 2 * k)
    counts = halves @ ~gaps if gaps.any() else halves.sum(axis=1)[:, None]
    shifts = share(halves @ offsets, counts)
    gains = (counts * shifts**2).sum(axis=1).reshape(2, k).sum(axis=0)
    # Some chance keeps a failed breath from being repeated.
    chosen = np.argsort(-gains * generator.lognormal(0, 0.2, k), kind="stable")[:n]
    pairs = clustering.partition.moments.means[chosen] + shifts.reshape(2, k, -1)[:, chosen] * centroids.scale
    centres = np.concatenate([centroids.centres, pairs[1]])
    centres[chosen] = pairs[0]
    return centroids.at(centres)


def _exhale(clustering: Clustering, k: int) -> Centroids:
    """Remove the least useful centres until `k` are left."""
    centres, scale = clustering.centroids.centres, clustering.centroids.scale
    removed: list[int] = []
    spared: set[int] = set()
    for index in np.argsort(clustering.partition.utilities, kind="stable"):
        if index in spared:
            continue
        removed.append(index)
        if len(centres) - len(removed) == k:
            break
        # Two close centres each look useless, but only one of them is.
        distances = (((centres - centres[index]) / scale) ** 2).sum(axis=1)
        distances[removed] = np.inf
        spared.add(int(distances.argmin()))
    places = np.arange(k)
    places[[index for index in removed if index < k]] = np.setdiff1d(np.arange(k, len(centres)), removed)
    return clustering.centroids.at(centres[places])
