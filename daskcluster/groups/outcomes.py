"""What became of each group, and the table and the few warnings that sum those outcomes up."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.groups.members import Member
from daskcluster.groups.sketches import Sketcher
from daskcluster.model.base import Model
from daskcluster.model.keys import Key, key_text
from daskcluster.store.member_files import PackedMember, finite_or_none, pack_member, unpack_member
from daskcluster.wording import count

#: Every reason for a group that has too few rows begins with this.
TOO_SMALL = "Too few rows"
#: The scores of a member that the table of groups shows, if its method has them.
_SCORES = ("log_likelihood", "bic", "inertia", "silhouette", "converged")
_KEYS_NAMED, _MOST_WARNINGS, _TELLING_WORDS = 3, 8, 4


@dataclass(frozen=True)
class Outcome:
    """A group's model with a few facts about it, or the reason why it has none."""

    member: Member | None = None
    reason: str | None = None
    scores: Mapping[str, Any] = field(default_factory=dict)  #: with `k`
    n_rows: int = 0  #: that the model was fitted to
    total_weight: float = 0.0
    warnings: tuple[str, ...] = ()

    @staticmethod
    def of(model: Model) -> Outcome:
        origin, scores = model.provenance, _shown({**model.scores, "k": len(model.cluster_ids)})
        return Outcome(pack_member(model), None, scores, origin.n_rows, origin.total_weight, model.warnings)

    @staticmethod
    def of_sketch(sketch: np.ndarray, sketcher: Sketcher) -> Outcome:
        n_rows = sketcher.n_rows(sketch)
        return Outcome(sketch, None, _shown(sketcher.scores(sketch)), n_rows, n_rows)

    def stored(self) -> Any:
        """Return the outcome as a checkpoint can hold it."""
        if not isinstance(self.member, PackedMember):
            return self.reason or self.member
        return {name: np.frombuffer(blob, np.uint8) for name, blob in self.member.blobs.items()}

    @staticmethod
    def restore(stored: Any, sketcher: Sketcher | None) -> Outcome:
        if isinstance(stored, str):
            return Outcome(reason=stored)
        if sketcher and isinstance(stored, np.ndarray):
            return Outcome.of_sketch(stored, sketcher)
        blobs = {name: array.tobytes() for name, array in stored.items()}
        return Outcome.of(unpack_member(PackedMember(blobs, None)))  # type: ignore[arg-type]


class OutcomeTable:
    """The outcomes of a fit's groups so far, without their models."""

    def __init__(self, keys: list[Key], sizes: Mapping[Key, int]) -> None:
        self._keys, self._places = keys, {key: place for place, key in enumerate(keys)}
        self._sizes = [sizes[key] for key in keys]
        self._cells: dict[str, list[Any]] = defaultdict(lambda: [None] * len(keys))
        #: for each kind of warning, the places of its groups, and the first of those with its own words
        self._warned: dict[str, list[int]] = defaultdict(list)
        self._examples: dict[str, tuple[int, str]] = {}
        self.n_rows = 0

    def add(self, key: Key, outcome: Outcome) -> None:
        place = self._places[key]
        for name, cell in {
            **outcome.scores,
            "reason": outcome.reason,
            "weight": outcome.total_weight,
        }.items():
            self._cells[name][place] = cell.item() if isinstance(cell, np.generic) else cell
        self.n_rows += outcome.n_rows
        for kind, warning in {_kind(warning): warning for warning in outcome.warnings}.items():
            self._warned[kind].append(place)
            self._examples[kind] = min(self._examples.get(kind, (place, warning)), (place, warning))

    @property
    def total_weight(self) -> float:
        return float(sum(self._cells["weight"]))

    def columns(self) -> dict[str, list[Any]]:
        """Return the `groups` of a grouped model."""
        names = ("k", "reason", *(name for name in _SCORES if name in self._cells))
        cells = {name: self._cells[name] for name in names}
        return {"key": list(map(list, self._keys)), "rows": self._sizes, **cells}

    def check(self) -> None:
        """Refuse a fit in which no group got a model. A fault of the settings ends here too."""
        if any(self._cells["k"]):
            return
        reasons = self._cells["reason"]
        tried = [place for place, reason in enumerate(reasons) if not reason.startswith(TOO_SMALL)]
        if not tried:
            largest = int(np.argmax(self._sizes))
            raise DaskclusterError(
                f"None of the {count(len(reasons), 'group')} is large enough for a model. The largest is "
                f"{key_text(self._keys[largest])}: {reasons[largest]} Group by a coarser column, or lower K."
            )
        commonest = Counter(_kind(reasons[place]) for place in tried).most_common(1)[0][0]
        place = next(place for place in tried if _kind(reasons[place]) == commonest)
        raise DaskclusterError(
            f"No group could be fitted. For {key_text(self._keys[place])}: {reasons[place]}"
        )

    def warnings(self) -> list[str]:
        """Return a warning for each kind of skipped group, and for the commonest remarks of the members."""
        reasons, notes = self._cells["reason"], []
        skipped = [place for place, reason in enumerate(reasons) if reason]
        for small, state in ((True, "too small"), (False, "impossible to fit")):
            if places := [place for place in skipped if reasons[place].startswith(TOO_SMALL) == small]:
                notes.append(
                    f"Skipped as {state}: {self._listed(places)}, with "
                    f"{count(sum(self._sizes[place] for place in places), 'row')}. Such rows get the label "
                    f"-1, and `groups_` has each reason. The first is: {reasons[places[0]]}"
                )
        kinds = sorted(self._warned, key=lambda kind: (-len(self._warned[kind]), kind))
        for kind in kinds[:_MOST_WARNINGS]:
            places = sorted(self._warned[kind])
            whose = ", and the details are the first one's" if len(places) > 1 else ""
            notes.append(f"{self._examples[kind][1]} This concerns {self._listed(places)}{whose}.")
        if rest := sorted({place for kind in kinds[_MOST_WARNINGS:] for place in self._warned[kind]}):
            notes.append(
                f"The models of {self._listed(rest)} have further warnings, which their reports show."
            )
        return notes

    def _listed(self, places: list[int]) -> str:
        named = "; ".join(key_text(self._keys[place]) for place in places[:_KEYS_NAMED])
        more = "; …" if len(places) > _KEYS_NAMED else ""
        return f"{len(places):,} of {count(len(self._keys), 'group')} ({named}{more})"


def _shown(scores: Mapping[str, Any]) -> dict[str, Any]:
    return {name: finite_or_none(scores[name]) for name in ("k", *_SCORES) if name in scores}


def _kind(message: str) -> str:
    """Return the first words of a message, which those of one kind share whatever their figures."""
    return " ".join(re.findall(r"[^\W\d]+", message.partition(":")[0])[:_TELLING_WORDS])
