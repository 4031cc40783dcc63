"""Recognising text that identifies a person, which a model must not store as its levels unasked."""

import re
from collections.abc import Sequence

#: Why such a column is left out.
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
_NAME = re.compile(
    rf"(.*{_PERSON}|first|last|full|given|family|sur|)name|.*{_PERSON}(id|no|number)|(home|street)?address"
)
# Longer text is searched only this far, which bounds the time that the patterns take.
_LONGEST = 100


def identifies_people(name: str, levels: Sequence[str]) -> bool:
    """Return whether a column's levels are written as identifiers are, or its name says that they are.

    A quarter of the levels is enough, however rare their rows: a model would store each of them.
    """
    if len(levels) > 2 and _NAME.fullmatch(re.sub(r"[\W_]", "", name).lower()):
        return True
    return 4 * sum(bool(_IDENTIFIER.search(level[:_LONGEST])) for level in levels) > len(levels)
