"""From rows to clusters: choose a mixture on a sample, finish it on all rows, and join its components.

Every choice is made on a sample of bounded size, so more rows sharpen the parameters and add no components.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.metrics import adjusted_rand_score

from daskcluster.algorithms.auto.choosing import MAX_ITER, Choice, Chooser, Settings, Shape
from daskcluster.algorithms.auto.contacts import contacts
from daskcluster.algorithms.auto.joining import join
from daskcluster.algorithms.loop import Summarize, run_together
from daskcluster.algorithms.mixture.candidates import score_family
from daskcluster.algorithms.mixture.em import Estimate
from daskcluster.algorithms.mixture.fitting import calibration
from daskcluster.algorithms.mixture.problem import Problem
from daskcluster.algorithms.mixture.scouting import Scout
from daskcluster.algorithms.mixture.surrogate import StepControl, surrogate_em
from daskcluster.algorithms.samples import draw_samples
from daskcluster.algorithms.sweep import Candidate
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.models.family import Family
from daskcluster.models.hierarchy import Hierarchy
from daskcluster.models.mixture import Mixture
from daskcluster.models.statistics import Statistics
from daskcluster.numerics.moments import Moments
from daskcluster.numerics.resolution import spikes

# The rows on which the mixture is chosen, on which its components are joined, and that guide the last steps.
_SIZES = (2**12, 2**15, 2**17)
# Where two samples' clusters have a lower adjusted Rand index, the table has more detail than a sample shows.
_AGREED = 0.7
# The nats a row that the last steps may leave.
_TOLERANCE = 2e-3
# The thresholds of joining are moved by this factor to see which counts of clusters the rows allow.
_CAUTION = 1.25


@dataclass(frozen=True)
class Previous:
    """The model that a refit follows."""

    shape: Shape
    statistics: Statistics
    groups: np.ndarray  #: each component's cluster


@dataclass
class Evidence:
    """What the choices rest on."""

    n_sampled: int
    spikes: dict[str, tuple[float, float]] = field(default_factory=dict)  #: each one's value and share
    smoothed: bool = False
    kept: bool = False  #: whether the mixture is the previous model's
    n_gaussians: int = 0  #: that Student-t components replaced
    n_found: int = 0  #: the clusters that the rows show
    n_removed: int = 0  #: the components of very few rows that were left out of the model
    n_blurred: int = 0  #: those that were kept with coarse centres


@dataclass(frozen=True)
class Clustering:
    """A mixture of all rows, and its clusters."""

    shape: Shape
    candidate: Candidate
    statistics: Statistics
    hierarchy: Hierarchy
    strays: np.ndarray  #: (K,) whether each component only holds outliers
    evidence: Evidence


def fit_clusters(rows: Rows, settings: Settings, previous: Previous | None) -> Clustering:
    """It usually takes three passes."""
    return _Fit(rows, settings, previous).run()


def smoothing(d: int) -> float:
    """The least width of a component in a table of too much detail, in a column's standard deviations.

    A sample resolves less as the columns grow in number.
    """
    return min(d, 10) / 50


class _Fit:
    def __init__(self, rows: Rows, settings: Settings, previous: Previous | None) -> None:
        self._rows, self._settings, self._previous = rows, settings, previous
        self._generator = np.random.default_rng(settings.seed)
        self._samples = samples = draw_samples(rows, _SIZES, self._generator)
        self._steps = rows.schema.steps(samples.medium.values, samples.medium.weights, rows.statistics)
        self._trimmed = trimmed = samples.trimmed(d := len(self._steps))
        self._small = _bounded(trimmed.small)
        points, shares, self._reaches = spikes(trimmed.medium.values[:, :d], trimmed.medium.weights)
        points, spiked = rows.schema.decode(points), np.flatnonzero(self._reaches > 1.5 * self._steps)
        self._evidence = Evidence(
            round(self._small.total_weight), {rows.columns[j]: (points[j], shares[j]) for j in spiked}
        )
        self._set_floors(settings.smoothed)

    def run(self) -> Clustering:
        rows, samples, evidence = self._rows, self._samples, self._evidence
        choice, earlier = self._chooser.choose(self._small), []
        if (previous := self._previous) is not None:
            family, old = self._chooser.family(previous.shape), previous.statistics
            earlier = [family.mixture(family.estimate(old), old.counts, old.noise)]
            if self._chooser.stands(Choice(previous.shape, earlier[0]), choice, self._small):
                choice, evidence.kept = Choice(previous.shape, earlier[0]), True
        if (
            not (evidence.kept or evidence.smoothed or self._settings.ks)
            and len(self._trimmed.medium) > 3 * _SIZES[0]
        ):
            choice = self._replicated(choice)
        tail, *scores = rows.aggregate([Scout(choice.mixture), *map(Summarize, earlier)])
        small, medium, large = (tail.enrich(item) for item in (samples.small, samples.medium, samples.large))
        choice = gaussians = self._chooser.with_outliers(choice, _bounded(small))
        # Rows on a spike would pass for the narrow core of heavy tails.
        if len(self._steps) and not (
            choice.shape.student or evidence.spikes or evidence.kept or evidence.smoothed
        ):
            choice = self._chooser.with_tails(gaussians, _bounded(small))
            evidence.n_gaussians = len(gaussians.mixture) * choice.shape.student
        family = self._chooser.family(choice.shape)
        estimate = self._finish(family, choice.mixture, medium, large)
        [candidate] = score_family([estimate], family)
        candidate = replace(candidate, previous_score=scores[0].log_likelihood if scores else None)
        return Clustering(
            choice.shape,
            candidate,
            estimate.statistics,
            *self._join(estimate.mixture, medium),
            evidence,
        )

    def _set_floors(self, smoothed: bool) -> None:
        """A floor is that of rounding to a coarser step. A spike's deviation is half its reach."""
        sample, least = self._trimmed.medium, self._reaches / 2
        if smoothed:
            whole = Moments.observed(sample.values, sample.weights, np.zeros(len(sample), np.intp), 1)
            least = np.maximum(least, smoothing(len(least)) * np.sqrt(whole.covariances[0, : len(least)]))
        steps = np.maximum(self._steps, 12**0.5 * least)
        calibrate = calibration(self._rows, sample, steps, self._settings.noise, exact=False)
        self._chooser = Chooser(self._rows, self._settings, calibrate, self._steps, self._generator, smoothed)
        self._evidence.smoothed = smoothed

    def _replicated(self, choice: Choice) -> Choice:
        """The choice, if another sample gives much the same clusters, and otherwise a smoother one."""
        judges = self._trimmed.medium.thin(2 * _SIZES[0], self._generator)
        sample = _bounded(self._trimmed.large.thin(_SIZES[0], self._generator).collapse())
        mixtures = choice.mixture, self._chooser.choose(sample).mixture
        labels = [self._chooser.clustered(mixture, judges).labels(judges.values) for mixture in mixtures]
        if adjusted_rand_score(*labels) > _AGREED:
            return choice
        self._set_floors(smoothed=True)
        return self._chooser.choose(self._small)

    def _finish(self, family: Family, mixture: Mixture, medium: Sample, large: Sample) -> Estimate:
        rows = self._rows
        rows.report("refining on a larger sample", 0, 1)
        problem = Problem(medium, family, MAX_ITER)
        mixture = problem.improve(problem.evaluate(mixture)).mixture
        start = Estimate.first(mixture, rows.aggregate([Summarize(mixture)])[0])
        control = StepControl(_TOLERANCE * rows.total_weight, 0.2)
        if not family.linear:
            control = StepControl(10 * control.tolerance, 1.0)
        elif self._samples.complete and len(large) <= 2 * _SIZES[0]:
            # The sample is all rows, so precision costs no passes.
            control = StepControl(control.tolerance / 1000, 0.0)
        return run_together(rows, [surrogate_em(start, large, family, lambda _: control, MAX_ITER)])[0]

    def _join(self, mixture: Mixture, sample: Sample) -> tuple[Hierarchy, np.ndarray]:
        """The hierarchy, cut where the rows, the previous model or the user has it, and the strays."""
        self._rows.report("joining components", 0, 1)
        found, ks = contacts(mixture, sample, self._steps, self._generator), self._settings.ks
        fewest, hierarchy, most = (
            join(found, self._evidence.smoothed, caution) for caution in (1 / _CAUTION, 1.0, _CAUTION)
        )
        self._evidence.n_found = count = hierarchy.n_clusters
        if self._previous and self._evidence.kept:
            before = int(self._previous.groups.max()) + 1
            count = before if fewest.n_clusters <= before <= most.n_clusters else count
        if ks:
            count = min((k for k in ks if k <= len(mixture)), key=lambda k: abs(k - count))
        # A count that is given trusts a shallow valley between large groups more than a small far group.
        hierarchy = most if len(ks) == 1 or count > hierarchy.n_clusters else hierarchy
        return replace(hierarchy, n_clusters=count), found.strays


def _bounded(sample: Sample) -> Sample:
    """Heavy or repeated rows count for little more than the sample holds, or each would be a cluster."""
    copies = sample.weights / sample.weights.min()
    # A table that is repeated whole shows no more than one copy of it.
    if sample.weights.min() > 1 and np.allclose(copies, copies.round(), rtol=1e-12):
        sample = replace(sample, weights=copies)
    most = np.clip(4 * len(sample), _SIZES[0] / 4, 1.5 * _SIZES[0])
    return sample.times(min(1.0, most / sample.total_weight))
