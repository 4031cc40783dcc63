"""Every method leaves out a table's ids, constants and timestamps, and keeps incomplete rows if it can."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from tests.support.expectations import expect_warnings

METHODS = ["gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage"]
RANDOM = np.random.default_rng(0)
CLEAN = pd.DataFrame(RANDOM.normal(7 * np.eye(3).repeat(100, axis=0)), columns=["a", "b", "c"])
TABLE = CLEAN.assign(
    ID=RANDOM.permutation(10_000)[:300],
    fee=11.0,
    seen=RANDOM.integers(1_700_000_000, 1_760_000_000, 300),
    day=20260101 + RANDOM.integers(28, size=300),
    blank=np.nan,
)
GAPS = TABLE.assign(a=TABLE["a"].where(TABLE.index % 10 > 0))


@pytest.mark.parametrize("method", METHODS)
def test_the_model_is_that_of_the_measurements_alone(method):
    model = dc.fit(TABLE, 3, method=method)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_array_equal(model.predict(TABLE), dc.fit(CLEAN, 3, method=method).predict(CLEAN))


def test_the_reasons_are_those_of_the_automatic_fit():
    assert dc.fit(TABLE, 3).get_model().left_out == dc.fit(TABLE).get_model().left_out


@pytest.mark.parametrize("header", [True, False])
def test_a_file_and_an_estimator_read_alike(header, tmp_path):
    TABLE.drop(columns="blank").assign(ID=np.arange(300)).to_csv(
        path := tmp_path / "t.csv", index=False, header=header
    )
    model = dc.KMeans(3).fit(path)
    assert model.cluster_centers_.shape == (3, 3)
    assert_array_equal(model.predict(path).compute(), dc.KMeans(3).fit_predict(CLEAN))


@pytest.mark.parametrize(
    "settings",
    [{"method": name} for name in METHODS[:4]]
    + [
        {"method": "kmedoids", "metric": "gower"},
        {"method": "linkage", "metric": "gower", "linkage": "average"},
    ],
    ids=METHODS,
)
def test_incomplete_rows_are_kept_and_labelled(settings, tmp_path):
    dc.fit(GAPS, 3, **settings).save(tmp_path, report=False)
    model = dc.load(tmp_path)
    assert model.summary()["size"].sum() == pytest.approx(300)
    assert (model.predict(GAPS) >= 0).all()


@pytest.mark.parametrize("settings", [{"method": "kmedoids"}, {"method": "kmeans", "metric": "cosine"}])
def test_a_distance_that_needs_whole_rows_drops_only_for_gaps_in_its_own_columns(settings):
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 30 of 300"):
        model = dc.fit(GAPS, 3, **settings)
    assert (model.predict(GAPS) < 0).sum() == 30


def test_columns_stay_if_they_are_named_or_an_array_or_have_a_start():
    rows = TABLE[["a", "b", "c", "fee"]]
    with expect_warnings("constant column"):
        models = [
            dc.fit(rows, 3, method="kmeans", columns=list(rows)),
            dc.KMeans(3).fit(rows.to_numpy()),
            dc.KMeans(3).fit(pd.DataFrame({"vector": list(rows.to_numpy())})),
            dc.KMeans(3, init=rows.to_numpy()[::100]).fit(rows),
        ]
    assert [model.n_features_in_ for model in models] == [4] * 4


def test_a_value_too_rare_for_the_sample_keeps_its_column():
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(size=50_000), "fraud": 0.0})
    rows.loc[[7, 8], "fraud"] = 1e4
    assert sorted(dc.fit(rows, 2, method="kmeans").summary()["size"]) == [2, 49_998]


def test_a_table_of_only_ids_is_refused_and_a_lone_column_is_taken():
    for names in (["ID"], ["ID", "seen"]):
        with pytest.raises(dc.DaskclusterError, match=r"all are left out: ID \(an id\)"):
            dc.fit(TABLE[names], 2)
    assert dc.fit(TABLE[["seen"]], 2, method="kmeans").n_features_in_ == 1


def test_screening_costs_a_pass_only_where_it_leaves_a_column_out():
    passes = [
        dc.fit(rows, 3, columns=names).n_passes_
        for rows, names in ((CLEAN, "*"), (CLEAN, None), (TABLE, None))
    ]
    assert np.diff(passes).tolist() == [0, 1]
