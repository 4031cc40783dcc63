"""`dc.fit(table, known=...)` with the classes of a few random rows, by the adjusted Rand index of the others.

The real tables are the labelled ones of 1,000 rows or more. Every third by name was set aside before any
rule was chosen. `python -m benchmarks.known FOLDER SHARE SEED` runs them with another share or seed.
"""

import multiprocessing
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.semi_supervised import LabelSpreading

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from benchmarks.table_peers import matrix_of
from tests.support.tables import labelled_tables

NEEDS = "."
TARGET, PEER_SECONDS = 0.80, 120
#: A class is found if a cluster without a class has this Jaccard index with it.
FOUND = 0.5


def label_spreading(rows, codes):
    with warnings.catch_warnings(action="ignore"):
        return LabelSpreading("knn", n_neighbors=20, alpha=0.5, max_iter=100).fit(rows, codes).transduction_


def discriminants(rows, codes):
    with warnings.catch_warnings(action="ignore"):
        return (
            LinearDiscriminantAnalysis("lsqr", shrinkage="auto")
            .fit(rows[codes >= 0], codes[codes >= 0])
            .predict(rows)
        )


PEERS = {"LabelSpreading": label_spreading, "Discriminants": discriminants}


def peer_labels(rows, codes):
    """Each peer's labels, or None for one that takes too long or cannot fit so few known rows."""
    found = []
    with multiprocessing.get_context("spawn").Pool(len(PEERS)) as pool:
        for result in [pool.apply_async(method, (rows, codes)) for method in PEERS.values()]:
            try:
                found.append(result.get(PEER_SECONDS))
            except (multiprocessing.TimeoutError, ValueError):
                found.append(None)
    return found


def large_tables(folder):
    return [(name, frame, classes) for name, frame, classes in labelled_tables(folder) if len(frame) >= 1000]


def fitted(frame, classes, known, k=None):
    """The seconds of a fit, its model, and the labels that the other columns alone give the rows."""
    seconds, model = timed(dc.fit, frame.assign(known=classes.where(known)), k, known="known")
    return seconds, model, timed(model.predict, frame)[1]


def best_jaccard(members, labels, ids):
    return max((((labels == j) & members).sum() / ((labels == j) | members).sum() for j in ids), default=0.0)


def real_tables(folder, share=0.05, seed=0):
    header(f"{share:.0%} of the classes known", "Table", "Classes", "Clusters", "Seconds", "Ours", *PEERS)
    results = []
    for name, frame, classes in large_tables(folder):
        known = np.random.default_rng(seed).random(len(frame)) < share
        seconds, model, labels = fitted(frame, classes, known)
        theirs = peer_labels(matrix_of(frame), np.where(known, pd.factorize(classes)[0], -1))
        results.append(
            [
                np.nan if each is None else adjusted_rand_score(classes[~known], each[~known])
                for each in (labels, *theirs)
            ]
        )
        row(name, classes.nunique(), model.n_clusters_, seconds, *(f"{index:z.2f}" for index in results[-1]))
    results, aside = np.array(results), np.arange(len(results)) % 3 == 2
    for name, some in (("Tuned on", results[~aside]), ("Set aside", results[aside]), ("All", results)):
        row(name, "", "", "", *(f"{mean:.3f}" for mean in np.nanmean(some, axis=0)))
    if share == 0.05:
        ours, *peers = np.nanmean(results, axis=0)
        row(
            "Targets",
            "",
            "",
            "",
            against(TARGET, ours >= TARGET),
            *(against("below", p < ours) for p in peers),
        )


def unknown_classes(folder):
    """Leave each table's class of median size wholly unknown, with 5% of the others known."""
    header("A class left unknown", "Table", "Class", "Rows", "Clusters without a class", "Jaccard index")
    found = []
    for name, frame, classes in large_tables(folder):
        hidden = (sizes := classes.value_counts()).index[len(sizes) // 2]
        known = (np.random.default_rng(0).random(len(frame)) < 0.05) & (classes != hidden)
        model, labels = fitted(frame, classes, known)[1:]
        others = [cluster for cluster in model.cluster_ids_ if cluster not in model.cluster_names_]
        found.append(best_jaccard((classes == hidden).to_numpy(), labels, others))
        row(name, hidden, sizes[hidden], len(others), f"{found[-1]:.2f}")
    row("Found", "", "", "", f"{(np.array(found) >= FOUND).sum()} of {len(found)}")


def generated(n_rows=200_000):
    """Three large clusters in eight columns, and a population of 0.1% six deviations from the first."""
    header("Generated tables", "Known rows", "Method", "Unknown class", "Population of 0.1%", "Target")
    generator = np.random.default_rng(0)
    classes = pd.Series(generator.choice(4, n_rows, p=[0.5, 0.3, 0.199, 0.001]))
    centres = np.r_[np.zeros((1, 8)), np.diag([6.0] * 3 + [0] * 5)[:3]]
    frame = pd.DataFrame(generator.normal(centres[classes])).add_prefix("marker_")
    ten = classes.groupby(classes).cumcount() < 10
    cases = {
        "5% of two classes, and ten of the rare one": (ten & (classes == 3))
        | ((generator.random(n_rows) < 0.05) & (classes < 2)),
        "Ten of each class but one": ten & (classes != 2),
        "Ten of the rare class alone": ten & (classes == 3),
    }
    for name, known in cases.items():
        for method, k in (("auto", None), ("gmm", 4)):
            model, labels = fitted(frame, classes, known, k)[1:]
            others = [cluster for cluster in model.cluster_ids_ if cluster not in model.cluster_names_]
            own = [cluster for cluster, called in model.cluster_names_.items() if called == "3"]
            indices = best_jaccard(classes == 2, labels, others), best_jaccard(classes == 3, labels, own)
            row(name, method, *(f"{index:.2f}" for index in indices), against(0.8, min(indices) >= 0.8))


def run(folder):
    timed(dc.fit, "examples/penguins")
    real_tables(folder)
    unknown_classes(folder)
    generated()


if __name__ == "__main__":
    real_tables(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
