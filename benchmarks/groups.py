"""Many groups: speed beside a loop of scikit-learn's, and memory as the groups grow. It needs 4 GB of disk.

`python -m benchmarks.groups FOLDER` fits the flights in a folder of validation data, by carrier and others.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, row, timed
from tests.support.many_groups import grouped_rows

N_GROUPS, N_ROWS, N_COLUMNS, K = 1_000, 2_000, 8, 4
#: The deviation of the clusters' centres, in that of their rows.
SPREADS = {"far apart": 5.0, "apart": 2.0, "touching": 1.0, "overlapping": 0.5}
FLIGHT_COLUMNS = ["dep_delay", "arr_delay", "air_time", "distance"]
GROUPS_A_FILE = 250
# Memory counts as flat if ten times the rows take at most this much more.
FLAT = 1.25


def run():
    speed()
    memory()


def speed(n_groups=N_GROUPS):
    columns = ("seconds", "scikit-learn", "times faster", "nats a row above scikit-learn")
    header(f"{n_groups:,} groups of {N_ROWS:,} × {N_COLUMNS}, K={K}", "clusters", *columns)
    for name, spread in SPREADS.items():
        frame = grouped_rows([N_ROWS] * n_groups, N_COLUMNS, K, spread)[0]
        timed(dc.fit, frame[frame["g"] < 40], K, by="g")
        (seconds, models), (peer_seconds, peers) = (
            timed(dc.fit, frame, K, by="g"),
            timed(_loop, frame, "g", K),
        )
        theirs = np.mean([peers[key].score(rows.drop(columns="g")) for key, rows in frame.groupby("g")])
        lead, ratio = models.score_samples(frame).mean() - theirs, peer_seconds / seconds
        speedup, gain = f"{ratio:.1f}, {against(10, ratio >= 10)}", f"{lead:.2g}, {against(0, lead > -1e-9)}"
        row(name, seconds, peer_seconds, speedup, gain)


def memory(n_groups=N_GROUPS):
    header("Memory of a fit from Parquet, on threads", "input", "groups", "rows", "seconds", "peak, MB")
    for name, lopsided in (("equal groups", False), ("one group holds half", True)):
        peaks = []
        for n in (n_groups, 10 * n_groups):
            with tempfile.TemporaryDirectory() as folder:
                _write(Path(folder), n, lopsided)
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    seconds, n_models, peak = process.submit(_measured, folder).result()
            row(name, f"{n_models:,}", f"{n * N_ROWS:,}", seconds, peak)
            peaks.append(peak)
        row("ratio", "", "", "", f"{peaks[1] / peaks[0]:.2f}×, {against(FLAT, peaks[1] <= FLAT * peaks[0])}")


def flights(folder):
    """Compare with each group's own fit, on the first 30 groups."""
    columns = ("groups", "with a model", "seconds", "seconds, one by one", "nats a row above those")
    header("Flights, K=3", "by", *columns)
    frame = pd.read_parquet(folder)
    for by in (["carrier"], ["origin", "month"], ["tailnum"]):
        seconds, models = timed(dc.fit, folder, 3, by=by, columns=FLIGHT_COLUMNS)
        groups = [(key, rows) for key, rows in frame.groupby(by, observed=True) if key in models][:30]
        times, alone = zip(
            *(timed(dc.fit, rows, 3, columns=FLIGHT_COLUMNS) for _, rows in groups), strict=True
        )
        leads = [
            models[key].lower_bound_ - own.lower_bound_ for (key, _), own in zip(groups, alone, strict=True)
        ]
        loop = float(np.mean(times)) * len(models)
        row(", ".join(by), len(models.groups_), len(models), seconds, f"{loop:.0f}", float(np.mean(leads)))


def _loop(frame, by, k):
    return {
        key: GaussianMixture(k, random_state=0).fit(rows.drop(columns=by)) for key, rows in frame.groupby(by)
    }


def _write(folder, n_groups, lopsided):
    """Write files that each have rows of every group."""
    n_files, generator = max(1, n_groups // GROUPS_A_FILE), np.random.default_rng(0)
    centres = generator.normal(0, 5, (n_groups, K, N_COLUMNS))
    for number in range(n_files):
        keys = generator.integers(n_groups, size=n_groups * N_ROWS // n_files)
        keys = np.where(keys < n_groups // 2, 0, keys) if lopsided else keys
        values = centres[keys, generator.integers(K, size=len(keys))]
        frame = pd.DataFrame(values + generator.standard_normal(values.shape)).add_prefix("c")
        frame.assign(g=keys).to_parquet(folder / f"{number}.parquet", use_dictionary=False, compression=None)


def _measured(folder):
    seconds, models = timed(dc.fit, folder, K, by="g")
    return seconds, len(models), peak_megabytes()


if __name__ == "__main__":
    flights(Path(sys.argv[1]) / "flights")
