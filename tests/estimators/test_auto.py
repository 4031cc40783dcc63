"""A fit with nothing to choose."""

import pickle
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support import clouds
from tests.support.expectations import expect_warnings
from tests.support.tables import messy


@cache
def fitted():
    return dc.fit(messy()[0])


def chosen(model, choice):
    return model.choices_.query("choice == @choice").set_index("value")["reason"].to_dict()


def test_a_messy_table_gives_its_clusters_largest_first_and_every_row_a_label():
    frame, groups = messy()
    assert isinstance(fitted(), dc.AutoMixture)
    labels = fitted().predict(frame)
    assert (fitted().n_clusters_, labels.min()) == (3, 0)
    assert (labels == groups).mean() > 0.99


def test_the_choices_name_what_is_left_out_and_why():
    reasons = chosen(fitted(), "left out")
    assert set(reasons) == {"customer_id", "country", "seen", "months"}
    assert ("id" in reasons["customer_id"], "duplicate of age" in reasons["months"]) == (True, True)
    assert list(fitted().feature_names_in_) == ["amount", "age", "visits", "plan"]
    assert list(fitted().transforms_) == ["amount"]
    assert fitted().choices_["reason"].str.endswith(".").all()


def test_what_is_stated_wins():
    stated = {"covariance_type": "diag", "transforms": {"age": "log"}, "columns": ["age", "months", "visits"]}
    with expect_warnings("Dropped 3 of 900"):
        model = dc.fit(messy()[0], 2, method="auto", **stated)
    assert (model.n_clusters_, model.mixture_.covariance_type_) == (2, "diag")
    assert (list(model.feature_names_in_), model.transforms_["age"]) == (stated["columns"], "log")
    assert chosen(model, "covariance") == {"diag": "You stated it."}


@pytest.mark.parametrize("k", [1, 2, 5])
def test_a_given_k_gives_that_many_clusters_that_all_have_rows(k):
    frame = messy()[0]
    assert len(np.unique(dc.fit(frame, k, method="auto").predict(frame))) == k


def test_a_given_k_is_not_spent_on_outliers():
    generator = np.random.default_rng(0)
    groups = generator.integers(2, size=1500)
    rows = generator.normal(size=(1500, 2)) + np.outer(groups, [3.0, 0])
    rows[:4] += [0, 80]
    assert adjusted_rand_score(groups, dc.fit(rows, 2, method="auto").predict(rows)) > 0.65


@pytest.mark.parametrize(
    ("generate", "n_rows", "seeds"),
    [
        (clouds.separate_clusters, 1000, range(101, 105)),
        (clouds.near_gaussians, 2000, range(100, 102)),
        (clouds.rare_cluster, 2000, range(100, 102)),
        (clouds.with_spikes, 1000, range(100, 102)),
        (clouds.winding, 1000, range(100, 101)),
    ],
)
@pytest.mark.system
def test_clusters_of_any_shape_are_counted(generate, n_rows, seeds):
    for seed in seeds:
        table, groups = generate(n_rows, seed)
        model = dc.fit(table)
        assert model.n_clusters_ == len(np.unique(groups))
        assert adjusted_rand_score(groups, model.predict(table)) > 0.85


@pytest.mark.parametrize("seed", range(96, 100))
def test_one_cloud_is_one_cluster_and_the_model_says_so(seed):
    with pytest.warns(dc.DaskclusterWarning, match="The rows form one cluster"):
        assert dc.fit(clouds.one_cloud(1000, seed)[0]).n_clusters_ == 1


@pytest.mark.system
def test_more_rows_add_no_clusters_and_take_few_passes():
    table, groups = clouds.separate_clusters(200_000, 105)
    model = dc.fit(table)
    assert (model.n_clusters_, model.n_passes_ <= 8) == (len(np.unique(groups)), True)


def test_a_cluster_has_the_probability_of_its_components():
    table = clouds.winding(1000, 0)[0]
    model = dc.fit(table)
    assert len(model.component_clusters_) > model.n_clusters_ == 2
    by_component = pd.DataFrame(model.mixture_.predict_proba(table).T)
    assert_allclose(model.predict_proba(table), by_component.groupby(model.component_clusters_).sum().T)
    assert_array_equal(model.predict(table), model.predict_proba(table).argmax(axis=1))
    assert_allclose(model.score_samples(table), model.mixture_.score_samples(table))

    cuts = [model.cut(k).component_clusters_ for k in range(1, len(model.component_clusters_) + 1)]
    for k, (coarse, fine) in enumerate(pairwise(cuts), 1):
        assert (len(set(coarse)), len(set(zip(coarse, fine, strict=True)))) == (k, k + 1)
    with pytest.raises(dc.DaskclusterError, match="Fit it again with k=99"):
        model.cut(99)


@pytest.mark.parametrize("k", [2, 3])
def test_a_stored_or_pickled_model_labels_and_cuts_alike(k, tmp_path):
    frame, model = messy()[0], fitted().cut(k)
    model.save(tmp_path)
    for other in (dc.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert_allclose(other.predict_proba(frame), model.predict_proba(frame))
        assert_array_equal(other.cut(3).predict(frame), fitted().predict(frame))
        pd.testing.assert_frame_equal(other.choices_, model.choices_)
    assert "duplicate of age" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_it_fills_gaps_and_draws_rows_of_its_clusters():
    frame, groups = messy()
    gaps = frame["age"].isna()
    assert np.median(abs(fitted().impute(frame)["age"] - np.array([30, 50, 30])[groups])[gaps]) < 1
    rows, labels = fitted().sample(500)
    assert (fitted().predict(rows) == labels).mean() > 0.98


def test_a_refit_keeps_the_choices_and_ids_though_the_sizes_change():
    frame, groups = messy(1)
    kept = (groups > 0) | (np.arange(len(frame)) % 4 == 0)
    model = dc.fit(frame[kept], previous=fitted())
    assert (model.predict(frame) == groups).mean() > 0.99
    assert (model.transforms_, list(model.drift_["status"])) == (fitted().transforms_, ["kept"] * 3)
    assert set(chosen(model, "left out")) == set(chosen(fitted(), "left out"))


def test_a_refit_gives_a_new_cluster_a_new_id():
    frame, groups = messy(1)
    new = np.arange(len(frame)) % 5 == 0
    frame = frame.assign(visits=frame["visits"].mask(new, 80 + frame["age"] % 1 * 6))
    frame.loc[new, ["amount", "age"]] = np.random.default_rng(0).normal([20, 80], 2, (new.sum(), 2))
    frame["months"] = 12 * frame["age"]
    labels = dc.fit(frame, previous=fitted()).predict(frame)
    assert (labels == np.where(new, 3, groups)).mean() > 0.98


@pytest.mark.system
def test_real_workers_give_the_same_model(client, tmp_path):
    frame = messy()[0]
    for part in range(3):
        frame[300 * part : 300 * part + 300].to_parquet(tmp_path / f"{part}.parquet")
    assert_allclose(dc.fit(tmp_path).means_, fitted().means_, rtol=1e-4)


@pytest.mark.parametrize(("n", "k"), [(500, 1), (500, 3), (900, 1)])
@pytest.mark.system
def test_correlated_columns_of_a_wide_table_make_no_clusters(n, k):
    generator = np.random.default_rng(1)
    groups = generator.integers(k, size=n)
    rows = generator.normal(size=(n, 150)) + generator.normal(size=(n, 12)) @ generator.normal(
        0, 0.4, (12, 150)
    )
    rows += generator.normal(size=(k, 150))[groups]
    with expect_warnings("form one cluster", when=k == 1):
        assert adjusted_rand_score(groups, dc.fit(rows).predict(rows)) > 0.99
