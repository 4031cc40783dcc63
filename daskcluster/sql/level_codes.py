"""The code of a categorical cell of any type. `Levels.code` itself is asked what each spelling means."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import groupby
from typing import Any

from sqlglot import exp

from daskcluster.model.levels import NULL_WORDS, Level, Levels, guessed_number, level_key
from daskcluster.sql.stages import Stages
from daskcluster.sql.terms import Term, all_of, among, as_text, call, case, double, is_null, text, when

#: The codes of a gap, and of a cell whose level the query cannot tell.
GAP, UNSURE = -1, -2

_SPACES = "".join(sign for sign in map(chr, range(0x3001)) if sign.isspace())
_ANSWERS = ("true", "false", "yes", "no", "y", "n", "t", "f")
# Spark writes a large double with a capital E.
_NUMBER = "^[-+]?[0-9]{1,40}([.][0-9]*)?(e[-+][0-9]{1,2})?$|^-?[0-9][.][0-9]+E-?[0-9]{1,2}$"
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# Beyond the basic plane, Unicode has its styled and enclosed letters and its variants of ideographs here.
_STYLED = "\U0001d400-\U0001d7ff\U0001f110-\U0001f14f\U0002f800-\U0002fa1d"


def trimmed(cell: Any) -> Any:
    """Return a cell as text, without the spaces that Python strips."""
    return exp.Trim(this=as_text(cell.copy()), expression=text(_SPACES))


def level_code(stages: Stages, cell: Any, levels: Levels) -> str:
    """Return the alias of a cell's code, which is never NULL."""

    def code(value: Level | None) -> int:
        return GAP if math.isnan(found := levels.code(value)) else int(found)

    dialect, stated = stages.dialect, [*levels.values, *levels.gaps]
    if levels.are_answers:
        stated += [0, 1]
    unseen = len(levels.values) if levels.pooled else GAP
    word = stages.define(trimmed(cell), "t")
    exact = {spelling: code(spelling) for spelling in (*_spellings(stated), *NULL_WORDS)}
    for day in filter(_DATE.fullmatch, list(exact)):
        exact.setdefault(f"{day} 00:00:00", exact[day])
    found = stages.define(case([(is_null(word), code(None)), *_branches(stages, word, exact)]))
    choices: list[Term] = [found]

    guesses = [guessed_number(value) if isinstance(value, str) else value for value in stated]
    if numbers := [value + 0 for value in guesses if not isinstance(value, str) and abs(value) < 2**53]:
        # A number and the text that spells it can be different levels, such as 7 and "007".
        typed = {float(value): code(value) for value in numbers}
        spelt = {float(value): code(f"{value:.17e}") for value in numbers}
        doubtful = [is_null(found)] if typed == spelt else []
        number = stages.define(when(all_of([*doubtful, dialect.has(word, _NUMBER)]), double(word)))
        choices.append(case(spelt.items(), of=number))
        if typed != spelt:
            is_text = stages.define(dialect.fill(dialect.is_text, cell))
            choices.insert(0, when(is_text, None, case(typed.items(), of=number)))

    # With a space after it, a text is matched only loosely.
    texts = [_folded(value) for value in levels.values if isinstance(value, str)]
    loose = {key: code(f"{key} ") for key in (*texts, *_ANSWERS)} | {key: code(key) for key in _ANSWERS[:2]}
    if loose := {key: value for key, value in loose.items() if value != unseen}:
        choices.append(_loose_code(stages, word, found, loose))
    return stages.define(call("COALESCE", *choices, unseen), "l")


def _spellings(values: Iterable[Level]) -> Iterable[str]:
    """Yield the texts that are these levels as they stand."""
    for value in values:
        yield str(value)
        if isinstance(key := level_key(value), str):
            yield from (key, unicodedata.normalize("NFD", key))
        elif isinstance(key, int):
            yield from (f"{key:d}", f"{key:d}.0", str(key).lower())


def _branches(stages: Stages, word: str, codes: Mapping[str, int]) -> list[tuple[Term, int]]:
    by_code = defaultdict(list)
    for spelling, code in codes.items():
        # PostgreSQL has no text with NUL, and refuses to make one.
        if "\0" not in spelling or stages.dialect.name != "postgres":
            by_code[code].append(spelling)
    return [(among(word, map(text, spellings)), code) for code, spellings in by_code.items()]


def _loose_code(stages: Stages, word: str, found: str, codes: Mapping[str, int]) -> Any:
    """Match a text without its case and spacing. No engine's LOWER is Python's, so the letters are listed.

    A text that only Unicode's compatibility forms could turn into a level is UNSURE.
    """
    alphabet = set("".join(codes)) | {" "}
    parts = set(unicodedata.normalize("NFD", "".join(alphabet)))
    related = {
        sign: form for sign, form in _forms().items() if parts.issuperset(unicodedata.normalize("NFD", form))
    }
    cases = {
        sign: form for sign, form in related.items() if form in alphabet and sign.casefold() == form
    } | dict.fromkeys(_SPACES.replace(" ", ""), " ")
    lowered = call("TRANSLATE", word, text("".join(cases)), text("".join(cases.values())))
    if any("ss" in key for key in codes):
        lowered, cases["ß"] = call("REPLACE", lowered, text("ß"), text("ss")), "ss"
    folded = stages.define(when(is_null(found), stages.dialect.replaced(lowered, " +", " ")), "t")
    others = _ranges(
        sign for sign in (related.keys() | parts) - cases.keys() - alphabet if not sign.isascii()
    )
    plain = "".join(sign for sign in sorted(alphabet | parts) if sign.isalnum() and sign.isascii())
    foreign = _ranges(sign for sign in alphabet if not sign.isascii())
    # The text has such a sign, and no letter or digit that all levels lack.
    possible = f"^[{plain} -/:-@{{-~_{foreign}{others}{_STYLED}]*$"
    if alphabet & set("[\\]^`"):
        possible = "."
    unsure = all_of(stages.dialect.has(folded, pattern) for pattern in (f"[{others}{_STYLED}]", possible))
    return case([*_branches(stages, folded, codes), (unsure, UNSURE)])


def _folded(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


@cache
def _forms() -> dict[str, str]:
    """Return what loose matching makes of each sign of the basic plane that it changes."""
    forms = {sign: unicodedata.normalize("NFKC", sign).casefold() for sign in map(chr, range(0x10000))}
    return {sign: form for sign, form in forms.items() if form != sign}


def _ranges(signs: Iterable[str]) -> str:
    """Return signs outside ASCII as the inside of a pattern's brackets."""
    runs = groupby(enumerate(sorted(signs)), lambda pair: ord(pair[1]) - pair[0])
    texts = ("".join(sign for _, sign in run) for _, run in runs)
    return "".join(run if len(run) < 4 else f"{run[0]}-{run[-1]}" for run in texts)
