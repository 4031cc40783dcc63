"""Millions of generated embeddings: in memory beside EVoC, and from Parquet on two workers of 2 GB.

It needs 16 GB of free disk.
"""

import os
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, peer, row, timed
from benchmarks.topics import evoc_labels, ours, without_noise
from daskcluster.engine.connection import open_cluster
from tests.support.topics import topic_rows

WIDTH, K, N_FILES, FILE_ROWS = 384, 300, 50, 100_000
# The rows on which the labels are judged.
_JUDGED = 20_000


def _rows(n, draw=0):
    return topic_rows(n, K, WIDTH, skew=0.7, noise=1.0, draw=draw)


def run():
    in_memory()
    out_of_core()


def in_memory():
    rows, truth = _rows(1_000_000)
    fits, times = {"daskcluster": ours}, {}
    if evoc := peer("evoc"):
        fits["EVoC"] = lambda rows: evoc_labels(evoc, rows)
    header(f"1,000,000 × {WIDTH}, {K} topics", "fit", "clusters", "adjusted Rand index", "seconds")
    for name, fit in fits.items():
        timed(fit, rows[:3000])
        times[name], labels = timed(fit, rows)
        score = adjusted_rand_score(truth[:_JUDGED], without_noise(rows[:_JUDGED], labels[:_JUDGED]))
        row(name, labels.max() + 1, score, times[name])
    ratio = times.get("EVoC", float("nan")) / times["daskcluster"]
    row("times faster", "", "", f"{ratio:.1f}, {against(5, ratio >= 5)}")


def out_of_core():
    columns = ("clusters", "adjusted Rand index", "seconds", "passes", "a worker's peak, MB", "restarts")
    header(f"{WIDTH} columns from Parquet, on two workers of 2 GB", "rows", *columns)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number:02}.parquet") for number in range(N_FILES)]
        for number, path in enumerate(files):
            vectors = pa.FixedSizeListArray.from_arrays(_rows(FILE_ROWS, number + 1)[0].ravel(), WIDTH)
            pq.write_table(pa.table({"embedding": vectors}), path, use_dictionary=False, compression="none")
        (_, tenth), (passes, whole) = _trial(files[: N_FILES // 10]), _trial(files)
    memory = f"{whole / tenth:.2f}×, {against(1.2, whole <= 1.2 * tenth)}"
    row("target", "", "", "", against(4, passes <= 4), memory, "")


def _trial(files):
    rows, truth = _rows(_JUDGED)
    with open_cluster("local", workers=2, threads_per_worker=1, memory_limit="2GB") as client:
        before = set(client.run(os.getpid).values())
        seconds, model = timed(dc.fit, files)
        peak = max(client.run(peak_megabytes).values())
        restarts = len(before - set(client.run(os.getpid).values()))
    score = adjusted_rand_score(truth, model.predict(rows))
    row(f"{len(files) * FILE_ROWS:,}", model.n_clusters_, score, seconds, model.n_passes_, peak, restarts)
    return model.n_passes_, peak
