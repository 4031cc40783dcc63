"""From rows to converged mixtures: search on a sample, refine on a larger one, finish on all rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Calibration, Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.noise import Noise
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.estimation.truncated import truncated
from daskcluster.io.columns import abridge
from daskcluster.kernels.moments import Moments
from daskcluster.methods.loop import Fit, Summarize, run_on, run_together
from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.candidates import score_family
from daskcluster.methods.mixture.diagnosis import too_few_rows_note
from daskcluster.methods.mixture.em import Estimate, plain_em
from daskcluster.methods.mixture.problem import MANY, Problem, is_costly, spread
from daskcluster.methods.mixture.rounds import Slot
from daskcluster.methods.mixture.scouting import Scout
from daskcluster.methods.mixture.search import Search
from daskcluster.methods.mixture.starts import GivenStart
from daskcluster.methods.mixture.surrogate import StepControl, surrogate_em
from daskcluster.methods.samples import Samples, draw_samples
from daskcluster.methods.sweep import Candidate, choose

# A previous model that a refit beats by this many nats a row is no guide to the optimum.
_STALE = 0.05
# Under so many rows × parameters × candidates, there is time for so many searches.
_TINY, _N_SEARCHES = 200_000, 3


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, checked and resolved."""

    families: Mapping[str, Family]  #: by name; those to fit, and those of `previous`
    starts: tuple[str, ...]  #: the kind of each start
    given: GivenStart | None
    noise: bool
    tol: float | None  #: scikit-learn's; None to stop by the gain that remains
    max_iter: int
    seed: int
    previous: Mapping[Slot, Statistics]  #: of the fits of earlier data, the chosen one first
    criterion: str = "bic"


def fit_mixtures(
    rows: Rows, names: Sequence[str], ks: Sequence[int], settings: Settings, notes: list[str]
) -> list[Candidate]:
    """A candidate for each named family and K, in that order. Remarks on the data are added to `notes`."""
    generator = np.random.default_rng(settings.seed)
    largest = max((settings.families[name] for name in names), key=lambda item: item.n_parameters(ks[-1]))
    size = int(np.clip(10 * largest.n_parameters(ks[-1]), 2**13, 2**17))
    sizes = (2**13,) * 3 if settings.given else (size, max(2**16, 3 * size), max(2**18, 12 * size))
    samples = draw_samples(rows, sizes, generator)
    notes.extend(filter(None, [too_few_rows_note(rows, largest.n_parameters(1), largest.regularised)]))
    steps = rows.schema.steps(samples.medium.values, samples.medium.weights, rows.statistics)
    trimmed, exact = samples.trimmed(len(steps)), bool(settings.given) or settings.tol is not None
    calibrate = calibration(rows, trimmed.large, steps, settings.noise, exact)
    families = {name: calibrate(family) for name, family in settings.families.items()}
    # The floor and the units follow the data. A previous mixture outside today's would beat every M-step.
    previous = {
        (name, k): families[name].mixture(families[name].estimate(old), old.counts, old.noise)
        for (name, k), old in settings.previous.items()
    }
    slots, previous_score = [(name, k) for name in names for k in ks], None
    if settings.given:
        family = families[names[0]]
        start = settings.given.complete(samples.small, ks[0], family, settings.starts[0], generator)
        fits = {slots[0]: plain_em(start, family, settings.tol, settings.max_iter)}
    else:
        searched = _SearchedFits(rows, samples, trimmed, families, slots, settings, previous)
        fits, previous_score = searched.prepare(), searched.previous_score
    estimates = dict(zip(fits, run_together(rows, list(fits.values())), strict=True))
    if failed := [f"{name} with K={k}" for name, k in slots if (name, k) not in fits]:
        notes.append(
            f"The sweep leaves out {abridge(failed)}, as every start had a singular covariance. To fit them, "
            'raise reg_covar or leave it at "auto".'
        )
    if previous and previous_score is None:
        previous_score = rows.aggregate([Summarize(next(iter(previous.values())))])[0].log_likelihood
    return [
        replace(candidate, previous_score=previous_score)
        for candidate in _scored(rows, estimates, families, settings.criterion)
    ]


def _scored(
    rows: Rows, estimates: dict[Slot, Estimate], families: Mapping[str, Family], criterion: str
) -> list[Candidate]:
    """The winner's likelihood is exact, at the price of another pass if it was not expected to win."""
    while True:
        candidates = [
            candidate
            for name, slots in groupby(estimates, itemgetter(0))
            for candidate in score_family([estimates[slot] for slot in slots], families[name])
        ]
        best = candidates[choose(candidates, criterion, "bic")]
        if not best.model.rough:
            return candidates
        # It may be a smaller fit with a component halved.
        name, k = best.scores["covariance_type"], best.scores["k"]
        slots = [(name, k)] if estimates[name, k].e_step.rough else [s for s in estimates if s[0] == name]
        steps = rows.aggregate([Summarize(truncated(estimates[slot].mixture, rough=False)) for slot in slots])
        for slot, step in zip(slots, steps, strict=True):
            old = estimates[slot]
            estimates[slot] = (
                replace(old, trace=old.trace[:-1]).then(old.mixture, step).finished(old.converged)
            )


def calibration(
    rows: Rows, sample: Sample, steps: np.ndarray, noise: bool, exact: bool
) -> Callable[[Family], Family]:
    """What suits a family to the rows, of which `sample` has none that is extreme."""
    d = len(steps)
    overall = Moments(np.ones(1), rows.statistics.mean[None, :d], rows.statistics.deviation[None, :d] ** 2)
    data = Calibration(steps, overall, sample.values[:, :d], sample.weights, exact)
    background = Noise.around(data.values, steps, tuple(map(len, rows.schema.levels))) if noise else None
    return lambda family: replace(family.calibrated(data), noise=background)


class _SearchedFits:
    """Brings every slot from nothing to the start of its last iterations."""

    def __init__(
        self,
        rows: Rows,
        samples: Samples,
        trimmed: Samples,
        families: dict[str, Family],
        slots: list[Slot],
        settings: Settings,
        previous: Mapping[Slot, Mixture],
    ) -> None:
        self._rows, self._families = rows, families
        self._untrimmed, self._samples = samples, trimmed
        self._slots, self._settings, self._previous = slots, settings, previous
        self._mixtures: dict[Slot, Mixture] = {}
        self._e_steps: dict[Slot, EStep] = {}
        self._penalized: dict[Slot, float] = {}
        self._remote: set[Slot] = set()
        self._n_parameters = max(families[name].n_parameters(k) for name, k in slots)
        # A chunk with a gap is never truncated, so the result would follow the cuts between chunks.
        self._quick = is_costly(rows.n_rows, self._n_parameters) and not rows.statistics.n_incomplete
        self._chosen_before = next(iter(previous), None)
        self.previous_score: float | None = None

    def prepare(self) -> dict[Slot, Fit[Estimate]]:
        """It leaves out the slots of which every start was singular."""
        samples = self._samples
        search = self._search(samples.small, samples.held_out, self._slots)
        inherited = self._warm_start(search)
        search.start(self._settings.starts, afresh=self._chosen_before not in inherited)
        if not inherited:
            self._restart(search)
        self._slots = [slot for slot in self._slots if slot in search.best]
        if not self._slots:
            raise np.linalg.LinAlgError("every start had a singular covariance")
        self._mixtures = search.mixtures
        if samples.small is not samples.medium:
            self._remote = search.remote()
            if len(self._slots) > 1 or not inherited:
                for slot in self._look_closer(search):
                    inherited.pop(slot, None)
            # Refining saves passes, which cost no more than a step on a sample of all rows.
            if not (samples.complete and self._quick):
                self._refine([s for s in self._slots if s not in inherited and s not in self._remote])
        self._mixtures |= inherited
        guide = self._untrimmed.large
        if not samples.complete:
            guide = self._scout(search)
        elif samples is not self._untrimmed:
            self._search_again(guide, guide)
        held: object = self._spread(guide)
        if held is guide and (search.parallel or samples.small is not samples.large):
            held = self._rows.share(guide)
        # Each fit must know from its first step how far behind it is.
        for slot, e_step in self._e_steps.items():
            self._rank(slot, e_step.log_likelihood)
        rough = self._rows.share(samples.small) if self._remote else None
        return {slot: self._finish(slot, rough if slot in self._remote else held) for slot in self._slots}

    def _spread(self, sample: Sample) -> Sample:
        """The fits of a sweep keep the workers busy, but a single one must share its E-steps."""
        return spread(self._rows, sample, self._n_parameters) if len(self._slots) == 1 else sample

    def _warm_start(self, search: Search) -> dict[Slot, Mixture]:
        """Search from the previous fits. Return those that nothing suggests are outdated.

        They were fitted to all the earlier rows, so they are better starts than any fit of a sample.
        """
        previous, validation = self._previous, search.validation
        search.adopt(previous)
        refitted = dict(search.best)
        stale = [
            slot
            for slot, refit in refitted.items()
            if refit.objective - _log_likelihood(previous[slot], validation)
            > _STALE * validation.total_weight
        ]
        leaders = {
            name: (name, k) for name, k in sorted(refitted, key=search.penalized) if (name, k) in self._slots
        }
        search.trade(dict.fromkeys([*leaders.values(), *stale]))
        search.explore(dict.fromkeys([*leaders.values(), *stale]))
        return {
            slot: previous[slot]
            for slot, refit in refitted.items()
            if slot in self._slots
            and slot not in stale
            and search.best[slot].objective <= refit.objective + search.noise(slot)
        }

    def _restart(self, search: Search) -> None:
        """Fewer rows than parameters have many optima, and a search follows only its best start."""
        n_rows = len(search.sample)
        if n_rows < self._n_parameters and n_rows * self._n_parameters * len(self._slots) < _TINY:
            for attempt in range(1, _N_SEARCHES):
                other = self._search(search.sample, search.validation, self._slots, attempt)
                other.start(self._settings.starts, afresh=True)
                search.adopt(other.mixtures)

    def _search(self, sample: Sample, validation: Sample, slots: list[Slot], attempt: int = 0) -> Search:
        max_iter, seed = self._settings.max_iter, self._settings.seed + (attempt << 32)
        return Search(self._rows, (sample, validation), self._families, slots, max_iter, seed)

    def _look_closer(self, search: Search) -> list[Slot]:
        """Search the larger sample at the first K whose last component the smaller cannot tell from noise.

        Return the slots that gained more by it than a component does on noise.
        """
        ratio = search.validation.total_weight / search.sample.total_weight
        unclear: dict[str, Slot] = {}
        for name, k in search.offering(reversed(self._slots)):
            if (name, k - 1) in search.best and (name, k) not in self._remote:
                gain = (search.best[name, k].objective - search.best[name, k - 1].objective) / ratio
                if gain < self._families[name].n_parameters(k) - self._families[name].n_parameters(k - 1):
                    unclear[name] = (name, k)
        if not unclear:
            return []
        closer = self._search(self._samples.medium, self._samples.medium, list(unclear.values()))
        closer.adopt(search.mixtures)
        before = dict(closer.best)
        closer.explore(before)
        self._mixtures |= closer.mixtures
        return [
            slot
            for slot in before
            if closer.best[slot].objective > before[slot].objective + 5 * closer.noise(slot)
        ]

    def _refine(self, slots: list[Slot]) -> None:
        if not slots:
            return
        rows, samples = self._rows, self._samples
        rows.report("refining on a larger sample", 0, 1)
        held = rows.share((samples.small, samples.large))
        calls = [
            (self._families[slot[0]], self._mixtures[slot], self._settings.max_iter, self._quick)
            for slot in slots
        ]
        if (large := self._spread(samples.large)) is samples.large:
            refined = rows.map(_refit, [(held, *call) for call in calls])
        else:
            refit = partial(_refit, (self._spread(samples.small), large), *calls[0])
            refined = [rows.remember((_refit, held, *calls[0]), refit)]
        self._mixtures.update(zip(slots, refined, strict=True))

    def _rank(self, slot: Slot, log_likelihood: float) -> None:
        self._penalized[slot] = log_likelihood - self._penalty(slot, self._rows.n_rows)

    def _penalty(self, slot: Slot, n: float) -> float:
        return self._families[slot[0]].n_parameters(slot[1]) * math.log(n) / 2

    def _scout(self, search: Search) -> Sample:
        """Make the first pass, search again if it finds a missing cluster, and return the guiding sample."""
        rows, samples = self._rows, self._untrimmed
        leader = max(self._slots, key=search.penalized)
        scout = self._mixtures[leader]
        chosen = self._chosen_before
        kept = chosen if chosen and self._mixtures.get(chosen) is self._previous[chosen] else None
        aggregations = [
            (Scout if slot == leader else Summarize)(self._truncated(slot, rough=slot != kept))
            for slot in self._slots
        ]
        answers = dict(zip(self._slots, rows.aggregate(aggregations), strict=True))
        tail = answers[leader]
        self._e_steps = answers | {leader: tail.e_step}
        if kept:
            self.previous_score = self._e_steps[kept].log_likelihood
        guide = tail.enrich(samples.large)
        problem = Problem(tail.enrich(samples.small), self._families[leader[0]], self._settings.max_iter)
        births = moves.births(problem, scout, np.random.default_rng(self._settings.seed))
        gain = max(move.gain for move in births) * rows.total_weight / problem.sample.total_weight
        if gain > self._penalty((leader[0], 1), rows.n_rows):
            self._search_again(problem.sample, tail.enrich(samples.medium))
        return guide

    def _truncated(self, slot: Slot, rough: bool) -> Mixture:
        return truncated(self._mixtures[slot], rough) if self._quick else self._mixtures[slot]

    def _search_again(self, sample: Sample, validation: Sample) -> None:
        """Let the fits meet rows that the first search did not see."""
        second = self._search(sample, validation, self._slots)
        second.adopt(self._mixtures)
        before = dict(second.best)
        second.add_components(self._mixtures)
        second.explore(second.best)
        second.share(
            [
                slot
                for slot in before
                if second.best[slot].objective > before[slot].objective + second.noise(slot)
            ]
        )
        for slot in before.keys() & self._slots:
            unchanged = _log_likelihood(self._mixtures[slot], validation)
            bar = min(
                before[slot].objective + second.noise(slot), unchanged + _STALE * validation.total_weight
            )
            if second.best[slot].objective > bar:
                self._mixtures[slot] = second.mixtures[slot]
                self._e_steps.pop(slot, None)
                self._remote.discard(slot)

    def _finish(self, slot: Slot, guide: object) -> Fit[Estimate]:
        mixture, family, settings = self._mixtures[slot], self._families[slot[0]], self._settings
        if settings.tol is not None:
            return (yield from plain_em(mixture, family, settings.tol, settings.max_iter))
        start = Estimate.first(mixture, self._e_steps.get(slot) or (yield self._truncated(slot, rough=True)))
        return (
            yield from surrogate_em(start, guide, family, partial(self._control, slot), settings.max_iter)
        )

    def _control(self, slot: Slot, estimate: Estimate) -> StepControl:
        """A candidate that is behind the leader by BIC may leave part of that gap unclimbed."""
        weight = self._rows.total_weight
        self._rank(slot, estimate.log_likelihood)
        behind = max(self._penalized.values()) - self._penalized[slot]
        if slot in self._remote:
            return StepControl(2e-3 * weight, 0.2, self._quick, True)
        if self._samples.complete and not self._quick:
            # The sample is all rows, so precision costs no passes.
            # But with gaps, a component of few rows can narrow for thousands of steps, to no purpose.
            least = 2e-8 * 10.0 ** min(max(0, len(estimate.trace) - 2), 4)
            return StepControl(min(max(behind / 1000, least * weight), 1e-4 * weight), 0.0)
        if not self._families[slot[0]].linear:
            return StepControl(3e-6 * weight * max(30, len(self._rows.columns)), 1.0)
        damping = 0.02
        if behind > 0 and len(estimate.trace) > 1:
            # Surplus components lie on flat ridges, where the sample's curvature is mostly noise.
            fewest = max(1.0, estimate.mixture.weights.min() * len(self._samples.large))
            damping = float(np.clip(self._families[slot[0]].n_parameters(1) / fewest, 0.2, 1))
        # Many components gain for hundreds of steps by fitting noise, which is half a nat a parameter.
        least = max(3e-6 * weight, 2e-3 * self._families[slot[0]].n_parameters(slot[1]) * (slot[1] > MANY))
        return StepControl(max(least, min(behind / 4, 1e-4 * weight)), damping, self._quick, behind > 0)


def _log_likelihood(mixture: Mixture, sample: Sample) -> float:
    return mixture.summarize(sample.values, sample.weights).log_likelihood


def _refit(
    samples: tuple[Sample, Sample], family: Family, mixture: Mixture, max_iter: int, quick: bool
) -> Mixture:
    small, large = samples
    problem = Problem(large, family, max_iter, large=quick)
    control = StepControl(10 * problem.tolerance(len(mixture)), 0.05 if family.linear else 1.0, quick, quick)
    step = problem.stepper()
    fit = surrogate_em(
        Estimate.first(mixture, step(mixture)), small, family, lambda _: control, min(max_iter, 8)
    )
    return run_on(large, fit, step).mixture
