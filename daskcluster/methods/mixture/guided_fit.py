"""A mixture of K components where some rows have a known class.

EM maximises the likelihood of the rows together with the classes that are known. Where the classes are not
shaped like the components, that optimum can lie far from them (Cozman and Cohen, 2006). If the known rows
show that it does, the components are instead fitted within the classes that those rows suggest for the rest.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import Statistics
from daskcluster.features.chunk import column_resolutions
from daskcluster.kernels.moments import grouping
from daskcluster.methods.known.components import Confinement
from daskcluster.methods.known.guidance import Guided, lacks_known, shrunk_m_step
from daskcluster.methods.known.inference import Inference, infer
from daskcluster.methods.known.points import Points
from daskcluster.methods.known.samples import KnownRows, codes_of
from daskcluster.methods.loop import Summarize
from daskcluster.methods.mixture.candidates import score_family
from daskcluster.methods.mixture.em import Estimate, Problem, squarem
from daskcluster.methods.mixture.fit_stages import MixtureSettings, calibration
from daskcluster.methods.mixture.proposals import CandidateKey
from daskcluster.methods.mixture.search import Search
from daskcluster.methods.mixture.starts import whole
from daskcluster.methods.samples import draw_samples
from daskcluster.methods.sweep import Candidate, choose
from daskcluster.model.classes import UNKNOWN
from daskcluster.wording import abridge

HELD = (
    "The classes are not shaped like the components, so EM would drift away from them. The components are "
    "fitted within the classes that the known rows suggest for the others, and are less likely than EM's."
)
# The rows of the search that ignores the classes.
_SEARCHED_ROWS = 2**13
# The steps in which starts are compared, and the most steps on all rows where the sample lacks some.
_RACE_STEPS, _MOST_PASSES = 30, 4
# A component without a class stands for a group if its lack of known rows is so unlikely.
_UNLIKELY = 0.01
# A fit has drifted if it misplaces more known rows than another by so many standard errors.
_DRIFT = 2
# The rows of the average shape that a start's components also count, at most.
_MOST_SHRINKAGE = 100


@dataclass(frozen=True)
class _Fit:
    guided: Guided  #: whose owners are numbered among the classes that have rows
    converged: bool = True
    held: bool = False  #: whether it is confined to the classes, and no optimum of EM


def fit_guided(
    rows: Rows,
    known: KnownRows,
    keys: Sequence[CandidateKey],
    settings: MixtureSettings,
    notes: list[str],
) -> list[Candidate]:
    """Return a candidate for each family and K of the `keys` that has room for the classes."""
    n_classes = len(known.codes)
    known.check_room([k for _, k in keys])
    if skipped := sorted({k for _, k in keys if k < n_classes}):
        notes.append(
            f"The sweep leaves out K={abridge(map(str, skipped))}, as there are {n_classes:,} known classes."
        )
    search = _GuidedSearch(rows, known, [key for key in keys if key[1] >= n_classes], settings)
    fits = search.run()
    candidates = _finish(rows, known, fits, search.families, settings.max_iter)
    if search.previous:
        [step] = rows.aggregate([Summarize(next(iter(search.previous.values())))])
        candidates = [replace(item, previous_score=step.log_likelihood) for item in candidates]
    if list(fits.values())[choose(candidates, settings.criterion, "bic")].held:
        notes.append(HELD)
    return candidates


class _GuidedSearch:
    """Finds each candidate's fit on the samples."""

    def __init__(
        self, rows: Rows, known: KnownRows, keys: list[CandidateKey], settings: MixtureSettings
    ) -> None:
        self._rows, self._known, self._keys, self._settings = rows, known, keys, settings
        self._generator, self._n_classes = np.random.default_rng(settings.seed), len(known.codes)
        samples = draw_samples(rows, (_SEARCHED_ROWS,) * 3, self._generator)
        steps = column_resolutions(
            rows.schema, samples.medium.values, samples.medium.weights, rows.statistics
        )
        self._plain, self._d = samples.trimmed(len(steps)).small, len(steps)
        exact = bool(settings.given) or settings.tol is not None
        calibrate = calibration(rows, self._plain, steps, settings.noise, exact)
        self.families = {name: calibrate(family) for name, family in settings.families.items()}
        self.previous = {
            key: self.families[key[0]].mixture(self.families[key[0]].estimate(old), old.counts, old.noise)
            for key, old in settings.previous.items()
        }

    def run(self) -> dict[CandidateKey, _Fit]:
        fits = {}
        for done, key in enumerate(self._keys):
            self._rows.report("fitting a sample", done, len(self._keys))
            family, settings = self.families[key[0]], self._settings
            if settings.given:
                start = settings.given.complete(
                    self._plain, key[1], family, settings.starts[0], self._generator
                )
                fits[key] = self._converged(self._with_owners(start), family)
            else:
                fits[key] = self._best(key, family)
        return fits

    def _best(self, key: CandidateKey, family: Family) -> _Fit:
        """Return the likeliest optimum that keeps to the classes as well as a fit within them does."""
        held, k = self._confined(self._inference, family, key[1]), key[1]
        starts = [
            self._with_owners(held.mixture),
            *map(self._with_owners, filter(None, [self.previous.get(key)])),
        ]
        with contextlib.suppress(np.linalg.LinAlgError):
            starts.append(self._seeded(family, self._unguided.get(key), k))
        raced = [self._improved(start, family, self._sample, _RACE_STEPS) for start in starts]
        raced.sort(key=lambda pair: -pair[1])
        likeliest = raced[0][0].guided
        if len(groups := self._groups(likeliest)):
            held = self._confined(infer(self._rows, self._sample, self._points, groups), family, k)
        for fit, _ in raced:
            if not self._has_drifted(fit.guided, held):
                fit = self._converged(self._with_owners(fit.guided.mixture), family)
                if not self._has_drifted(fit.guided, held):
                    return fit
        return _Fit(held, held=True)

    @cached_property
    def _unguided(self) -> Mapping[CandidateKey, Mixture]:
        """The fits that ignore the classes, which show where further components belong."""
        if not (keys := [key for key in self._keys if key[1] > self._n_classes]):
            return {}
        settings, samples = self._settings, (self._plain, self._plain)
        search = Search(self._rows, samples, self.families, keys, settings.max_iter, settings.seed)
        search.start(settings.starts, afresh=True)
        return search.mixtures

    @cached_property
    def _rough(self) -> Mixture:
        """A mixture that is good enough to fill gaps, and to keep small groups in the sample."""
        family = self.families[self._keys[0][0]]
        fits = [self._unguided[key] for key in self._keys if key in self._unguided]
        return replace(max(fits, key=len) if fits else family.m_step(whole(self._plain, family)), noise=None)

    @cached_property
    def _sample(self) -> Sample:
        return self._known.thinned(lambda values: self._rough.classify(values)[0], self._d)

    @cached_property
    def _points(self) -> Points:
        return Points.of(self._sample, self._rows.schema, self._rough)

    @cached_property
    def _inference(self) -> Inference:
        return infer(self._rows, self._sample, self._points)

    @property
    def _shrinkage(self) -> float:
        return max(2, min(self._d, _MOST_SHRINKAGE))

    def _confined(self, inference: Inference, family: Family, k: int) -> Guided:
        """Fit `k` components within the clusters, by splitting those that err, or else the largest."""
        confinement = Confinement(inference.sample, inference.places, family, self._shrinkage)
        components = codes_of(inference.sample)
        while (n_wanted := k - components.max() - 1) > 0:
            culprits = confinement.culprits(confinement.fit(components), components)
            more = confinement.split(components, culprits[:n_wanted])
            largest = np.array([np.bincount(components).argmax()])
            more = more if more.max() > components.max() else confinement.split(components, largest, 1)
            if more.max() == components.max():
                break
            components = more
        guided = confinement.fit(components)
        # Where the rows are too alike to be split, the heaviest component is divided into equal copies.
        places = np.r_[: len(guided.owners), np.full(k - len(guided.owners), guided.mixture.weights.argmax())]
        mixture = guided.mixture.take(places)
        mixture = replace(mixture, weights=mixture.weights / np.bincount(places)[places])
        owners = np.where(guided.owners < self._n_classes, guided.owners, UNKNOWN)[places]
        return Guided(mixture, owners, self._known.doubted)

    def _seeded(self, family: Family, unguided: Mixture | None, k: int) -> Guided:
        """Put a component on each class's known rows beside the `unguided` ones, and merge down to `k`."""
        known, sample = self._known.known, self._sample
        statistics = family.group(known.values, known.weights, codes_of(known), self._n_classes)
        owners = np.arange(self._n_classes)
        if unguided is None:
            if k > self._n_classes:
                raise np.linalg.LinAlgError("the search without classes found no fit")
            statistics = statistics.times(np.bincount(codes_of(known)) / statistics.counts)
            return Guided(
                shrunk_m_step(family, statistics, None, self._shrinkage), owners, self._known.doubted
            )
        others = unguided.summarize(sample.values, sample.weights).statistics
        seeds = unguided.components.transplant(unguided.weights, statistics)
        mixture = family.m_step(Statistics.join([seeds, others]))
        guided = Guided(
            mixture, np.r_[owners, self._with_owners(unguided, False).owners], self._known.doubted
        )
        guided = self._improved(guided, family, sample, _RACE_STEPS // 3)[0].guided
        while len(guided.owners) > k:
            guided = self._merged(guided, family, max(1, (len(guided.owners) - k) // 2))
        return self._with_owners(guided.mixture)

    def _merged(self, guided: Guided, family: Family, most: int) -> Guided:
        """Merge at `most` so many of the cheapest pairs of components, of which none has two classes."""
        statistics, owners, mixture = guided(self._sample).statistics, guided.owners.copy(), guided.mixture
        free = owners == UNKNOWN
        allowed = ((owners[:, None] == owners) | free[:, None] | free) & ~np.eye(len(owners), dtype=bool)
        near = np.argsort(np.where(allowed, mixture.components.separations(), np.inf), axis=1)[:, :3]
        pairs = np.array([np.arange(len(owners)).repeat(near.shape[1]), near.ravel()])
        pairs = pairs[:, allowed[pairs[0], pairs[1]]]
        # What it takes to tell two components apart is not lost. Equal ones gain most for each row.
        counts, joint = statistics.counts[pairs], statistics.counts[pairs].sum(axis=0) + 1e-300
        losses = family.merge_losses(mixture, statistics, pairs) + xlogy(counts, counts / joint).sum(axis=0)
        chosen: list[int] = []
        for pair in pairs.T[np.argsort(np.where(losses < 0, losses / joint, losses), kind="stable")].tolist():
            if len(chosen) < 2 * most and not set(pair) & set(chosen):
                chosen += pair
        pairs, rest = np.reshape(chosen, (-1, 2)).T, np.setdiff1d(np.arange(len(owners)), chosen)
        statistics = Statistics.join([statistics.take(rest, noise=True), family.merged(statistics, pairs)])
        return replace(
            guided, mixture=family.m_step(statistics), owners=np.r_[owners[rest], owners[pairs].max(axis=0)]
        )

    def _with_owners(self, mixture: Mixture, for_all: bool = True) -> Guided:
        """Give each component the class of its known rows, if any. With `for_all`, each class gets one."""
        # SciPy's optimisers are slow to import.
        from scipy.optimize import linear_sum_assignment

        known, classes = self._known.known, codes_of(self._known.known)
        posteriors, by_class = (
            replace(mixture, noise=None).posteriors(known.values),
            grouping(classes, np.ones(len(known)), self._n_classes),
        )
        table, counts = by_class @ posteriors, np.bincount(classes)
        owners = table.argmax(axis=0)
        found = table.max(axis=0)
        totals = np.bincount(owners, mixture.weights * (found >= 0.5), self._n_classes)
        shares = mixture.weights / np.maximum(totals[owners], 1e-300)
        owners[(found < 0.5) | lacks_known(found, counts[owners], shares)] = UNKNOWN
        if for_all and len(set(owners.tolist()) - {UNKNOWN}) < self._n_classes:
            nearness = by_class @ np.log(np.maximum(posteriors, 1e-200))
            codes, places = linear_sum_assignment((table + 1e-4 * nearness) / counts[:, None], maximize=True)
            owners[places] = codes
        return Guided(mixture, owners, self._known.doubted)

    def _groups(self, guided: Guided) -> list[np.ndarray]:
        """Return the unknown rows of each component that has no class, though known rows were due in it."""
        sample, unknown = self._sample, codes_of(self._sample) == UNKNOWN
        guided = self._with_owners(guided.mixture)
        components, rate = guided.components(sample), (~unknown).sum() / sample.total_weight
        groups = [np.flatnonzero(components == k) for k in np.flatnonzero(guided.owners == UNKNOWN)]
        return [rows for rows in groups if np.exp(-rate * sample.weights[rows].sum()) < _UNLIKELY]

    def _improved(
        self, start: Guided, family: Family, sample: Sample, n_steps: int, tolerance: float | None = None
    ) -> tuple[_Fit, float]:
        """Run EM on a sample, and return the fit with its objective."""
        problem = Problem(sample, family, self._settings.max_iter)
        end = squarem(
            Estimate(start.mixture, start(sample)),
            lambda mixture: replace(start, mixture=mixture)(sample),
            family,
            problem.tolerance(len(start.owners)) if tolerance is None else tolerance,
            min(n_steps, problem.max_iter),
        )
        return _Fit(replace(start, mixture=end.mixture), end.converged), problem.objective(end)

    def _converged(self, start: Guided, family: Family) -> _Fit:
        settings, sample = self._settings, self._known.whole
        # Precision is cheap on few rows, unless the components have factors, whose EM crawls.
        least = 1e-7 if len(sample) <= _SEARCHED_ROWS and family.linear else 1e-5
        tolerance = sample.total_weight * (least if settings.tol is None else settings.tol)
        return self._improved(start, family, sample, settings.max_iter, tolerance)[0]

    def _has_drifted(self, guided: Guided, other: Guided) -> bool:
        """Return whether a fit misplaces clearly more known rows than the `other`, or most of some class."""
        known, classes = self._known.known, codes_of(self._known.known)
        ours, theirs = (item.predicted(known.values) == classes for item in (guided, other))
        lost, gained = (np.bincount(classes, side) for side in (theirs & ~ours, ours & ~theirs))
        abandoned = (lost - gained > np.bincount(classes) / 2) & (lost > 2)
        return bool(
            abandoned.any() or lost.sum() - gained.sum() > _DRIFT * (lost.sum() + gained.sum()) ** 0.5
        )


def _finish(
    rows: Rows,
    known: KnownRows,
    fits: Mapping[CandidateKey, _Fit],
    families: Mapping[str, Family],
    max_iter: int,
) -> list[Candidate]:
    """Take a few steps on all rows, in passes that the fits share, and score them."""
    rows.report("fitting all rows", 0, 1)
    # The classes' components come first, in the classes' order and then by weight.
    guides = []
    for fit in fits.values():
        mixture, owners = fit.guided.mixture, fit.guided.owners
        order = np.lexsort((-mixture.weights, owners, owners == UNKNOWN))
        guides.append(Guided(mixture.take(order), known.in_codes(owners[order]), known.codes[known.doubted]))
    complete = len(known.known) == known.counts.sum() and rows.n_rows <= known.n_drawn
    # Further steps would let a fit that is held to the classes drift.
    n_steps = [min(max_iter, 1 if fit.held or complete else _MOST_PASSES) for fit in fits.values()]
    kinds = [families[name] for name, _ in fits]
    estimates = [
        Estimate.first(item.mixture, step) for item, step in zip(guides, rows.aggregate(guides), strict=True)
    ]
    plain = []
    for done in range(1, max(n_steps) + 1):
        live = [place for place, n in enumerate(n_steps) if done <= n]
        for place in live:
            mixture = kinds[place].m_step(estimates[place].statistics, guides[place].mixture)
            guides[place] = replace(guides[place], mixture=mixture)
        last = [Summarize(item.mixture) for item in guides] if done == max(n_steps) else []
        steps = rows.aggregate([*(guides[place] for place in live), *last])
        for place, step in zip(live, steps, strict=False):
            estimates[place] = estimates[place].then(guides[place].mixture, step)
        plain = steps[len(live) :]
    plain = plain or rows.aggregate([Summarize(item.mixture) for item in guides])
    candidates = []
    for fit, family, guided, estimate, step in zip(
        fits.values(), kinds, guides, estimates, plain, strict=True
    ):
        # The scores are of the other columns alone. What the classes cost beside them counts in the choice.
        own = replace(estimate, e_step=replace(step, statistics=estimate.statistics), converged=fit.converged)
        [candidate] = score_family([own], family)
        cost = candidate.spurious_likelihood + step.log_likelihood - estimate.log_likelihood
        candidates.append(replace(candidate, spurious_likelihood=cost, classes=guided.owners))
    return candidates
