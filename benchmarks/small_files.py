"""Fitting and labelling many files of ten rows, beside the time that pyarrow takes just to read them.

`python -m benchmarks.small_files [FILES [FORMAT ...]]` runs a smaller case.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset as ds

import daskcluster as dc
from benchmarks.harness import header, row, timed
from daskcluster.jobs.config import JobConfig, PredictConfig
from daskcluster.jobs.prediction import run_prediction
from daskcluster.jobs.stages import run_job

FORMATS = ("parquet", "csv", "jsonl", "hive")
ROWS, ADDED, FILES_PER_PARTITION = 10, 5, 10


def run(n_files=10_000, formats=FORMATS):
    logging.getLogger("daskcluster").setLevel(logging.ERROR)
    header(
        f"{n_files:,} files of {ROWS} rows", "format", "task", "wall s", "CPU s", "wall / pyarrow's reading"
    )
    for form in formats:
        with tempfile.TemporaryDirectory() as folder:
            # A first round on a few files loads the kernels and the libraries.
            if form == formats[0]:
                list(_timings(Path(folder, "few"), form, 30))
            reading = None
            for task, wall, cpu in _timings(Path(folder, "many"), form, n_files):
                reading = reading or wall
                row(form, task, wall, cpu, wall / reading)


def _timings(folder, form, n_files):
    data, out = folder / "data", folder / "out"
    _write(data, form, range(n_files))
    arrow = {"format": {"hive": "parquet", "jsonl": "json"}.get(form, form), "partitioning": "hive"}
    job = JobConfig(data=data, output=out, k=3, report=False)
    labels = PredictConfig(model=out, data=data, output=folder / "labels", keep=["id"], incremental=True)
    yield _measured("pyarrow reads", lambda: ds.dataset(data, **arrow).to_table())
    yield _measured("dc.fit, k=3", lambda: dc.fit(data, k=3))
    yield _measured("dc.fit, no k", lambda: dc.fit(data))
    yield _measured("fit job, k=3", lambda: run_job(job))
    yield _measured("predict", lambda: dc.load(out).predict(data).compute())
    yield _measured("incremental, first run", lambda: run_prediction(labels))
    _write(data, form, range(n_files, n_files + ADDED))
    yield _measured(f"incremental, {ADDED} more files", lambda: run_prediction(labels))


def _measured(task, call):
    start = time.process_time()
    return task, timed(call)[0], time.process_time() - start


def _write(data, form, numbers):
    for number in numbers:
        rng = np.random.default_rng(number)
        values = rng.normal(size=(ROWS, 4)) + 8 * rng.integers(3, size=(ROWS, 1))
        frame = pd.DataFrame(
            {"id": ROWS * number + np.arange(ROWS), **dict(zip("abcd", values.T, strict=True))}
        )
        folder = data / f"day={number // FILES_PER_PARTITION}" if form == "hive" else data
        folder.mkdir(parents=True, exist_ok=True)
        if form == "csv":
            frame.to_csv(folder / f"{number}.csv", index=False)
        elif form == "jsonl":
            frame.to_json(folder / f"{number}.jsonl", orient="records", lines=True)
        else:
            frame.to_parquet(folder / f"{number}.parquet")


if __name__ == "__main__":
    run(*map(int, sys.argv[1:2]), formats=sys.argv[2:] or FORMATS)
