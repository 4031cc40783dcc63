"""Keeping a cluster class's arguments out of its errors and logs. Any of them may be a secret."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from daskcluster.io.files.credentials import scrub, secrets_of

# Shorter values are counts and sizes, and hiding every "2" would leave a message unreadable.
_SHORTEST_SECRET = 4
_DASK_LOGGERS = ("distributed", "tornado", "asyncio")


class Mask:
    """Replaces the values of `arguments`, at any depth, with stars."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        spellings = {text for value in secrets_of("", arguments) for text in _spellings(value)}
        self._secrets = [text for text in spellings if len(text) >= _SHORTEST_SECRET]

    def __call__(self, text: str) -> str:
        return scrub(text, self._secrets)

    @contextmanager
    def over_logs(self, package: str) -> Iterator[None]:
        """Mask what Dask and `package` log. A logger's filter would miss the records of its children."""
        previous, active = logging.getLogRecordFactory(), True

        def make_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
            record = previous(*arguments, **keywords)
            if active and self._secrets and (record.name or "").startswith((*_DASK_LOGGERS, package)):
                lines = [record.getMessage()]
                if record.exc_info:
                    lines.append("".join(traceback.format_exception(*record.exc_info)).rstrip())
                record.msg, record.args, record.exc_info = self("\n".join(lines)), (), None
            return record

        logging.setLogRecordFactory(make_record)
        try:
            yield
        finally:
            # Another thread's cluster may have wrapped this factory in its own since.
            active = False
            if logging.getLogRecordFactory() is make_record:
                logging.setLogRecordFactory(previous)


def _spellings(value: str) -> list[str]:
    # A message may escape the value, or quote one line of it, or only what a shell line assigns.
    return [value, repr(value)[1:-1], *value.splitlines(), *re.findall(r"=['\"]?([^\s'\"]+)", value)]
