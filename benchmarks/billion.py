"""A billion generated rows on two workers of 1.5 GB, beside a tenth of them. It needs 16 GB of free disk."""

import os
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, row, timed
from daskcluster.engine.connection import open_cluster
from daskcluster.engine.rows import Rows
from daskcluster.methods.mixture.search import Search
from tests.support.mixtures import generate

N_ROWS, BLOCK_ROWS, N_COLUMNS, K = 10**9, 4_000_000, 4, 8


def run():
    truth = generate(N_COLUMNS, K, seed=2)
    columns = (
        "seconds",
        "reading",
        "the search",
        "a later pass",
        "passes",
        "a worker's peak, MB",
        "restarts",
    )
    header(f"{N_COLUMNS} columns in float32, K={K}", "rows", *columns, "nats a row from the truth")
    tenth, whole = (_trial(truth, n) for n in (N_ROWS // 10, N_ROWS))
    row("ratio", *[""] * 5, f"{whole / tenth:.2f}×, {against(1.2, whole <= 1.2 * tenth)}", "", "")


def _block(truth, seed):
    generator = np.random.default_rng(seed)
    rows = generator.standard_normal((BLOCK_ROWS, N_COLUMNS), np.float32)
    groups = np.split(rows, generator.multinomial(BLOCK_ROWS, truth.weights).cumsum()[:-1])
    for group, mean, root in zip(groups, truth.means, np.linalg.cholesky(truth.covariances), strict=True):
        group[:] = group @ root.T.astype(np.float32) + mean.astype(np.float32)
    return rows


def _trial(truth, n_rows):
    blocks = (dask.delayed(_block)(truth, seed) for seed in range(n_rows // BLOCK_ROWS))
    data = da.concatenate([da.from_delayed(block, (BLOCK_ROWS, N_COLUMNS), np.float32) for block in blocks])
    with open_cluster("local", workers=2, threads_per_worker=1, memory_limit="1.5GB") as client:
        before = set(client.run(os.getpid).values())
        timed(dc.fit, data[: BLOCK_ROWS * 2], K)
        with _stopwatch() as spent:
            seconds, model = timed(dc.fit, data, K)
        peak = max(client.run(peak_megabytes).values())
        restarts = len(before - set(client.run(os.getpid).values()))
    fresh = truth.rows(10**6, 1)
    gap = model.score(fresh) - truth.mixture().log_density(fresh).mean()
    passes = spent["aggregate"] / (model.n_passes_ - 1)
    row(f"{n_rows:,}", seconds, spent["_read"], spent["start"], passes, model.n_passes_, peak, restarts, gap)
    return peak


@contextmanager
def _stopwatch():
    """The seconds that reading, the search and the passes take."""
    spent = Counter()

    def watched(method):
        def call(*arguments, **keywords):
            seconds, result = timed(method, *arguments, **keywords)
            spent[method.__name__] += seconds
            return result

        return call

    with ExitStack() as stack:
        for owner, name in ((Rows, "_read"), (Rows, "aggregate"), (Search, "start")):
            stack.enter_context(patch.object(owner, name, watched(getattr(owner, name))))
        yield spent
