"""Running a flow as the whole work of a process."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from daskcluster.engine.clusters.opening import unwinding_on_sigterm
from daskcluster.errors import DaskclusterError


@contextmanager
def as_a_command() -> Iterator[None]:
    """Show no traceback for a fault that has a message, and leave no temporary server behind."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_expected_traceback)
    # Prefect passes SIGTERM on to the handler that it found. The default one would skip the exit
    # handlers, one of which stops the temporary server.
    with unwinding_on_sigterm():
        yield


def _is_not_expected_traceback(record: logging.LogRecord) -> bool:
    """The run's final state, which Prefect logs too, carries the message."""
    return not (record.exc_info and isinstance(record.exc_info[1], DaskclusterError | OSError))
