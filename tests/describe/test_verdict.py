"""What the report says about the gaps between clusters."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles
from sklearn.metrics import silhouette_score

import daskcluster as dc
from daskcluster.describe.findings import findings
from daskcluster.describe.subject import Subject
from tests.support.expectations import expect_warnings

GROUPS = np.arange(800) % 4


def noise(d):
    return np.random.default_rng(d).normal(size=(800, d))


def verdict(model):
    return " ".join(findings(Subject(model.get_model())))


@pytest.mark.parametrize("method", ["gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage", "auto"])
def test_parts_of_one_skewed_cloud_are_called_slices(method, tmp_path):
    rows = np.exp(0.5 * (noise(6) + noise(1)))
    with expect_warnings("slices", when=method == "auto"):
        model = dc.fit(rows, 3, method=method, standardize=True, transforms={})
    model.save(tmp_path, report=False)
    text = verdict(dc.load(tmp_path))
    assert "slices of one cloud" in text
    expected = silhouette_score(rows / rows.std(axis=0), model.predict(rows))
    assert float(re.search(r"silhouette is (-?\d\.\d\d)", text)[1]) == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("rows", [noise(1), (3 + noise(3)).round()], ids=["halves of a line", "rounded"])
def test_neither_high_silhouettes_nor_rounding_make_a_gap(rows):
    assert "are slices of one cloud" in verdict(dc.fit(rows, 2, method="kmeans"))


def answers():
    generator = np.random.default_rng(0)
    codes = np.where(generator.random((800, 5)) < 0.9, GROUPS[:, None], generator.integers(4, size=(800, 5)))
    return (
        pd.DataFrame(np.array(list("abcd"))[codes])
        .add_prefix("q")
        .join(pd.DataFrame(noise(8)).add_prefix("x"))
    )


@pytest.mark.parametrize(
    ("rows", "k", "settings"),
    [
        ((noise(2) * [30, 1] + np.outer(GROUPS, [0, 8])) @ [[1, 1], [-1, 1]], 4, {}),
        (noise(128) + 6 * np.linalg.qr(noise(4)[:128])[0].T[GROUPS], 4, {"method": "kmeans"}),
        (
            make_circles(800, noise=0.04, factor=0.5, random_state=0)[0],
            2,
            {"method": "linkage", "linkage": "single"},
        ),
        (answers(), 4, {"categorical": "auto"}),
    ],
    ids=["long", "many columns", "rings", "categories"],
)
def test_clusters_with_gaps_between_them_are_no_slices_though_their_silhouettes_are_low(rows, k, settings):
    text = verdict(dc.fit(rows, k, **settings))
    assert "Gaps part the clusters" in text
    assert "which is low only because" in text


def test_the_slices_are_named_where_another_cluster_lies_apart():
    rows = noise(2) * [3, 1] + np.outer(GROUPS == 0, [0, 40])
    model = dc.fit(rows, 3, method="kmeans")
    first, second = np.unique(model.predict(rows[GROUPS > 0]))
    assert f"Clusters {first}, {second} are slices of one cloud" in verdict(model)


def test_an_outlier_hides_no_gap():
    rows = noise(3) + np.outer(GROUPS % 2, [10, 0, 0])
    rows[0, 0] = 1e5
    assert "Gaps part the clusters" in verdict(dc.fit(rows, 2, method="student"))
