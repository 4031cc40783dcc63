"""The stages of a mixture fit: search on a sample, refine on a larger one, and finish on all rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Calibration, Family
from daskcluster.estimation.mixture import Mixture, Noise
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.estimation.truncated import truncated
from daskcluster.features.chunk import Chunk, column_resolutions
from daskcluster.kernels.moments import Moments
from daskcluster.methods.loop import Fit, Summarize, run_on, run_together
from daskcluster.methods.mixture import moves
from daskcluster.methods.mixture.candidates import score_estimates
from daskcluster.methods.mixture.diagnosis import too_few_rows_note
from daskcluster.methods.mixture.em import (
    MANY,
    Estimate,
    Problem,
    StepControl,
    is_costly,
    plain_em,
    spread,
    surrogate_em,
)
from daskcluster.methods.mixture.proposals import CandidateKey
from daskcluster.methods.mixture.search import Search
from daskcluster.methods.mixture.starts import GivenStart
from daskcluster.methods.samples import Samples, draw_samples
from daskcluster.methods.sweep import Candidate
from daskcluster.wording import abridge

# A previous model that a refit beats by this many nats a row is no guide to the optimum.
_STALE = 0.05
# A table is tiny under this many rows × parameters × candidates, and is then searched this many times.
_TINY, _N_SEARCHES = 200_000, 3


@dataclass(frozen=True)
class MixtureSettings:
    """The parameters of a mixture fit, checked and resolved."""

    families: Mapping[str, Family]  #: by name; those to fit, and those of `previous`
    starts: tuple[str, ...]  #: the kind of each start
    given: GivenStart | None
    noise: bool
    tol: float | None  #: scikit-learn's; None to stop by the gain that remains
    max_iter: int
    seed: int
    previous: Mapping[CandidateKey, Statistics]  #: earlier fits' statistics, the chosen one first
    criterion: str = "bic"


def fit_mixtures(
    rows: Rows, names: Sequence[str], ks: Sequence[int], settings: MixtureSettings, notes: list[str]
) -> list[Candidate]:
    """Return a candidate for each named family and K, in that order, and add remarks to `notes`."""
    generator = np.random.default_rng(settings.seed)
    largest = max((settings.families[name] for name in names), key=lambda item: item.n_parameters(ks[-1]))
    size = int(np.clip(10 * largest.n_parameters(ks[-1]), 2**13, 2**17))
    sizes = (2**13,) * 3 if settings.given else (size, max(2**16, 3 * size), max(2**18, 12 * size))
    samples = draw_samples(rows, sizes, generator)
    notes.extend(filter(None, [too_few_rows_note(rows, largest.n_parameters(1), largest.regularised)]))
    steps = column_resolutions(rows.schema, samples.medium.values, samples.medium.weights, rows.statistics)
    trimmed, exact = samples.trimmed(len(steps)), bool(settings.given) or settings.tol is not None
    calibrate = calibration(rows, trimmed.large, steps, settings.noise, exact)
    families = {name: calibrate(family) for name, family in settings.families.items()}
    # The floor and the units follow the data. A previous mixture outside today's would beat every M-step.
    previous = {
        (name, k): families[name].mixture(families[name].estimate(old), old.counts, old.noise)
        for (name, k), old in settings.previous.items()
    }
    keys, previous_score = [(name, k) for name in names for k in ks], None
    if settings.given:
        family = families[names[0]]
        start = settings.given.complete(samples.small, ks[0], family, settings.starts[0], generator)
        fits = {keys[0]: plain_em(start, family, settings.tol, settings.max_iter)}
    else:
        searched = _SearchedFits(rows, samples, trimmed, families, keys, settings, previous)
        fits, previous_score = searched.prepare(), searched.previous_score
    estimates = dict(zip(fits, run_together(rows, list(fits.values())), strict=True))
    if failed := [f"{name} with K={k}" for name, k in keys if (name, k) not in fits]:
        notes.append(
            f"The sweep leaves out {abridge(failed)}, as every start had a singular covariance. To fit them, "
            'raise reg_covar or leave it at "auto".'
        )
    if previous and previous_score is None:
        previous_score = rows.aggregate([Summarize(next(iter(previous.values())))])[0].log_likelihood
    return [
        replace(candidate, previous_score=previous_score)
        for candidate in score_estimates(rows, estimates, families, settings.criterion)
    ]


def calibration(
    rows: Rows, sample: Sample, steps: np.ndarray, noise: bool, exact: bool
) -> Callable[[Family], Family]:
    """Return a function that calibrates a family to the rows. `sample` must have no extreme row."""
    d = len(steps)
    overall = Moments(np.ones(1), rows.statistics.mean[None, :d], rows.statistics.deviation[None, :d] ** 2)
    data = Calibration(steps, overall, sample.values[:, :d], sample.weights, exact)
    background = Noise.around(data.values, steps, tuple(map(len, rows.schema.levels))) if noise else None
    return lambda family: replace(family.calibrated(data), noise=background)


class _SearchedFits:
    """The stages that bring every candidate from nothing to its last iterations on all rows."""

    def __init__(
        self,
        rows: Rows,
        samples: Samples,
        trimmed: Samples,
        families: dict[str, Family],
        keys: list[CandidateKey],
        settings: MixtureSettings,
        previous: Mapping[CandidateKey, Mixture],
    ) -> None:
        self._rows, self._families = rows, families
        self._untrimmed, self._samples = samples, trimmed
        self._keys, self._settings, self._previous = keys, settings, previous
        self._mixtures: dict[CandidateKey, Mixture] = {}
        self._e_steps: dict[CandidateKey, EStep] = {}
        self._penalized: dict[CandidateKey, float] = {}
        self._far_behind: set[CandidateKey] = set()
        self._n_parameters = max(families[name].n_parameters(k) for name, k in keys)
        # A chunk with a gap is never truncated, so the result would follow the cuts between chunks.
        self._quick = is_costly(rows.n_rows, self._n_parameters) and not rows.statistics.n_incomplete
        self._chosen_before = next(iter(previous), None)
        self.previous_score: float | None = None

    def prepare(self) -> dict[CandidateKey, Fit[Estimate]]:
        """Return each candidate's fit of all rows, leaving out those whose starts were all singular."""
        samples = self._samples
        search = self._search(samples.small, samples.held_out, self._keys)
        inherited = self._warm_start(search)
        search.start(self._settings.starts, afresh=self._chosen_before not in inherited)
        if not inherited:
            self._restart(search)
        self._keys = [key for key in self._keys if key in search.best]
        if not self._keys:
            raise np.linalg.LinAlgError("every start had a singular covariance")
        self._mixtures = search.mixtures
        if samples.small is not samples.medium:
            self._far_behind = search.far_behind()
            if len(self._keys) > 1 or not inherited:
                for key in self._look_closer(search):
                    inherited.pop(key, None)
            # Refining saves passes, which cost no more than a step on a sample of all rows.
            if not (samples.complete and self._quick):
                self._refine([key for key in self._keys if key not in inherited.keys() | self._far_behind])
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
        for key, e_step in self._e_steps.items():
            self._rank(key, e_step.log_likelihood)
        small = self._rows.share(samples.small) if self._far_behind else None
        return {key: self._finish(key, small if key in self._far_behind else held) for key in self._keys}

    def _spread(self, sample: Sample) -> Sample:
        """Spread a single fit's E-steps over the workers, which a sweep's fits keep busy anyway."""
        return spread(self._rows, sample, self._n_parameters) if len(self._keys) == 1 else sample

    def _warm_start(self, search: Search) -> dict[CandidateKey, Mixture]:
        """Search from the previous fits. Return those that nothing suggests are outdated.

        They were fitted to all the earlier rows, so they are better starts than any fit of a sample.
        """
        previous, validation = self._previous, search.validation
        search.adopt(previous)
        refitted = dict(search.best)
        stale = [
            key
            for key, refit in refitted.items()
            if refit.objective - _log_likelihood(previous[key], validation) > _STALE * validation.total_weight
        ]
        leaders = {
            name: (name, k) for name, k in sorted(refitted, key=search.penalized) if (name, k) in self._keys
        }
        search.trade(dict.fromkeys([*leaders.values(), *stale]))
        search.explore(dict.fromkeys([*leaders.values(), *stale]))
        return {
            key: previous[key]
            for key, refit in refitted.items()
            if key in self._keys
            and key not in stale
            and search.best[key].objective <= refit.objective + search.noise(key)
        }

    def _restart(self, search: Search) -> None:
        """Repeat the search from new starts on a tiny table, whose many optima one search may miss."""
        n_rows = len(search.sample)
        if n_rows < self._n_parameters and n_rows * self._n_parameters * len(self._keys) < _TINY:
            for attempt in range(1, _N_SEARCHES):
                other = self._search(search.sample, search.validation, self._keys, attempt)
                other.start(self._settings.starts, afresh=True)
                search.adopt(other.mixtures)

    def _search(
        self, sample: Sample, validation: Sample, keys: list[CandidateKey], attempt: int = 0
    ) -> Search:
        max_iter, seed = self._settings.max_iter, self._settings.seed + (attempt << 32)
        return Search(self._rows, (sample, validation), self._families, keys, max_iter, seed)

    def _look_closer(self, search: Search) -> list[CandidateKey]:
        """Search the larger sample at the first K whose last component the smaller cannot tell from noise.

        Return the keys that gained more by it than a component does on noise.
        """
        ratio = search.validation.total_weight / search.sample.total_weight
        unclear: dict[str, CandidateKey] = {}
        for name, k in search.proposing(reversed(self._keys)):
            if (name, k - 1) in search.best and (name, k) not in self._far_behind:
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
            key
            for key in before
            if closer.best[key].objective > before[key].objective + 5 * closer.noise(key)
        ]

    def _refine(self, keys: list[CandidateKey]) -> None:
        """Take a few steps on the large sample, which cost less than the passes that they save."""
        if not keys:
            return
        rows, samples = self._rows, self._samples
        rows.report("refining on a larger sample", 0, 1)
        held = rows.share((samples.small, samples.large))
        calls = [
            (self._families[key[0]], self._mixtures[key], self._settings.max_iter, self._quick)
            for key in keys
        ]
        if (large := self._spread(samples.large)) is samples.large:
            refined = rows.map(_refit, [(held, *call) for call in calls])
        else:
            refit = partial(_refit, (self._spread(samples.small), large), *calls[0])
            refined = [rows.remember((_refit, held, *calls[0]), refit)]
        self._mixtures.update(zip(keys, refined, strict=True))

    def _rank(self, key: CandidateKey, log_likelihood: float) -> None:
        self._penalized[key] = log_likelihood - self._penalty(key, self._rows.n_rows)

    def _penalty(self, key: CandidateKey, n: float) -> float:
        return self._families[key[0]].n_parameters(key[1]) * math.log(n) / 2

    def _scout(self, search: Search) -> Sample:
        """Make the first pass, search again if it finds a missing cluster, and return the guiding sample."""
        rows, samples = self._rows, self._untrimmed
        leader = max(self._keys, key=search.penalized)
        scout = self._mixtures[leader]
        chosen = self._chosen_before
        kept = chosen if chosen and self._mixtures.get(chosen) is self._previous[chosen] else None
        aggregations = [
            (Scout if key == leader else Summarize)(self._truncated(key, rough=key != kept))
            for key in self._keys
        ]
        answers = dict(zip(self._keys, rows.aggregate(aggregations), strict=True))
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

    def _truncated(self, key: CandidateKey, rough: bool) -> Mixture:
        return truncated(self._mixtures[key], rough) if self._quick else self._mixtures[key]

    def _search_again(self, sample: Sample, validation: Sample) -> None:
        """Search a sample with rows that the first search did not see, and keep the clear gains."""
        second = self._search(sample, validation, self._keys)
        second.adopt(self._mixtures)
        before = dict(second.best)
        second.add_components(self._mixtures)
        second.explore(second.best)
        second.share(
            [key for key in before if second.best[key].objective > before[key].objective + second.noise(key)]
        )
        for key in before.keys() & self._keys:
            unchanged = _log_likelihood(self._mixtures[key], validation)
            bar = min(before[key].objective + second.noise(key), unchanged + _STALE * validation.total_weight)
            if second.best[key].objective > bar:
                self._mixtures[key] = second.mixtures[key]
                self._e_steps.pop(key, None)
                self._far_behind.discard(key)

    def _finish(self, key: CandidateKey, guide: object) -> Fit[Estimate]:
        mixture, family, settings = self._mixtures[key], self._families[key[0]], self._settings
        if settings.tol is not None:
            return (yield from plain_em(mixture, family, settings.tol, settings.max_iter))
        start = Estimate.first(mixture, self._e_steps.get(key) or (yield self._truncated(key, rough=True)))
        return (yield from surrogate_em(start, guide, family, partial(self._control, key), settings.max_iter))

    def _control(self, key: CandidateKey, estimate: Estimate) -> StepControl:
        """Choose a candidate's precision. One that is behind by BIC may leave part of that gap unclimbed."""
        weight = self._rows.total_weight
        self._rank(key, estimate.log_likelihood)
        behind = max(self._penalized.values()) - self._penalized[key]
        if key in self._far_behind:
            return StepControl(2e-3 * weight, 0.2, self._quick, True)
        if self._samples.complete and not self._quick:
            # The sample is all rows, so precision costs no passes.
            # But with gaps, a component of few rows can narrow for thousands of steps, to no purpose.
            least = 2e-8 * 10.0 ** min(max(0, len(estimate.trace) - 2), 4)
            return StepControl(min(max(behind / 1000, least * weight), 1e-4 * weight), 0.0)
        if not self._families[key[0]].linear:
            return StepControl(3e-6 * weight * max(30, len(self._rows.columns)), 1.0)
        damping = 0.02
        if behind > 0 and len(estimate.trace) > 1:
            # Surplus components lie on flat ridges, where the sample's curvature is mostly noise.
            fewest = max(1.0, estimate.mixture.weights.min() * len(self._samples.large))
            damping = float(np.clip(self._families[key[0]].n_parameters(1) / fewest, 0.2, 1))
        # Many components gain for hundreds of steps by fitting noise, which is half a nat a parameter.
        least = max(3e-6 * weight, 2e-3 * self._families[key[0]].n_parameters(key[1]) * (key[1] > MANY))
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


@dataclass(frozen=True)
class WorstRows:
    """A mixture's E-step, with the rows of lowest density."""

    e_step: EStep
    worst: Sample
    densities: np.ndarray

    def merge(self, other: "WorstRows") -> "WorstRows":
        densities = np.concatenate([self.densities, other.densities])
        kept = _lowest(densities)
        worst = Sample.join([self.worst, other.worst]).take(kept)
        return WorstRows(self.e_step.merge(other.e_step), worst, densities[kept])

    def enrich(self, sample: Sample) -> Sample:
        """Replace the sample's own worst rows with the true ones, at their true share of the weight."""
        tail = self.worst.take(self.densities < self.densities.max())
        body = sample.take(~np.isin(sample.row_numbers, tail.row_numbers))
        share = sample.total_weight / self.e_step.statistics.total
        return Sample.join([body, tail.times(share)])


@dataclass(frozen=True)
class Scout:
    """An aggregation that takes an E-step and keeps the worst-explained rows, which a sample may lack."""

    mixture: Mixture

    def __call__(self, chunk: Chunk) -> WorstRows:
        densities = np.empty(len(chunk.values))
        e_step = self.mixture.summarize(chunk.values, chunk.weights, densities)
        kept = _lowest(densities)
        return WorstRows(e_step, Sample.of(chunk, kept), densities[kept])


def _lowest(densities: np.ndarray) -> np.ndarray:
    """Return the places of the lowest densities: those that a birth looks at, and one for the cutoff."""
    if len(densities) <= moves.N_WORST + 1:
        return np.arange(len(densities))
    return np.sort(np.argpartition(densities, moves.N_WORST)[: moves.N_WORST + 1])
