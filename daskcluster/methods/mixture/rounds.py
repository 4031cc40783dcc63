"""A round of the search, in three waves of tasks: one for each offer, each runner, and each leader.

Where a single E-step is costly and the tasks are few, the client takes them in turn and spreads their
E-steps instead. That depends on the sizes alone, so any number of workers finds the same mixtures.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from daskcluster.engine.rows import Rows
from daskcluster.methods.mixture import proposals
from daskcluster.methods.mixture.em import Estimate
from daskcluster.methods.mixture.problem import Halves, is_costly, spread
from daskcluster.methods.mixture.proposals import Attempt, Pair, Proposer, Scored

#: A family's name and a number of components.
Slot = tuple[str, int]
# From this many tasks on, a wave keeps the workers busy without spreading each.
_ENOUGH_TASKS = 8
# A task is sent the latest splits, up to this many for each component.
_RECALLED = 4


@dataclass(frozen=True)
class Offer:
    """A way to improve a slot."""

    slot: Slot
    proposer: Proposer
    trading: bool = False  #: whether its leader goes on to trade components


class Rounds:
    """Runs offers on a pair of samples: here, or if `parallel` on the threads or workers."""

    def __init__(self, rows: Rows, samples: Pair, n_parameters: int, parallel: bool) -> None:
        """`n_parameters` are those of the largest mixture."""
        self._rows, self._samples, self._n_parameters = rows, samples, n_parameters
        self._held = rows.share(samples) if parallel else None
        self._costly = parallel and is_costly(len(samples[0]), n_parameters)
        self._halves: dict[str, list[Halves]] = defaultdict(list)

    def run(self, offers: Sequence[Offer], attempts: Sequence[Attempt]) -> list[tuple[Slot, Scored]]:
        """The fits that the offers lead to."""
        fields = self._fields(offers, attempts)
        calls = [(attempts[i], runner) for i, runners in fields.items() if runners[1:] for runner in runners]
        raced = iter(self._map(proposals.race, calls))
        results: dict[int, Scored] = {}
        finishing = {}
        for i, runners in fields.items():
            leader = runners[0]
            if runners[1:]:
                scored, problem = [next(raced) for _ in runners], attempts[i].on(self._samples)[0]
                results[i] = scored[problem.first_best([item.objective for item in scored])]
                leader = results[i].estimate
            if offers[i].trading or not leader.converged:
                finishing[i] = attempts[i], leader, offers[i].trading
        finished = self._map(proposals.finish, list(finishing.values()))
        for i, (result, halves) in zip(finishing, finished, strict=True):
            results[i] = result
            self._halves[offers[i].slot[0]] += halves
        return [(offers[i].slot, results[i]) for i in fields]

    def _fields(self, offers: Sequence[Offer], attempts: Sequence[Attempt]) -> dict[int, list[Estimate]]:
        """The runners, by the offer's number. Costly offers for one slot share a race."""
        calls = (
            (attempt, offer.proposer, self._recalled(offer))
            for offer, attempt in zip(offers, attempts, strict=True)
        )
        proposed = (
            self._rows.map(proposals.propose, [(self._held, *call) for call in calls])
            if self._held
            else (proposals.propose(self._samples, *call) for call in calls)
        )
        fields: dict[int, list[Estimate]] = defaultdict(list)
        firsts: dict[Slot, int] = {}
        for i, (runners, halves) in enumerate(proposed):
            self._halves[offers[i].slot[0]] += halves
            fields[firsts.setdefault(offers[i].slot, i) if self._costly else i] += runners
        return {i: runners for i, runners in fields.items() if runners}

    def _recalled(self, offer: Offer) -> list[Halves]:
        name, k = offer.slot
        if getattr(offer.proposer, "func", None) is not proposals.grow:
            return []
        return self._halves[name][-_RECALLED * k :] if self._held else self._halves[name]

    def _map(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
        if not self._held:
            return [function(self._samples, *call) for call in calls]
        if self._costly and len(calls) < _ENOUGH_TASKS:
            return [
                self._rows.remember((function, self._held, *call), partial(function, self._spread, *call))
                for call in calls
            ]
        return self._rows.map(function, [(self._held, *call) for call in calls])

    @cached_property
    def _spread(self) -> Pair:
        sample, validation = self._samples
        searched = spread(self._rows, sample, self._n_parameters)
        return searched, searched if validation is sample else spread(
            self._rows, validation, self._n_parameters
        )
