"""One pass over 20 million rows on threads, on one worker process and on two; and the cost of a task."""

import tempfile

import daskcluster as dc
from benchmarks.harness import against, fastest, header, row, seconds_per_pass, timed
from daskcluster.engine.connection import open_cluster
from daskcluster.engine.scheduling import Scheduler
from tests.support.mixtures import generate, write_parquet

N_ROWS, N_COLUMNS, K, N_TASKS = 20_000_000, 8, 12, 2000


def run():
    truth = generate(N_COLUMNS, K, seed=2)
    header(f"{N_ROWS:,} × {N_COLUMNS}, K={K}", "on", "a pass, s", "a default fit, s", "a trivial task, ms")

    def measure(name):
        timed(dc.fit, truth.rows(200_000, 0), 2)
        task = fastest(2, Scheduler().map_reduce, abs, [(1,)] * N_TASKS, max) / N_TASKS
        figures = seconds_per_pass(folder, truth), fastest(2, dc.fit, folder, K), 1000 * task
        row(name, *figures)
        return figures

    with tempfile.TemporaryDirectory() as folder:
        write_parquet(truth.rows(N_ROWS, 0), folder, n_files=20)
        threads, workers = measure("two threads"), []
        for count in (1, 2):
            with open_cluster("local", workers=count, threads_per_worker=1, memory_limit="8GB"):
                workers.append(measure(f"{count} worker{'s' * (count - 1)}"))
    speedups = (one / two for one, two in zip(workers[0][:2], workers[1][:2], strict=True))
    row("one worker / two", *(f"{ratio:.2f}×, {against(1.7, ratio >= 1.7)}" for ratio in speedups), "")
    cost = workers[1][0] / threads[0]
    row("two workers / threads", f"{cost:.2f}×, {against(1.2, cost <= 1.2)}", "", "")
