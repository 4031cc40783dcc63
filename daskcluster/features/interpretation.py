"""Deciding what each column of a table means, once and from a sample, for every method and every format."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.features import attributes
from daskcluster.features.level_counts import (
    IDS,
    MEASUREMENTS,
    MOST_UNASKED_LEVELS,
    PERSONAL,
    TOO_MANY,
    LevelCounts,
)
from daskcluster.features.roles import (
    CALENDAR,
    CODE,
    CONSTANT,
    ID,
    NumericColumn,
    Role,
    missing_codes,
    role_of,
)
from daskcluster.io.columns import NO_VALUES, TIMES, is_named_as_id
from daskcluster.model.levels import Level, Levels, as_level, is_yes
from daskcluster.model.schema import Schema, split_element
from daskcluster.model.spelling import DURATION
from daskcluster.model.steps import folded, is_code
from daskcluster.wording import abridge, count

ONE_HOT = "one-hot, and so a category"
#: The level of the rows that have none of a category's one-hot columns set.
_NONE = "(none)"
#: A refit leaves a column out again for these reasons, as one night's rows may not show what it is.
_LASTING = (ID, TIMES, CALENDAR, CODE, ONE_HOT)
_KINDS = {
    TIMES: "time",
    IDS: "free text",
    PERSONAL: "id",
    MEASUREMENTS: "free text",
    NO_VALUES: "constant",
    TOO_MANY: "category",
}


@dataclass(frozen=True)
class Latitude:
    """What a fit leaves to be decided about its columns."""

    optional: Collection[str]  #: the columns that nobody named, which may be left out or get another role
    takes_levels: bool  #: whether categories are clustered unasked
    everything: bool  #: whether flags count as categories too, and copies of a column are left out
    stated_gaps: Collection[str] = ()  #: the columns for which `na_values` lists all missing-value codes
    earlier: Schema | None = None  #: that of the previous model, whose columns keep their roles
    left_out: Mapping[str, str] = field(default_factory=dict)  #: the previous model's reasons


class Interpretation:
    """The roles of a table's columns, and the schema that follows from them."""

    def __init__(self, schema: Schema, values: np.ndarray, n_input: int, latitude: Latitude) -> None:
        """`values` are a sample of `n_input` rows in the input's order, encoded by the `schema` of all."""
        self._whole, self._latitude, self._n_input = schema, latitude, n_input
        self._earlier = latitude.earlier or Schema((), schema.named)
        self._used = set(self._earlier.expanded(self._earlier.columns))
        self._cells = dict(zip(schema.columns, values.T, strict=True))
        self._levels, self._transformed = schema.categorical, schema.named_transforms
        self._na_values = {schema.columns[place]: codes for place, codes in schema.na_values.items()}
        self._spellings = {schema.columns[place]: item for place, item in schema.spellings.items()}
        self.roles: dict[str, Role] = {}
        self.left_out: dict[str, str] = {}

    def decide(self, unusable: Mapping[str, str], varying: Collection[str]) -> None:
        """Give each column its role.

        `unusable` has the reasons of the text columns that the schema already lacks. The columns that are
        `varying` in all rows stay even if the sample does not show it, as they may hold a small cluster.
        """
        self._blank_missing_codes()
        for name in self._whole.columns:
            self.roles[name] = self._text_role(name) if name in self._levels else self._numeric_role(name)
        self._fold_one_hot_columns()
        for name, role in list(self.roles.items()):
            if name not in self._levels and not role.left_out and self._is_to_be_coded(name, role):
                self._code(name, role)
        found = {name: role.left_out for name, role in self.roles.items() if role.left_out}
        found = {name: why for name, why in found.items() if why != CONSTANT or name not in varying}
        self._leave_out(found | self._repeated_attributes(found), unusable)

    def schema(self) -> Schema:
        """Return the schema of the columns that are clustered."""
        whole, folds = (
            self._whole,
            {each: name for name, item in self._levels.items() for each in item.indicators},
        )
        order = dict.fromkeys(
            folds.get(name, name) for name in whole.input_columns if name not in self.left_out
        )
        numeric = [name for name in whole.numeric if name in order and name not in self._levels]
        categorical = [name for name in order if name in self._levels]
        if not (self._latitude.everything or self.left_out or self.coded):
            categorical = list(whole.categorical)
        places = {name: place for place, name in enumerate(whole.numeric)}
        return replace(
            whole.select([places[name] for name in numeric]),
            columns=(*numeric, *categorical),
            levels=tuple(self._levels[name] for name in categorical),
            order=tuple(order) if categorical else (),
            na_values={
                j: self._na_values[name] for j, name in enumerate(numeric) if self._na_values.get(name)
            },
        )

    @property
    def coded(self) -> set[str]:
        """The input's numeric columns that are read as levels."""
        categorical = {each for name, item in self._levels.items() for each in item.indicators or [name]}
        return categorical.intersection(self._whole.numeric).difference(self.left_out)

    def numbers(self, schema: Schema) -> np.ndarray:
        """Return the sample's values in the schema's numeric columns, with gaps for missing-value codes."""
        return np.array([self._cells[name] for name in schema.numeric]).T

    def _column(self, name: str) -> NumericColumn:
        has_unit = name in self._spellings and bool(self._spellings[name].unit)
        return NumericColumn(name, self._cells[name], self._n_input, self._whole.named, has_unit)

    def _is_open(self, name: str) -> bool:
        """Return whether the column's role may be anything. A vector's elements are always numbers."""
        return name in self._latitude.optional and name not in self._used and not split_element(name)

    def _blank_missing_codes(self) -> None:
        settled = {*self._latitude.stated_gaps, *self._transformed}
        names = [name for name in self._whole.numeric if name not in settled and not split_element(name)]
        earlier = {self._earlier.columns[place]: codes for place, codes in self._earlier.na_values.items()}
        found = {name: missing_codes(self._cells[name], set()) for name in names}
        if expected := {code for codes in found.values() for code in codes}:
            found = {name: missing_codes(self._cells[name], expected) for name in names}
        for name in names:
            codes = [*self._na_values.get(name, ()), *earlier.get(name, ()), *map(_as_level, found[name])]
            if codes:
                self._na_values[name] = tuple(dict.fromkeys(codes))
                self._cells[name] = np.where(is_code(self._cells[name], codes), np.nan, self._cells[name])

    def _numeric_role(self, name: str) -> Role:
        role, optional = role_of(self._column(name)), name in self._latitude.optional
        if (why := self._latitude.left_out.get(name)) in _LASTING and optional and role.left_out != why:
            return Role(role.kind, "The previous model left it out.", why)
        # A column that the previous model used stays while it has values, so that the gate sees its fate.
        if role.left_out and not self._is_open(name) and not (optional and self._is_dead(name, role)):
            kind = "category" if name in self._earlier.categorical else "measurement"
            role = Role(kind, "The previous model used it so." if optional else "You named it.")
        if role.left_out == CODE and self._latitude.takes_levels:
            return replace(role, left_out=None)
        return role

    def _is_dead(self, name: str, role: Role) -> bool:
        return role.left_out == NO_VALUES or (role.left_out == CONSTANT and name not in self._used)

    def _text_role(self, name: str) -> Role:
        levels, seen = self._levels[name], self._column(name).distinct
        if self._latitude.everything and name in self._latitude.optional and len(seen) < 2:
            role = Role("constant", "It does not vary.", CONSTANT if len(seen) else NO_VALUES)
            if self._is_dead(name, role):
                return role
        if levels.blank is not None:
            return Role("flag", f"It is {levels.values[1]!r} or blank.")
        kind = "flag" if _is_boolean(levels) else "category"
        return Role(kind, "It holds labels." if name in self._latitude.optional else "You named it.")

    def _is_to_be_coded(self, name: str, role: Role) -> bool:
        if name not in self._cells or name in self._transformed or split_element(name):
            return False
        if name in self._used:
            return name in self._earlier.categorical and self._latitude.takes_levels
        return role.kind == "code" or (role.kind == "flag" and self._latitude.everything)

    def _code(self, name: str, role: Role) -> None:
        """Take a column of numbers as levels, or leave it out if it has too many."""
        column, earlier = self._column(name), self._earlier.categorical.get(name)
        values, places = np.unique(column.cells, return_inverse=True)
        counts = LevelCounts.of(list(map(as_level, values.tolist())), places, np.ones(len(places)), None)
        levels = (not earlier and counts.as_flag(name)) or counts.levels(MOST_UNASKED_LEVELS)
        if earlier and not (earlier.pooled or levels.pooled):
            levels = replace(earlier, values=tuple(sorted({*earlier.values, *levels.values}, key=_text_last)))
        if not earlier and role.kind == "code" and (why := counts.unusable(name, levels)):
            self.roles[name] = replace(role, left_out=CODE, reason=f"{role.reason} It has {_plight(why)}.")
            return
        self._levels[name] = levels = replace(levels, gaps=self._na_values.get(name, ()))
        self._cells[name] = np.array([levels.code(as_level(value)) for value in values.tolist()])[places]

    def _fold_one_hot_columns(self) -> None:
        flags = {
            name: flag for name in self._whole.input_columns if (flag := self._as_flag(name)) is not None
        }
        known = {name: item for name, item in self._earlier.categorical.items() if item.indicators}
        groups = attributes.one_hot_groups({n: flag for n, flag in flags.items() if n not in self._used})
        folds = {name: item for name, item in known.items() if flags.keys() >= {*item.indicators}}
        places = {name: place for place, name in enumerate(self._whole.input_columns)}
        for prefix, names in groups:
            # Without names, a later input's columns are found by position.
            if self._whole.named or places[names[-1]] - places[names[0]] < len(names):
                labels = [name.removeprefix(prefix) for name in names]
                complete = np.any([flags[name] for name in names], axis=0).all()
                title = prefix.rstrip("_=:. -")
                title = "/".join(names) if not title or title in self._cells or title in folds else title
                folds[title] = Levels((*labels,) if complete else (*labels, _NONE), indicators=tuple(names))
        for title, levels in folds.items():
            reason = f"It is one of the one-hot columns of {title}."
            why = None if self._latitude.takes_levels else ONE_HOT
            self.roles |= dict.fromkeys(levels.indicators, Role("category", reason, why))
            if self._latitude.takes_levels:
                for name in levels.indicators:
                    del self._cells[name]
                    self._levels.pop(name, None)
                self._levels[title] = levels
                self._cells[title] = folded(
                    np.array([flags[name] for name in levels.indicators]), len(levels)
                )

    def _as_flag(self, name: str) -> np.ndarray | None:
        """Return where an optional column says yes, if it says yes or no in every row."""
        cells = self._cells[name]
        if name not in self._latitude.optional or split_element(name) or np.isnan(cells).any():
            return None
        if name not in self._levels:
            return cells == 1 if ((cells == 0) | (cells == 1)).all() else None
        levels = self._levels[name]
        return (
            np.array(list(map(is_yes, levels.values)))[cells.astype(np.intp)] if _is_boolean(levels) else None
        )

    def _repeated_attributes(self, skipped: Collection[str]) -> dict[str, str]:
        """Return the reason for each open column that only repeats what others say."""
        if not (self._latitude.takes_levels and self._cells):
            return {}
        codes, numbers = {}, {}
        for name, cells in ((name, cells) for name, cells in self._cells.items() if name not in skipped):
            if levels := self._levels.get(name):
                codes[name] = np.where(cells < len(levels.values), cells, np.nan)
            elif not split_element(name) and self._column(name).has_few_values:
                numbers[name] = cells
        found = attributes.dependents(codes, numbers)
        if self._latitude.everything:
            names = sorted(self._cells, key=self._levels.__contains__)
            values, d = np.array([self._cells[name] for name in names]).T, len(names) - len(self._levels)
            found |= attributes.redundant(values, names, d, {*skipped, *found})
        reasons: dict[str, str] = {}
        for name, why in found.items():
            inputs = (name in self._levels and self._levels[name].indicators) or [name]
            if all(each in self._latitude.optional and each not in self._used for each in inputs):
                reasons |= dict.fromkeys(inputs, why)
        return reasons

    def _leave_out(self, found: Mapping[str, str], unusable: Mapping[str, str]) -> None:
        """Settle the columns that are left out, or refuse the table if that leaves none."""
        columns = self._whole.input_columns
        if len(columns) == 1 and not (self._latitude.everything or is_named_as_id(columns[0])):
            found = {}
        reasons = {name: found[name] for name in columns if name in found}
        # A calendar or a code is better than nothing, and rows that are all the same are one cluster.
        for spared in ((CALENDAR, CODE, ONE_HOT), (CONSTANT,)):
            if len(reasons) == len(columns):
                reasons = {name: why for name, why in reasons.items() if why not in spared}
        if len(reasons) == len(columns):
            causes = abridge(f"{name} ({why})" for name, why in {**unusable, **reasons}.items())
            raise DaskclusterError(
                f"There is no column to cluster, as all are left out: {causes}. To use some of them even so, "
                "name them in `columns`."
            )
        self.left_out = reasons
        roles = {name: self._explained(name, self.roles[name]) for name in columns}
        self.roles = {
            name: role for name, role in roles.items() if name in reasons or not split_element(name)
        }

    def _explained(self, name: str, role: Role) -> Role:
        """Return the role with all that is to be said about how its column is read."""
        why, remarks = self.left_out.get(name), [role.reason]
        if why and why != role.left_out:
            remarks.append(f"It is left out: {why}.")
        if role.left_out and not why:
            role, remarks = replace(role, kind="measurement"), [role.reason, "It is used for want of better."]
        if spelling := self._spellings.get(name):
            unit = "seconds" if spelling.unit == DURATION else f"numbers in {spelling.unit}"
            remarks.append(f"It is read as {unit if spelling.unit else 'numbers'}.")
        if (levels := self._levels.get(name)) and not why:
            remarks.append(f"It has {count(len(levels), 'level')}.")
        if codes := self._na_values.get(name):
            remarks.append(f"A value of {' or '.join(map(repr, codes))} is read as missing.")
        return Role(role.kind, " ".join(remarks), why)


def role_of_unused(why: str) -> Role:
    """Return the role of a column that is left out before any of its values is encoded."""
    return Role(_KINDS.get(why, "other"), f"It is left out: {why}.", why)


def _is_boolean(levels: Levels) -> bool:
    return not levels.pooled and levels.are_answers


def _as_level(code: float) -> Level:
    return int(code) if code % 1 == 0 else code


def _text_last(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def _plight(why: str) -> str:
    return "values that identify people" if why == PERSONAL else "too many values to be a category"
