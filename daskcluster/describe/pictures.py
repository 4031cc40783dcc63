"""A report's pictures as PNG images, drawn in this process or in a few others.

matplotlib is slow to import and holds Python's lock while it draws, so only other processes can share that
work. This module imports it only inside the functions that they run.
"""

import base64
import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, cast

from dask.system import CPU_COUNT

from daskcluster.describe.subject import Subject
from daskcluster.engine.threads import one_blas_thread

logger = logging.getLogger("daskcluster")

_MOST_PROCESSES = 4
_pool: ContextVar[Executor | None] = ContextVar("pool", default=None)


class Image(NamedTuple):
    kind: str
    technical: bool  #: whether it belongs among the diagnostics of the fit
    png: str  #: in Base64, or empty if drawing failed
    error: str


def draw_images(subject: Subject) -> list[Image]:
    """Draw each picture that is worth a place in the report. One that fails is logged, and has no PNG."""
    images = None
    if pool := _pool.get():
        try:
            images = pool.submit(_draw_side_by_side, _with_labels(subject)).result()
        except Exception as error:
            logger.debug("The other processes failed, so this one draws the pictures: %r", error)
    if images is None:
        images = [_draw(subject, kind) for kind in _informative_kinds(subject)]
    return logged(images)


@contextmanager
def drawing_process() -> Iterator[None]:
    """Have a copy of this process draw the block's reports. It loads matplotlib while the block runs.

    Forking is safe only on Linux, and before any thread has started. Elsewhere this does nothing.
    """
    with ExitStack() as stack:
        if sys.platform == "linux" and threading.active_count() == 1 and CPU_COUNT > 1:
            with suppress(OSError, NotImplementedError):
                pool = stack.enter_context(_forked(1))
                pool.submit(_load_matplotlib)
                stack.callback(_pool.reset, _pool.set(pool))
        yield


def _forked(n_processes: int) -> Executor:
    """Return a pool whose processes have started, and will end with this one."""
    pool = ProcessPoolExecutor(n_processes, multiprocessing.get_context("fork"), _follow_parent)
    with warnings.catch_warnings():
        # Python also counts the idle threads of BLAS and of Arrow's allocator, which are ready for a fork.
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        pool.submit(int)
    return pool


def _follow_parent() -> None:
    # A terminal sends Ctrl-C to every process of the job, and the first one reports it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _load_matplotlib() -> None:
    """Import the plots, and load the fonts and the renderer by drawing empty axes."""
    from daskcluster.describe import canvas, plots  # noqa: F401

    canvas.png(cast(canvas.Picture, canvas.new_axes("Clusters").figure))


def _with_labels(subject: Subject) -> Subject:
    """Fill the subject's caches of what needs kernels, which only this process has loaded."""
    if subject.has_coordinates and subject.mixture is not None and len(subject.values):
        _ = subject.places, subject.numbers, subject.certainties
    elif subject.is_wide:
        _ = subject.places
    return subject


def _draw_side_by_side(subject: Subject) -> list[Image]:
    kinds = _informative_kinds(subject)
    with _forked(min(CPU_COUNT, _MOST_PROCESSES)) as pool:
        return list(pool.map(_draw, repeat(subject), kinds))


def _informative_kinds(subject: Subject) -> list[str]:
    from daskcluster.describe.plots import KINDS, kinds_of

    return [kind for kind in kinds_of(subject) if KINDS[kind].informative(subject)]


def _draw(subject: Subject, kind: str) -> Image:
    from daskcluster.describe.plots import KINDS, plot

    return image_of(kind, KINDS[kind].technical, partial(plot, subject, kind))


def image_of(kind: str, technical: bool, draw: Callable[[], Any]) -> Image:
    """Render the figure that `draw` returns, or record why that failed."""
    from daskcluster.describe.canvas import png

    try:
        with one_blas_thread(), warnings.catch_warnings():
            # The tables beside the picture have the name in the browser's own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            content = png(draw())
    except Exception as error:
        return Image(kind, technical, "", repr(error))
    return Image(kind, technical, base64.b64encode(content).decode(), "")


def logged(images: list[Image]) -> list[Image]:
    """Log the images that could not be drawn, and return all of them."""
    for image in images:
        if image.error:
            logger.warning("The report lacks its %s plot: %s", image.kind, image.error)
    return images
