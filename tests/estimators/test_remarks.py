"""Warnings about data that fits, but probably not as its owner meant."""

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc

GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(GENERATOR.normal(GENERATOR.integers(0, 2, (3000, 1)) * [500, 0]), columns=["a", "b"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", GENERATOR.permutation(3000)),
        ("ticket", GENERATOR.integers(1, 50, 3000).cumsum()),
        ("customerId", GENERATOR.choice(10**9, 3000, replace=False)),
    ],
)
def test_a_row_id_is_left_out_or_if_it_was_named_pointed_out(name, values):
    frame = FRAME.assign(**{name: values})
    assert list(dc.fit(frame, 2).feature_names_in_) == ["a", "b"]
    with pytest.warns(dc.DaskclusterWarning, match=f"row id.*{name}"):
        dc.fit(frame, 2, columns=list(frame))


def test_whole_measurements_and_distant_clusters_draw_no_warning():
    assert (
        dc.fit(FRAME.assign(paid=GENERATOR.choice(10**9, 3000, replace=False)), 2).get_model().warnings == ()
    )
    assert dc.fit(FRAME, 2, method="kmeans").get_model().warnings == ()


@pytest.mark.parametrize("method", ["kmeans", "minibatch", "kmedoids", "linkage"])
def test_a_column_that_swamps_the_distances_is_named(method):
    frame = FRAME[:300].assign(income=GENERATOR.normal(5e4, 2e4, 300))
    with pytest.warns(dc.DaskclusterWarning, match="'income' swamps.*standardize"):
        dc.fit(frame, 2, method=method)
    assert dc.fit(frame, 2, method=method, standardize=True).get_model().warnings == ()


def test_losing_most_rows_names_the_columns_to_blame():
    frame = FRAME.assign(
        b=FRAME["b"].mask(FRAME.index < 9), rare=FRAME["b"].where(FRAME.index % 10 == 0) ** 2
    )
    with pytest.warns(dc.DaskclusterWarning, match=r"most of the data.*`exclude` rare\.$"):
        dc.fit(frame, 2, missing="drop")
