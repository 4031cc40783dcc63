"""The search for each K's best optimum on a sample.

Every third or fifth K starts from a few partitions. Then, while some K's best fit improves, that fit offers
a split to K+1 and a merge to K−1. A single K is searched with both its neighbours, so that going there and
back is a split-and-merge move; a sweep is the same search over more K. The fits with the best BIC go first,
as their offers make most of the others' needless.

In a large search, each start first trades its misplaced components, all at once. With many components that
takes the place of the neighbours.

Of many families, only a few lead and are searched in that way. The others borrow: each sets out from the
statistics of the other families' fits of its K. Only those that then have the best BIC offer moves.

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
from daskcluster.methods.mixture.problem import MANY, Problem
from daskcluster.methods.mixture.proposals import Attempt, Proposer, Scored
from daskcluster.methods.mixture.rounds import Offer, Rounds, Slot

# On average, per slot. Real data needs about three.
_MAX_OFFERS = 12
# Low-rank mixtures of images or text never run out of better optima, so their offers × rows × parameters stop
# here, and their runs of EM are then shorter too.
_MOST_WORK = 2e9
# More families than this borrow from a few of these, which find unlike partitions.
_MOST_SEARCHED = 4
_LEADERS = ("VVV", "full", "EEE", "tied", "VVI", "diag", "VII", "spherical")
# The best slots by BIC, which offer moves whatever their family.
_N_CONTENDERS = 3
# A slot that is this many nats a row behind the best, beyond what a sample's noise explains, is no contender.
_REMOTE = 0.02
# Fewer components than this are mended as soon one at a time.
_LEAST_TRADING = 10
_SETTLED = 0.1
# Below this many rows × parameters, an EM step is mostly Python, which threads only slow down.
_WORTH_A_TASK = 300_000
# On few rows that holds for far larger mixtures, as the splits work on one component's rows at a time.
_FEW_ROWS, _WORTH_A_TASK_ON_FEW = 4096, 10_000_000


class Search:
    """The best fits so far for the wanted slots and their neighbours."""

    def __init__(
        self,
        rows: Rows,
        samples: tuple[Sample, Sample],
        families: dict[str, Family],
        wanted: Iterable[Slot],
        max_iter: int,
        seed: int,
    ) -> None:
        """`samples` are the one to search and the one to validate on, which may be the same."""
        self.best: dict[Slot, Scored] = {}
        self.sample, self.validation = samples
        self._rows, self._families, self._max_iter, self._seed = rows, families, max_iter, seed
        self._wanted = list(wanted)
        self._slots = {(name, k + step) for name, k in self._wanted if k > 1 for step in (-1, 0, 1)}
        self._slots.update(self._wanted)
        n_parameters = max(families[name].n_parameters(k) for name, k in self._wanted)
        size = len(self.sample) * n_parameters
        worth = _WORTH_A_TASK if len(self.sample) > _FEW_ROWS else _WORTH_A_TASK_ON_FEW
        self.parallel = size > worth  #: whether its work is spread over threads or workers
        self._large = self.parallel and len(self.sample) > _FEW_ROWS
        self._rounds = Rounds(rows, samples, n_parameters, self.parallel)
        self._price = math.log(len(self.validation)) / 2  #: of a parameter, which is BIC's
        self._n_rounds = 0
        linear = all(families[name].linear for name, _ in self._wanted)
        self._n_offers = _MAX_OFFERS if linear else int(np.clip(_MOST_WORK / size, 1, _MAX_OFFERS))
        if self._n_offers < _MAX_OFFERS:
            self._max_iter = min(max_iter, 20)
        if all(map(self._trades_alone, self._wanted)):
            self._n_offers = 2
        names = list(dict.fromkeys(name for name, _ in self._wanted))
        able = [name for name in names if families[name].linear]
        #: the families that borrow
        self.followers: set[str] = set()
        if len(names) > _MOST_SEARCHED:
            self.followers = set(able) - set([name for name in _LEADERS if name in able] or able[-1:])

    def start(self, kinds: Sequence[str], afresh: bool) -> None:
        """Search from one start of each of `kinds`, at enough slots for moves to reach the rest.

        Unless `afresh`, slots that already have a fit get no start.
        """
        for reach in (2, 0):
            chosen: list[Slot] = []
            for name, k in reversed(self._wanted):
                if reach and name in self.followers:
                    continue
                # A start that trades is costly, and good enough to serve more neighbours.
                steps = range(1, reach * (1 + self._trades((name, k))) + 1)
                near = any((name, k + step) in chosen for step in steps)
                if ((afresh and reach) or (name, k) not in self.best) and (k == 1 or not near):
                    chosen.append((name, k))
            starts = [(slot, partial(proposals.start, slot[1], kind)) for slot in chosen for kind in kinds]
            self.explore(self._round(starts, trading=True))
            if reach:
                self.share(list(self.best))

    def adopt(self, mixtures: Mapping[Slot, Mixture]) -> None:
        """Refit mixtures that were found elsewhere."""
        self._round(
            [(slot, partial(proposals.refit, item)) for slot, item in mixtures.items() if slot in self._slots]
        )

    def trade(self, slots: Iterable[Slot]) -> None:
        """Trade in those of the slots that have no other moves."""
        chosen = filter(self._trades_alone, slots)
        self._round([(slot, partial(proposals.refit, self.mixtures[slot])) for slot in chosen], trading=True)

    def _trades(self, slot: Slot) -> bool:
        return self._large and slot[1] >= _LEAST_TRADING and self._families[slot[0]].linear

    def _trades_alone(self, slot: Slot) -> bool:
        return self._trades(slot) and slot[1] > MANY

    def add_components(self, mixtures: Mapping[Slot, Mixture]) -> None:
        """Offer each mixture, as it is and with one more component, to the next K.

        Refitting it first would stretch one of its components over any outliers.
        """
        offers = (((name, k + 1), partial(proposals.extend, item)) for (name, k), item in mixtures.items())
        offering = self.offering(self.best)
        self._round(
            [
                (slot, propose)
                for slot, propose in offers
                if slot in self._slots and (slot in offering or slot not in self.best)
            ]
        )

    def explore(self, fresh: Iterable[Slot]) -> None:
        """Trade components between neighbouring K, from the `fresh` fits on, until no fit improves."""
        waiting, budget = self.offering(fresh), self._n_offers * len(self._slots)
        # The width cannot follow the number of workers, or the model would.
        width = max(2, len(self._slots) // 4)
        while waiting and budget > 0:
            waiting.sort(key=self.penalized, reverse=True)
            offering, waiting = waiting[:width], waiting[width:]
            budget -= len(offering)
            offers: list[tuple[Slot, Proposer]] = [
                ((name, k + step), partial(move, self.best[name, k].estimate))
                for step, move in ((1, proposals.grow), (-1, proposals.shrink))
                for name, k in offering
                if (name, k + step) in (self._wanted if self._trades_alone((name, k)) else self._slots)
                and not self._settled((name, k), (name, k + step))
            ]
            waiting += [slot for slot in self.offering(self._round(offers)) if slot not in waiting]

    def _settled(self, neighbour: Slot, slot: Slot) -> bool:
        """Whether one component more gains so little, and one fewer loses so much, that no trade can pay."""
        name, k = slot
        if neighbour in self._wanted or not self._trades(slot):
            return False
        if not all((name, k + step) in self.best for step in (-1, 0, 1)):
            return False
        fewer, own, more = (self.best[name, k + step].objective for step in (-1, 0, 1))
        return 0 <= more - own < _SETTLED * (own - fewer)

    def penalized(self, slot: Slot) -> float:
        """The best fit's objective, less BIC's penalty."""
        return self.best[slot].objective - self._price * self._families[slot[0]].n_parameters(slot[1])

    @property
    def mixtures(self) -> dict[Slot, Mixture]:
        """The best mixture of each slot, neighbours included."""
        return {slot: scored.estimate.mixture for slot, scored in self.best.items()}

    def noise(self, slot: Slot) -> float:
        """A difference in objective that says nothing about which optimum is better."""
        tolerance = Problem(self.sample, self._families[slot[0]], self._max_iter).tolerance(slot[1])
        return 10 * tolerance * self.validation.total_weight / self.sample.total_weight

    def offering(self, slots: Iterable[Slot]) -> list[Slot]:
        """Those of the slots that are worth moves of their own."""
        contenders = self._contenders() if self.followers else []
        return [slot for slot in slots if slot[0] not in self.followers or slot in contenders]

    def _contenders(self) -> list[Slot]:
        return sorted(self.best, key=self.penalized)[-_N_CONTENDERS:]

    def remote(self) -> set[Slot]:
        """Among many families, the slots that are too far behind to deserve precision."""
        if not (self.followers and self.best):
            return set()
        lead, weight = max(map(self.penalized, self.best)), self.validation.total_weight
        return {
            slot
            for slot in self.best
            if (lead - self.penalized(slot)) / weight
            > _REMOTE + self._families[slot[0]].n_parameters(slot[1]) / len(self.sample)
        }

    def share(self, fresh: list[Slot]) -> None:
        """Offer the `fresh` fits to the other families, and then those that improved by it."""
        for _ in range(2 if self.followers else 0):
            offers: list[tuple[Slot, Proposer]] = []
            remote, before = self.remote(), dict(self.best)
            for name, k in self._wanted:
                cheap = len(self.sample) * self._families[name].n_parameters(k) < _WORTH_A_TASK
                if (name, k) in remote and not cheap:
                    continue
                if lenders := [
                    self.best[slot].estimate for slot in fresh if slot[1] == k and slot[0] != name
                ]:
                    offers.append(((name, k), partial(proposals.borrow, lenders, 1 + cheap)))
                if name in self.followers and (name, k + 1) in fresh:
                    offers.append(((name, k), partial(proposals.shrink, self.best[name, k + 1].estimate)))
            fresh = self._round(offers)
            self.explore([slot for slot in self._contenders() if slot in fresh])
            fresh += [
                slot
                for slot in self._contenders()
                if self.best[slot] is not before.get(slot) and slot not in fresh
            ]

    def _round(self, offers: Sequence[tuple[Slot, Proposer]], trading: bool = False) -> list[Slot]:
        """Run the offers side by side, and return the slots that improved by more than noise."""
        if not offers:
            return []
        self._rows.report("searching a sample", self._n_rounds, self._n_rounds + 3)
        self._n_rounds += 1
        attempts = []
        repeats: Counter[Slot] = Counter()
        for slot, _ in offers:
            repeats[slot] += 1
            family, seed = self._families[slot[0]], (self._seed, self._n_rounds, slot[1], repeats[slot])
            comparable = slot in self.best and not family.regularised
            to_beat = self.best[slot].estimate.log_likelihood if comparable else -math.inf
            attempts.append(Attempt(family, self._max_iter, self._large, seed, to_beat))
        fresh: dict[Slot, None] = {}
        for slot, scored in self._rounds.run(
            [Offer(slot, proposer, trading and self._trades(slot)) for slot, proposer in offers], attempts
        ):
            gain = scored.objective - self.best[slot].objective if slot in self.best else math.inf
            if gain > self.noise(slot) / 1000:
                self.best[slot] = scored
            if gain > self.noise(slot):
                fresh[slot] = None
        return list(fresh)
