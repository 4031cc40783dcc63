"""A K=1..8 sweep of the Tycho-2 catalogue, from Parquet to a written model."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from benchmarks.harness import against, header, row, timed

NEEDS = "tycho2"
COLUMNS = ["pm_ra", "pm_dec", "bt_mag", "vt_mag"]
KS = range(1, 9)


def run(folder):
    with tempfile.TemporaryDirectory() as out:
        timed(dc.fit, np.arange(20, dtype=np.float32), 2)
        our_seconds, ours = timed(_ours, folder, Path(out))
        their_seconds, theirs = timed(_theirs, folder, Path(out))
    header("Tycho-2, 2,430,374 × 4", "K", "scikit-learn's BIC", "ours", "target")
    for k, mine, peer in zip(KS, ours.sweep_.bic, theirs, strict=True):
        row(k, f"{peer:,.0f}", f"{mine:,.0f}", against("as low", mine <= peer) if k > 1 else "")
    ratio = their_seconds / our_seconds
    row(
        "seconds",
        their_seconds,
        f"{our_seconds:.3g} ({ours.n_passes_} passes)",
        f"{ratio:.0f}×, {against(30, ratio >= 30)}",
    )


def _ours(folder, out):
    model = dc.fit(folder, KS, columns=COLUMNS, missing="drop")
    model.save(out / "ours")
    return model


def _theirs(folder, out):
    rows = pd.read_parquet(folder, columns=COLUMNS).dropna().to_numpy(np.float64)
    models = [GaussianMixture(k, random_state=0).fit(rows) for k in KS]
    scores = [model.bic(rows) for model in models]
    (out / "theirs.pickle").write_bytes(pickle.dumps(models[np.argmin(scores)]))
    return scores
