"""One step of stepwise EM: the statistics of a batch are added to those of all earlier rows.

This is the online EM of Cappé and Moulines (2009), with a step that is the batch's share of the weight. By
itself it would keep the first batch's optimum, and earlier rows could never change their component. So
stand-ins for those rows are drawn from `cells`. They let a search judge its moves, and they say how the
earlier rows' statistics change as the parameters do.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture, Noise
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.methods.known.succession import Holdings
from daskcluster.methods.mixture import recall
from daskcluster.methods.mixture.class_moves import ClassMoves
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod
from daskcluster.methods.mixture.em import Estimate, Problem, expect, surrogate_step
from daskcluster.methods.mixture.fit_stages import Scout
from daskcluster.methods.mixture.intake import Intake, shifted, supported
from daskcluster.methods.mixture.memory import Memory
from daskcluster.methods.mixture.newcomers import SUDDEN_SHARE, Newcomers
from daskcluster.methods.mixture.pool import Pool, remoteness
from daskcluster.methods.mixture.sorting import Sorting
from daskcluster.methods.mixture.strays import tight, unexplained
from daskcluster.methods.mixture.trimming import Trimmed
from daskcluster.methods.samples import most_rows

# The rows of the batch's sample, and of the stand-ins. Large mixtures get ten for each parameter.
_BATCH_ROWS, _STAND_INS = 2**13, 2**11
# The stand-ins for each parameter that carry the earlier rows' statistics through a long move.
_MORE_STAND_INS = 150
# A search for a better optimum is due once this share of the weight has come since the last one.
_DUE = 0.15
# A batch with under this share of the earlier rows is small.
_SMALL = 0.02
# A group of odd rows is tried again once it has grown by this factor.
_GROWN = 1.5
# Gaussians hold a row aside if it is this many times as remote as the automatic model's outliers are.
_WILD = 10.0
# Covariances may become full in up to so many columns, if every component has so many rows for each.
_MOST_WIDENED, _ROWS_A_COLUMN = 32, 4
# A component has faded away with under one row's weight, if that is under this share.
_FADED = 1e-3
# The steps on all rows end with one that gains under so many nats a row.
_SETTLED = 0.005
_DAMPING, _TOLERANCE, _N_STEPS, _N_ROUNDS = 0.1, 0.5, 12, 4


@dataclass(frozen=True)
class Rules:
    """What an update may do to the components."""

    forget: float
    k: int | None = None  #: their number, if that is stated
    fill: bool = False  #: whether to have that many even without a new population
    #: Whether they carry the automatic model's clusters. They then only follow their rows, outliers do not
    #: stretch them, and none rests on a few rows as those are.
    carrying: bool = False
    widen: bool = False  #: whether their covariances may become full, where the rows pay for that
    holdings: Holdings | None = None  #: of known classes, under which components are only added


@dataclass(frozen=True)
class Absorbed:
    """A mixture of all rows so far, in the free columns."""

    family: Family
    estimate: Estimate  #: whose likelihood and entropy over the earlier rows are estimates
    memory: Memory
    heirs: np.ndarray  #: (K,) the earlier component that each one continues, or −1
    previous_score: float  #: the log-likelihood of the earlier mixture on all those rows
    crowded: list[int]  #: the components that hold distinct populations, for want of room
    pool: Pool
    held_aside: bool  #: whether rows of the batch were too wild to count
    holdings: Holdings | None = None


class Absorption:
    """Takes the rows into a memory that has their columns and levels."""

    def __init__(
        self, method: GaussianMethod, name: str, rows: Rows, memory: Memory, rules: Rules, noise: Noise | None
    ) -> None:
        self._reach = 0.0  #: the `remoteness` up to which rows count in any case
        self._rows, self._rules, self._unfaded_total = rows, rules, memory.statistics.total
        k, generator = len(memory.support), np.random.default_rng(0)
        size = min(10 * method.family(name, rows.schema).n_parameters(k), most_rows(rows), 2**17)
        sample = rows.sample(min(max(_BATCH_ROWS, size), most_rows(rows)), generator)
        self._complete = rows.n_rows <= min(max(_BATCH_ROWS, size), most_rows(rows))
        self._memory, overall = recall.measured(memory, rows, sample, rules.carrying)
        self._families = recall.Families(method, name, rows.schema, self._memory.steps, overall)
        self._widens = rules.widen and name in ("diag", "tied") and 1 < len(memory.steps) <= _MOST_WIDENED
        # Cells must know the correlations that a later family may want.
        self._cell_families = replace(self._families, name="full") if self._widens else self._families
        # A small batch moves little, and its stand-ins would be most of its cost.
        self._fine, self._n_stand_ins = (
            self._cell_families.of_cells(),
            max(_STAND_INS * (1 + (rows.n_rows > _SMALL * memory.support[:, 0].sum())), size),
        )
        self._sample, self._noise = sample.times(rows.total_weight / sample.total_weight), noise

    def run(self, near: Mixture | None, implied: bool, scores: np.ndarray) -> Absorbed:
        """Return the mixture of all rows. `scores` are the past's faded weight, likelihood and entropy.

        `near` is the earlier mixture, if its columns are the same. An `implied` memory was made from it.
        """
        rules, rows = self._rules, self._rows
        classes = ClassMoves.of(rules.holdings, rows) if rules.holdings else None
        start = self._begin(near, implied, classes)
        memory, pool = self._memory, self._rows_so_far
        due = memory.unsearched + rows.total_weight > _DUE * pool.sample.total_weight
        first = Sorting.of(memory, pool, self._fine, start)
        moved, crowded, tried = self._search(first, due)
        heirs = np.arange(len(start)) if moved is start else pool.heirs(start, moved)
        guided = holdings = None
        if classes:
            guided, holdings = classes.moved(start, moved, pool, self._family)
            moved = guided.mixture
            heirs = np.r_[: len(start), np.full(len(moved) - len(start), -1)]

        limit = max(self._limit(moved), self._reach)
        # The stand-ins' noise stays in the statistics as far as parameters move, so a long move gets more.
        self._stand_ins = pool.past
        if moved is not start or (due and not rules.carrying) or (self._widens and (due or tried)):
            size = min(_MORE_STAND_INS * self._family.n_parameters(len(moved)), most_rows(rows), 2**16)
            if size > len(pool.past):
                self._stand_ins = self._pool(memory, pool.batch, size).past
        # Rows that a new component explains were outliers before it came.
        held = limit if moved is start and not self._reach else self._limit(start, counting_batch=False)
        origin = Intake(start, pool.hidden, held)(self._stand_ins)
        wider = self._widened(moved, limit) if self._widens and (due or tried) and not classes else None
        moved = wider or moved
        intake = Intake(moved, pool.hidden, limit, guided)
        past, support, then = memory.statistics, memory.support, origin
        if moved is not start or self._reach:
            then, support = intake(self._stand_ins), self._support(moved, heirs)
            loose = self._families.of_cells()
            past = then.usual if wider else shifted(loose, past, origin.usual, then.usual, heirs)
        batch, support = self._taken(intake, past, support)
        if self._family.linear and not (rules.carrying or classes):
            intake, past, batch = self._refined(intake, past, then, batch, support)
        family, statistics = self._family, past.merge(batch.usual)
        mixture = family.m_step(statistics, intake.mixture)
        if not family.linear:
            # The factors of later rows will be those of the new parameters.
            rebased = self._families.of_cells(sharp=True).estimate(statistics).implied(statistics.counts)
            statistics = replace(rebased, sums=statistics.sums, noise=statistics.noise)

        # The pool says only how the scores change from where they are known.
        offsets = _scores(batch.whole) - _scores(expect(pool.batch, intake.mixture))
        offsets += scores[1:] - _scores(origin.whole)
        likelihood, entropy = offsets + _scores(
            expect(self._stand_ins, mixture).merge(expect(pool.batch, mixture))
        )
        step = EStep(
            statistics.times((scores[0] + rows.total_weight) / statistics.total),
            likelihood,
            max(entropy, 0.0),
        )
        last = first if moved is start else Sorting.of(memory, pool, self._fine, mixture)
        cells, strays = last.summary(due or moved is not start, due or tried or moved is not start)
        memory = replace(memory, statistics=statistics, support=support, cells=cells, strays=strays)
        return Absorbed(
            family,
            Estimate.first(mixture, step).finished(True),
            replace(memory, unsearched=0.0 if due else memory.unsearched + rows.total_weight),
            heirs,
            offsets[0] + origin.whole.log_likelihood + expect(pool.batch, start).log_likelihood,
            crowded,
            pool,
            batch.usual.total < (1 - 1e-9) * batch.whole.statistics.total,
            holdings,
        )

    def _begin(self, near: Mixture | None, implied: bool, classes: ClassMoves | None) -> Mixture:
        """Fade the memory, make the pool and the family, and return the earlier rows' mixture in that."""
        rows, memory = self._rows, self._memory.with_cells_of(self._fine)
        if implied:
            family = self._families.of_model(self._pool(memory, self._sample).past, self._noise)
            statistics = recall.unbiased(memory.statistics, family, self._families.of_cells())
            fresh = Memory.implied(statistics, memory.support).with_cells_of(self._fine)
            memory = replace(fresh, steps=memory.steps, n_measured=memory.n_measured)
        self._memory = memory = memory.faded(self._rules.forget, rows.total_weight)
        self._fading = memory.statistics.total / self._unfaded_total
        pool = self._pool(memory, self._sample)
        self._family = self._families.of_model(pool.sample, self._noise)
        start = self._family.m_step(self._with_new_levels(memory.statistics), near)
        if not self._complete:
            [tail] = rows.aggregate([Scout(start)])
            batch = tail.enrich(self._sample)
            batch = classes.enriched(batch) if classes else batch
            pool = replace(pool, batch=batch.times(rows.total_weight / batch.total_weight))
        self._rows_so_far = pool
        return start

    def _limit(self, mixture: Mixture, counting_batch: bool = True) -> float:
        """Return the `remoteness` beyond which a row would wreck a component, and so does not count."""
        carrying, robust = self._rules.carrying, "tails" in self._memory.statistics.latent
        if self._noise or (not carrying and (robust or len(mixture) == 1)):
            return np.inf
        pool = self._rows_so_far
        distances, limit = (pool if counting_batch else replace(pool, batch=pool.batch.take(slice(0)))).usual(
            mixture
        )
        limit *= 1 if carrying else _WILD
        # The pool has the batch's worst rows, so where none is beyond the limit, no pass need look.
        return limit if distances.max() > limit or (carrying and not self._complete) else np.inf

    def _refined(
        self, intake: Intake, past: Statistics, then: Trimmed, batch: Trimmed, support: np.ndarray
    ) -> tuple[Intake, Statistics, Trimmed]:
        """Let the pool iterate between passes, as in a fit. `then` is the stand-ins' E-step."""
        pool, loose = self._rows_so_far, self._families.of_cells()
        sample, own = pool.within(intake.mixture, intake.limit), np.arange(len(intake.mixture))
        n_steps = _N_STEPS if pool.batch.total_weight > _SMALL * pool.past.total_weight else _N_STEPS // 4
        for _ in range(_N_ROUNDS):
            anchor = Estimate(intake.mixture, EStep(past.merge(batch.usual), 0.0, 0.0))
            refined, gain = surrogate_step(anchor, sample, self._family, _DAMPING, _TOLERANCE, n_steps)
            intake, before = replace(intake, mixture=refined), then
            then = intake(self._stand_ins)
            past, batch = (
                shifted(loose, past, before.usual, then.usual, own),
                self._taken(intake, past, support)[0],
            )
            if gain < _SETTLED * sample.total_weight:
                break
        return intake, past, batch

    def _widened(self, mixture: Mixture, limit: float) -> Mixture | None:
        """Turn to full covariances if BIC prefers them, and then return the mixture with those."""
        pool, k = self._rows_so_far, len(mixture)
        if (pool.rows @ pool.posteriors(mixture)).min() < _ROWS_A_COLUMN * len(pool.steps):
            return None
        sample, full = pool.within(mixture, limit), self._cell_families.of_model(pool.sample, self._noise)
        own, other = (Problem(sample, family, 1) for family in (self._family, full))
        start = full.m_step(full.translate(mixture.implied(sample.total_weight)))  # type: ignore[arg-type]
        before, after = own.improve(own.evaluate(mixture), 1), other.improve(other.evaluate(start), 1)
        n_more = full.n_parameters(k) - self._family.n_parameters(k)
        if other.objective(after) - own.objective(before) < n_more * pool.price(np.ones(len(pool.sample))):
            return None
        self._family, self._families = full, self._cell_families
        return after.mixture

    def _pool(self, memory: Memory, batch: Sample, size: int = 0) -> Pool:
        cells, strays = memory.cells, memory.strays
        both, sharp = cells.joined(strays), self._cell_families.of_cells(sharp=True)
        past, places = both.draw(sharp, size := size or self._n_stand_ins, size)
        lengths, counts = np.bincount(places), both.statistics.counts
        recent = np.r_[cells.marks / max(cells.marks.sum(), 1e-300), strays.statistics.counts / counts.sum()]
        past_rows, recent = (both.rows / lengths)[places], (recent / lengths)[places]
        if self._noise and (weight := cells.statistics.noise) > 0:
            values = self._noise.draw(n := size // 16, np.random.default_rng(0))
            past = Sample.join([past, Sample(values, np.full(n, weight / n), np.full(n, -1))])
            share = np.full(n, weight / n / past.total_weight)
            past_rows, recent = np.r_[past_rows, share * both.rows.sum()], np.r_[recent, share]
        d, statistics = len(memory.steps), self._rows.statistics
        hidden = ~(recall.column_moments(memory.statistics).scatter[0] > 0) & (
            (memory.n_measured > 0) | (not self._rules.carrying)
        )
        hidden |= (statistics.deviation[:d] == 0) & (
            np.count_nonzero(~np.isnan(batch.values[:, :d]), axis=0) >= 20
        )
        # Rows that are all the same are a population, and not a date.
        hidden &= not hidden.all()
        return Pool(past, batch, past_rows, recent / recent.sum(), memory.steps, hidden, self._rules.carrying)

    def _with_new_levels(self, statistics: Statistics) -> Statistics:
        """Give each unseen level the same share in all components, so that it moves no row."""
        if not (unseen := ~statistics.sums.any(axis=0)).any():
            return statistics
        share = 1 / max(self._memory.support[:, 0].sum(), 100)
        return replace(statistics, sums=statistics.sums + share * np.outer(statistics.counts, unseen))

    def _seeds(self, search: Newcomers, sorting: Sorting, due: bool) -> list[Statistics]:
        """Return the groups of rows that may be new populations."""
        pool, mixture, strays = self._rows_so_far, sorting.mixture, sorting.strays
        seeds = search.surges(mixture, self._families.of_cells(), ~sorting.odd)
        found = unexplained(strays, mixture, self._fine, pool.sample.total_weight)
        if not found.any():
            return seeds
        large = strays.statistics.counts > SUDDEN_SHARE / 2 * pool.batch.total_weight
        large &= strays.rows - strays.marks > SUDDEN_SHARE / 2 * len(pool.batch)
        found &= large | tight(strays.mixture(self._fine), mixture)
        if found.any() and (seeds or due or (strays.rows > _GROWN * strays.marks)[found].any()):
            statistics = strays.statistics.take(np.flatnonzero(found))
            seeds.append(self._family.translate(statistics) or statistics)
        return seeds

    def _search(self, sorting: Sorting, due: bool) -> tuple[Mixture, list[int], bool]:
        """Return the mixture after any moves, its crowded components, and whether any seed was tried."""
        rules, pool, start = self._rules, self._rows_so_far, sorting.mixture
        # Whether a population is new does not depend on how little the past now weighs.
        boost = np.clip(pool.batch.total_weight / pool.past.total_weight / 4, 1, max(1, 1 / self._fading))
        search = Newcomers(replace(pool, past=pool.past.times(boost)), self._family, start)
        grown, tried = start, False
        for _ in range(_N_ROUNDS):
            if not (seeds := self._seeds(search, sorting, due and grown is start)):
                break
            self._rows.report("looking for new populations", 0, 1)
            before, grown, tried = grown, search.grown(grown, Statistics.join(seeds)), True
            if grown is before:
                break
            sorting = Sorting.of(self._memory, pool, self._fine, grown)
        mixture = grown = self._unfaded(grown)
        if rules.carrying or rules.holdings:
            return mixture, [], tried
        search = Newcomers(pool, self._family, start)
        if rules.k is not None and (len(mixture) > rules.k or (rules.fill and len(mixture) < rules.k)):
            counted = pool.within(grown, self._limit(grown))
            mixture = search.resized(mixture, rules.k, counted, start if len(start) == rules.k else None)
        # The place of a cluster that has faded is free for whatever pays for it.
        while due and rules.k is not None and len(mixture) < rules.k:
            counted, fewer = pool.within(grown, self._limit(grown)), mixture
            if (mixture := search.resized(fewer, len(fewer) + 1, counted, fewer)) is fewer:
                break
        material = pool.batch.total_weight > _DUE / 5 * pool.sample.total_weight
        if due or mixture is not start or (tried and material):
            mixture = search.rearranged(mixture, pool.within(grown, self._limit(grown)), self._rows)
        if len(mixture) >= len(grown):
            return mixture, [], tried
        # A population that has no room still counts, however far away it lies.
        self._reach = remoteness(mixture, pool.within(grown, self._limit(grown)).values, pool.hidden)[1].max()
        return mixture, search.joined(grown, mixture), tried

    def _unfaded(self, mixture: Mixture) -> Mixture:
        """Return the mixture without the components that `forget` has left no rows, or itself."""
        sample = self._rows_so_far.sample
        least = min(1.0, _FADED * sample.total_weight)
        if self._rules.forget >= 1:
            return mixture
        statistics = mixture.summarize(sample.values, sample.weights).statistics
        if (kept := statistics.counts >= least).all() or not kept.any():
            return mixture
        smaller = mixture.take(np.flatnonzero(kept))
        return replace(smaller, weights=smaller.weights * (mixture.weights.sum() / smaller.weights.sum()))

    def _support(self, moved: Mixture, heirs: np.ndarray) -> np.ndarray:
        """Return the earlier rows and values behind each component after a move."""
        support, pool = self._memory.support, self._rows_so_far
        seen = support.sum(axis=0) / max(support[:, 0].sum(), 1e-300)
        found = np.outer(pool.past_rows @ pool.posteriors(moved)[: len(pool.past)], seen)
        return np.where((heirs >= 0)[:, None], np.minimum(support[heirs], found), found)

    def _taken(self, intake: Intake, past: Statistics, support: np.ndarray) -> tuple[Trimmed, np.ndarray]:
        """Return the E-step of the whole batch, and the components' support with it."""
        batch = self._rows_so_far.batch
        taken = intake(batch) if self._complete else self._rows.aggregate([intake])[0]
        return supported(intake, taken, batch, past.counts, support, self._rules.carrying)


def _scores(step: EStep) -> np.ndarray:
    return np.array([step.log_likelihood, step.entropy])
