"""How a default fit's time grows with K, and how near it comes to the optimum of generated clusters."""

import numpy as np

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.mixtures import SEPARATIONS, generate

#: A method, its rows, and its values of K.
CASES = (
    ("kmeans", 500_000, (10, 100, 1000, 10_000)),
    ("gmm", 200_000, (10, 100)),
    ("gmm", 200_000, (30, 300)),
)
_COLUMNS = 16


def run():
    header("Ten times K, in 16 columns", "method", "K", "seconds", "growth", "inertia / the truth's")
    for method, n, ks in CASES:
        seconds = []
        for k in ks:
            generator = np.random.default_rng(k)
            noise = generator.standard_normal((n, _COLUMNS))
            rows = generator.normal(0, 3, (k, _COLUMNS))[generator.integers(k, size=n)] + noise
            if not seconds:
                timed(dc.fit, rows[:70_000], 300 if method == "kmeans" else 40, method=method)
            taken, model = timed(dc.fit, rows, k, method=method)
            growth = taken / seconds[-1] if seconds else None
            centres = model.cluster_centers_ if method == "kmeans" else model.means_
            excess = ((rows - centres[model.predict(rows)]) ** 2).sum() / (noise**2).sum()
            verdict = f"{growth:.1f}, {against(12, growth <= 12)}" if growth else ""
            row(method, f"{k:,}", taken, verdict, f"{excess:.3f}")
            seconds.append(taken)
    _overlapping()


def _overlapping():
    """The seeds run from separate clusters to heavy overlap."""
    columns = ("nearest centre", "K=10, s", "K=100, s", "growth", "nats a row above the truth, K=100")
    header("Ten times K, in generated mixtures of 200,000 × 16", *columns)
    for seed in reversed(range(len(SEPARATIONS))):
        seconds = []
        for k in (10, 100):
            truth = generate(_COLUMNS, k, seed)
            taken, model = timed(dc.fit, rows := truth.rows(200_000, seed), k)
            seconds.append(taken)
        growth, gain = seconds[1] / seconds[0], model.lower_bound_ - truth.mixture().log_density(rows).mean()
        row(SEPARATIONS[seed], *seconds, f"{growth:.1f}, {against(12, growth <= 12)}", gain)
