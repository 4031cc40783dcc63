"""Keeping credentials out of text. Imports only the standard library, so a job's config can use it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "**********"
#: How a config names a variable of the environment.
REFERENCE = re.compile(r"\$\{(\w+)\}")

# Stores name their secrets in too many ways to list, so every other option counts as one.
_HARMLESS = {"account_name", "endpoint_url", "host", "port", "profile", "project", "region_name"}
# A password may hold a slash, which only a port's digits tell from the start of the path. A user alone is
# a token on the web, and part of the address elsewhere: abfs://container@account.
_LOGIN = re.compile(r"(?<=://)[^/:\[]*:(?!\d*/)[^@]*@(?:[^/]*@)?|(?:(?<=http://)|(?<=https://))[^/]*@")
_QUERY = re.compile(r"\?[^/=]*=.*")
# A connection string or a signed query holds a secret that a message may quote alone.
_INNER_SECRET = re.compile(r"(?:key|password|secret|sig|signature|token)=(\S+)", re.IGNORECASE)
# Anything shorter may be part of an ordinary word.
_DISTINCTIVE_LENGTH = 8


def redact(url: str) -> str:
    """Remove the user, the password and a signed query from a URL."""
    return _QUERY.sub("", _LOGIN.sub("", url)) if "://" in url else url


def mask(options: Any, name: str = "") -> Any:
    """Return storage options with their secrets masked, so that they may be shown or stored."""
    if isinstance(options, Mapping):
        return {key: mask(value, key) for key, value in options.items()}
    if options is None or isinstance(options, bool) or REFERENCE.fullmatch(str(options)):
        return options
    if isinstance(options, int | float) and not re.search("key|pass|secret|token", str(name)):
        return options
    return redact(options) if name in _HARMLESS and isinstance(options, str) else MASK


def secrets_of(url: str, options: Any) -> Iterator[str]:
    """Return the texts that a library's message about this store must not repeat."""
    for login in _LOGIN.findall(url):
        yield from (login, unquote(login), *login[:-1].split(":", 1), *login.split("/")[:-1])
    for text in [*(_QUERY.findall(url) if "://" in url else ()), *_hidden_values(options, "")]:
        yield text
        for setting in re.split("[;&]", text):
            for inner in _INNER_SECRET.findall(setting):
                yield from (inner, unquote(inner))


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Redact the URLs in `text`, and mask the given secrets wherever they are."""
    text = re.sub(r"\w+://[^\s'\"]+", lambda url: redact(url[0]), text)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        edge = r"\b" if len(secret) < _DISTINCTIVE_LENGTH and secret.isalnum() else ""
        text = re.sub(f"{edge}{re.escape(secret)}{edge}", MASK, text)
    return text


def _hidden_values(options: Any, name: str) -> Iterator[str]:
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from _hidden_values(value, key)
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _hidden_values(value, name)
    elif mask(options, name) == MASK:
        # A message may quote the value, which spells out a trailing newline.
        yield from (str(options), str(options).strip())
