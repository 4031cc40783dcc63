"""Seconds per EM iteration with gaps and categories, and the memory as rows and gap patterns grow."""

import math
import subprocess
import sys
import tempfile
from functools import partial

import dask
import numpy as np

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, peer, per_iteration, row, timed
from benchmarks.latent_classes import stepmix_for
from tests.support.mixtures import generate, mixed_table, with_gaps, write_parquet


def run():
    header(
        "One EM iteration with 10% of cells missing", "case", "peer", "its s", "ours, s", "ratio", "target"
    )
    truth = generate(16, 16, seed=1)
    rows = truth.rows(500_000, seed=1)
    complete, incomplete = (
        per_iteration(partial(_fit, data, 16, truth.start()), 1, 11)
        for data in (rows, with_gaps(rows, 0.1, 0))
    )
    ratio = incomplete / complete
    row(
        "500,000 × 16, K=16, full",
        "complete rows",
        complete,
        incomplete,
        ratio,
        against("at most 5", ratio <= 5),
    )

    frame, stepmix = mixed_table(200_000, 8, 8, 8, 0.1, seed=0)[0], peer("stepmix")
    settings = {"weights_init": np.full(8, 1 / 8), "covariance_type": "diag", "categorical": "auto"}
    ours = per_iteration(partial(_fit, frame, 8, settings), 1, 61)
    theirs = (
        per_iteration(partial(_stepmix, *stepmix_for(stepmix, frame, 8, abs_tol=0)), 1, 5, 2)
        if stepmix
        else math.nan
    )
    case = "200,000 × 8 numbers and 8 categories, K=8, diag"
    row(case, "StepMix", theirs, ours, theirs / ours, against("20 times faster", theirs / ours >= 20))

    header("Peak memory with 20% of 32 columns missing, K=4, full", "rows", "MB", "target")
    peaks = [_peak(n_files) for n_files in (4, 40)]
    row("400,000", peaks[0], "")
    row("4,000,000", peaks[1], against("at most 1.2 times", peaks[1] <= 1.2 * peaks[0]))


def _fit(data, k, settings, max_iter):
    dc.fit(data, k, missing="keep", tol=0, max_iter=max_iter, **settings)


def _stepmix(model, codes, max_iter):
    model.set_params(max_iter=max_iter).fit(codes)


def _peak(n_files):
    """Most rows have a pattern of gaps that no other has."""
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(n_files):
            write_parquet(with_gaps(generate(32, 4, 4).rows(100_000, seed), 0.2, seed), folder, 1, seed)
        return int(subprocess.check_output([sys.executable, "-m", "benchmarks.gaps", folder]))


if __name__ == "__main__":
    with dask.config.set({"daskcluster.memory": "50MB"}):
        timed(dc.fit, sys.argv[1], 4, missing="keep")
    print(peak_megabytes())
