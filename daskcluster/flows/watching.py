"""A job's progress and logs, as its flow run shows them while it goes."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from daskcluster.engine.progress import Progress

logger = logging.getLogger("daskcluster")

# An update costs about 20 ms, and a fit on little data reports far more often than that.
_SECONDS_BETWEEN_UPDATES = 2.0


class ProgressBar:
    """A listener that keeps one progress artifact on the present stage."""

    def __init__(self) -> None:
        self._artifact: UUID | None = None
        self._shown_at = -math.inf
        self._warned = False

    def __call__(self, event: Progress) -> None:
        if time.monotonic() - self._shown_at < _SECONDS_BETWEEN_UPDATES:
            return
        # Another stage may follow, so only `finish` fills the bar.
        percent = min(100 * event.done // max(event.total, 1), 99)
        passes = f" Passes over all rows: {event.n_passes:,}." if event.n_passes else ""
        self._show(percent, f"{event.stage.capitalize()}: {event.done:,} of {event.total:,}.{passes}")

    def finish(self) -> None:
        self._show(100, "Finished.")

    def _show(self, percent: float, description: str) -> None:
        try:
            if self._artifact is None:
                created = create_progress_artifact(percent, "daskcluster-progress", description)
                self._artifact = cast(UUID, created)
            else:
                update_progress_artifact(self._artifact, percent, description)
        except Exception as error:
            # Hours of fitting must not be lost to a server that restarts.
            if not self._warned:
                logger.warning("Prefect did not take the progress (%s). Going on.", type(error).__name__)
            self._warned = True
        self._shown_at = time.monotonic()


def progress_bar() -> ProgressBar:
    """The bar of the current flow run, which its tasks and their retries share."""
    return _bar_of(flow_run.id) if flow_run.id else ProgressBar()


@lru_cache(maxsize=64)
def _bar_of(run: str) -> ProgressBar:
    return ProgressBar()


@contextmanager
def forwarded_logs() -> Iterator[None]:
    """Send what the `daskcluster` logger says to the current flow run too."""
    run = flow_run.id
    if run is None or any(isinstance(handler, APILogHandler) for handler in logger.handlers):
        yield
        return

    def address(record: logging.LogRecord) -> bool:
        # Dask's threads have no run context from which the handler could take it.
        record.flow_run_id = run
        return True

    handler, level = APILogHandler(), logger.level
    handler.addFilter(address)
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
