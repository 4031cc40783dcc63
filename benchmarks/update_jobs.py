"""A job that adds a day to a year against one that refits, and kills at each of its steps."""

import shutil
import tempfile
import time
from itertools import count
from pathlib import Path

import dask
import numpy as np
import pandas as pd

from benchmarks.harness import against, header, row, timed
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from daskcluster.store.model_files import read_model
from tests.support.growing_input import Growing
from tests.support.killing import killed_at

N_COLUMNS, K, N_NIGHTS = 16, 8, 5
METHODS = ("gmm", "kmeans", "auto")
CENTRES = np.random.default_rng(0).normal(0, 2, (K, N_COLUMNS))


def write_day(folder, day, n_rows):
    random = np.random.default_rng([1, day])
    values = random.normal(CENTRES[random.integers(K, size=n_rows)])
    (folder / f"day={day}").mkdir(parents=True)
    pd.DataFrame(values).add_prefix("x").to_parquet(folder / f"day={day}/part-0.parquet")


def cost(config):
    """Return a job's seconds, its processor's seconds, and its run."""
    start = time.process_time()
    seconds, folder = timed(run_job, config)
    return seconds, time.process_time() - start, folder


def costs(folder, n_days, n_rows):
    header(
        f"Adding a day of {n_rows:,} × {N_COLUMNS} to {n_days} days, without the report",
        *("method", "refit, s", "update, s", "ratio", "in CPU time", "target", "model.json, kB"),
    )
    data = folder / "events"
    for day in range(n_days):
        write_day(data, day, n_rows)
    for method in METHODS:
        job = {"data": data, "method": method, "k": None if method == "auto" else K, "report": False}
        updating = JobConfig(**job, output=folder / method, update=True)
        cost(updating)
        shutil.copytree(folder / method, folder / f"{method}-refit")
        nights, sizes = [], []
        for day in range(n_days, n_days + N_NIGHTS):
            write_day(data, day, n_rows)
            *seconds, published = cost(updating)
            nights.append(seconds)
            sizes.append(Path(published, "model.json").stat().st_size / 1000)
        facts = read_model(folder / method).provenance.intake
        assert (facts["n_updates"], facts["n_rows"]) == (N_NIGHTS, (n_days + N_NIGHTS) * n_rows)
        # The refit starts from the year's model, as a nightly job's would.
        refit = np.array(cost(JobConfig(**job, output=folder / f"{method}-refit"))[:2])
        update = np.median(nights, axis=0)
        ratios = [f"1/{ratio:.0f}" for ratio in refit / update]
        met = against("1/20", refit[0] >= 20 * update[0])
        row(method, refit[0], update[0], *ratios, met, f"{sizes[0]:.1f} to {sizes[-1]:.1f}")
        for day in range(n_days, n_days + N_NIGHTS):
            shutil.rmtree(data / f"day={day}")


def kills(folder):
    header(
        "SIGKILL before each change to the disk, then the next night's job",
        "method",
        "kills",
        "exact",
        "target",
    )
    for method in ("gmm", "kmeans"):
        job, exact = Growing(folder / f"killed-{method}"), []
        job.settings |= {"method": method, "keep_runs": 1, "labels": True}
        job.write(1)
        job.run()
        before = shutil.copytree(job.out, job.folder / "before")
        job.write(2)
        for step in count():
            shutil.rmtree(job.out)
            shutil.copytree(before, job.out)
            job.file(3).unlink(missing_ok=True)
            if not killed_at(step, job.run, every_call=True):
                break
            job.write(3)
            job.run()
            exact.append(job.holds(1, 2, 3))
        row(method, len(exact), sum(exact), against("all", all(exact)))


def run(n_days=365, n_rows=30_000):
    with tempfile.TemporaryDirectory() as folder:
        # A forked process has none of its parent's threads.
        with dask.config.set(scheduler="synchronous"):
            kills(Path(folder))
        costs(Path(folder), n_days, n_rows)
