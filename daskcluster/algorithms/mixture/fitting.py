"""From rows to converged mixtures: search on a sample, refine on a larger one, finish on all rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskcluster.algorithms.loop import Fit, Summarize, run_on, run_together
from daskcluster.algorithms.mixture import moves
from daskcluster.algorithms.mixture.anchored import Care, anchored
from daskcluster.algorithms.mixture.candidates import score_family
from daskcluster.algorithms.mixture.diagnosis import singular_note
from daskcluster.algorithms.mixture.em import Estimate, textbook
from daskcluster.algorithms.mixture.problem import Problem
from daskcluster.algorithms.mixture.scouting import Scout
from daskcluster.algorithms.mixture.search import Search, Slot
from daskcluster.algorithms.mixture.starts import GivenStart
from daskcluster.algorithms.samples import Samples, draw_samples
from daskcluster.algorithms.sweep import Candidate
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.numerics.families import FAMILIES
from daskcluster.numerics.maximizer import Maximizer
from daskcluster.numerics.mixture import Mixture, Statistics
from daskcluster.numerics.moments import Moments
from daskcluster.numerics.resolution import column_steps

# A previous model that a refit beats by this many nats a row is no guide to the optimum.
_STALE = 0.05


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, checked and resolved."""

    unit: np.ndarray  #: (d,) each column's variance when standardised, else ones
    ridge: float | None  #: None for the variance floor
    starts: tuple[str, ...]  #: keys of `STARTS`, one for each start
    given: GivenStart | None
    tol: float | None  #: scikit-learn's; None to stop by the gain that remains
    max_iter: int
    seed: int
    previous: Mapping[Slot, Moments]  #: of the fits of earlier data, the chosen one first


def fit_mixtures(
    rows: Rows, families: Sequence[str], ks: Sequence[int], settings: Settings, notes: list[str]
) -> list[Candidate]:
    """A candidate for each family and K, in that order. Remarks on the data are added to `notes`."""
    generator = np.random.default_rng(settings.seed)
    n_parameters = max(FAMILIES[name].n_parameters(ks[-1], len(rows.columns)) for name in families)
    size = int(np.clip(10 * n_parameters, 2**13, 2**17))
    sizes = (2**13,) * 3 if settings.given else (size, max(2**16, 3 * size), max(2**18, 12 * size))
    samples = draw_samples(rows, sizes, generator)
    small = samples.small
    notes.extend(filter(None, [singular_note(rows, small)]))
    steps = column_steps(samples.medium.values, samples.medium.weights, rows.survey.deviation)
    allowed = partial(Maximizer, unit=settings.unit, steps=steps, ridge=settings.ridge)
    maximizers = {name: allowed(FAMILIES[name]) for name in families}
    # The floor and the units follow the data. A previous mixture outside today's would beat every M-step.
    previous = {slot: allowed(FAMILIES[slot[0]])(moments) for slot, moments in settings.previous.items()}
    slots = [(name, k) for name in families for k in ks]
    rival_score = None
    if settings.given:
        maximize = maximizers[families[0]]
        start = settings.given.complete(small, ks[0], maximize, settings.starts[0], generator)
        fits = [textbook(start, maximize, settings.tol, settings.max_iter)]
    else:
        searched = _SearchedFits(rows, samples, maximizers, slots, settings, previous)
        fits, rival_score = searched.prepare(), searched.rival_score
    estimates = dict(zip(slots, run_together(rows, fits), strict=True))
    if previous and rival_score is None:
        rival_score = rows.ask([Summarize(next(iter(previous.values())))])[0].log_likelihood
    row_weight = min(1.0, rows.total_weight / rows.n_rows)
    return [
        replace(candidate, rival_score=rival_score)
        for name, maximize in maximizers.items()
        for candidate in score_family([estimates[name, k] for k in ks], maximize, row_weight)
    ]


class _SearchedFits:
    """Brings every slot from nothing to the start of its last iterations."""

    def __init__(
        self,
        rows: Rows,
        samples: Samples,
        maximizers: dict[str, Maximizer],
        slots: list[Slot],
        settings: Settings,
        previous: Mapping[Slot, Mixture],
    ) -> None:
        self._rows, self._samples, self._maximizers = rows, samples, maximizers
        self._slots, self._settings, self._previous = slots, settings, previous
        self._mixtures: dict[Slot, Mixture] = {}
        self._statistics: dict[Slot, Statistics] = {}
        self._standings: dict[Slot, float] = {}
        self._chosen_before = next(iter(previous), None)
        self.rival_score: float | None = None

    def prepare(self) -> list[Fit[Estimate]]:
        samples = self._samples
        search = self._search(samples.small, samples.held_out, self._slots)
        inherited = self._warm_start(search)
        search.start(self._settings.starts, afresh=self._chosen_before not in inherited)
        if not search.best.keys() >= set(self._slots):
            raise np.linalg.LinAlgError("every start had a singular covariance")
        self._mixtures = search.mixtures
        if samples.small is not samples.medium:
            if len(self._slots) > 1 or not inherited:
                for slot in self._look_closer(search):
                    inherited.pop(slot, None)
            self._refine([slot for slot in self._slots if slot not in inherited])
        self._mixtures |= inherited
        held = self._rows.share(samples.large if samples.complete else self._scout(search))
        return [self._finish(slot, held) for slot in self._slots]

    def _warm_start(self, search: Search) -> dict[Slot, Mixture]:
        """Search from the previous fits. Return those that nothing suggests are outdated.

        They were fitted to all the earlier rows, so they are better starts than any fit of a sample.
        """
        previous, judge = self._previous, search.judge
        search.adopt(previous)
        refitted = dict(search.best)
        stale = [
            slot
            for slot, refit in refitted.items()
            if refit.merit - previous[slot].summarize(judge.values, judge.weights).log_likelihood
            > _STALE * judge.total_weight
        ]
        leaders = {
            name: (name, k) for name, k in sorted(refitted, key=search.standing) if (name, k) in self._slots
        }
        search.explore(dict.fromkeys([*leaders.values(), *stale]))
        return {
            slot: previous[slot]
            for slot, refit in refitted.items()
            if slot in self._slots
            and slot not in stale
            and search.best[slot].merit <= refit.merit + search.noise(slot)
        }

    def _search(self, sample: Sample, judge: Sample, slots: list[Slot]) -> Search:
        settings = self._settings
        return Search(self._rows, (sample, judge), self._maximizers, slots, settings.max_iter, settings.seed)

    def _look_closer(self, search: Search) -> list[Slot]:
        """Search the larger sample at the first K whose last component the smaller cannot tell from noise.

        Return the slots that gained more by it than a component does on noise.
        """
        ratio = search.judge.total_weight / search.sample.total_weight
        unclear: dict[str, Slot] = {}
        for name, k in reversed(self._slots):
            if (name, k - 1) in search.best:
                gain = (search.best[name, k].merit - search.best[name, k - 1].merit) / ratio
                if gain < self._maximizers[name].n_parameters(k) - self._maximizers[name].n_parameters(k - 1):
                    unclear[name] = (name, k)
        if not unclear:
            return []
        closer = self._search(self._samples.medium, self._samples.medium, list(unclear.values()))
        closer.adopt(search.mixtures)
        before = dict(closer.best)
        closer.explore(before)
        self._mixtures |= closer.mixtures
        return [
            slot for slot in before if closer.best[slot].merit > before[slot].merit + 5 * closer.noise(slot)
        ]

    def _refine(self, slots: list[Slot]) -> None:
        if slots:
            held, max_iter = self._rows.share(self._samples), self._settings.max_iter
            calls = [(held, self._maximizers[slot[0]], self._mixtures[slot], max_iter) for slot in slots]
            self._rows.report("refining on a larger sample", 0, 1)
            self._mixtures.update(zip(slots, self._rows.map(_refit, calls), strict=True))

    def _penalty(self, slot: Slot, n: float) -> float:
        return self._maximizers[slot[0]].n_parameters(slot[1]) * math.log(n) / 2

    def _scout(self, search: Search) -> Sample:
        """Make the first pass, search again if it finds a missing cluster, and return the guiding sample."""
        rows, samples = self._rows, self._samples
        leader = max(self._slots, key=search.standing)
        scout = self._mixtures[leader]
        questions = [(Scout if slot == leader else Summarize)(self._mixtures[slot]) for slot in self._slots]
        answers = dict(zip(self._slots, rows.ask(questions), strict=True))
        findings = answers[leader]
        self._statistics = answers | {leader: findings.statistics}
        chosen = self._chosen_before
        if chosen and self._mixtures.get(chosen) is self._previous[chosen]:
            self.rival_score = self._statistics[chosen].log_likelihood
        guide = findings.enrich(samples.large, scout)
        problem = Problem(
            findings.enrich(samples.small, scout), self._maximizers[leader[0]], self._settings.max_iter
        )
        births = moves.births(problem, problem.evaluate(scout), np.random.default_rng(self._settings.seed))
        gain = max(move.gain for move in births) * rows.total_weight / problem.sample.total_weight
        if gain > self._penalty((leader[0], 1), rows.n_rows):
            second = self._search(problem.sample, findings.enrich(samples.medium, scout), self._slots)
            second.adopt(self._mixtures)
            before = dict(second.best)
            second.explore(before)
            for slot in before.keys() & self._slots:
                if second.best[slot].merit > before[slot].merit + second.noise(slot):
                    self._mixtures[slot] = second.mixtures[slot]
                    del self._statistics[slot]
        return guide

    def _finish(self, slot: Slot, guide: object) -> Fit[Estimate]:
        mixture, maximize, settings = self._mixtures[slot], self._maximizers[slot[0]], self._settings
        if settings.tol is not None:
            return (yield from textbook(mixture, maximize, settings.tol, settings.max_iter))
        start = Estimate.first(mixture, self._statistics.get(slot) or (yield mixture))
        return (yield from anchored(start, guide, maximize, partial(self._care, slot), settings.max_iter))

    def _care(self, slot: Slot, estimate: Estimate) -> Care:
        """A candidate that is behind the leader by BIC may leave part of that gap unclimbed."""
        weight = self._rows.total_weight
        self._standings[slot] = estimate.log_likelihood - self._penalty(slot, self._rows.n_rows)
        behind = max(self._standings.values()) - self._standings[slot]
        if self._samples.complete:
            # The sample is all rows, so precision costs no passes.
            return Care(float(np.clip(behind / 1000, 2e-8 * weight, 1e-4 * weight)), 0.0)
        doubt = 0.02
        if behind > 0 and len(estimate.trace) > 1:
            # Surplus components lie on flat ridges, where the sample's curvature is mostly noise.
            fewest = max(1.0, estimate.mixture.weights.min() * len(self._samples.large))
            doubt = float(np.clip(self._maximizers[slot[0]].n_parameters(1) / fewest, 0.2, 1))
        return Care(float(np.clip(behind / 4, 3e-6 * weight, 1e-4 * weight)), doubt)


def _refit(samples: Samples, maximize: Maximizer, mixture: Mixture, max_iter: int) -> Mixture:
    large = samples.large
    start = Estimate.first(mixture, mixture.summarize(large.values, large.weights))
    care = Care(10 * Problem(large, maximize, max_iter).tolerance(len(mixture)), 0.05)
    return run_on(large, anchored(start, samples.small, maximize, lambda _: care, min(max_iter, 8))).mixture
