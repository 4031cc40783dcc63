"""8 GB of Parquet on two workers of 1 GB, beside a tenth of it. It needs 17 GB of free disk."""

import os
import tempfile
from pathlib import Path

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, row, seconds_per_pass, timed
from daskcluster.engine.connection import open_cluster
from tests.support.mixtures import generate, write_parquet

N_FILES, ROWS_PER_FILE, N_COLUMNS, K = 40, 1_600_000, 16, 8


def run():
    truth = generate(N_COLUMNS, K, seed=2)
    columns = ("GB", "seconds", "passes", "a worker's peak, MB", "restarts", "a pass, ns per row")
    header(f"Out of core: {N_COLUMNS} columns, K={K}, two workers of 1 GB", "rows", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(N_FILES):
            write_parquet(truth.rows(ROWS_PER_FILE, number), folder, n_files=1, first=number)
        os.sync()
        files = sorted(Path(folder).iterdir())
        tenth, whole = (_trial(some, truth, "1GB") for some in (files[: N_FILES // 10], files))
        with _workers("8GB"):
            in_memory = (
                1e9 * seconds_per_pass(files[: N_FILES // 10], truth) / (N_FILES // 10 * ROWS_PER_FILE)
            )
    row("the tenth, held in memory", "", "", "", "", "", in_memory)
    ratios = ((whole[0] / tenth[0], 10), (whole[2] / tenth[2], 1.2), (whole[4] / in_memory, 1.5))
    time, memory, cached = (f"{ratio:.2f}×, {against(most, ratio <= most)}" for ratio, most in ratios)
    row("ratio", "", time, "", memory, against(0, whole[3] == 0), cached)


def _workers(limit):
    return open_cluster("local", workers=2, threads_per_worker=1, memory_limit=limit)


def _trial(files, truth, limit):
    n_rows = len(files) * ROWS_PER_FILE
    with _workers(limit) as client:
        before = set(client.run(os.getpid).values())
        timed(dc.fit, truth.rows(200_000, 0), 2)
        seconds, model = timed(dc.fit, files, K)
        peak = max(client.run(peak_megabytes).values())
        per_row = 1e9 * seconds_per_pass(files, truth) / n_rows
        figures = seconds, model.n_passes_, peak, len(before - set(client.run(os.getpid).values())), per_row
    row(f"{n_rows:,}", sum(path.stat().st_size for path in files) / 1e9, *figures)
    return figures
