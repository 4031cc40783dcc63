"""The date of a run, and the paths that hold it."""

from __future__ import annotations

import datetime
import re
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from daskcluster.errors import DaskclusterError
from daskcluster.jobs.job import Job

JobT = TypeVar("JobT", bound=Job)

_DATED_KEYS = ("data", "output", "model", "previous", "checkpoint", "filters")
# Not str.format, for which a path's other braces would be fields too.
_PLACEHOLDER = re.compile(r"\{date(?P<days>[+-]\d+)?(?::(?P<format>[^{}]*%[^{}]*))?\}")


def day_at(moment: datetime.datetime, timezone: str) -> datetime.date:
    """What the calendar shows in `timezone` at that moment."""
    try:
        # UTC must work on a system that has no time zone database.
        zone = datetime.UTC if timezone == "UTC" else ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DaskclusterError(
            f"{timezone!r} is not a time zone. Give an IANA name, such as UTC or Europe/Paris."
        ) from None
    return moment.astimezone(zone).date()


def with_date(config: JobT, day: datetime.date) -> JobT:
    """The config with `day` in place of {date}, {date-1} or {date:%Y/%m/%d} in its paths and filters."""
    return config.model_copy(update={key: _filled(value, day) for key, value in config if key in _DATED_KEYS})


def _filled(value: Any, day: datetime.date) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_filled(item, day) for item in value)
    return _PLACEHOLDER.sub(lambda found: _spelt(found, day), value) if isinstance(value, str) else value


def _spelt(placeholder: re.Match[str], day: datetime.date) -> str:
    try:
        day += datetime.timedelta(days=int(placeholder["days"] or 0))
    except OverflowError:
        raise DaskclusterError(
            f"{placeholder[0]} is outside the calendar. The offset counts days: yesterday is {{date-1}}."
        ) from None
    return day.strftime(placeholder["format"]) if placeholder["format"] else day.isoformat()
