"""The levels of a categorical column, and which level a cell is however its format spells it."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

#: The name of the level that pools the rare ones.
OTHER = "(other)"

#: The texts by which programs write a missing value. In a categorical column, a level of that name wins.
NULL_WORDS = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NULL", "null", "Null", "\\N", "None"),
    *("NaN", "nan", "NAN", "-nan", "-NaN"),
)

_TRUTHS = {"true": True, "false": False}
_ANSWERS = _TRUTHS | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,39})(\.0)?")
_NUMBER = re.compile(r"[-+]?[0-9]{1,40}(\.[0-9]*)?(e[-+][0-9]+)?")

Level = str | int | float | bool


def as_level(value: Any) -> Level | None:
    """Return a cell in JSON's types. Codes that a gap has turned into floats give the same levels."""
    match value:
        case str():
            return value.strip()
        case None | int():
            return value
        case float() | Decimal() if math.isfinite(value):
            return int(value) if value == int(value) else float(value)
        case float() if math.isnan(value):
            return None
        case bytes():
            return value.decode(errors="backslashreplace").strip()
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case {"left": left, "right": right}:
            return f"({left}, {right}]"
    return str(value)


def level_key(level: Level) -> Level:
    """Return what a level is in every format. Text is a number or a boolean only as programs print one."""
    if not isinstance(level, str):
        return level
    if whole := _WHOLE.fullmatch(level):
        return int(whole[1])
    if _NUMBER.fullmatch(level) and repr(float(level)) == level:
        return float(level)
    return _TRUTHS.get(level.lower(), unicodedata.normalize("NFC", level))


def _loose_key(level: Level, answers: bool) -> Level:
    """Return a level without its case and spacing. In a column of `answers`, yes and no are booleans."""
    if not isinstance(key := level_key(level), str):
        return int(key) if isinstance(key, bool) else key
    text = " ".join(unicodedata.normalize("NFKC", key).casefold().split())
    return int(_ANSWERS[text]) if answers and text in _ANSWERS else text


def is_yes(level: Level | None) -> bool:
    """Return whether a cell is 1, true or yes, in any spelling."""
    return level is not None and _loose_key(level, answers=True) == 1


def guessed_number(text: str) -> Level:
    """Return what a reader that guesses types would make of the text, such as 7 of 007."""
    return text if not _NUMBER.fullmatch(text) else int(text) if text.isdigit() else float(text)


@dataclass(frozen=True)
class Levels:
    """The values of a categorical column. A cell's code is the position of its value among them."""

    values: tuple[Level, ...]
    pooled: bool = False  #: whether one more level, after these, takes every other value
    gaps: tuple[Level, ...] = ()  #: the values that mean a missing one, beside `NULL_WORDS`
    blank: Level | None = None  #: the level that a blank cell has, in a column that only marks some rows
    #: The one-hot columns that hold the levels in the input, if any. A further value is for rows with none.
    indicators: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values) + self.pooled

    @property
    def labels(self) -> list[Level]:
        """The name of each code."""
        return [*self.values, *[OTHER] * self.pooled]

    @staticmethod
    def restore(stored: Mapping[str, Any]) -> "Levels":
        lists = {name: tuple(stored.get(name, ())) for name in ("values", "gaps", "indicators")}
        return Levels(**lists, pooled=stored["pooled"], blank=stored.get("blank"))

    def stored(self) -> dict[str, Any]:
        optional = {
            "gaps": list(self.gaps) or None,
            "blank": self.blank,
            "indicators": list(self.indicators) or None,
        }
        stated = {name: value for name, value in optional.items() if value is not None}
        return {"values": list(self.values), "pooled": self.pooled, **stated}

    def cleaned(self, value: Level | None) -> Level | None:
        """Return a cell's value, or None if it means a missing one."""
        if value is None or (value in NULL_WORDS and value not in self.known):
            return self.blank
        return None if self.gaps and level_key(value) in map(level_key, self.gaps) else value

    def code(self, value: Level | None) -> float:
        """Return the code of the level that a value is, or else of the only one that it may be a spelling of.

        So LOW matches Low, and yes matches True. Where only one side has text, 007 also matches 7, as the
        other's reader may have made it so. A missing value has the code NaN, and so has an unknown one
        unless rare levels are pooled.
        """
        if (value := self.cleaned(value)) is None:
            return math.nan
        if (code := self.known.get(level_key(value))) is None:
            code = (
                self._typed.get(guessed_number(value)) if isinstance(value, str) else self._spelt.get(value)
            )
        if code is None:
            code = self._loose.get(_loose_key(value, self.are_answers))
        return code if code is not None else len(self.values) if self.pooled else math.nan

    @cached_property
    def known(self) -> dict[Level, int]:
        """The code of each value, by its `level_key`."""
        return {level_key(value): code for code, value in enumerate(self.values)}

    @property
    def keys(self) -> list[Level]:
        """Return each code's label in a form that its other spellings share."""
        loose = {code: key for key, code in self._loose.items()}
        return [loose.get(code, label) for code, label in enumerate(self.labels)]

    @cached_property
    def are_answers(self) -> bool:
        """Whether every level is a spelling of yes or of no."""
        return all(_loose_key(value, answers=True) in (0, 1) for value in self.values)

    @cached_property
    def _loose(self) -> dict[Level, int]:
        return _unambiguous([_loose_key(value, self.are_answers) for value in self.values])

    @cached_property
    def _typed(self) -> dict[Level, int]:
        return {value: code for code, value in enumerate(self.values) if not isinstance(value, str)}

    @cached_property
    def _spelt(self) -> dict[Level, int]:
        """The code of the text that spells each number, where only one does."""
        return _unambiguous(
            [guessed_number(value) if isinstance(value, str) else value for value in self.values]
        )


def _unambiguous(keys: list[Level]) -> dict[Level, int]:
    """Return the place of each key that occurs once."""
    counts = Counter(keys)
    return {key: code for code, key in enumerate(keys) if counts[key] == 1}
