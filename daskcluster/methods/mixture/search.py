"""The search for each candidate's best optimum on a sample. It alone decides which moves to try and keep.

Every third or fifth K starts from a few partitions. Then, while some K's best fit improves, that fit proposes
a split to K+1 and a merge to K−1. A single K is searched with both its neighbours, so that going there and
back is a split-and-merge move; a sweep is the same search over more K. The fits with the best BIC go first,
as their proposals make most of the others' needless.

In a large search, the best start first trades its misplaced components, many at a time. With many components
that takes the place of the neighbours.

Of many families, only a few lead and are searched in that way. The others follow: each sets out from the
statistics of the other families' fits of its K. Only those that then have the best BIC propose moves.

Fits are made on one sample and judged on other rows, where fitting the first one's noise earns nothing.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.methods.mixture import proposals
from daskcluster.methods.mixture.em import MANY, Problem
from daskcluster.methods.mixture.moves import LUCK
from daskcluster.methods.mixture.proposals import (
    FINISH_STEPS,
    RACE_STEPS,
    CandidateKey,
    EmSettings,
    Proposal,
    Proposer,
    Rounds,
    SamplePair,
    Scored,
)

# The most turns to propose moves that a candidate gets, on average. Real data needs about three.
_MOST_TURNS = 12
# Low-rank mixtures of images or text never run out of better optima, so their turns × rows × parameters stop
# here, and their runs of EM are then shorter too.
_MOST_WORK = 2e9
# Of more families than this, only the leaders are searched, which find unlike partitions.
_MOST_SEARCHED = 4
_LEADERS = ("VVV", "full", "EEE", "tied", "VVI", "diag", "VII", "spherical")
# This many of the best candidates by BIC propose moves, whatever their family.
_N_CONTENDERS = 3
# A candidate is far behind if it trails the best by this many nats a row, beyond the sample's noise.
_FAR_BEHIND = 0.02
# Trades begin at this many components. Fewer are mended as quickly one at a time.
_LEAST_TRADING = 10
# A K is settled if one component more gains under this share of what one fewer loses.
_SETTLED = 0.1
# That is asked of large searches, and of those whose components have more than this many parameters.
_WIDE_COMPONENT = 1000
# The steps of a race in which hardly a row changes its component.
_FROZEN_STEPS = 1
# Below this many rows × parameters, an EM step is mostly Python, which threads only slow down.
_WORTH_A_TASK = 300_000
# On few rows that holds for far larger mixtures, as the splits work on one component's rows at a time.
_FEW_ROWS, _WORTH_A_TASK_ON_FEW = 4096, 10_000_000


class Search:
    """The best fits so far of the wanted candidates and of their neighbours in K."""

    def __init__(
        self,
        rows: Rows,
        samples: SamplePair,
        families: dict[str, Family],
        wanted: Iterable[CandidateKey],
        max_iter: int,
        seed: int,
    ) -> None:
        self.best: dict[CandidateKey, Scored] = {}
        self.sample, self.validation = samples
        self._families = families
        self._wanted = list(wanted)
        self._keys = {(name, k + step) for name, k in self._wanted if k > 1 for step in (-1, 0, 1)}
        self._keys.update(self._wanted)
        n_parameters = max(families[name].n_parameters(k) for name, k in self._wanted)
        size = len(self.sample) * n_parameters
        worth = _WORTH_A_TASK if len(self.sample) > _FEW_ROWS else _WORTH_A_TASK_ON_FEW
        self.parallel = size > worth  #: whether its work is spread over threads or workers
        self._large = self.parallel and len(self.sample) > _FEW_ROWS
        per_component = n_parameters / max(k for _, k in self._wanted)
        self._wide = per_component > _WIDE_COMPONENT and size > _WORTH_A_TASK_ON_FEW
        # On the rows that it was fitted to, so large a component gains much by chance.
        self._luck = LUCK * per_component if self._wide and self.validation is self.sample else 0.0
        self._bic_penalty_per_parameter = math.log(len(self.validation)) / 2
        linear = all(families[name].linear for name, _ in self._wanted)
        self._n_turns = _MOST_TURNS if linear else int(np.clip(_MOST_WORK / size, 1, _MOST_TURNS))
        if self._n_turns < _MOST_TURNS:
            max_iter = min(max_iter, 20)
        settings = {name: EmSettings(item, max_iter, self._large) for name, item in families.items()}
        # A component with more parameters than there are rows keeps those that it starts with.
        frozen = linear and self._wide and per_component > len(self.sample)
        race_steps = _FROZEN_STEPS if frozen else RACE_STEPS
        self._rounds = Rounds(rows, samples, settings, n_parameters, self.parallel, seed, race_steps)
        if all(map(self._trades_alone, self._wanted)):
            self._n_turns = 2
        names = list(dict.fromkeys(name for name, _ in self._wanted))
        able = [name for name in names if families[name].linear]
        #: the families that start from the others' fits
        self.followers: set[str] = set()
        if len(names) > _MOST_SEARCHED:
            self.followers = set(able) - set([name for name in _LEADERS if name in able] or able[-1:])

    def start(self, kinds: Sequence[str], afresh: bool) -> None:
        """Search from one start of each of `kinds`, at enough K for moves to reach the rest.

        Unless `afresh`, candidates that already have a fit get no start.
        """
        for reach in (2, 0):
            chosen: list[CandidateKey] = []
            for name, k in reversed(self._wanted):
                if reach and name in self.followers:
                    continue
                # A start that trades is costly, and good enough to serve more neighbours.
                steps = range(1, reach * (1 + self._trades((name, k))) + 1)
                near = any((name, k + step) in chosen for step in steps)
                if ((afresh and reach) or (name, k) not in self.best) and (k == 1 or not near):
                    chosen.append((name, k))
            # A start that will trade is not worth finishing first.
            starts = [
                Proposal(
                    key,
                    proposals.start,
                    (key[1], kind),
                    2 * RACE_STEPS if self._trades(key) else FINISH_STEPS,
                )
                for key in chosen
                for kind in kinds
            ]
            fresh = self._round(starts)
            self.trade(fresh)
            self.explore(fresh)
            if reach:
                self.share(list(self.best))

    def adopt(self, mixtures: Mapping[CandidateKey, Mixture]) -> None:
        """Refit mixtures that were fitted to other rows."""
        self._round(
            [Proposal(key, proposals.refit, (item,)) for key, item in mixtures.items() if key in self._keys]
        )

    def trade(self, keys: Iterable[CandidateKey]) -> None:
        """Trade components in those of the fits that are large enough while that gains, then finish them."""
        traders = gaining = list(filter(self._trades, keys))
        for _ in range(_MOST_TURNS):
            gaining = self._round([self._from(key, key, proposals.trade, RACE_STEPS) for key in gaining])
        unfinished = [key for key in traders if not self.best[key].estimate.converged]
        self._round([self._from(key, key, proposals.resume) for key in unfinished])

    def _from(
        self, source: CandidateKey, key: CandidateKey, proposer: Proposer, n_steps: int = FINISH_STEPS
    ) -> Proposal:
        """Return a proposal for `key` that sets out from the best fit of `source`."""
        return Proposal(key, proposer, (self.best[source].estimate,), n_steps)

    def _trades(self, key: CandidateKey) -> bool:
        return self._large and key[1] >= _LEAST_TRADING and self._families[key[0]].linear

    def _trades_alone(self, key: CandidateKey) -> bool:
        return self._trades(key) and key[1] > MANY

    def add_components(self, mixtures: Mapping[CandidateKey, Mixture]) -> None:
        """Propose each mixture to the next K, with one new component and the others as they are.

        Refitting it first would stretch one of its components over any outliers.
        """
        proposing = self.proposing(self.best)
        births = [Proposal((name, k + 1), proposals.extend, (item,)) for (name, k), item in mixtures.items()]
        wanted = self._keys - self.best.keys() | set(proposing)
        self._round([birth for birth in births if birth.key in wanted])

    def explore(self, fresh: Iterable[CandidateKey]) -> None:
        """Split and merge between neighbouring K, from the `fresh` fits on, until no fit improves."""
        waiting, budget = self.proposing(fresh), self._n_turns * len(self._keys)
        # The width cannot follow the number of workers, or the model would.
        width = max(2, len(self._keys) // 4)
        while waiting and budget > 0:
            waiting.sort(key=self.penalized, reverse=True)
            proposing, waiting = waiting[:width], waiting[width:]
            budget -= len(proposing)
            proposed = [
                self._from((name, k), (name, k + step), move)
                for step, move in ((1, proposals.grow), (-1, proposals.shrink))
                for name, k in proposing
                if (name, k + step) in (self._wanted if self._trades_alone((name, k)) else self._keys)
                and not self._settled((name, k), (name, k + step))
            ]
            waiting += [key for key in self.proposing(self._round(proposed)) if key not in waiting]

    def _settled(self, neighbour: CandidateKey, key: CandidateKey) -> bool:
        """Return whether `key` so clearly has the right K that an unwanted neighbour cannot improve it."""
        name, k = key
        if neighbour in self._wanted or not (self._trades(key) or self._wide):
            return False
        if not all((name, k + step) in self.best for step in (-1, 0, 1)):
            return False
        fewer, own, more = (self.best[name, k + step].objective for step in (-1, 0, 1))
        return 0 <= more - own < self._luck + _SETTLED * (own - fewer - self._luck)

    def penalized(self, key: CandidateKey) -> float:
        """Return the best fit's objective, less BIC's penalty."""
        return self.best[key].objective - self._bic_penalty_per_parameter * self._families[
            key[0]
        ].n_parameters(key[1])

    @property
    def mixtures(self) -> dict[CandidateKey, Mixture]:
        """Return the best mixture of each candidate, neighbours included."""
        return {key: scored.estimate.mixture for key, scored in self.best.items()}

    def noise(self, key: CandidateKey) -> float:
        """Return a difference in objective that says nothing about which optimum is better."""
        tolerance = Problem(self.sample, self._families[key[0]], 0).tolerance(key[1])
        return 10 * tolerance * self.validation.total_weight / self.sample.total_weight

    def proposing(self, keys: Iterable[CandidateKey]) -> list[CandidateKey]:
        """Return those of the candidates that are worth moves of their own."""
        contenders = self._contenders() if self.followers else []
        return [key for key in keys if key[0] not in self.followers or key in contenders]

    def _contenders(self) -> list[CandidateKey]:
        return sorted(self.best, key=self.penalized)[-_N_CONTENDERS:]

    def far_behind(self) -> set[CandidateKey]:
        """Return the candidates that, among many families, are too far behind to deserve precision."""
        if not (self.followers and self.best):
            return set()
        lead, weight = max(map(self.penalized, self.best)), self.validation.total_weight
        return {
            key
            for key in self.best
            if (lead - self.penalized(key)) / weight
            > _FAR_BEHIND + self._families[key[0]].n_parameters(key[1]) / len(self.sample)
        }

    def share(self, fresh: list[CandidateKey]) -> None:
        """Propose the `fresh` fits to the other families, and then those that improved by it."""
        for _ in range(2 if self.followers else 0):
            proposed = []
            far_behind, before = self.far_behind(), dict(self.best)
            for name, k in self._wanted:
                cheap = len(self.sample) * self._families[name].n_parameters(k) < _WORTH_A_TASK
                if (name, k) in far_behind and not cheap:
                    continue
                if lenders := [self.best[key].estimate for key in fresh if key[1] == k and key[0] != name]:
                    proposed.append(Proposal((name, k), proposals.borrow, (lenders, 1 + cheap)))
                if name in self.followers and (name, k + 1) in fresh:
                    proposed.append(self._from((name, k + 1), (name, k), proposals.shrink))
            fresh = self._round(proposed)
            self.explore([key for key in self._contenders() if key in fresh])
            fresh += [
                key
                for key in self._contenders()
                if self.best[key] is not before.get(key) and key not in fresh
            ]

    def _round(self, proposed: Sequence[Proposal]) -> list[CandidateKey]:
        """Run the proposals, keep the better fits, and return the candidates that gained more than noise."""
        if not proposed:
            return []
        # Under a prior, EM climbs the posterior, which cannot be compared with a likelihood.
        to_beat = {
            key: scored.estimate.log_likelihood
            for key, scored in self.best.items()
            if not self._families[key[0]].regularised
        }
        fresh: dict[CandidateKey, None] = {}
        for key, scored in self._rounds.run(proposed, to_beat):
            gain = scored.objective - self.best[key].objective if key in self.best else math.inf
            if gain > self.noise(key) / 1000:
                self.best[key] = scored
            if gain > self.noise(key):
                fresh[key] = None
        return list(fresh)
