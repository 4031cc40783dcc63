"""`outlier_score` on real errors, and against scikit-learn on 40 real tables with known odd rows.

The rules were chosen on every other table by name, from the first. The others show how well they generalise.
"""

import numpy as np
import pandas as pd

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.odd_rows import ERRORS, areas, known_errors
from tests.support.tables import labelled_tables

NEEDS = "."
# Of the metrics, only Gower's keeps the rows that have gaps.
METHODS = {name: {} for name in ("auto", "gmm", "student", "kmeans", "minibatch")}
METHODS |= {"kmedoids": {"metric": "gower"}, "linkage": {"metric": "gower", "linkage": "average"}}


def real_errors(folder):
    header("Real errors", "File", "Method", "Errors", "Lowest score", "Right reasons", "Target")
    for path, reasons, least in known_errors(folder):
        for method, options in METHODS.items():
            model = timed(dc.fit, path, None if method == "auto" else 4, method=method, **options)[1]
            lowest = float(model.outlier_score(path).compute()[reasons.index].min())
            found = model.explain(path)["oddness"].compute().iloc[reasons.index].idxmax(axis=1)
            right = sum(name in names for name, names in zip(found, reasons, strict=True))
            row(path.name, method, len(reasons), f"{lowest:.4f}", right, against(least, lowest >= least))


def known_odd_rows(folder):
    """Each table is given to `dc.fit` with no options, with its odd rows in it."""
    tables = {
        name: areas(frame, classes, lambda table: timed(dc.fit, table)[1])
        for name, frame, classes in labelled_tables(folder)
    }
    names = list(tables)
    for title, some in (("tuned half", names[::2]), ("other half", names[1::2]), ("all", names)):
        means = pd.concat([tables[name] for name in some]).groupby(level=0, sort=False).mean()
        means.loc["all errors"] = means.loc[list(ERRORS)].mean()
        header(f"Mean area under the ROC curve, {title}", "Odd rows", *means.columns, "Target")
        for kind, (ours, *theirs) in means.iterrows():
            target = against("the highest", ours > np.max(theirs)) if kind not in ERRORS else ""
            row(kind, *(f"{area:.3f}" for area in (ours, *theirs)), target)


def run(folder):
    real_errors(folder)
    known_odd_rows(folder)
