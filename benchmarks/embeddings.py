"""Whole fits of wide data, beside faiss and SuperKMeans. Every inertia is recomputed from the centres.

It draws inertia against time into out/embeddings.png.
"""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import daskcluster as dc
from benchmarks import embedding_data
from benchmarks.harness import against, header, peer, row, timed

EFFORTS = (0.1, 0.3, 1)


def _faiss(module, rows, k):
    model = module.Kmeans(rows.shape[1], k, niter=25)
    model.train(rows)
    return model.centroids


def _super(module, rows, k):
    return module.SuperKMeans(k, rows.shape[1]).train(rows)


def _ours(kind, rows, k, **settings):
    return kind(k, **settings).fit(rows).cluster_centers_


def _inertia(rows, centres):
    halves = (centres.astype(float) ** 2).sum(axis=1) / 2
    nearest = (
        part - centres[(part @ centres.T - halves).argmax(axis=1)] for part in np.array_split(rows, 200)
    )
    return sum((offsets**2).sum(dtype=float) for offsets in nearest)


def _topics(n=100_000, d=512, n_topics=400):
    """Unit rows of overlapping topics, with Zipf's sizes, unequal spreads and a power law for a spectrum."""
    generator, odds = np.random.default_rng(0), 1 / np.arange(1, n_topics + 1)
    topics = generator.choice(n_topics, n, p=odds / odds.sum())
    rows = generator.standard_normal((n, d), np.float32)
    rows *= 1.2 * generator.lognormal(0, 0.3, n_topics)[topics, None]
    rows += generator.standard_normal((n_topics, d), np.float32)[topics]
    rows *= np.arange(1, d + 1) ** -0.7
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _fits():
    """By name and effort. The peers give no labels, so neither does `MiniBatchKMeans`."""
    fits = {}
    if faiss := peer("faiss"):
        fits["faiss", ""] = partial(_faiss, faiss)
    if module := peer("superkmeans"):
        fits["SuperKMeans", ""] = partial(_super, module)
    for effort in EFFORTS:
        fits["MiniBatchKMeans", effort] = partial(
            _ours, dc.MiniBatchKMeans, effort=effort, compute_labels=False
        )
    return fits | {("KMeans", effort): partial(_ours, dc.KMeans, effort=effort) for effort in EFFORTS}


def _verdicts(found):
    (seconds, inertia), fastest = (found.get((name, ""), (np.nan,) * 2) for name in ("faiss", "SuperKMeans"))
    bounds = {
        ("MiniBatchKMeans", 1): ("a third of faiss's time, at its inertia", seconds / 3, inertia),
        ("KMeans", 1): ("faiss's time, at a lower inertia", seconds, inertia),
        ("MiniBatchKMeans", EFFORTS[0]): ("SuperKMeans's time and inertia", *fastest),
    }
    return {
        key: against(text, np.less_equal(found[key], most).all()) for key, (text, *most) in bounds.items()
    }


def run():
    figure, fits = Figure((14, 4), layout="constrained"), _fits()
    cases = {
        "Fashion-MNIST": (embedding_data.fashion()[0], 256),
        "Token embeddings": (embedding_data.tokens(), 1024),
        "Heavy-tailed topics": (_topics(), 400),
    }
    for axes, (title, (rows, k)) in zip(figure.subplots(1, len(cases)), cases.items(), strict=True):
        timed(dc.KMeans(k).fit, rows[: 8 * k])
        found = {}
        for key, fit in fits.items():
            seconds, centres = timed(fit, rows, k)
            found[key] = seconds, _inertia(rows, centres)
        unit, verdicts = next(iter(found.values()))[1], _verdicts(found)
        header(
            title := f"{title}, {len(rows):,} × {rows.shape[1]}, K={k:,}",
            "fit",
            "effort",
            "seconds",
            "inertia",
            "target",
        )
        for key, (seconds, inertia) in found.items():
            row(*key, seconds, f"{inertia / unit:.4f}", verdicts.get(key, ""))
        for name in dict.fromkeys(name for name, _ in found):
            points = np.array([value for key, value in found.items() if key[0] == name]) / [1, unit]
            axes.semilogx(*points.T, marker="o" if len(points) > 1 else "s", label=name)
        axes.set(title=title, xlabel="seconds", ylabel=f"inertia, relative to {next(iter(found))[0]}")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    axes.legend(frameon=False)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/embeddings.png", dpi=100)
