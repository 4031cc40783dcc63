"""A sweep of all 14 covariance families and K=1..9, beside R's mclust. It needs Debian's r-cran-mclust."""

import io
import subprocess
import tempfile

import numpy as np
import pandas as pd

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.mixtures import generate

NEEDS = "labelled"
#: mclust's EVE and VVE can iterate for hours.
LIMIT = 240
_SCRIPT = """suppressMessages(library(mclust)); rows <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time(bic <- mclustBIC(rows, verbose = FALSE))[3]
write.csv(cbind(-unclass(bic)[, ], seconds), row.names = FALSE)"""


def mclust(rows, limit):
    """Its seconds, and its BIC by K and family; or the time limit and nothing."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pd.DataFrame(rows).to_csv(file.name, index=False)
        try:
            done = subprocess.run(
                ["Rscript", "-e", _SCRIPT, file.name], capture_output=True, check=True, timeout=limit
            )
        except subprocess.TimeoutExpired:
            return limit, None
    table = pd.read_csv(io.BytesIO(done.stdout))
    return table.pop("seconds")[0], table


def _compare(name, rows, limit=LIMIT):
    seconds, model = timed(dc.fit, rows, range(1, 10), covariance_type="all")
    theirs, table = mclust(rows, limit)
    ours, cells = model.sweep_.pivot(index="k", columns="covariance_type", values="bic"), ["stopped", "", ""]
    if table is not None:
        behind = (ours[table.columns].to_numpy() - table.to_numpy())[table.notna().to_numpy()]
        cells = [f"{np.nanmin(table):,.0f}", len(behind), f"{(behind < 0.02).mean():.0%}"]
    row(name, "{:,} × {}".format(*rows.shape), seconds, float(theirs), f"{model.bic(rows):,.0f}", *cells)
    return seconds, theirs


def run(folder):
    generator = np.random.default_rng(0)
    timed(dc.fit, generator.integers(9, size=(30, 3)), 3, covariance_type="all")
    header(
        "All 14 families",
        "Table",
        "Size",
        "Ours, s",
        "mclust, s",
        "Our BIC",
        "Its BIC",
        "Its fits",
        "Ours as good",
    )
    times = []
    for path in sorted(folder.glob("*.parquet")):
        frame = pd.read_parquet(path).drop(columns="label").select_dtypes("number").dropna()
        if frame.shape[1]:
            times.append(
                _compare(path.stem, frame.sample(min(len(frame), 1500), random_state=0).to_numpy(float))
            )
    large = _compare("generated", generate(8, 5, 2).rows(100_000, 0), 3600)
    (ours, theirs), iris = (
        np.sum(times, axis=0),
        pd.read_parquet(folder / "iris.parquet").drop(columns="label"),
    )
    print(f"\nReal tables: {ours:.0f} s against {theirs:.0f} s; {against('no longer', ours <= theirs)}.")
    print(f"100,000 rows: {large[1] / large[0]:.0f} times faster; {against(20, large[1] >= 20 * large[0])}.")
    print(f"One family on iris: {timed(dc.fit, iris, range(1, 10))[0]:.2f} s.")
