"""The search for each K's best optimum on a sample.

Every third or fifth K starts from a few partitions. Then, while some K's best fit improves, that fit proposes
a split to K+1 and a merge to K−1. A single K is searched with both its neighbours, so that going there and
back is a split-and-merge move; a sweep is the same search over more K. The fits with the best BIC go first,
as their proposals make most of the others' needless.

In a large search, each start first trades its misplaced components, all at once. With many components that
takes the place of the neighbours.

Of many families, only a few lead and are searched in that way. The others borrow: each sets out from the
statistics of the other families' fits of its K. Only those that then have the best BIC propose moves.

Fits are made on one sample and judged on other rows, where fitting the first one's noise earns nothing.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Family
from daskcluster.estimation.mixture import Mixture
from daskcluster.methods.mixture import proposals
from daskcluster.methods.mixture.em import MANY, Problem
from daskcluster.methods.mixture.proposals import Attempt, CandidateKey, Proposal, Proposer, Rounds, Scored

# On average, per key. Real data needs about three.
_MAX_PROPOSALS = 12
# Low-rank mixtures of images or text never run out of better optima, so their moves × rows × parameters stop
# here, and their runs of EM are then shorter too.
_MOST_WORK = 2e9
# More families than this borrow from a few of these, which find unlike partitions.
_MOST_SEARCHED = 4
_LEADERS = ("VVV", "full", "EEE", "tied", "VVI", "diag", "VII", "spherical")
# The best keys by BIC, which propose moves whatever their family.
_N_CONTENDERS = 3
# A key that is this many nats a row behind the best, beyond what a sample's noise explains, is no contender.
_FAR_BEHIND = 0.02
# Fewer components than this are mended as soon one at a time.
_LEAST_TRADING = 10
_SETTLED = 0.1
# Below this many rows × parameters, an EM step is mostly Python, which threads only slow down.
_WORTH_A_TASK = 300_000
# On few rows that holds for far larger mixtures, as the splits work on one component's rows at a time.
_FEW_ROWS, _WORTH_A_TASK_ON_FEW = 4096, 10_000_000


class Search:
    """The best fits so far for the wanted keys and their neighbours."""

    def __init__(
        self,
        rows: Rows,
        samples: tuple[Sample, Sample],
        families: dict[str, Family],
        wanted: Iterable[CandidateKey],
        max_iter: int,
        seed: int,
    ) -> None:
        """`samples` are the one to search and the one to validate on, which may be the same."""
        self.best: dict[CandidateKey, Scored] = {}
        self.sample, self.validation = samples
        self._rows, self._families, self._max_iter, self._seed = rows, families, max_iter, seed
        self._wanted = list(wanted)
        self._keys = {(name, k + step) for name, k in self._wanted if k > 1 for step in (-1, 0, 1)}
        self._keys.update(self._wanted)
        n_parameters = max(families[name].n_parameters(k) for name, k in self._wanted)
        size = len(self.sample) * n_parameters
        worth = _WORTH_A_TASK if len(self.sample) > _FEW_ROWS else _WORTH_A_TASK_ON_FEW
        self.parallel = size > worth  #: whether its work is spread over threads or workers
        self._large = self.parallel and len(self.sample) > _FEW_ROWS
        self._rounds = Rounds(rows, samples, n_parameters, self.parallel)
        self._bic_penalty_per_parameter = math.log(len(self.validation)) / 2
        self._n_rounds = 0
        linear = all(families[name].linear for name, _ in self._wanted)
        self._n_proposals = _MAX_PROPOSALS if linear else int(np.clip(_MOST_WORK / size, 1, _MAX_PROPOSALS))
        if self._n_proposals < _MAX_PROPOSALS:
            self._max_iter = min(max_iter, 20)
        if all(map(self._trades_alone, self._wanted)):
            self._n_proposals = 2
        names = list(dict.fromkeys(name for name, _ in self._wanted))
        able = [name for name in names if families[name].linear]
        #: the families that borrow
        self.followers: set[str] = set()
        if len(names) > _MOST_SEARCHED:
            self.followers = set(able) - set([name for name in _LEADERS if name in able] or able[-1:])

    def start(self, kinds: Sequence[str], afresh: bool) -> None:
        """Search from one start of each of `kinds`, at enough keys for moves to reach the rest.

        Unless `afresh`, keys that already have a fit get no start.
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
            starts = [(key, partial(proposals.start, key[1], kind)) for key in chosen for kind in kinds]
            self.explore(self._round(starts, trading=True))
            if reach:
                self.share(list(self.best))

    def adopt(self, mixtures: Mapping[CandidateKey, Mixture]) -> None:
        """Refit mixtures that were found elsewhere."""
        self._round(
            [(key, partial(proposals.refit, item)) for key, item in mixtures.items() if key in self._keys]
        )

    def trade(self, keys: Iterable[CandidateKey]) -> None:
        """Trade in those of the keys that have no other moves."""
        chosen = filter(self._trades_alone, keys)
        self._round([(key, partial(proposals.refit, self.mixtures[key])) for key in chosen], trading=True)

    def _trades(self, key: CandidateKey) -> bool:
        return self._large and key[1] >= _LEAST_TRADING and self._families[key[0]].linear

    def _trades_alone(self, key: CandidateKey) -> bool:
        return self._trades(key) and key[1] > MANY

    def add_components(self, mixtures: Mapping[CandidateKey, Mixture]) -> None:
        """Propose each mixture, as it is and with one more component, to the next K.

        Refitting it first would stretch one of its components over any outliers.
        """
        proposed = (((name, k + 1), partial(proposals.extend, item)) for (name, k), item in mixtures.items())
        proposing = self.proposing(self.best)
        self._round(
            [
                (key, propose)
                for key, propose in proposed
                if key in self._keys and (key in proposing or key not in self.best)
            ]
        )

    def explore(self, fresh: Iterable[CandidateKey]) -> None:
        """Trade components between neighbouring K, from the `fresh` fits on, until no fit improves."""
        waiting, budget = self.proposing(fresh), self._n_proposals * len(self._keys)
        # The width cannot follow the number of workers, or the model would.
        width = max(2, len(self._keys) // 4)
        while waiting and budget > 0:
            waiting.sort(key=self.penalized, reverse=True)
            proposing, waiting = waiting[:width], waiting[width:]
            budget -= len(proposing)
            proposed: list[tuple[CandidateKey, Proposer]] = [
                ((name, k + step), partial(move, self.best[name, k].estimate))
                for step, move in ((1, proposals.grow), (-1, proposals.shrink))
                for name, k in proposing
                if (name, k + step) in (self._wanted if self._trades_alone((name, k)) else self._keys)
                and not self._settled((name, k), (name, k + step))
            ]
            waiting += [key for key in self.proposing(self._round(proposed)) if key not in waiting]

    def _settled(self, neighbour: CandidateKey, key: CandidateKey) -> bool:
        """Whether one component more gains so little, and one fewer loses so much, that no trade can pay."""
        name, k = key
        if neighbour in self._wanted or not self._trades(key):
            return False
        if not all((name, k + step) in self.best for step in (-1, 0, 1)):
            return False
        fewer, own, more = (self.best[name, k + step].objective for step in (-1, 0, 1))
        return 0 <= more - own < _SETTLED * (own - fewer)

    def penalized(self, key: CandidateKey) -> float:
        """The best fit's objective, less BIC's penalty."""
        return self.best[key].objective - self._bic_penalty_per_parameter * self._families[
            key[0]
        ].n_parameters(key[1])

    @property
    def mixtures(self) -> dict[CandidateKey, Mixture]:
        """The best mixture of each key, neighbours included."""
        return {key: scored.estimate.mixture for key, scored in self.best.items()}

    def noise(self, key: CandidateKey) -> float:
        """A difference in objective that says nothing about which optimum is better."""
        tolerance = Problem(self.sample, self._families[key[0]], self._max_iter).tolerance(key[1])
        return 10 * tolerance * self.validation.total_weight / self.sample.total_weight

    def proposing(self, keys: Iterable[CandidateKey]) -> list[CandidateKey]:
        """Those of the keys that are worth moves of their own."""
        contenders = self._contenders() if self.followers else []
        return [key for key in keys if key[0] not in self.followers or key in contenders]

    def _contenders(self) -> list[CandidateKey]:
        return sorted(self.best, key=self.penalized)[-_N_CONTENDERS:]

    def far_behind(self) -> set[CandidateKey]:
        """Among many families, the keys that are too far behind to deserve precision."""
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
            proposed: list[tuple[CandidateKey, Proposer]] = []
            far_behind, before = self.far_behind(), dict(self.best)
            for name, k in self._wanted:
                cheap = len(self.sample) * self._families[name].n_parameters(k) < _WORTH_A_TASK
                if (name, k) in far_behind and not cheap:
                    continue
                if lenders := [self.best[key].estimate for key in fresh if key[1] == k and key[0] != name]:
                    proposed.append(((name, k), partial(proposals.borrow, lenders, 1 + cheap)))
                if name in self.followers and (name, k + 1) in fresh:
                    proposed.append(((name, k), partial(proposals.shrink, self.best[name, k + 1].estimate)))
            fresh = self._round(proposed)
            self.explore([key for key in self._contenders() if key in fresh])
            fresh += [
                key
                for key in self._contenders()
                if self.best[key] is not before.get(key) and key not in fresh
            ]

    def _round(
        self, proposed: Sequence[tuple[CandidateKey, Proposer]], trading: bool = False
    ) -> list[CandidateKey]:
        """Run the proposals side by side, and return the keys that improved by more than noise."""
        if not proposed:
            return []
        self._rows.report("searching a sample", self._n_rounds, self._n_rounds + 3)
        self._n_rounds += 1
        attempts = []
        repeats: Counter[CandidateKey] = Counter()
        for key, _ in proposed:
            repeats[key] += 1
            family, seed = self._families[key[0]], (self._seed, self._n_rounds, key[1], repeats[key])
            comparable = key in self.best and not family.regularised
            to_beat = self.best[key].estimate.log_likelihood if comparable else -math.inf
            attempts.append(Attempt(family, self._max_iter, self._large, seed, to_beat))
        fresh: dict[CandidateKey, None] = {}
        for key, scored in self._rounds.run(
            [Proposal(key, proposer, trading and self._trades(key)) for key, proposer in proposed], attempts
        ):
            gain = scored.objective - self.best[key].objective if key in self.best else math.inf
            if gain > self.noise(key) / 1000:
                self.best[key] = scored
            if gain > self.noise(key):
                fresh[key] = None
        return list(fresh)
