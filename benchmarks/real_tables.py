"""`dc.fit(table)` on 40 real tables, by the adjusted Rand index of all rows against their published classes.

The rules were chosen on every other table by name, from the first. The others show how well they generalise.
"""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, peer, row, timed
from benchmarks.table_peers import PEERS, matrix_of
from tests.support.tables import labelled_tables

NEEDS = "."
TARGETS = {"No K": 0.66, "Best resolution": 0.72, "True K": 0.70}


def our_indices(frame, classes):
    """The default model, its seconds, and the index for each of `TARGETS`."""
    seconds, model = timed(dc.fit, frame)
    told = timed(dc.fit, frame, classes.nunique(), method="auto")[1]
    cuts = [model.cut(k) for k in model.resolutions_["k"]]
    free, true, *offered = (
        adjusted_rand_score(classes, item.predict(frame)) for item in (model, told, *cuts)
    )
    return model, seconds, [free, max(offered), true]


def run(folder):
    peers = PEERS if peer("evoc") and peer("umap") else {}
    timed(dc.fit, "examples/penguins")
    header("Real tables", "Table", "Classes", "Clusters", "Passes", "Seconds", *TARGETS, *peers)
    results, costs = [], []
    for name, frame, classes in labelled_tables(folder):
        model, seconds, ours = our_indices(frame, classes)
        theirs = [timed(method, matrix_of(frame))[1] for method in peers.values()]
        results.append(ours + [adjusted_rand_score(classes, labels) for labels in theirs])
        costs.append((model.n_passes_, seconds))
        row(
            name,
            classes.nunique(),
            model.n_clusters_,
            *costs[-1],
            *(f"{index:z.2f}" for index in results[-1]),
        )

    results, (passes, seconds) = np.array(results), np.max(costs, axis=0)
    for name, some in (("Tuned half", results[::2]), ("Other half", results[1::2]), ("All", results)):
        row(name, "", "", "", "", *(f"{mean:.3f}" for mean in some.mean(axis=0)))
    row("Under 0.1", "", "", "", "", *(results < 0.1).sum(axis=0))
    means = [
        against(target, mean >= target)
        for target, mean in zip(TARGETS.values(), results.mean(axis=0), strict=False)
    ]
    row("Targets", "", "", against(8, passes <= 8), against(20, seconds <= 20), *means, *[""] * len(peers))
