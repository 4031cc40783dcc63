"""A model for each group of rows that share their values in some columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from daskcluster.model.base import Model, Provenance
from daskcluster.model.keys import Key, KeyIndex, key_of, key_text
from daskcluster.model.members import OUTLINES, SECTIONS, Common, Members, outline_of, record
from daskcluster.model.schema import Schema
from daskcluster.wording import count

__all__ = ["AnyModel", "GroupedModel", "Key"]

#: The first format that has grouped models.
GROUPED_FORMAT = 5
#: The file of each section of the members.
FILES = {name: f"{name}.jsonl.gz" for name in SECTIONS}
#: In place of a member's position, why a row has none: its key has a gap, the fit did not see its group,
#: or the fit skipped its group.
NO_KEY, UNSEEN, SKIPPED = -1, -2, -3
_KEYS_TOLD = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupedModel:
    """The models of all groups of one input."""

    method: str
    by: tuple[str, ...]
    parameters: Mapping[str, Any]  #: the options that all groups were fitted with
    #: In the order of the keys. It may build each model when asked, so that many take little memory.
    members: Mapping[Key, Model]
    #: The columns of a table with a row for each group that was seen, whether or not it has a model.
    groups: Mapping[str, list[Any]]
    provenance: Provenance  #: of the whole input
    warnings: tuple[str, ...] = ()
    #: The last model of each group that has none now, by which a later fit gives it its ids and names back.
    dormant: Mapping[Key, Model] = field(default_factory=dict)

    @cached_property
    def common(self) -> Common:
        if isinstance(self.members, Members):
            return self.members.common
        return Common.of_all(Common.of(model, _outline(model)) for model in self.members.values())

    @cached_property
    def keys(self) -> list[Key]:
        """The key of each row of `groups`."""
        return list(map(tuple, self.groups["key"]))

    @cached_property
    def directory(self) -> Directory:
        return Directory(KeyIndex(self.keys), np.array([key in self.members for key in self.keys], bool))

    @property
    def schema(self) -> Schema:
        """The columns that an input must have beside those of `by`."""
        return self.common.schema

    @property
    def prediction_schema(self) -> Schema:
        return self.schema

    @property
    def cluster_ids(self) -> np.ndarray:
        """The ids that any group's clusters have, in ascending order."""
        return np.array(self.common.cluster_ids, np.int64)

    @property
    def left_out(self) -> Mapping[str, str] | None:
        return self.provenance.left_out

    def has_member(self, given: Any) -> bool:
        """Return whether the group that a user means by a value, or by a tuple of them, has a model."""
        return (place := self._place(given)) >= 0 and bool(self.directory.fitted[place])

    def member_key(self, given: Any) -> Key:
        """Return the key of the member that a user means, or raise a KeyError that says why there is none."""
        if (key := key_of(given, self.by)) is None:
            kind = "one value" if len(self.by) == 1 else f"a tuple of {len(self.by)} values"
            raise KeyError(f"{given!r:.80} is no key. Give {kind} of {', '.join(self.by)}, without a gap.")
        if (place := self._place(given)) < 0:
            some = "; ".join(map(key_text, islice(self.members, _KEYS_TOLD)))
            raise KeyError(
                f"The fit saw no rows of the group {key_text(key)}. It has models for "
                f"{count(len(self.members), 'group')} by {', '.join(self.by)}, such as {some}."
            )
        if not self.directory.fitted[place]:
            raise KeyError(
                f"The group {key_text(key)}, of {count(self.groups['rows'][place], 'row')}, has no model: "
                f"{self.groups['reason'][place]}"
            )
        return self.keys[place]

    def _place(self, given: Any) -> int:
        return -1 if (key := key_of(given, self.by)) is None else self.directory.index.place(key)

    def outline(self, key: Key) -> dict[str, Any]:
        """Return the `outline_of` a member, if possible without opening it."""
        if isinstance(self.members, Members) and OUTLINES in self.members.sections:
            return record(self.members.blobs(key, [OUTLINES])[OUTLINES])
        return _outline(self.members[key])

    def amended(self, *warnings: str, **provenance: Any) -> Self:
        """Return a copy with more warnings, and with these fields of its provenance changed."""
        warnings = (*self.warnings, *warnings)
        return replace(self, warnings=warnings, provenance=self.provenance.changed(**provenance))

    @staticmethod
    def restore(document: Mapping[str, Any], members: Members, dormant: Mapping[Key, Model]) -> GroupedModel:
        """Return the model of a model.json, whose members are in other files."""
        return GroupedModel(
            method=document["method"],
            by=tuple(document["by"]),
            parameters=document["parameters"],
            members=members,
            groups=document["groups"],
            provenance=Provenance.restore(document["provenance"]),
            warnings=tuple(document["warnings"]),
            dormant=dormant,
        )


AnyModel = Model | GroupedModel


def _outline(model: Model) -> dict[str, Any]:
    components = model.tables.get("components")
    return outline_of(model, {} if components is None else components.to_dict("list"))


def is_grouped(document: Mapping[str, Any]) -> bool:
    return "groups" in document and "by" in document


def member_keys(document: Mapping[str, Any]) -> list[Key]:
    """Return the keys of the groups that have a model, in the order in which the members are stored."""
    groups = document["groups"]
    return [tuple(key) for key, k in zip(groups["key"], groups["k"], strict=True) if k is not None]


def staged_name(file: str, digest: str) -> str:
    """Return the name that one of a model's files has until a save has replaced model.json."""
    return f".{file.partition('.')[0]}.{digest[:16]}.staged"


def section_digests(document: Mapping[str, Any]) -> dict[str, str]:
    """Return the digest of each file of a grouped model's members, by the file's name."""
    return {file: document["sections"][name]["digest"] for name, file in FILES.items()}


@dataclass(frozen=True, eq=False)
class Directory:
    """The groups that a fit saw, by which rows are routed."""

    index: KeyIndex
    fitted: np.ndarray  #: whether each of them has a model

    def route(self, keys: list[Key], codes: np.ndarray) -> tuple[np.ndarray, Unrouted]:
        """Return each row's place among the groups, or why it has no model, and the counts of those rows.

        `codes` hold each row's position among the `keys`, or −1 for a gap in its key.
        """
        places = np.array(list(map(self.index.place, keys)), np.intp)
        places = np.where(places < 0, UNSEEN, np.where(self.fitted[places], places, SKIPPED))
        sizes = np.bincount(codes + 1, minlength=len(keys) + 1)
        unrouted = Unrouted(
            len(codes),
            int(sizes[0]),
            int(sizes[1:][places == UNSEEN].sum()),
            int(sizes[1:][places == SKIPPED].sum()),
            *(
                tuple(keys[j] for j in np.flatnonzero(places == why)[:_KEYS_TOLD])
                for why in (UNSEEN, SKIPPED)
            ),
        )
        return np.append(places, NO_KEY)[codes], unrouted


@dataclass(frozen=True)
class Unrouted:
    """The counts of the rows that no group's model could take, and a few of their keys."""

    n_rows: int = 0  #: of all rows
    n_no_key: int = 0
    n_unseen: int = 0
    n_skipped: int = 0
    unseen: tuple[Key, ...] = field(default=(), compare=False)
    skipped: tuple[Key, ...] = field(default=(), compare=False)

    def merge(self, other: Unrouted) -> Unrouted:
        """Return the counts of both sets of rows."""
        return Unrouted(
            self.n_rows + other.n_rows,
            self.n_no_key + other.n_no_key,
            self.n_unseen + other.n_unseen,
            self.n_skipped + other.n_skipped,
            tuple(islice(dict.fromkeys(self.unseen + other.unseen), _KEYS_TOLD)),
            tuple(islice(dict.fromkeys(self.skipped + other.skipped), _KEYS_TOLD)),
        )

    @property
    def counts(self) -> Counter[str]:
        """The rows by their reason, as a folder of labels records them."""
        return Counter(no_key=self.n_no_key, unseen=self.n_unseen, skipped=self.n_skipped)

    def in_words(self) -> str | None:
        """Return the warning, unless all rows had a model."""

        def such_as(keys: tuple[Key, ...]) -> str:
            return f" (such as {'; '.join(map(key_text, keys))})" if keys else ""

        causes = {
            f"in groups that the fit did not see{such_as(self.unseen)}": self.n_unseen,
            f"in groups that the fit skipped, as too small or unfit{such_as(self.skipped)}": self.n_skipped,
            "with a gap in the key": self.n_no_key,
        }
        if not (total := sum(causes.values())):
            return None
        return (
            f"{total:,} of {count(self.n_rows, 'row')} had no model and got the label -1 or the score NaN: "
            f"{', '.join(f'{n:,} {cause}' for cause, n in causes.items() if n)}. "
            "To cover a group, fit again with enough of its rows."
        )
