"""From rows to converged mixtures: search on a sample, refine on a larger one, finish on all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskcluster.algorithms.loop import Fit, Summarize, run_on, run_together
from daskcluster.algorithms.mixture import moves
from daskcluster.algorithms.mixture.anchored import anchored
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
from daskcluster.numerics.resolution import column_steps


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


def fit_mixtures(
    rows: Rows, families: Sequence[str], ks: Sequence[int], settings: Settings, notes: list[str]
) -> list[Candidate]:
    """A candidate for each family and K, in that order. Remarks on the data are added to `notes`."""
    generator = np.random.default_rng(settings.seed)
    n_parameters = max(FAMILIES[name].n_parameters(ks[-1], len(rows.columns)) for name in families)
    if settings.given:
        samples = draw_samples(rows, 2**13, generator, growth=1)
    else:
        samples = draw_samples(rows, int(np.clip(16 * n_parameters, 2**15, 2**17)), generator, growth=8)
    small = samples.small
    notes.extend(filter(None, [singular_note(rows, small)]))
    steps = column_steps(small.values, small.weights, rows.survey.deviation)
    maximizers = {name: Maximizer(FAMILIES[name], settings.unit, steps, settings.ridge) for name in families}
    slots = [(name, k) for name in families for k in ks]
    if settings.given:
        maximize = maximizers[families[0]]
        start = settings.given.complete(small, ks[0], maximize, settings.starts[0], generator)
        fits = [textbook(start, maximize, settings.tol, settings.max_iter)]
    else:
        fits = _SearchedFits(rows, samples, maximizers, slots, settings).prepare()
    estimates = dict(zip(slots, run_together(rows, fits), strict=True))
    row_weight = min(1.0, rows.total_weight / rows.n_rows)
    return [
        candidate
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
    ) -> None:
        self._rows, self._samples, self._maximizers = rows, samples, maximizers
        self._slots, self._settings = slots, settings
        self._mixtures: dict[Slot, Mixture] = {}
        self._statistics: dict[Slot, Statistics] = {}
        self._standings: dict[Slot, float] = {}

    def prepare(self) -> list[Fit[Estimate]]:
        search = self._search(self._samples.small)
        search.start(self._settings.starts)
        search.explore()
        if not search.best.keys() >= set(self._slots):
            raise np.linalg.LinAlgError("every start had a singular covariance")
        self._mixtures = {slot: search.best[slot].estimate.mixture for slot in self._slots}
        if self._samples.large is not self._samples.small:
            self._refine()
        guide = self._samples.small if self._samples.complete else self._scout(search)
        held = self._rows.share(guide)
        return [self._finish(slot, held) for slot in self._slots]

    def _search(self, sample: Sample) -> Search:
        settings = self._settings
        return Search(self._rows, sample, self._maximizers, self._slots, settings.max_iter, settings.seed)

    def _refine(self) -> None:
        held, max_iter = self._rows.share(self._samples), self._settings.max_iter
        calls = [(held, self._maximizers[slot[0]], self._mixtures[slot], max_iter) for slot in self._slots]
        self._rows.report("refining on a larger sample", 0, 1)
        self._mixtures = dict(zip(self._slots, self._rows.map(_refit, calls), strict=True))

    def _penalty(self, slot: Slot, n: float) -> float:
        return self._maximizers[slot[0]].n_parameters(slot[1]) * math.log(n) / 2

    def _scout(self, search: Search) -> Sample:
        """Make the first pass, search again if it finds a missing cluster, and return the guiding sample."""
        rows, small = self._rows, self._samples.small
        leader = max(self._slots, key=lambda slot: search.best[slot].merit - self._penalty(slot, len(small)))
        scout = self._mixtures[leader]
        questions = [(Scout if slot == leader else Summarize)(self._mixtures[slot]) for slot in self._slots]
        answers = dict(zip(self._slots, rows.ask(questions), strict=True))
        findings = answers[leader]
        self._statistics = answers | {leader: findings.statistics}
        problem = Problem(findings.enrich(small, scout), self._maximizers[leader[0]], self._settings.max_iter)
        (birth,) = moves.births(problem, problem.evaluate(scout), np.random.default_rng(self._settings.seed))
        if birth.gain * rows.total_weight / problem.sample.total_weight > self._penalty(
            (leader[0], 1), rows.n_rows
        ):
            second = self._search(problem.sample)
            second.adopt({slot: contender.estimate for slot, contender in search.best.items()})
            before = dict(second.best)
            second.explore()
            for slot in before.keys() & self._slots:
                if second.best[slot].merit > before[slot].merit + 10 * problem.tolerance(slot[1]):
                    self._mixtures[slot] = second.best[slot].estimate.mixture
                    del self._statistics[slot]
        return findings.enrich(self._samples.large, scout)

    def _finish(self, slot: Slot, guide: object) -> Fit[Estimate]:
        mixture, maximize, settings = self._mixtures[slot], self._maximizers[slot[0]], self._settings
        if settings.tol is not None:
            return (yield from textbook(mixture, maximize, settings.tol, settings.max_iter))
        start = Estimate.first(mixture, self._statistics.get(slot) or (yield mixture))
        doubt = 0.0 if self._samples.complete else 0.01
        tolerance = partial(self._tolerance, slot)
        return (yield from anchored(start, guide, maximize, tolerance, settings.max_iter, doubt))

    def _tolerance(self, slot: Slot, estimate: Estimate) -> float:
        """The gain that may be left. A candidate far behind the leader by BIC may leave more."""
        weight = self._rows.total_weight
        if self._samples.complete:
            return 1e-9 * weight
        self._standings[slot] = estimate.log_likelihood - self._penalty(slot, self._rows.n_rows)
        behind = max(self._standings.values()) - self._standings[slot]
        return float(np.clip(behind / 4, 3e-6 * weight, 1e-4 * weight))


def _refit(samples: Samples, maximize: Maximizer, mixture: Mixture, max_iter: int) -> Mixture:
    large = samples.large
    start = Estimate.first(mixture, mixture.summarize(large.values, large.weights))
    limit = 10 * Problem(large, maximize, max_iter).tolerance(len(mixture))
    return run_on(
        large, anchored(start, samples.small, maximize, lambda _: limit, min(max_iter, 8), 0.02)
    ).mixture
