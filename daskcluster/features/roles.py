"""The role of a column of numbers, from its values and, where those leave a tie, from its name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from daskcluster.io.columns import NO_VALUES, TIMES, is_named_as_id
from daskcluster.wording import abridge

#: The reasons for leaving a column out.
CONSTANT, ID, CALENDAR, CODE = "constant, or nearly", "an id", "a calendar column", "a code"

# Unlike the index of a price or a body's mass, these name something even where they repeat.
_REFERENCE_NAME = re.compile(r"(^|[_ .])(?i:id)$|[a-z]I[dD]$")
#: A name with one of these words counts or relates other things, as lines_of_code and n_orders do.
_COUNTING_WORDS = frozenset(["n", "count", "total", "sum", "mean", "avg", "of", "per", "to", "in"])
#: A name with one of these words says how much or how many.
_QUANTITY_WORDS = _COUNTING_WORDS.union([
    "price", "amount", "cost", "fee", "revenue", "sales", "income", "profit", "assets", "budget", "balance",
    "value", "size", "bytes", "memory", "length", "weight", "area", "volume", "distance", "population", "age",
    "duration", "elapsed", "score", "rate",
])  # fmt: skip
_TIME_WORDS = frozenset([
    "time", "timestamp", "ts", "date", "datetime", "dt", "at", "on", "epoch", "unix", "utc", "created",
    "updated", "modified", "seen", "start", "end", "first", "last", "since", "expires", "login", "signup",
])  # fmt: skip
#: A name that ends in one of these words says which one.
_CODE_WORDS = frozenset([
    "code", "zip", "zipcode", "postal", "postcode", "plz", "fips", "phone", "port", "sku", "ean", "isbn",
    "type", "category", "status",
])  # fmt: skip
#: So does the name of a thing, in the singular and alone, or before a word for its number.
_THINGS = frozenset([
    "account", "branch", "campaign", "channel", "country", "county", "department", "district", "flight",
    "machine", "office", "order", "outlet", "plan", "product", "region", "room", "route", "shop", "site",
    "station", "store", "supplier", "vendor", "ward", "warehouse", "zone",
])  # fmt: skip
_NUMBER_WORDS = frozenset(["number", "no", "nr", "num"])
#: The least and the greatest value of a part of a date, by its name.
_DATE_PARTS = {
    "year": (1000, 2200),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (0, 53),
    "day": (1, 31),
    "minute": (0, 59),
}
#: Whole numbers that stay within these years are taken for years, or for Unix times in those years.
_FIRST_YEAR, _RECENT_YEAR, _LAST_YEAR = 1990, 2010, 2040
_SECONDS_A_YEAR = 365.25 * 86_400
#: A column has few values if it has at most so many, and they average at least so many rows each.
_FEW_VALUES, _ROWS_A_VALUE = 32, 10
_SMALL_COUNT, _MOST_LISTED = 100, 60


@dataclass(frozen=True)
class Role:
    """What a column is to its owner, and why it is taken for that."""

    kind: str  #: measurement, count, code, category, flag, id, time, free text or constant
    reason: str
    left_out: str | None = None  #: the short reason for which it is not clustered unasked, if it is not


@dataclass(frozen=True)
class NumericColumn:
    """A sample of one column, in the input's order."""

    name: str
    cells: np.ndarray  #: with NaN in the gaps
    n_input: int  #: the number of rows that it was drawn from
    named: bool  #: whether the name came with the input
    has_unit: bool = False  #: whether it is written or typed as money, a percentage or a duration

    @cached_property
    def values(self) -> np.ndarray:
        return self.cells[~np.isnan(self.cells)]

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.unique(self.values)

    @cached_property
    def is_whole(self) -> bool:
        return bool((self.values == self.values.round()).all())

    @cached_property
    def words(self) -> list[str]:
        """The words of the name in lower case, whether it is written as snake_case or as camelCase."""
        return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", self.name)] or [""]

    @property
    def named_as_quantity(self) -> bool:
        return not _QUANTITY_WORDS.isdisjoint(self.words)

    @property
    def has_few_values(self) -> bool:
        return len(self.distinct) <= min(_FEW_VALUES, len(self.values) / _ROWS_A_VALUE)

    def lies_within(self, low: float, high: float) -> bool:
        """Return whether all values are whole numbers from `low` to `high`."""
        return self.is_whole and bool(low <= self.distinct[0] and self.distinct[-1] <= high)


def role_of(column: NumericColumn) -> Role:
    """Return the role of the first rule that holds."""
    return next(role for holds, role in _RULES if holds(column))


def listed_roles(roles: Mapping[str, Role]) -> list[tuple[str, Role]]:
    """Return each column with its role, or for a wide table each role with its columns."""
    return list(roles.items()) if len(roles) <= _MOST_LISTED else grouped_roles(roles)


def grouped_roles(roles: Mapping[str, Role]) -> list[tuple[str, Role]]:
    """Return the columns that share a role and its reason, each group with that role."""
    groups = defaultdict(list)
    for name, role in roles.items():
        groups[role].append(name)
    join = ", ".join if len(roles) <= _MOST_LISTED else abridge
    return [(join(names), role) for role, names in groups.items()]


def is_row_id(column: NumericColumn) -> bool:
    """Return whether whole numbers never repeat, and count the rows, rise with them or are named id."""
    values, n_input = column.values, column.n_input
    if len(values) < 10 or not column.is_whole or len(column.distinct) < len(values):
        return False
    steps = np.diff(values)
    rising = column.named and steps.min() > 0 and steps.std() < 1.5 * steps.mean()
    # A sample shows their range more precisely than their deviation.
    counting = (
        abs(np.ptp(values) / n_input - 1) < 0.01 + 5 / len(values)
        and abs(values.std() * 12**0.5 / n_input - 1) < 0.08
    )
    return bool(rising or counting or is_named_as_id(column.name))


def is_flag(column: NumericColumn) -> bool:
    """Return whether numbers only say yes or no, as 0 and 1 do, or 1 and 2, or 1 and a gap."""
    values = set(column.distinct) if column.is_whole else set()
    marks_some = values == {1} and len(column.values) < len(column.cells)
    return marks_some or (len(values) == 2 and values <= {-1, 0, 1, 2})


def _is_day(column: NumericColumn) -> bool:
    if not column.lies_within(1.9e7, 2.1e7):
        return False
    days = pd.Series(column.distinct).map("{:.0f}".format)
    return bool(pd.to_datetime(days, format="%Y%m%d", errors="coerce").notna().all())


def _is_unix_time(column: NumericColumn) -> bool:
    """Any count of about a billion could be one, so the name, a recent date or the rows' order must agree."""
    for per_second in 1000.0 ** np.arange(4):
        first, recent, last = (np.array([_FIRST_YEAR, _RECENT_YEAR, _LAST_YEAR]) - 1970) * _SECONDS_A_YEAR
        # A measurement with a large offset spans less than an hour would.
        if (
            column.lies_within(first * per_second, last * per_second)
            and np.ptp(column.values) > 3600 * per_second
        ):
            # Few quantities reach a trillion, or stay within the 10% of a billion that five years make.
            rare = per_second > 1 or np.ptp(column.values) < 5 * _SECONDS_A_YEAR
            likely = (rare and column.distinct[0] > recent * per_second) or (
                np.diff(column.values) >= 0
            ).all()
            return not column.named_as_quantity and bool(likely or _TIME_WORDS & {*column.words})
    return False


def _is_clock_time(column: NumericColumn) -> bool:
    """Return whether many values, over several hundreds, never end in 60 to 99, and not for being round."""
    if not column.lies_within(0, 2400):
        return False
    hours, minutes = np.divmod(column.distinct, 100)
    varied = len(minutes) > _FEW_VALUES and len(set(hours)) > 3 and len(set(minutes)) > 2
    return bool(varied and 30 <= minutes.max() < 60)


def _is_period(column: NumericColumn) -> bool:
    """Return whether the values are recent years, or such years followed by a quarter, a month or a week."""
    for scale, most in ((1, 0), (10, 4), (100, 53 if "week" in column.words else 12)):
        if column.lies_within(_FIRST_YEAR * scale, _LAST_YEAR * scale + most):
            parts = column.distinct % scale
            return not column.named_as_quantity and bool(((min(most, 1) <= parts) & (parts <= most)).all())
    return False


def _is_date_part(column: NumericColumn) -> bool:
    """A longer name, such as order_month, counts only if the values fill the part's whole range."""
    if (bounds := _DATE_PARTS.get(column.words[-1])) is None or not column.lies_within(*bounds):
        return False
    fills = tuple(column.distinct[[0, -1]]) == bounds and not column.named_as_quantity
    return fills or len(column.words) == 1


def _is_reference(column: NumericColumn) -> bool:
    return bool(_REFERENCE_NAME.search(column.name)) and column.is_whole


def _is_named_as_code(column: NumericColumn) -> bool:
    *first, last = column.words
    # A count that is named as a number, such as visit_number, has small values too.
    numbered = last in _NUMBER_WORDS and first and (first[-1] in _THINGS or column.distinct[0] > _SMALL_COUNT)
    names_one = numbered or last in _CODE_WORDS or (last in _THINGS and not first)
    return bool(names_one and _COUNTING_WORDS.isdisjoint(first) and column.lies_within(0, np.inf))


def _looks_like_codes(column: NumericColumn) -> bool:
    """Return whether a few whole numbers of one width lie far apart. Quantities like those are round."""
    if not (column.is_whole and column.has_few_values and column.distinct[0] >= 100):
        return False
    values = column.distinct
    one_width = len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
    scattered = np.ptp(values) > 10 * len(values) and not column.named_as_quantity
    return bool(one_width and scattered and (values % 5).any() and (values % 10 != 9).any())


_LATER = "Later rows would all lie outside it, so it is clustered only if it is named."
#: The rules in the order in which they are tried. The last holds for any column.
_RULES: tuple[tuple[Callable[[NumericColumn], bool], Role], ...] = (
    (lambda column: not len(column.values), Role("constant", "It has no values.", NO_VALUES)),
    (
        lambda column: not np.ptp(column.values) and not is_flag(column),
        Role("constant", "It does not vary.", CONSTANT),
    ),
    (lambda column: column.has_unit, Role("measurement", "It has a unit.")),
    (lambda column: not column.is_whole, Role("measurement", "It holds fractions.")),
    (_is_day, Role("time", "It holds days, written as 20260131.", TIMES)),
    (_is_unix_time, Role("time", "It holds Unix times.", TIMES)),
    (_is_clock_time, Role("time", "It holds times of day, written as 1530.", TIMES)),
    (is_row_id, Role("id", "It gives each row a number of its own.", ID)),
    (_is_reference, Role("code", "It holds whole numbers, and is named as an id.", ID)),
    (_is_period, Role("time", f"It holds recent years, or periods of them. {_LATER}", CALENDAR)),
    (
        _is_date_part,
        Role("time", "It is a part of a date, which is clustered only if it is named.", CALENDAR),
    ),
    (is_flag, Role("flag", "It only says yes or no.")),
    (
        _is_named_as_code,
        Role("code", "It holds whole numbers, and its name says which and not how much.", CODE),
    ),
    (
        _looks_like_codes,
        Role("code", "It holds a few whole numbers of one width, which lie far apart.", CODE),
    ),
    (lambda column: column.lies_within(0, _SMALL_COUNT), Role("count", "It holds small whole numbers.")),
    (lambda column: True, Role("measurement", "It holds whole numbers.")),
)

# Codes for a missing value are written with nines, eights or sevens, or are the limits of an integer type.
_CODE_DIGITS = re.compile(r"-?(9+[0-9]?|88+|77+)(\.[0-9]{1,2})?|-[78]|-?3276[78]|255|65535|-?214748364[78]")
_LEAST_REPEATS, _MOST_CODES = 3, 3
# A value that is not written as a code must lie this many times farther out than the other values reach.
_FAR_OUT = 20


def missing_codes(cells: np.ndarray, expected: set[float]) -> list[float]:
    """Return the repeated values at either end of a column that lie far from all others, as -999 does.

    A code that is `expected`, since another column has it, need not repeat. Zero is never a code.
    """
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    codes: list[float] = []
    for side in (1, -1):
        # Turned so that the end that is looked at comes first.
        inner = ~np.isin(values, codes)
        turned, repeats = side * values[inner][::side], counts[inner][::side]
        for n in range(min(_MOST_CODES, len(turned) - 2), 0, -1):
            ends = side * turned[:n]
            repeated = (repeats[:n] >= _LEAST_REPEATS) | np.isin(ends, list(expected))
            if repeated.all() and ends.all() and _lie_apart(turned, repeats, n, ends):
                codes += ends.tolist()
                break
    return sorted(float(f"{code:.7g}") if code % 1 else code for code in codes)


def _lie_apart(values: np.ndarray, counts: np.ndarray, n: int, ends: np.ndarray) -> bool:
    """Return whether the first `n` of the ascending `values`, which the column has as `ends`, are codes."""
    rest, gap = values[n:], values[n] - values[n - 1]
    # Among a few scattered values, such as three prices, any one is far from the others.
    if len(rest) <= _ROWS_A_VALUE and (np.diff(rest) != 1).any():
        return False
    middle = np.quantile(rest, 0.5, weights=counts[n:], method="inverted_cdf")
    reach = max(2 * (middle - rest[0]), np.diff(rest[:2])[0])
    written_as_code = all(_CODE_DIGITS.fullmatch(f"{end:.10g}") for end in ends.round(2))
    if ends.max() < 0 <= rest[0] and values[0] < 0:
        # Below a column that is never negative, a code need not be far. A lone -1 must outnumber the zeros.
        lone = (
            ends.tolist() == [-1]
            and np.ptp(rest) > _ROWS_A_VALUE
            and counts[0] > 2 * counts[1] + _LEAST_REPEATS
        )
        if lone or (written_as_code and gap >= 9):
            return True
    if written_as_code:
        return bool(gap >= max(reach, np.ptp(rest) / 2))
    # A value of the others' size is one of them, as 11201 is among the postcodes 10001 to 10004.
    return bool(gap > max(_FAR_OUT * np.ptp(rest), np.abs(rest).max()))
