"""Timing calls and printing results."""

import importlib
import re
import time
import warnings
from pathlib import Path

from daskcluster.engine.loading import load
from daskcluster.methods.loop import Summarize


def timed(function, *arguments, **keywords):
    """Return the seconds that a call took, and its result. Warnings of capped iterations are expected."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        return time.perf_counter() - start, result


def fastest(repeats, function, *arguments, **keywords):
    """The shortest of several timings, which is the one least disturbed by other work."""
    return min(timed(function, *arguments, **keywords)[0] for _ in range(repeats))


def per_iteration(fit, few, many, repeats=3):
    """Seconds per iteration of `fit(max_iter)`, as a difference that leaves out the set-up."""
    return (fastest(repeats, fit, many) - fastest(repeats, fit, few)) / (many - few)


def seconds_per_pass(data, truth):
    """One E-step over rows that are already read, on the current Dask cluster."""
    with load(data) as rows:
        return fastest(3, rows.aggregate, [Summarize(truth.mixture())])


def peak_megabytes():
    """This process's peak resident memory, on Linux. `getrusage` would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 // 10**6


def header(title, *columns):
    """Start a Markdown table."""
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def against(target, met):
    """A target's cell."""
    return f"{target}: {'met' if met else 'MISSED'}"


def peer(name):
    """A peer's module, or None where the `bench` extra is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"({name} is not installed, so its figures are NaN. Install the bench extra.)")
        return None
