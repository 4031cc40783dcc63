"""What each constructor argument may be. An argument means the same in every estimator that has it."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.features.schema import Schema
from daskcluster.features.transforms import Transform
from daskcluster.io.columns import abridge
from daskcluster.limits import MAX_K
from daskcluster.store.model_json import plain


@dataclass(frozen=True)
class Rule:
    """A test of a value, and its wording in an error."""

    wording: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording} or {other.wording}", lambda value: self.accepts(value) or other.accepts(value)
        )


def whole(least: int) -> Rule:
    """An integer of at least `least`."""
    return Rule(
        f"a whole number of at least {least}",
        lambda value: (
            isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least
        ),
    )


def one_of(names: Collection[str]) -> Rule:
    """One of some words."""
    wording = ", ".join(map(repr, names))
    return Rule(
        f"one of {wording}" if len(names) > 1 else wording,
        lambda value: isinstance(value, str) and value in names,
    )


COUNT = Rule(
    f"a whole number of at least 1 and at most {MAX_K:,}",
    lambda value: whole(1).accepts(value) and value <= MAX_K,
)
NONE = Rule("None", lambda value: value is None)
AUTO = one_of(["auto"])
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
AMOUNT = Rule(
    "a number of at least 0", lambda value: isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
)
ARRAY = Rule("an array", lambda value: not isinstance(value, str) and hasattr(value, "__len__"))
GENERATOR = Rule(
    "a NumPy generator", lambda value: isinstance(value, np.random.RandomState | np.random.Generator)
)

SHARED_RULES = {
    "random_state": whole(0) | NONE | GENERATOR,
    "standardize": FLAG,
    "missing": one_of(["drop", "raise", "keep"]) | NONE,
    "categorical": NONE
    | Rule(
        '"auto", or names, patterns or positions of columns',
        lambda value: all(
            isinstance(key, str | numbers.Integral) for key in (value if ARRAY.accepts(value) else [value])
        ),
    ),
    "transforms": NONE
    | AUTO
    | Rule(
        'a dict from columns to "log", "asinh" or ("asinh", a cofactor above 0)',
        lambda value: isinstance(value, dict) and all(map(Transform.parse, value.values())),
    ),
}


def check(parameters: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    """Refuse the first parameter that breaks its rule."""
    for name, value in parameters.items():
        if not rules[name].accepts(value):
            raise DaskclusterError(f"{name} must be {rules[name].wording}, not {value!r}.")


def shaped(
    name: str, value: Any, shape: tuple[int, ...], schema: Schema | None = None, square: bool = False
) -> np.ndarray:
    """An array argument as finite float64 values of the shape that the data calls for.

    A table's columns, and its rows too if it is `square`, are matched to the schema's by name.
    """
    value = value if schema is None else _aligned(name, plain(value), schema, square)
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise DaskclusterError(f"{name} must be an array of numbers of shape {shape}: {error}") from error
    if array.shape != shape:
        raise DaskclusterError(
            f"{name} must have shape {shape} to suit K and the columns, not {array.shape}."
        )
    if not np.isfinite(array).all():
        raise DaskclusterError(f"{name} holds NaN or infinity. Give finite numbers.")
    return array


def _aligned(name: str, value: Any, schema: Schema, square: bool) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_aligned(name, item, schema, square) for item in value]
    if not isinstance(value, dict):
        return value
    labels = list(map(str, value))
    # pandas and Polars number the columns of a frame that was given no names.
    numbered = set(labels) == set(map(str, range(len(labels))))
    wanted = schema.numeric if schema.named else labels
    if labels == [f"column_{j}" for j in range(len(labels))] or (numbered and not set(wanted) <= set(labels)):
        wanted = labels
    elif numbered and not schema.named:
        wanted = sorted(labels, key=int)
    if absent := [column for column in wanted if column not in labels]:
        raise DaskclusterError(
            f"{name} has the columns {abridge(labels)}, and lacks the data's {abridge(absent)}. Rename them, "
            "or give a plain array in the data's order."
        )
    places, columns = [labels.index(column) for column in wanted], list(value.values())
    chosen = [
        [columns[j][i] for i in places] if square and len(columns[j]) == len(labels) else columns[j]
        for j in places
    ]
    return np.transpose(chosen)


def seed_from(random_state: Any) -> int:
    """A seed is used as it is; None and generators supply a fresh one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))
