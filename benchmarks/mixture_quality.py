"""How often a default fit reaches the optimum, and a BIC sweep the generating K."""

import numpy as np
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.mixtures import SHAPES, generate, sweep_around, with_outliers

N_ROWS, N_SEEDS, MARGIN = 200_000, 25, 0.003
#: scikit-learn is too slow to run on every seed.
N_PEER_SEEDS = 5


def run():
    columns = (
        "columns, K",
        "optimum reached",
        "K found",
        "fit, s",
        "sweep, s",
        "scikit-learn: reached",
        "fit, s",
    )
    header(f"Generated mixtures of {N_ROWS:,} rows (median times)", *columns)
    outcomes = []
    for shape, (d, k) in enumerate(SHAPES):
        seeds = range(shape * N_SEEDS, (shape + 1) * N_SEEDS)
        ours, theirs = zip(
            *(_trial(d, k, seed, seed - seeds[0] < N_PEER_SEEDS) for seed in seeds), strict=True
        )
        ours, theirs = np.array(ours), np.array(theirs[:N_PEER_SEEDS])
        outcomes.append(ours[:, :2])
        counts = (f"{count:.0f} of {N_SEEDS}" for count in ours[:, :2].sum(axis=0))
        peer = f"{theirs[:, 0].sum():.0f} of {N_PEER_SEEDS}", np.median(theirs[:, 1])
        row(f"{d}, {k}", *counts, *np.median(ours[:, 2:], axis=0), *peer)
    reached, found = np.concatenate(outcomes).mean(axis=0)
    row(
        "all",
        f"{reached:.0%}, {against('95%', reached >= 0.95)}",
        f"{found:.0%}, {against('90%', found >= 0.9)}",
    )
    _outliers()


def _outliers():
    """The optimum is EM from the truth on the other rows, with one more component for the outliers."""
    header("With 1 to 10 outliers of 1e2 to 1e9 deviations, and K + 1", "rows", "optimum reached", "target")
    for n in (2000, 20_000, N_ROWS):
        reached = []
        for seed in range(n, n + 36):
            d, k = SHAPES[seed % 3]
            truth = generate(d, k, seed)
            body = truth.rows(n, seed)
            rows, n_outliers = with_outliers(body, seed)
            bar = timed(dc.fit, body, k, tol=1e-7, **truth.start())[1].score(body) - n_outliers / n - MARGIN
            reached.append(timed(dc.fit, rows, k + 1)[1].score(body) >= bar)
        row(f"{n:,}", f"{sum(reached)} of {len(reached)}", against("95%", np.mean(reached) >= 0.95))


def _trial(d, k, seed, with_peer):
    truth = generate(d, k, seed)
    rows = truth.rows(N_ROWS, seed)
    bar = timed(dc.fit, rows, k, tol=1e-7, **truth.start())[1].score(rows) - MARGIN
    fit_seconds, model = timed(dc.fit, rows, k)
    sweep_seconds, best = timed(dc.fit, rows, sweep_around(k))
    ours = (model.score(rows) >= bar, best.n_components == k, fit_seconds, sweep_seconds)
    if not with_peer:
        return ours, None
    peer_seconds, peer = timed(GaussianMixture(k, random_state=0).fit, rows)
    return ours, (peer.score(rows) >= bar, peer_seconds)
