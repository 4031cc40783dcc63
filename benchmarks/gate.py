"""How often default jobs object to ordinary nights, and how many faulty ones they catch."""

import logging
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from benchmarks.nights import FAULTS, drifting
from daskcluster.jobs.config import JobConfig, PredictConfig
from daskcluster.jobs.prediction import run_prediction
from daskcluster.jobs.stages import run_job
from daskcluster.store import runs
from daskcluster.store.location import Location

NEEDS = "flights"
METHODS = {"auto": None, "gmm": 4, "kmeans": 4, "kmedoids": 4}
#: The two columns that the faults are put into, in turn.
GENERATED_PAIRS = [("length", "amount"), ("balance", "rate"), ("amount", "balance"), ("rate", "length")]
FLIGHT_PAIRS = [("dep_delay", "arr_delay"), ("air_time", "distance")]


def run(folder):
    logging.getLogger("daskcluster").setLevel(logging.ERROR)
    months = [pd.read_parquet(folder / f"month={month}") for month in range(1, 13)]
    header(
        "Nights held back, and predictions refused", "nights", "method", "false alarms", "refusals", *FAULTS
    )
    for seed, (method, k) in enumerate(METHODS.items()):
        _series("100 generated", list(drifting(101, seed)), GENERATED_PAIRS, 10, 0.02, method=method, k=k)
    for method, k in METHODS.items():
        _series("12 months of flights", months, FLIGHT_PAIRS, 4, 0, method=method, k=k)


def _series(title, tables, pairs, step, target, **settings):
    """Each fault's cell gives the fits that were held back, then the predictions that were refused."""
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        data, out, trial = (Path(folder) / name for name in ("night.parquet", "out", "trial"))
        for night, table in enumerate(tables):
            if night % step == step - 1:
                pair = pairs[counts["trials"] % len(pairs)]
                counts["trials"] += 1
                for name, fault in FAULTS.items():
                    fault(table, *pair).to_parquet(data, index=False)
                    counts[name, "refused"] += _refuses(data, out)
                    counts[name, "held"] += _holds(data, shutil.copytree(out, trial), settings)
                    shutil.rmtree(trial)
            table.to_parquet(data, index=False)
            counts["refusals"] += bool(night) and _refuses(data, out)
            if _holds(data, out, settings):
                counts["alarms"] += 1
                newest = runs.list_runs(Location.of(out))[-1]
                print(f"(night {night}: {newest['held_back']})")
                runs.promote(Location.of(out), newest["run"])
    met = counts["alarms"] <= target * (len(tables) - 1)
    caught = [f"{counts[name, 'held']}, {counts[name, 'refused']} of {counts['trials']}" for name in FAULTS]
    alarms = f"{counts['alarms']}, {against(f'{target:.0%}', met)}"
    row(title, settings["method"], alarms, counts["refusals"], *caught)


def _holds(data, out, settings):
    config = JobConfig(data=data, output=out, report=False, checkpoint=False, keep_runs=1, **settings)
    try:
        return not timed(run_job, config)[1].endswith(pd.read_json(out / "latest.json", typ="series")["run"])
    except dc.DaskclusterError as error:
        # With fewer rows than clusters there is no model to hold back.
        return "fewer rows than clusters" in str(error)


def _refuses(data, out):
    try:
        timed(run_prediction, PredictConfig(model=out, data=data, output=out.with_name("labels")))
    except dc.DaskclusterError as error:
        return "--no-gate" in str(error)
    return False
