"""A folder that gains a file each day, and the job that keeps a model up to date with it."""

import datetime

import numpy as np
import pandas as pd

from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from daskcluster.store.model_files import read_model

PLACES = np.array([[30.0, 10], [50, 10], [30, 30]])


def rows_of(day, n=300):
    values = np.random.default_rng(day).normal(PLACES[np.arange(n) % 3])
    return pd.DataFrame(values, columns=["x", "y"]).assign(id=1000 * day + np.arange(n))


class Growing:
    def __init__(self, folder):
        self.folder, self.data, self.out = folder, folder / "events", folder / "out"
        self.settings = {"k": 3, "method": "kmeans", "exclude": "id", "update": True, "report": False}

    def file(self, day):
        return self.data / f"day=2026-01-{day:02d}/part-0.parquet"

    def write(self, *days, n=300, change=lambda frame: frame):
        for day in days:
            self.file(day).parent.mkdir(parents=True, exist_ok=True)
            change(rows_of(day, n)).to_parquet(self.file(day))

    def config(self, day=None, **settings):
        """With a `day`, the job names only that one."""
        data = self.data / "day={date}" if day else self.data
        config = JobConfig(**{"data": data, "output": self.out} | self.settings | settings)
        return config.with_date(datetime.date(2026, 1, day or 1))

    def run(self, day=None, **settings):
        """Run the job, and return the model of the run that it names."""
        self.last = stages.run_job(self.config(day, **settings))
        return read_model(self.last)

    def latest(self):
        return read_model(self.out)

    def holds(self, *days):
        """Whether the latest model has the count and the mean of just these days' rows, as they are now."""
        model, rows = self.latest(), pd.concat([pd.read_parquet(self.file(day)) for day in days])
        table = model.tables["components"]
        mean = np.average(table["centre"].tolist(), axis=0, weights=table["size"])
        return model.provenance.n_rows == len(rows) and np.allclose(mean, rows[["x", "y"]].mean(), rtol=1e-6)
