"""The automatic fit where some rows have a known class.

It sets out from the clusters that the rows show by themselves. Those that no class claims stay, and the
known rows teach a blend of learners to share out the others. A mixture then carries that to all rows, with
as many components for a cluster as it takes to keep the borders.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.family import Family
from daskcluster.estimation.hierarchy import Clustered
from daskcluster.features.chunk import Chunk, column_resolutions
from daskcluster.methods.auto.anonymity import anonymous
from daskcluster.methods.auto.carrier import Shape, lowest_floor
from daskcluster.methods.auto.ensemble import rand_indices
from daskcluster.methods.auto.pipeline import CONSTANTS, WIDE, AutoClustering, AutoSettings, Guidance
from daskcluster.methods.auto.selection import Nesting
from daskcluster.methods.auto.topic_pipeline import SPHERES
from daskcluster.methods.auto.unclaimed import GroupSearch
from daskcluster.methods.known.components import WORTHWHILE, Confinement, Trial, labels_under
from daskcluster.methods.known.guidance import Guided, shrunk_m_step
from daskcluster.methods.known.inference import Inference, infer
from daskcluster.methods.known.points import Points
from daskcluster.methods.known.samples import KnownRows, codes_of
from daskcluster.methods.mixture.candidates import score_family
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.fit_stages import calibration
from daskcluster.methods.mixture.trimming import Trimmed
from daskcluster.model.classes import UNKNOWN

# The family in which the spheres of an embedding are fitted, as they share one variance.
_EQUAL_SPHERES = SPHERES._replace(covariance_type="EII")


def with_known_classes(
    rows: Rows, settings: AutoSettings, fit: Callable[[Sequence[int]], AutoClustering]
) -> AutoClustering:
    """Return what `fit` gives for the allowed numbers of clusters, unless known rows guide it further."""
    if (known := KnownRows.of(rows)) is None:
        return fit(settings.ks)
    known.check_room(settings.ks)
    return _guide(rows, known, fit(()), settings)


def _guide(rows: Rows, known: KnownRows, natural: AutoClustering, settings: AutoSettings) -> AutoClustering:
    base, d = replace(natural.candidate.model.mixture, noise=None), len(rows.schema.numeric)
    clustered = Clustered(base, natural.hierarchy.cut(natural.hierarchy.n_clusters))
    rows.report("learning the classes", 0, 1)
    sample = known.thinned(clustered.labels, d)
    # Outliers would stretch the components, and pass for groups.
    usual = base.log_density(sample.values) >= lowest_floor(base, sample.values)
    sample = sample.take(usual | (codes_of(sample) != UNKNOWN))
    points, clusters = Points.of(sample, rows.schema, base), clustered.labels(sample.values)

    search, n_classes = GroupSearch(sample, points, clusters, CONSTANTS), len(known.codes)
    n_found = n_classes + len(groups := search.natural())
    allowed = [k for k in settings.ks if k >= n_classes]
    if (k := min(allowed, key=lambda k: abs(k - n_found), default=n_found)) != n_found:
        groups = search.with_count(groups, k - n_classes)
    groups.sort(key=lambda members: -sample.weights[members].sum())
    inference = infer(rows, sample, points, groups, clusters)

    steps = natural.evidence.steps
    steps = (
        column_resolutions(rows.schema, sample.values, sample.weights, rows.statistics)
        if steps is None
        else steps
    )
    calibrate = calibration(rows, sample, steps, settings.noise, exact=False)
    rows.report("choosing the components", 0, 1)
    shape, confinement, trial = _best_components(
        rows,
        inference,
        base.classify(inference.sample.values)[0],
        _shapes(rows, settings, natural.shape),
        lambda shape: calibrate(settings.family(shape)),
        0 if settings.prior is False or rows.schema.embedding else max(2, min(d, WIDE)),
    )
    start = confinement.fit(trial.components)
    floor = lowest_floor(replace(start.mixture, noise=None), sample.values)
    estimate, last = _on_all_rows(rows, known, confinement, start, floor)

    family = confinement.family
    if rows.schema.embedding:
        shape, family = SPHERES, calibrate(settings.family(SPHERES))
    [candidate] = score_family([estimate], family)
    fitted = replace(start, mixture=estimate.mixture)
    nesting = _nesting(fitted, inference, last.whole.statistics.counts)
    counts = last.whole.statistics.counts
    guidance = Guidance(
        known.in_codes(np.arange(k)), int(known.counts.sum()), inference.accuracy, inference.blend
    )
    clustering = AutoClustering(
        shape,
        replace(candidate, previous_score=natural.candidate.previous_score),
        last.usual.times(counts / np.maximum(last.usual.counts, 1e-300)),
        nesting.hierarchy,
        nesting,
        replace(natural.evidence, n_found=n_found, n_rare=0, n_removed=0, n_blurred=0, ignored=[]),
        guidance,
    )
    return anonymous(clustering, rows, last.usual.counts * rows.n_rows / rows.total_weight)


def _shapes(rows: Rows, settings: AutoSettings, natural: Shape) -> list[Shape]:
    if rows.schema.embedding:
        return [_EQUAL_SPHERES]
    d = len(rows.schema.numeric)
    # Factors cannot be shrunk towards an average shape, so they have the prior instead.
    return [
        Shape(name, name == "lowrank" if settings.prior is None else settings.prior, natural.student)
        for name in settings.families(d)
    ]


def _best_components(
    rows: Rows,
    inference: Inference,
    pieces: np.ndarray,
    shapes: list[Shape],
    family: Callable[[Shape], Family],
    shrinkage: float,
) -> tuple[Shape, Confinement, Trial]:
    """Return the likeliest family among those that keep the borders as well as any does."""
    options = [Confinement(inference.sample, inference.places, family(shape), shrinkage) for shape in shapes]
    held = rows.share(options[0])
    trials = rows.map(_search, [(held, option.family, pieces) for option in options])
    rows.unshare(held)
    least = max(trial.fidelity for trial in trials) - WORTHWHILE
    best = int(np.argmax([trial.log_likelihood if trial.fidelity >= least else -np.inf for trial in trials]))
    return shapes[best], options[best], trials[best]


def _search(confinement: Confinement, family: Family, pieces: np.ndarray) -> Trial:
    return replace(confinement, family=family).search(pieces)


@dataclass(frozen=True)
class _GuidedTrim:
    """The aggregation of a mixture's plain E-step, and of its guided one on the rows that are no outliers."""

    guided: Guided
    floor: float

    def __call__(self, chunk: Chunk) -> Trimmed:
        densities, classes = np.empty(len(chunk.values)), chunk.classes
        assert classes is not None
        whole = self.guided.mixture.summarize(chunk.values, chunk.weights, densities)
        # A class too small to doubt keeps all its rows.
        trusted = (classes != UNKNOWN) & ~np.isin(classes, self.guided.doubted)
        weights = ((densities >= self.floor) | trusted) * (1.0 if chunk.weights is None else chunk.weights)
        return Trimmed(whole, self.guided.of_rows(chunk.values, weights, classes).statistics)


def _on_all_rows(
    rows: Rows, known: KnownRows, confinement: Confinement, start: Guided, floor: float
) -> tuple[Estimate, Trimmed]:
    """Take one step of EM. More would let the components drift from the classes."""
    rows.report("fitting all rows", 0, 1)
    guided = Guided(start.mixture, known.in_codes(start.owners), known.codes[known.doubted])
    [first] = rows.aggregate([_GuidedTrim(guided, floor)])
    mixture = shrunk_m_step(confinement.family, first.usual, start.mixture, confinement.shrinkage)
    [last] = rows.aggregate([_GuidedTrim(replace(guided, mixture=mixture), floor)])
    return Estimate.first(start.mixture, first.whole).then(mixture, last.whole).finished(True), last


def _nesting(guided: Guided, inference: Inference, sizes: np.ndarray) -> Nesting:
    """Return the one resolution, whose agreement is that of the mixture with the learners."""
    sample, separations = inference.sample, guided.mixture.components.separations()
    agreement = rand_indices(labels_under(guided, sample)[None], codes_of(sample)[None])[0]
    distances = -np.expm1(-(separations + separations.T) / 16)
    return Nesting(guided.owners[None], np.clip(agreement, 0, 1), 0, distances, np.maximum(sizes, 1e-9))
