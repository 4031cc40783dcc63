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
from daskcluster.features.chunk import Chunk
from daskcluster.methods.known.guidance import Guided
from daskcluster.methods.known.succession import Holdings
from daskcluster.methods.mixture import recall
from daskcluster.methods.mixture.cells import (
    LEAST_ROWS,
    MOST_STRAYS,
    Cells,
    blurred,
    partition,
    secret_generator,
    strays_of,
)
from daskcluster.methods.mixture.class_moves import ClassMoves
from daskcluster.methods.mixture.elliptical_methods import GaussianMethod
from daskcluster.methods.mixture.em import Estimate, surrogate_step
from daskcluster.methods.mixture.fit_stages import Scout
from daskcluster.methods.mixture.memory import Memory
from daskcluster.methods.mixture.newcomers import SUDDEN_SHARE, Newcomers, tight, unexplained
from daskcluster.methods.mixture.pool import Pool, remoteness
from daskcluster.methods.samples import most_rows

# The rows of the batch's sample, and of the stand-ins. Large mixtures get ten for each parameter.
_BATCH_ROWS, _STAND_INS = 2**13, 2**12
# A search for a better optimum is due once this share of the weight has come since the last one.
_DUE = 0.15
# A group of odd rows is tried again once it has grown by this factor.
_GROWN = 1.5
# The cells for each component, and the most parameters of all cells.
_CELLS_EACH, _MOST_CELL_PARAMETERS = 4, 2**16
# The latest rows are about so many, or else the latest batch.
_RECENT_ROWS = 100
# A component has faded away with under one row's weight, if that is under this share.
_FADED = 1e-3
# Corrected statistics must fit the stand-ins nearly as well as before, to within so many nats a row.
_ASTRAY = 0.1
# The steps on all rows end with one that gains under so many nats a row.
_SETTLED = 0.005
_DAMPING, _N_STEPS, _N_ROUNDS = 0.1, 12, 4


@dataclass(frozen=True)
class Rules:
    """What an update may do to the components."""

    forget: float
    k: int | None = None  #: their number, if that is stated
    fill: bool = False  #: whether to have that many even without a new population
    #: Whether they carry the automatic model's clusters. They then only follow their rows, outliers do not
    #: stretch them, and none rests on a few rows as those are.
    carrying: bool = False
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
    holdings: Holdings | None = None


@dataclass(frozen=True)
class _Taken:
    """An E-step over all rows, and the statistics of those that count."""

    whole: EStep
    counted: Statistics

    def merge(self, other: "_Taken") -> "_Taken":
        return _Taken(self.whole.merge(other.whole), self.counted.merge(other.counted))


@dataclass(frozen=True)
class _Intake:
    """The E-step of an update, which is also an aggregation."""

    mixture: Mixture
    hidden: np.ndarray
    limit: float  #: the `remoteness` beyond which a row does not count
    guided: Guided | None = None  #: the same mixture with its classes, by which the known rows count

    def __call__(self, rows: Chunk | Sample) -> _Taken:
        whole = self.mixture.summarize(rows.values, rows.weights)
        if self.guided and (classes := rows.classes) is not None:
            usual = remoteness(self.mixture, rows.values, self.hidden)[1] <= self.limit
            weights = usual * (1.0 if rows.weights is None else rows.weights)
            return _Taken(whole, self.guided.of_rows(rows.values, weights, classes).statistics)
        if (
            self.limit == np.inf
            or (usual := remoteness(self.mixture, rows.values, self.hidden)[1] <= self.limit).all()
        ):
            return _Taken(whole, whole.statistics)
        if not usual.any():
            return _Taken(whole, whole.statistics.times(0.0))
        weights = None if rows.weights is None else rows.weights[usual]
        return _Taken(whole, self.mixture.summarize(rows.values[usual], weights).statistics)


class Absorption:
    """Takes the rows into a memory that has their columns and levels."""

    def __init__(
        self, method: GaussianMethod, name: str, rows: Rows, memory: Memory, rules: Rules, noise: Noise | None
    ) -> None:
        self._rows, self._rules = rows, rules
        k, generator = len(memory.support), np.random.default_rng(0)
        size = min(10 * method.family(name, rows.schema).n_parameters(k), most_rows(rows), 2**17)
        sample = rows.sample(min(max(_BATCH_ROWS, size), most_rows(rows)), generator)
        self._complete = rows.n_rows <= min(max(_BATCH_ROWS, size), most_rows(rows))
        self._memory, overall = recall.measured(memory, rows, sample, rules.carrying)
        self._families = recall.Families(method, name, rows.schema, self._memory.steps, overall)
        self._loose, self._n_stand_ins = self._families.of_cells(), max(_STAND_INS, size)
        self._sample, self._noise = sample.times(rows.total_weight / sample.total_weight), noise

    def run(self, near: Mixture | None, implied: bool, scores: np.ndarray) -> Absorbed:
        """Return the mixture of all rows. `scores` are the past's faded weight, likelihood and entropy.

        `near` is the earlier mixture, if its columns are the same. An `implied` memory was made from it.
        """
        rules, rows, memory = self._rules, self._rows, self._memory
        if implied:
            family = self._families.of_model(self._pool(memory, self._sample).past, self._noise)
            statistics = recall.unbiased(memory.statistics, family, self._loose)
            memory = replace(
                Memory.implied(statistics, memory.support), steps=memory.steps, n_measured=memory.n_measured
            )
        self._memory = memory = memory.faded(rules.forget, rows.total_weight)
        pool = self._pool(memory, self._sample)
        self._family = family = self._families.of_model(pool.sample, self._noise)
        start = family.m_step(self._with_new_levels(memory.statistics), near)
        classes = rules.holdings and ClassMoves.of(rules.holdings, rows)
        if not self._complete:
            [tail] = rows.aggregate([Scout(start)])
            batch = tail.enrich(self._sample)
            batch = classes.enriched(batch) if classes else batch
            pool = replace(pool, batch=batch.times(rows.total_weight / batch.total_weight))
        self._rows_so_far = pool
        strays = self._strays(start)
        due = memory.unsearched + rows.total_weight > _DUE * pool.sample.total_weight
        moved, crowded, searches = self._search(start, strays, due)
        heirs = np.arange(len(start)) if moved is start else pool.heirs(start, moved)
        guided = holdings = None
        if classes:
            guided, holdings = classes.moved(start, moved, pool, family)
            moved = guided.mixture
            heirs = np.r_[: len(start), np.full(len(moved) - len(start), -1)]

        limit = pool.usual(moved)[1] if rules.carrying and not family.noise else np.inf
        origin = _Intake(start, pool.hidden, limit)(pool.past)
        intake = _Intake(moved, pool.hidden, limit, guided)
        then = origin if moved is start else intake(pool.past)
        past, support = memory.statistics, memory.support
        if moved is not start:
            past, support = (
                self._shifted(past, origin.counted, then.counted, heirs),
                self._support(moved, heirs),
            )
        batch, support = self._taken(intake, support)
        for _ in range(_N_ROUNDS if family.linear and not (rules.carrying or classes) else 0):
            anchor = Estimate(intake.mixture, EStep(past.merge(batch.counted), 0.0, 0.0))
            refined, gain = surrogate_step(anchor, pool.sample, family, _DAMPING, 0.1, _N_STEPS)
            intake, last = replace(intake, mixture=refined), then
            then = intake(pool.past)
            past = self._shifted(past, last.counted, then.counted, np.arange(len(moved)))
            batch = self._taken(intake, support)[0]
            if gain < _SETTLED * pool.sample.total_weight:
                break
        statistics = past.merge(batch.counted)
        mixture = family.m_step(statistics, intake.mixture)
        if not family.linear:
            # The factors of later rows will be those of the new parameters.
            rebased = self._families.of_cells(sharp=True).estimate(statistics).implied(statistics.counts)
            statistics = replace(rebased, sums=statistics.sums, noise=statistics.noise)

        def scored(item: Mixture) -> np.ndarray:
            step = item.summarize(pool.sample.values, pool.sample.weights)
            return np.array([step.log_likelihood, step.entropy])

        # The pool says only how the scores change from where they are known.
        known = [origin.whole, intake.mixture.summarize(pool.batch.values, pool.batch.weights)]
        offsets = scores[1:] + np.array([batch.whole.log_likelihood, batch.whole.entropy])
        offsets -= np.sum([[step.log_likelihood, step.entropy] for step in known], axis=0)
        likelihood, entropy = offsets + scored(mixture)
        total = scores[0] + rows.total_weight
        step = EStep(statistics.times(total / statistics.total), likelihood, max(entropy, 0.0))
        cells, strays = self._cells(
            mixture if moved is not start else start, None if moved is not start else strays, searches, due
        )
        memory = replace(
            memory,
            statistics=statistics,
            support=support,
            cells=cells,
            strays=strays,
            unsearched=0.0 if due else memory.unsearched + rows.total_weight,
        )
        estimate = Estimate.first(mixture, step).finished(True)
        return Absorbed(
            family, estimate, memory, heirs, offsets[0] + scored(start)[0], crowded, pool, holdings
        )

    @property
    def _share(self) -> float:
        return self._rows.total_weight / self._rows_so_far.sample.total_weight

    def _pool(self, memory: Memory, batch: Sample) -> Pool:
        cells, strays = memory.cells, memory.strays
        both, sharp = cells.joined(strays), self._families.of_cells(sharp=True)
        past, places = both.draw(sharp, self._n_stand_ins, 0)
        lengths, counts = np.bincount(places), both.statistics.counts
        recent = np.r_[cells.marks / max(cells.marks.sum(), 1e-300), strays.statistics.counts / counts.sum()]
        past_rows, recent = (both.rows / lengths)[places], (recent / lengths)[places]
        if self._noise and (weight := cells.statistics.noise) > 0:
            values = self._noise.draw(n := self._n_stand_ins // 16, np.random.default_rng(0))
            past = Sample.join([past, Sample(values, np.full(n, weight / n), np.full(n, -1))])
            share = np.full(n, weight / n / past.total_weight)
            past_rows, recent = np.r_[past_rows, share * both.rows.sum()], np.r_[recent, share]
        d, statistics = len(memory.steps), self._rows.statistics
        hidden = ~(recall.column_moments(memory.statistics).scatter[0] > 0) & (memory.n_measured > 0)
        hidden |= (statistics.deviation[:d] == 0) & (
            np.count_nonzero(~np.isnan(batch.values[:, :d]), axis=0) >= 20
        )
        # Rows that are all the same are a population, and not a date.
        hidden &= not hidden.all()
        return Pool(past, batch, past_rows, recent / recent.sum(), memory.steps, hidden)

    def _with_new_levels(self, statistics: Statistics) -> Statistics:
        """Give each unseen level the same share in all components, so that it moves no row."""
        if not (unseen := ~statistics.sums.any(axis=0)).any():
            return statistics
        share = 1 / max(self._memory.support[:, 0].sum(), 100)
        return replace(statistics, sums=statistics.sums + share * np.outer(statistics.counts, unseen))

    def _odd(self, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's component, and whether the row is odd or one of very few there."""
        pool = self._rows_so_far
        hosts, distances = remoteness(mixture, pool.batch.values, pool.hidden)
        few = pool.rows @ pool.posteriors(mixture) < LEAST_ROWS - 0.5
        return hosts, (distances > 1) | few[hosts]

    def _strays(self, mixture: Mixture, odd: np.ndarray | None = None) -> Cells:
        """Return the earlier strays with the batch's odd rows."""
        strays, odd = self._memory.strays, self._odd(mixture)[1] if odd is None else odd
        if not odd.any():
            return strays
        fresh = strays_of(self._rows_so_far.batch.take(odd), mixture, self._loose)
        return strays.joined(fresh).reduced(self._loose, MOST_STRAYS)

    def _seeds(self, search: Newcomers, mixture: Mixture, strays: Cells, due: bool) -> list[Statistics]:
        """Return the groups of rows that may be new populations."""
        pool = self._rows_so_far
        seeds = search.surges(mixture, self._loose, ~self._odd(mixture)[1])
        found = unexplained(strays, mixture, self._loose, pool.sample.total_weight)
        if not found.any():
            return seeds
        large = strays.statistics.counts > SUDDEN_SHARE / 2 * pool.batch.total_weight
        found &= large | tight(strays.mixture(self._loose), mixture)
        if found.any() and (seeds or due or (strays.rows > _GROWN * strays.marks)[found].any()):
            seeds.append(strays.statistics.take(np.flatnonzero(found)))
        return seeds

    def _search(self, start: Mixture, strays: Cells, due: bool) -> tuple[Mixture, list[int], bool]:
        """Return the mixture after any moves, its crowded components, and whether any seed was tried."""
        rules, search = self._rules, Newcomers(self._rows_so_far, self._family, start)
        grown, tried = start, False
        for _ in range(_N_ROUNDS):
            if not (seeds := self._seeds(search, grown, strays, due and grown is start)):
                break
            self._rows.report("looking for new populations", 0, 1)
            before, grown, tried = grown, search.grown(grown, Statistics.join(seeds)), True
            if grown is before:
                break
            strays = self._strays(grown)
        mixture = grown = self._unfaded(grown)
        if rules.carrying or rules.holdings:
            return mixture, [], tried
        if rules.k is not None and (len(mixture) > rules.k or (rules.fill and len(mixture) < rules.k)):
            mixture = search.resized(mixture, rules.k)
            if len(start) == rules.k:
                mixture = search.chosen(start, mixture)
        if due or mixture is not start or (tried and self._share > _DUE / 5):
            mixture = search.rearranged(mixture, self._rows)
        return mixture, search.joined(grown, mixture) if len(mixture) < len(grown) else [], tried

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

    def _shifted(
        self, exact: Statistics, before: Statistics, after: Statistics, heirs: np.ndarray
    ) -> Statistics:
        """Return the earlier rows' statistics under new parameters, given the stand-ins' under both.

        A component gets its `exact` statistics plus the change in its stand-ins'. One that is new, or for
        which that sum is far from any rows', gets the stand-ins' own.
        """
        noise, k = max(exact.noise + after.noise - before.noise, exact.noise / 4), len(heirs)
        exact, before = exact.take(olds := np.maximum(heirs, 0)), before.take(olds)
        found = exact.merge(after).merge(before.times(-1.0))
        found = replace(found, sums=np.maximum(found.sums, 0))

        def chosen(where: np.ndarray, ours: Statistics, others: Statistics) -> Statistics:
            return Statistics.join([ours, others]).take(np.where(where, 0, k) + np.arange(k))

        # A component without stand-ins, such as one of weight zero, has nothing to go by.
        idle = (heirs >= 0) & (np.maximum(before.counts, after.counts) < 1e-6 * exact.counts)
        sound = (
            (heirs >= 0)
            & (found.counts > exact.counts / 4)
            & (found.moments.counts > exact.moments.counts / 4)
        )
        if self._family.linear:
            found = chosen(sound, found, after)
            sound &= self._misfit(found, after) < self._misfit(exact, before) + _ASTRAY
        else:
            # The factors of two fits differ, so their statistics cannot be added.
            found, sound = exact, sound & (np.abs(after.counts - before.counts) < _ASTRAY**2 * before.counts)
        return replace(chosen(idle, exact, chosen(sound, found, after)), noise=noise)

    def _misfit(self, fitted: Statistics, rows: Statistics) -> np.ndarray:
        """Return the nats that each component's `rows` lose on average, under the parameters of `fitted`."""
        own, other = (self._loose.estimate(side).expectation(rows) for side in (rows, fitted))
        return (own - other) / np.maximum(rows.counts, 1e-300)

    def _taken(self, intake: _Intake, support: np.ndarray) -> tuple[_Taken, np.ndarray]:
        """Return the E-step of the whole batch, and the components' support with it."""
        batch, mixture, d = self._rows_so_far.batch, intake.mixture, len(self._memory.steps)
        taken = intake(batch) if self._complete else self._rows.aggregate([intake])[0]
        if intake.limit < np.inf:
            batch = batch.take(remoteness(mixture, batch.values, intake.hidden)[1] <= intake.limit)
        if not len(batch):
            return taken, support
        posteriors = mixture.posteriors(batch.values)[:, : len(mixture)]
        support = support + posteriors.T @ np.c_[np.ones(len(batch)), ~np.isnan(batch.values[:, :d])]
        scarce = support < LEAST_ROWS - 0.5
        if not (self._rules.carrying and scarce.any()):
            return taken, support
        hosts = posteriors.argmax(axis=1)
        moved = blurred(batch.values, mixture, hosts, secret_generator(batch.values))
        # Each component sees blurred values in the columns in which it has few, whatever the rows' own are.
        parts = [taken.counted.take([k]) for k in range(len(mixture))]
        for k in np.flatnonzero(scarce.any(axis=1)):
            columns = np.r_[scarce[k, 1:], np.full(moved.shape[1] - d, scarce[k, 0])]
            alone = replace(mixture.take(np.array([k])), noise=None)
            weights = batch.weights * posteriors[:, k] + 1e-300
            parts[k] = alone.summarize(np.where(columns, moved, batch.values), weights).statistics
        return replace(taken, counted=replace(Statistics.join(parts), noise=taken.counted.noise)), support

    def _cells(
        self, mixture: Mixture, strays: Cells | None, searched: bool, due: bool
    ) -> tuple[Cells, Cells]:
        """Return the cells and the strays of all rows so far. `strays` are those, if they are still valid."""
        loose, batch, cells = self._loose, self._rows_so_far.batch, self._memory.cells
        hosts, odd = self._odd(mixture)
        moved = strays is None
        most = min(_CELLS_EACH * len(mixture), _MOST_CELL_PARAMETERS // (loose.n_parameters(1) + 1))
        most = max(most, len(mixture) + 1)
        usual = batch.take(~odd)
        labels = self._pieces(mixture, usual, hosts[~odd]) if (moved or due) and len(usual) else None
        if len(usual) and (grown := cells.after(loose, usual, labels)):
            share = len(usual) / (len(usual) + _RECENT_ROWS)
            cells = replace(grown[0], marks=(1 - share) * grown[0].marks + share * grown[1] / grown[1].sum())
        elif len(usual):
            strays, odd = None, np.ones(len(batch), bool)
        strays = self._strays(mixture, odd) if strays is None else strays
        if (searched or moved or due) and len(strays):
            drawn, places = strays.draw(loose, 0, 0)
            explained = remoteness(mixture, drawn.values, self._rows_so_far.hidden)[1] <= 1
            settled = np.bincount(places, explained) > np.bincount(places) / 2
            settled &= strays.rows >= LEAST_ROWS - 0.5
            arrivals = strays.take(np.flatnonzero(settled))
            cells = cells.joined(
                replace(arrivals, marks=arrivals.statistics.counts / self._rows_so_far.sample.total_weight)
            )
            strays = replace(strays, marks=strays.rows).take(np.flatnonzero(~settled))
        return cells.reduced(loose, most, mixture), strays

    def _pieces(self, mixture: Mixture, sample: Sample, hosts: np.ndarray) -> np.ndarray:
        """Return labels that cut each component's rows into a few compact pieces."""
        labels = hosts * _CELLS_EACH
        for k in np.unique(hosts):
            white = mixture.components.whiten(sample.values[hosts == k], k)
            n_pieces = min(_CELLS_EACH, 1 + len(white) // (50 + 10 * white.shape[1]))
            labels[hosts == k] += partition(white, np.ones(white.shape[1]), n_pieces)
        return labels
