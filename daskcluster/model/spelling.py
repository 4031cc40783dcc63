"""Numbers as people write them: amounts of money, percentages, thousands marks and durations."""

import re
from dataclasses import dataclass

#: The unit of text such as "2 days 03:00:00", which is read in seconds.
DURATION = "duration"
SPACES = " \u00a0\u202f\u2009"
#: The patterns here mean the same to Python and to Arrow, which applies them to whole columns.
UNITS = r"%|(?:US|R|A|C|HK|NZ)?\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr|zł"
DURATION_PATTERN = (
    r"^(?:(?P<days>-?[0-9]+) days?,? ?)?"
    r"(?:\+?(?P<hours>[0-9]+):(?P<minutes>[0-9]{2}):(?P<seconds>[0-9]{2}(?:\.[0-9]+)?))?$"
)
SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
NEGATIVE_PATTERN = r"^[-−(]|-$"


def around_number(unit: str) -> str:
    """Return the pattern of a unit before or after a number. Its two groups hold any sign or bracket."""
    return rf"^([-+−(]?)[{SPACES}]?(?:{unit})[{SPACES}]*|[{SPACES}]?(?:{unit})(\)?)$"


@dataclass(frozen=True)
class Spelling:
    """How one column's text spells numbers. Brackets or a last minus make one negative, and 21% is 21."""

    decimal: str | None = "."  #: None where the column has not shown it, so that no such mark is allowed
    unit: str = ""

    @property
    def _escaped_unit(self) -> str:
        return self.unit.replace("$", r"\$")

    @property
    def unit_pattern(self) -> str:
        return around_number(self._escaped_unit)

    @property
    def zero_pattern(self) -> str:
        """The pattern of a unit with only a dash, which is how spreadsheets write zero in accounts."""
        return rf"^(?:{self._escaped_unit}[{SPACES}]*-|-[{SPACES}]*{self._escaped_unit})$"

    @property
    def number_pattern(self) -> str:
        """The pattern of a cell without its unit. Groups are checked, so that 1.5 is never read as 15."""
        mark = f"['’{SPACES}{ {'.': ',', ',': '.', None: ''}[self.decimal] }]"
        # Indian numbers have groups of two.
        digits = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}})"
        if self.decimal:
            digits = rf"(?:{digits}(?:[{self.decimal}][0-9]*)?|[{self.decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
        return rf"^(?:[-+−]?{digits}|\({digits}\)|{digits}-)$"

    @property
    def clutter_pattern(self) -> str:
        """The pattern of all in a valid cell that is no part of the number's size."""
        return rf"^[-+−]|-$|[^-+0-9eE{self.decimal or ''}]"

    def parse(self, text: str) -> float | None:
        """Return the number that a trimmed cell spells, or None if it spells none."""
        if self.unit == DURATION and (match := re.match(DURATION_PATTERN, text)):
            return sum(float(match[part] or 0) * seconds for part, seconds in SECONDS_IN.items())
        if self.unit:
            text = re.sub(self.unit_pattern, r"\1\2", re.sub(self.zero_pattern, "0", text))
        if not re.match(self.number_pattern, text):
            return None
        size = float(re.sub(self.clutter_pattern, "", text).replace(",", "."))
        return -size if re.search(NEGATIVE_PATTERN, text) else size
