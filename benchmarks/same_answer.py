"""How well `dc.fit(table)` agrees with itself when a real table is written in another way."""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.tables import labelled_tables

NEEDS = "."


def _in_other_units(frame):
    numbers = frame.select_dtypes("float").columns
    return frame.assign(**(frame[numbers] * np.random.default_rng(0).lognormal(0, 2, len(numbers))))


#: Each gives the table to fit, and the same rows to label.
CHANGES = {
    "Rows and columns shuffled": lambda frame: (
        frame.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0),
        frame,
    ),
    "Other units": lambda frame: (_in_other_units(frame),) * 2,
    "Three copies": lambda frame: (pd.concat([frame] * 3, ignore_index=True), frame),
    "A random 90% of the rows": lambda frame: (frame.sample(frac=0.9, random_state=0), frame),
}


def agreements(frame):
    """The adjusted Rand index of the first answer with that after each change, under another seed."""
    first, found = timed(dc.fit, frame)[1].predict(frame), []
    for change in CHANGES.values():
        fitted, labelled = change(frame)
        found.append(adjusted_rand_score(first, timed(dc.fit, fitted, random_state=1)[1].predict(labelled)))
    return found


def run(folder):
    header("The same answer", "Table", *CHANGES)
    results = []
    for name, frame, _ in labelled_tables(folder):
        results.append(agreements(frame))
        row(name, *(f"{index:z.2f}" for index in results[-1]))
    row("Mean", *(f"{mean:.3f}, {against(0.9, mean >= 0.9)}" for mean in np.mean(results, axis=0)))
