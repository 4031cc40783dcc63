"""The time and peak memory of `profile` as the rows grow, beside a pandas groupby of the labels."""

import subprocess
import sys
import tempfile

import pandas as pd

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, row, timed
from tests.support.mixtures import mixed_table

_ROWS = 500_000


def run():
    header(
        "A profile of 8 numbers and 4 categories",
        "rows",
        "seconds",
        "MB",
        "pandas, s",
        "pandas, MB",
        "target",
    )
    frame, peaks = mixed_table(_ROWS, 8, 4, 4, 0.05, seed=0)[0], []
    with tempfile.TemporaryDirectory() as model:
        timed(dc.fit, frame, 4, columns=list(frame)[:4], missing="keep")[1].save(model, report=False)
        for n_files in (4, 40):
            with tempfile.TemporaryDirectory() as folder:
                for index in range(n_files):
                    frame.to_parquet(f"{folder}/{index}.parquet")
                ours, theirs = (_measure(name, model, folder) for name in ("ours", "pandas"))
            peaks.append(ours[1])
            target = against("at most 1.2 times", peaks[-1] <= 1.2 * peaks[0]) if peaks[1:] else ""
            row(f"{n_files * _ROWS:,}", *ours, *theirs, target)


def _measure(*arguments):
    seconds, peak = subprocess.check_output([sys.executable, "-m", "benchmarks.profile", *arguments]).split()
    return float(seconds), int(peak)


def _group_by(model, folder):
    frame = pd.read_parquet(folder)
    groups, numbers = frame.groupby(model.predict(frame)), list(frame.select_dtypes("number"))
    shares = [groups[name].value_counts(normalize=True) for name in frame.columns.drop(numbers)]
    return groups[numbers].agg(["mean", "std"]), shares


if __name__ == "__main__":
    name, path, folder = sys.argv[1:]
    print(
        timed(_group_by if name == "pandas" else dc.GaussianMixture.profile, dc.load(path), folder)[0],
        peak_megabytes(),
    )
