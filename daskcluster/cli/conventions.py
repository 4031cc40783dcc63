"""The flags and the one-line messages that all commands share. It imports little, to keep `--help` quick."""

from __future__ import annotations

import json
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from cyclopts import Parameter

from daskcluster.errors import DaskclusterError

Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON, and nothing else.")]
StorageOptions = Annotated[
    list[str] | None,
    Parameter(json_list=False, help="For fsspec, as anon=true or 'secret=${VARIABLE}'. May be repeated."),
]
#: Set when the command is the whole work of its process, which it may then tune and fork.
owns_process = threading.Event()


def storage_options(assignments: Sequence[str] | None) -> dict[str, Any] | None:
    given = pairs(assignments, "--storage-option takes NAME=VALUE, such as anon=true.")
    return {name: _storage_value(name, value) for name, value in given} or None


def pairs(assignments: Sequence[str] | None, refusal: str) -> Iterator[tuple[str, str]]:
    for text in assignments or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise DaskclusterError(refusal.format(text))
        yield name, value


def _storage_value(name: str, value: str) -> Any:
    """Keep the value as text unless it is plainly meant as JSON, since YAML would mangle many a secret."""
    try:
        return json.loads(value) if re.fullmatch(r'true|false|0|[1-9]\d*|[{"].*', value) else value
    except ValueError:
        raise DaskclusterError(
            f"--storage-option {name} starts as JSON but is not valid JSON. Check its quotes."
        ) from None


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def tell(level: str, message: str) -> None:
    """Print one line on standard error."""
    print(f"{level}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
