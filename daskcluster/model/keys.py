"""The key of a group: how a value is spelt as text, and which group another spelling means."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, cast

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.levels import guessed_number
from daskcluster.wording import shorten

#: The text of a group's value in each of the columns that it is grouped by.
Key = tuple[str, ...]

_WHOLE = re.compile(r"(?:-?0|(-?[1-9][0-9]*))\.0+")
# Three digits after a comma may be thousands.
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,(?![0-9]{3}$)[0-9]+")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(?:\.(\d{1,9}))?(Z|[-+]\d\d(?::?\d\d)?)?")


def spell(value: Any) -> str | None:
    """Return the text of one value of a key, or None for a gap. Text stays exactly as it is.

    The numbers 7 and 7.0 are "7". A time is written as in ISO 8601, in UTC if it has a zone, and as its date
    alone at midnight.
    """
    match value:
        case str():
            return str.__str__(value)
        case None:
            return None
        case bool() | np.bool_():
            return str(bool(value))
        case np.datetime64() | np.timedelta64() if np.isnat(value):
            return None
        case np.datetime64():
            seconds = value.astype("M8[s]")
            return _time(seconds.item(), int((value - seconds) / np.timedelta64(1, "ns")))
        case np.timedelta64():
            return str(value.astype("m8[us]").item())
        case int() | np.integer():
            return str(int(value))
        case float() | np.floating() | Decimal() if math.isnan(value):
            return None
        case float() | np.floating() | Decimal() if math.isfinite(value) and value == int(value):
            return str(int(value))
        case float() | np.floating():
            # The float32 value 0.1 must not become 0.10000000149.
            return repr(float(str(value)))
        case Decimal():
            return format(value, "f")
        case bytes():
            return value.decode(errors="backslashreplace")
        case _ if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
            return None
        case datetime.datetime():
            return _time(value, 1000 * value.microsecond + getattr(value, "nanosecond", 0))
        case datetime.timedelta():
            return str(datetime.timedelta(value.days, value.seconds, value.microseconds))
        case Iterable():
            raise DaskclusterError(
                f"{value!r:.60} cannot be a group's key. Group by columns of text, numbers or dates."
            )
    return str(value)


def _time(moment: Any, nanoseconds: int) -> str:
    if not isinstance(moment, datetime.datetime):
        # NumPy gives a number for a year that Python's dates lack.
        return str(np.datetime64(moment, "s")).removesuffix("T00:00:00").replace("T", " ")
    zone = "" if moment.utcoffset() is None else "+00:00"
    moment = moment.astimezone(datetime.UTC) if zone else moment
    fraction = f".{nanoseconds:09d}".rstrip("0").rstrip(".")
    return f"{moment.isoformat(' ', 'seconds')[:19]}{fraction}{zone}".removesuffix(" 00:00:00")


def _value_of(text: str) -> str:
    """Return the spelling of the value that a program wrote as this text, such as "7" for "7.0"."""
    text = unicodedata.normalize("NFC", text.strip())
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if whole := _WHOLE.fullmatch(text):
        return whole[1] or "0"
    with suppress(ValueError, OverflowError):
        if time := _TIME.fullmatch(text):
            moment = datetime.datetime.fromisoformat(time[1] + (time[3] or ""))
            return _time(moment, int((time[2] or "").ljust(9, "0")))
        if "e+" in text and repr(float(text)) == text:
            return str(int(float(text)))
    return text.capitalize() if text.lower() in ("true", "false") else text


def key_order(key: Key) -> tuple[Any, ...]:
    """Return what sorts keys: numbers first and by their size, and then other texts."""
    values = map(guessed_number, key)
    return tuple((isinstance(value, str), value, text) for value, text in zip(values, key, strict=True))


def key_text(key: Key, width: int = 40) -> str:
    """Write a key in a short and printable form, for messages and pictures."""
    return ", ".join(shorten(text, width) if text.strip() else f'"{shorten(text, width)}"' for text in key)


def shown_key(key: Key) -> str | Key:
    """Return a key as users see it, which is plain text if the groups are by one column."""
    return key[0] if len(key) == 1 else key


class KeyIndex:
    """Finds keys among those of a fit.

    A key that is not there as it stands matches the only one, if any, that prints the same value. So 7 finds
    the "7.0" that pandas wrote to a CSV file, and "true" finds True. "007" and "1.10" find only themselves.
    """

    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys = keys
        self._places = {key: place for place, key in enumerate(keys)}

    def place(self, key: Key) -> int:
        """Return the position of a key's group, or −1 if there is none."""
        place = self._places.get(key)
        return self._by_value.get(tuple(map(_value_of, key)), -1) if place is None else place

    def twins(self) -> list[Key]:
        """Return the keys that print the same value as another, such as "7" and "7.0"."""
        unambiguous = set(self._by_value.values())
        return [key for place, key in enumerate(self.keys) if place not in unambiguous]

    @cached_property
    def _by_value(self) -> dict[Key, int]:
        values = [tuple(map(_value_of, key)) for key in self.keys]
        counts = Counter(values)
        return {value: place for place, value in enumerate(values) if counts[value] == 1}


def key_of(given: Any, by: Sequence[str]) -> Key | None:
    """Return the key that a user means by a value, or by a tuple of them, or None if that can be no key."""
    values = given if isinstance(given, tuple | list) else (given,)
    try:
        key = tuple(map(spell, values))
    except DaskclusterError:
        return None
    return None if len(key) != len(by) or None in key else cast(Key, key)
