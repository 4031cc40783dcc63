"""How an option is declared: a dataclass field that carries its default, its constraint and its help."""

import math
import numbers
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.limits import MAX_K


@dataclass(frozen=True)
class Rule:
    """A test of a value, and its wording in an error."""

    wording: str
    accepts: Callable[[Any], bool]
    words: tuple[str, ...] | None = None  #: all that it accepts beside None, if those are a few words

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording} or {other.wording}",
            lambda value: self.accepts(value) or other.accepts(value),
            None if self.words is None or other.words is None else self.words + other.words,
        )


def whole(least: int) -> Rule:
    """Accept an integer of at least `least`."""
    return Rule(
        f"a whole number of at least {least}",
        lambda value: (
            isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least
        ),
    )


def one_of(names: Collection[str]) -> Rule:
    """Accept any of the words in `names`."""
    wording = ", ".join(map(repr, names))
    return Rule(
        f"one of {wording}" if len(names) > 1 else wording,
        lambda value: isinstance(value, str) and value in names,
        tuple(names),
    )


COUNT = Rule(
    f"a whole number of at least 1 and at most {MAX_K:,}",
    lambda value: whole(1).accepts(value) and value <= MAX_K,
)
NONE = Rule("None", lambda value: value is None, ())
AUTO = one_of(["auto"])
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
AMOUNT = Rule(
    "a number of at least 0", lambda value: isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
)
ARRAY = Rule("an array", lambda value: not isinstance(value, str) and hasattr(value, "__len__"))
GENERATOR = Rule(
    "a NumPy generator", lambda value: isinstance(value, np.random.RandomState | np.random.Generator)
)


def check(values: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    """Refuse the first value that breaks its rule."""
    for name, value in values.items():
        if not rules[name].accepts(value):
            raise DaskclusterError(f"{name} must be {rules[name].wording}, not {value!r}.")


def option(default: Any, rule: Rule, help: str) -> Any:
    """Declare an option as a dataclass field, whose annotation gives its type."""
    return field(default=default, metadata={"rule": rule, "help": help})


@dataclass(frozen=True)
class Option:
    """What a class declares about one of its options."""

    type: Any
    default: Any
    rule: Rule
    help: str


def options_of(cls: Any) -> dict[str, Option]:
    """Return a dataclass's options by name, in the order of its constructor's arguments."""
    declared = sorted((item for item in fields(cls) if item.metadata), key=lambda item: bool(item.kw_only))
    return {item.name: Option(item.type, item.default, **item.metadata) for item in declared}


def rules_of(cls: Any) -> dict[str, Rule]:
    return {name: item.rule for name, item in options_of(cls).items()}


def defaults_of(cls: Any) -> dict[str, Any]:
    return {name: item.default for name, item in options_of(cls).items()}


def documented_arguments(cls: Any) -> str:
    """Return the "Args:" section of a Google-style docstring, with no margin and no final line break."""
    entries = [
        textwrap.fill(f"{name}: {item.help}", 106, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, item in options_of(cls).items()
    ]
    return "\n".join(["Args:", *entries])
