"""K-medoids and linkage from Parquet to a label for each of ten million rows."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import daskcluster as dc
from benchmarks.harness import header, peak_megabytes, row, timed
from tests.support.mixtures import blobs, write_parquet

N_ROWS, N_COLUMNS, K = 10_000_000, 4, 8
CASES = (("kmedoids", {}), *(("linkage", {"linkage": name}) for name in ("ward", "average", "single")))


def run():
    header(
        f"Fit and label {N_ROWS:,} × {N_COLUMNS}, K={K}", "method", "fit, s", "labels, s", "peak memory, MB"
    )
    with tempfile.TemporaryDirectory() as folder:
        _alone(_write, folder)
        for method, parameters in CASES:
            row(" ".join([method, *parameters.values()]), *_alone(_trial, folder, method, parameters))


def _alone(function, *arguments):
    """In a new process, whose peak memory is the call's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _write(folder):
    write_parquet(blobs(N_ROWS, N_COLUMNS, K), folder, n_files=10)


def _trial(folder, method, parameters):
    timed(dc.fit, blobs(100, N_COLUMNS, K), K, method=method, **parameters)
    fit_seconds, model = timed(dc.fit, folder, K, method=method, **parameters)
    label_seconds, _ = timed(lambda: model.predict(folder).compute())
    return fit_seconds, label_seconds, peak_megabytes()
