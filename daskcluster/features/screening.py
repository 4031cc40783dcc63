"""Which columns should not be clustered unasked, to judge by their names and a sample of their values."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from daskcluster.io.columns import NO_VALUES, TIMES
from daskcluster.kernels.column_statistics import column_steps
from daskcluster.wording import abridge

CONSTANT, ID = "constant, or nearly", "an id"
_ID_NAME = re.compile(r"(^|[_ .])(?i:id|key|index)$|[a-z]I[dD]$")
# Unlike the index of a price or a body's mass, these name something even where they repeat.
_REFERENCE_NAME = re.compile(r"(^|[_ .])(?i:id)$|[a-z]I[dD]$")
# From 1990 to 2040, in seconds and in each finer unit of Unix time.
_EPOCHS = np.outer(1000.0 ** np.arange(4), [6.3e8, 2.2e9])
# Exact relations between several columns are looked for among this many at most.
_MOST_RELATED = 256
_FEW_VALUES = 64

#: Why a column of text that identifies people is left out, since a model would store its levels.
PERSONAL = "personal identifiers"

_IDENTIFIER = re.compile(
    r"""
    [^\s@]+@[^\s@]+\.[a-z]{2,}                                 # an e-mail address
    | (\d{1,3}\.){3}\d{1,3} | ([0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}  # the address of a device
    | [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} | [0-9a-f]{24,}   # a UUID or a digest
    | \b[a-z]{2}\d\d(\ ?[a-z0-9]{4}){3,7}(?<=\d)                  # a bank account
    # A telephone, card or insurance number has nine digits or more. A band such as 10000-19999 is none.
    | ^\+?(\(?\d\)?[ ./-]?){9,19}(?<!000)(?<!999)$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PERSON = r"(customer|client|user|member|patient|employee|person|student|passenger|driver|account|contact)"
_PERSONAL_NAME = re.compile(
    rf"(.*{_PERSON}|first|last|full|given|family|sur|)name|.*{_PERSON}(id|no|number)|(home|street)?address"
)
# Longer text is searched only this far, which bounds the time that the patterns take.
_LONGEST = 100


def looks_like_id(name: str, values: np.ndarray, n_input: int, named: bool) -> bool:
    """Whether whole numbers never repeat, and count the rows, rise steadily with them or are named id."""
    if len(values) < 10 or (values != values.round()).any() or len(np.unique(values)) < len(values):
        return False
    steps = np.diff(values)
    rising = named and steps.min() > 0 and steps.std() < 1.5 * steps.mean()
    # A sample shows their range more precisely than their deviation.
    counting = (
        abs(np.ptp(values) / n_input - 1) < 0.01 + 5 / len(values)
        and abs(values.std() * 12**0.5 / n_input - 1) < 0.08
    )
    return bool(rising or counting or is_named_as_id(name))


def is_flag(values: np.ndarray) -> bool:
    """Whether numbers only say yes or no, as 0 and 1 or 1 and 2 do."""
    distinct = set(np.unique(values[~np.isnan(values)]))
    return len(distinct) == 2 and distinct <= {-1, 0, 1, 2}


def is_named_as_id(name: str) -> bool:
    """Return whether a column's name ends in id, key or index."""
    return bool(_ID_NAME.search(name))


def screen(values: np.ndarray, columns: Sequence[str], d: int, n_input: int, named: bool) -> dict[str, str]:
    """Return the reason for each column that is empty, constant, an id or a time.

    The first `d` columns are numbers, and the others codes.
    """
    reasons = {}
    for j, name in enumerate(columns):
        seen = values[~np.isnan(values[:, j]), j]
        if not len(seen) or not np.ptp(seen):
            reasons[name] = CONSTANT if len(seen) else NO_VALUES
        elif j < d and _are_times(seen):
            reasons[name] = TIMES
        elif j < d and (_refers(name, seen) or looks_like_id(name, seen, n_input, named)):
            reasons[name] = ID
    return reasons


def redundant(values: np.ndarray, columns: Sequence[str], d: int, skipped: Collection[str]) -> dict[str, str]:
    """Return the reason for each column that is a copy or a sum of earlier ones that are not `skipped`."""
    originals: dict[bytes, str] = {}
    reasons = {}
    for j, name in enumerate(columns):
        if name not in skipped and (first := originals.setdefault(_pattern(values[:, j]), name)) != name:
            reasons[name] = f"a duplicate of {first}"
    rest = [j for j in range(d) if columns[j] not in reasons and columns[j] not in skipped]
    return reasons | _derived(values[:, rest], [columns[j] for j in rest])


def _refers(name: str, values: np.ndarray) -> bool:
    return bool(_REFERENCE_NAME.search(name) and (values == values.round()).all())


def _are_times(values: np.ndarray) -> bool:
    """Unix times, or days written as 20260131."""
    low, high = values.min(), values.max()
    if low > 1.9e7 and high < 2.1e7:
        days = pd.Series(values).map("{:.10g}".format)
        return bool(pd.to_datetime(days, format="%Y%m%d", errors="coerce").notna().all())
    # A measurement with a large offset spans less than an hour would.
    span = (high - low) / _EPOCHS[:, 0] * 6.3e8
    whole = (values == values.round()).all()
    return whole and bool(((_EPOCHS[:, 0] < low) & (high < _EPOCHS[:, 1]) & (span > 3600)).any())


def _pattern(values: np.ndarray) -> bytes:
    """What a column shares with its copies in other units, and one of few values with its recodings."""
    codes, distinct = pd.factorize(values)
    if len(distinct) <= min(_FEW_VALUES, len(values) / 10):
        return codes.tobytes()
    offsets = values - distinct[0]
    # The median keeps an outlier from rounding the rest away.
    scaled = offsets / np.median(np.abs(distinct[1:] - distinct[0])) * np.sign(distinct[1] - distinct[0])
    return (np.nan_to_num(scaled, nan=np.inf).round(6) + 0.0).tobytes()


def _derived(values: np.ndarray, columns: list[str]) -> dict[str, str]:
    """The columns that are a weighted sum of earlier ones, to within their own rounding."""
    values = values[~np.isnan(values).any(axis=1)]
    if not 1 < len(columns) <= min(_MOST_RELATED, len(values) / 2 - 5):
        return {}
    offsets = values - values.mean(axis=0)
    deviation = offsets.std(axis=0)
    residuals = np.abs(np.diagonal(np.linalg.qr(offsets, "r"))) / len(values) ** 0.5
    limits = np.minimum(column_steps(values, np.ones(len(values)), deviation) / 2, deviation / 50)
    derived, reasons = residuals < limits, {}
    for j in np.flatnonzero(derived):
        earlier = np.flatnonzero(~derived[:j])
        terms = np.abs(np.linalg.lstsq(offsets[:, earlier], offsets[:, j])[0]) * deviation[earlier]
        sources = [columns[i] for i in earlier[terms > deviation[j] / 100]]
        reasons[columns[j]] = f"{'follows from' if sources[1:] else 'a duplicate of'} {abridge(sources)}"
    return reasons


def identifies_people(name: str, levels: Sequence[str]) -> bool:
    """Return whether a column's levels are written as identifiers are, or its name says that they are.

    A quarter of the levels is enough, however rare their rows: a model would store each of them.
    """
    if len(levels) > 2 and _PERSONAL_NAME.fullmatch(re.sub(r"[\W_]", "", name).lower()):
        return True
    return 4 * sum(bool(_IDENTIFIER.search(level[:_LONGEST])) for level in levels) > len(levels)
