"""Rules against scikit-learn's trees, by the mean F1 against the model's labels on held-out rows.

Each model is fitted to half of a table's rows. The search was tuned on every other table by name, from the
first. The others decided only how small a cluster may be and still have a rule.
"""

import time
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from daskcluster.describe import census
from tests.support.rule_peers import PEERS, f1, faithfulness, selects
from tests.support.tables import labelled_tables

NEEDS = "."
MOST_ROWS = 8000


def tables(folder):
    found = {name: frame for name, frame, _ in labelled_tables(folder)}
    found["customers"] = pd.read_csv(folder / "business/customers_marketing.csv", sep=";")
    found["taxi"] = pd.read_csv(folder / "business/taxi_trips.csv")
    found["flights"] = pd.read_parquet(folder / "flights")
    for name, frame in sorted(found.items()):
        yield name, frame.sample(min(len(frame), MOST_ROWS), random_state=0, ignore_index=True)


def scores(model, frame, train):
    """The F1 of `rules(data)`, of the stored rules and of the peers. An embedding stores none."""
    labels, asked = timed(model.predict, frame)[1], model.rules(frame[train])
    stored = model.rules() if "rule" in model.get_model().tables["components"] else asked
    frame = frame[list(model.feature_names_in_)]
    own = [
        f1(selects(frame[~train], rule), labels[~train] == cluster) if rule else 0
        for cluster, rule in asked["rule"].items()
    ]
    return [np.mean(own), *faithfulness(stored, frame, labels, train)]


def cpu_seconds(frame, k):
    start = time.process_time()
    timed(dc.fit, frame, k, method="kmeans")
    return time.process_time() - start


def costs():
    header("What rules add to K-means", "Rows", "Columns", "K", "CPU seconds without", "With")
    for n, d, k in ((600, 4, 3), (100_000, 16, 8), (5000, 400, 10), (50_000, 16, 200)):
        frame = pd.DataFrame(make_blobs(n, d, centers=k, random_state=0)[0]).add_prefix("c")
        whole = min(cpu_seconds(frame, k) for _ in range(3))
        with patch.object(census, "rule_makers", return_value=None):
            row(n, d, k, min(cpu_seconds(frame, k) for _ in range(3)), whole)


def run(folder):
    header("Rules", "Table", "Clusters", "rules(data)", "Stored", *PEERS)
    halves = [], []
    for place, (name, frame) in enumerate(tables(folder)):
        train = np.arange(len(frame)) % 2 == 0
        if (model := timed(dc.fit, frame[train])[1]).n_clusters_ > 1:
            halves[place % 2].append(found := scores(model, frame, train))
            row(name, model.n_clusters_, *found)
    for name, some in (
        ("Tuned half", halves[0]),
        ("Other half", halves[1]),
        ("All", [*halves[0], *halves[1]]),
    ):
        row(name, "", *(means := np.mean(some, axis=0)))
    row("Target", "", "", "", *(against("at most ours", mean <= means[1]) for mean in means[2:5]), "")
    costs()
