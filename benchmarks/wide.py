"""Wide tables: how a diagonal fit grows with the columns, and fits with gaps with their stability."""

import subprocess
import sys

import numpy as np

import daskcluster as dc
from benchmarks.harness import against, fastest, header, peak_megabytes, row, timed


def run():
    header(
        "A default diagonal fit, K=3", "rows × columns", "s", "ten times the columns, s", "ratio", "peak, MB"
    )
    for n, d in ((5000, 200), (100, 10_000)):
        printed = subprocess.check_output([sys.executable, "-m", "benchmarks.wide", str(n), str(d)])
        narrow, wide, peak = map(float, printed.split())
        growth = f"{wide / narrow:.1f}, {against(15, wide <= 15 * narrow)}"
        row(f"{n:,} × {d:,}", narrow, wide, growth, f"{peak:.0f}, {against(2000, peak < 2000)}")

    header("5,000 × 200 with 5% gaps, in unlike units", "fit", "clusters", "s", "stability, s", "target")
    table, grouped = _table(), {"k": 6}
    timed(dc.fit, table[:300])
    fits = {
        "automatic": {},
        "K-means": grouped | {"method": "kmeans", "standardize": True},
        "low rank": grouped | {"covariance_type": "lowrank"},
        "full": grouped,
    }
    for name, settings in fits.items():
        fitting, model = timed(dc.fit, table, **settings)
        checking, stability = timed(model.stability, table)
        target = "" if settings else against("30 s together", fitting + checking < 30)
        row(name, len(stability), fitting, checking, target)


def _table(n=5000, d=200, k=6):
    """Clusters with four factors each, in columns whose units span five powers of ten."""
    generator = np.random.default_rng(0)
    groups = generator.integers(k, size=n)
    rows = generator.normal(generator.normal(0, 0.5, (k, d))[groups])
    rows += np.einsum(
        "nr,nrd->nd", generator.normal(size=(n, 4)), generator.normal(0, 0.3, (k, 4, d))[groups]
    )
    rows[generator.random(rows.shape) < 0.05] = np.nan
    return rows * 10 ** generator.uniform(-2, 3, d)


def _seconds(n, d):
    generator = np.random.default_rng(0)
    rows = generator.normal(generator.normal(size=(3, d))[generator.integers(3, size=n)])
    return fastest(2, dc.fit, rows, 3, covariance_type="diag")


if __name__ == "__main__":
    n, d = map(int, sys.argv[1:])
    print(_seconds(n, d), _seconds(n, 10 * d), peak_megabytes())
