"""From rows to clusters: search a sample, carry its clusters in a mixture, and finish that on all rows.

Every choice is made on a sample of bounded size, so more rows sharpen the parameters and add no clusters.
No step takes a seed, so the same rows always give the same clusters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.family import Family
from daskcluster.estimation.hierarchy import Clustered, Hierarchy
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.features.chunk import column_resolutions
from daskcluster.kernels import gap_kernel, mixture_kernel
from daskcluster.kernels.column_statistics import spikes
from daskcluster.methods.auto.carrier import (
    Carrier,
    Shape,
    Trim,
    carry,
    fit_within,
    lowest_floor,
    outlier_floor,
)
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import embed, equally_weighted
from daskcluster.methods.auto.ensemble import Ensemble, renumbered
from daskcluster.methods.auto.rare import separate_groups
from daskcluster.methods.auto.selection import Nesting, PreviousLabels, Selector, nest
from daskcluster.methods.auto.views import propose
from daskcluster.methods.loop import Summarize
from daskcluster.methods.mixture.candidates import score_family
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.fit_stages import calibration
from daskcluster.methods.samples import draw_samples
from daskcluster.methods.sweep import Candidate

CONSTANTS = Constants()
#: Beyond this many numeric columns, a matrix for each component costs too much.
WIDE = 100
# The rows from which the views' sample is drawn, and in which rare groups are looked for.
_LARGE_ROWS = 2**17


@dataclass(frozen=True)
class AutoSettings:
    """The settings that the user stated. Everything else is chosen from the rows."""

    family: Callable[[Shape], Family]
    covariance_types: Sequence[str]  #: empty to choose
    prior: bool | None
    student: bool
    noise: bool
    ks: Sequence[int]  #: the numbers of clusters that are allowed; empty for any

    def families(self, d: int) -> Sequence[str]:
        """Return the covariance types to choose from, for `d` numeric columns."""
        usual = ["lowrank", "diag"] if d > WIDE else ["full", "tied", "diag"] if d > 1 else ["full"]
        return self.covariance_types or usual


@dataclass(frozen=True)
class Previous:
    """The model that a refit follows."""

    shape: Shape
    statistics: Statistics
    groups: np.ndarray  #: each component's cluster


@dataclass
class Evidence:
    """The facts about the sample and the search that the explanation of a model's choices cites."""

    n_sampled: int
    ignored: list[str]  #: the columns that the views did not see
    #: each spike's value, or None if that would give a row away, and its share
    spikes: dict[str, tuple[float | None, float]] = field(default_factory=dict)
    n_found: int = 1  #: the clusters that the rows show
    n_rare: int = 0  #: those of the model's clusters that only the larger sample showed
    n_removed: int = 0  #: the components of very few rows that were left out of the model
    n_blurred: int = 0  #: those that were kept with coarse centres
    steps: np.ndarray | None = None  #: (d,) the resolution under which no component of a table may narrow


@dataclass(frozen=True)
class Guidance:
    """What known classes had to do with a clustering."""

    classes: np.ndarray  #: (K,) the class of each cluster of the one resolution, or `UNKNOWN`
    n_known: int  #: the rows that had a class
    accuracy: float | None  #: of the learners, on known rows that they had not seen
    blend: dict[str, float]  #: each learner's weight


@dataclass(frozen=True)
class AutoClustering:
    """A mixture of all rows, and its clusters."""

    shape: Shape
    candidate: Candidate
    statistics: Statistics
    hierarchy: Hierarchy
    nesting: Nesting
    evidence: Evidence
    guidance: Guidance | None = None


def fit_clusters(rows: Rows, settings: AutoSettings, previous: Previous | None) -> AutoClustering:
    """Select clusters on a sample, carry them in a mixture, and refine that in two passes over all rows."""
    return _AutoFit(rows, settings, previous).run()


class _AutoFit:
    def __init__(self, rows: Rows, settings: AutoSettings, previous: Previous | None) -> None:
        self._rows, self._settings, self._previous = rows, settings, previous
        samples = draw_samples(rows, (_LARGE_ROWS,) * 3, np.random.default_rng(0))
        # The mixture's kernel is the slowest to compile, and the search that comes first does not need it.
        incomplete = rows.schema.levels or np.isnan(samples.medium.values).any()
        (gap_kernel if incomplete else mixture_kernel).accumulate.compile_in_background(
            samples.medium.values.dtype
        )
        steps = column_resolutions(
            rows.schema, samples.medium.values, samples.medium.weights, rows.statistics
        )
        usual = samples.trimmed(d := len(steps)).medium
        self._embedding = embedding = embed(usual, steps, max(settings.ks, default=1), CONSTANTS)
        # Copies of a row would pass for a rare group, so that search sees each row once.
        self._large = equally_weighted(samples.large, _LARGE_ROWS)[0].collapse()

        # No component may narrow onto a spike, so its column counts as rounded to the spike's reach. Where
        # the spike marks a cluster, a tenth of that leaves the other clusters their own widths.
        points, shares, reaches = spikes(usual.values[:, :d], usual.weights)
        self._steps = np.maximum(steps, 3**0.5 * reaches * np.where(np.isnan(embedding.spikes), 0.1, 1))
        self._calibrate = calibration(rows, embedding.sample, self._steps, settings.noise, exact=False)
        points = rows.schema.decode(points)
        self._evidence = Evidence(
            len(embedding.sample),
            [rows.columns[j] for j in np.flatnonzero(embedding.ignored)],
            {rows.columns[j]: (points[j], shares[j]) for j in np.flatnonzero(reaches > 1.5 * steps)},
            steps=self._steps,
        )

    def run(self) -> AutoClustering:
        earlier = []
        if (previous := self._previous) is not None:
            family, old = self._family(previous.shape), previous.statistics
            earlier = [
                Clustered(family.mixture(family.estimate(old), old.counts, old.noise), previous.groups)
            ]
        if len(self._embedding.sample) > 1:
            carrier = self._search(*earlier)
        else:
            carrier = self._carry(np.zeros(1, np.intp), Nesting.single())
        return self._finish(carrier, [item.mixture for item in earlier])

    def _search(self, earlier: Clustered | None = None) -> Carrier:
        """Return the clusters that the rows show, or as many as were asked for."""
        rows, embedding, ks = self._rows, self._embedding, self._settings.ks
        rows.report("clustering a sample in several ways", 0, 1)
        ensemble = Ensemble(propose(embedding, ks, CONSTANTS, rows.map))
        selector = Selector(
            embedding, ensemble, CONSTANTS, self._previous_labels(earlier) if earlier else None
        )
        rows.report("choosing the clusters", 0, 1)
        labels = selector.natural()
        carrier = self._carry(*nest(ensemble, labels, CONSTANTS))
        while (carried := carrier.surviving(embedding.sample, labels)).max() < labels.max():
            labels, carrier = carried, self._carry(*nest(ensemble, carried, CONSTANTS))
        rows.report("looking for rare groups", 0, 1)
        groups = self._rare_groups(carrier)
        found = self._with_groups(carrier, groups)
        self._evidence.n_found = found.n_clusters
        k = min(ks, key=lambda k: abs(k - found.n_clusters), default=found.n_clusters)
        # Rare groups are kept only if there is room for every group that the rows show.
        for kept in (groups, []) if k > found.n_clusters else ([],):
            if found.n_clusters != k:
                labels = selector.with_count(k - len(groups := kept))
                found = self._with_groups(self._carry(*nest(ensemble, labels, CONSTANTS)), groups)
        self._evidence.n_rare = len(groups)
        return found

    def _family(self, shape: Shape) -> Family:
        return self._calibrate(self._settings.family(shape))

    def _previous_labels(self, earlier: Clustered) -> PreviousLabels:
        values, mixture = self._embedding.sample.values, earlier.mixture
        drawn = mixture.draw(len(values), np.random.default_rng(0))[0]
        drawn[np.isnan(values)] = np.nan
        known = mixture.log_density(values) >= outlier_floor(mixture.log_density(drawn))
        return PreviousLabels(
            renumbered(replace(earlier, mixture=replace(mixture, noise=None)).labels(values)), known
        )

    def _carry(self, pieces: np.ndarray, nesting: Nesting) -> Carrier:
        """Choose the components' covariances, and then their tails."""
        settings, d, sample = self._settings, len(self._steps), self._embedding.sample
        # With few rows for its columns, a cluster's own covariance is singular or nearly.
        few = np.bincount(nesting.levels[-1], nesting.sizes).min() < 4 * min(d, WIDE)
        prior = bool(few) if settings.prior is None else settings.prior
        shapes = [Shape(name, prior, settings.student) for name in settings.families(d)]
        found = carry(
            sample, pieces, nesting, {shape: self._family(shape) for shape in shapes}, self._rows.map
        )
        # Rows on a spike would pass for the narrow core of heavy tails.
        if not d or settings.student or self._evidence.spikes:
            return found
        heavy = found.shape._replace(student=True)
        other = carry(sample, pieces, nesting, {heavy: self._family(heavy)}, self._rows.map)
        return other if other.score > found.score else found

    def _rare_groups(self, carrier: Carrier) -> list[np.ndarray]:
        values, mixture, nesting = self._large.values, replace(carrier.mixture, noise=None), carrier.nesting
        components = mixture.classify(values)[0]
        steps = np.where(np.isnan(self._embedding.spikes), self._steps, np.nan)
        clusters = nesting.levels[nesting.chosen][components]
        return separate_groups(values, mixture, components, clusters, steps, CONSTANTS, self._rows.map)

    def _with_groups(self, carrier: Carrier, groups: list[np.ndarray]) -> Carrier:
        """Give each group of the large sample's rows a component and a cluster, and fit them all again."""
        if not groups:
            return carrier
        components, densities = replace(carrier.mixture, noise=None).classify(self._large.values)
        usual = densities >= outlier_floor(densities)
        nesting = carrier.nesting.with_clusters(
            np.array([np.bincount(components[g]).argmax() for g in groups])
        )
        for place, rows in enumerate(groups, len(carrier.mixture)):
            components[rows], usual[rows] = place, True
        kept, components = np.unique(components[usual], return_inverse=True)
        family = self._family(carrier.shape)
        return fit_within(self._large.take(usual), components, nesting.take(kept), carrier.shape, family)

    def _finish(self, carrier: Carrier, earlier: list[Mixture]) -> AutoClustering:
        """Take one step of EM on all rows. More would let the components drift from the clusters."""
        rows, family, start = self._rows, self._family(carrier.shape), carrier.mixture
        rows.report("fitting all rows", 0, 1)
        floor = lowest_floor(start, self._large.values)
        first, *scores = rows.aggregate([Trim(start, floor), *map(Summarize, earlier)])
        mixture = family.m_step(first.usual, start)
        [last] = rows.aggregate([Trim(mixture, floor)])
        estimate = Estimate.first(start, first.whole).then(mixture, last.whole).finished(True)
        [candidate] = score_family([estimate], family)
        candidate = replace(candidate, previous_score=scores[0].log_likelihood if scores else None)
        statistics = last.usual.times(last.whole.statistics.counts / np.maximum(last.usual.counts, 1e-300))
        nesting = carrier.nesting
        return AutoClustering(
            carrier.shape, candidate, statistics, nesting.hierarchy, nesting, self._evidence
        )
