"""A fit's progress in a notebook, as one line of output that is updated in place."""

from __future__ import annotations

import contextvars
import html
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from daskcluster.engine.progress import Listener, Progress

_QUIET_SECONDS, _REFRESH_SECONDS = 1.0, 0.25


class _Line:
    """An output that does not exist until it is first shown."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, bundle: dict[str, str]) -> None:
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


@lru_cache(maxsize=1)
def _line_of(cell: int) -> _Line:
    """An output can be emptied but not removed, so the fits of one cell share theirs."""
    return _Line()


@contextmanager
def notebook_progress() -> Iterator[Listener | None]:
    """Show a slow fit's progress under the running cell, and erase it afterwards."""
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    # Another thread's output would land in whichever cell is running.
    if not hasattr(shell, "kernel") or threading.current_thread() is not threading.main_thread():
        yield None
        return
    line = _line_of(getattr(shell, "execution_count", 0))
    latest, started, ended = Progress("opening the input", 0, 0, 0), time.monotonic(), threading.Event()

    def listen(event: Progress) -> None:
        nonlocal latest
        latest = event

    def refresh() -> None:
        if ended.wait(_QUIET_SECONDS):
            return
        while not ended.is_set():
            line.show(_describe(latest, time.monotonic() - started))
            ended.wait(_REFRESH_SECONDS)
        line.show({"text/plain": "", "text/html": ""})

    # A thread keeps the clock going through a long stage. The context tells the kernel which cell it serves.
    painter = threading.Thread(target=contextvars.copy_context().run, args=(refresh,), daemon=True)
    try:
        painter.start()
        yield listen
    finally:
        ended.set()
        if painter.is_alive():
            painter.join()


def _describe(event: Progress, seconds: float) -> dict[str, str]:
    passes = f", passes: {event.n_passes}" if event.n_passes else ""
    text = f"{event.stage}{passes}, {seconds:.0f} s"
    # A bar with no value is drawn as busy, which suits a stage of one long step.
    extent = f' value="{event.done}" max="{event.total}"' if event.total > 1 else ""
    return {"text/plain": text, "text/html": f"<progress{extent}></progress> {html.escape(text)}"}
