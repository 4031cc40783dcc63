"""A job's output folder that takes one generated night after another."""

import json

import numpy as np
import pandas as pd

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig

PLACES = [[0, 0], [20, 0], [0, 20]]

REPLACED, REPLACED_AGAIN = [[0, 0], [20, 0], [60, 60]], [[0, 0], [20, 0], [-50, 40]]


class Output:
    def __init__(self, folder, capsys):
        self.folder, self.path, self.capsys, self.n_nights = folder, str(folder / "out"), capsys, 0

    def config(self, night, **settings):
        job = {"data": self.folder / f"{night}.parquet", "output": self.path, "k": 3, "report": False}
        return JobConfig(**job | {"gate": True} | settings)

    def write(self, places=PLACES, each=400, change=lambda frame: frame):
        self.n_nights += 1
        rows = np.random.default_rng(self.n_nights).normal(np.repeat(places, each, axis=0))
        change(pd.DataFrame(rows, columns=["x", "y"])).to_parquet(self.folder / f"{self.n_nights}.parquet")
        return self.n_nights

    def run(self, night, **settings):
        return stages.run_job(self.config(night, **settings)).rpartition("/")[2]

    def command(self, *arguments, status=0):
        self.capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return self.capsys.readouterr()[bool(status)]

    def runs(self):
        return {row["run"]: row for row in json.loads(self.command("runs", self.path, "--json"))}

    def marked(self, mark):
        return [run for run, row in self.runs().items() if row[mark]]

    def ids(self, places):
        return dc.load(self.path).predict(np.array(places, float)).tolist()
