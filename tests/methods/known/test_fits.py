"""Fits that known classes guide find those classes, and whatever else the rows show."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.classes import cells, jaccard, names_of
from tests.support.expectations import allow_warnings, expect_warnings

slow = pytest.mark.system
BOTH = pytest.mark.parametrize("k", [pytest.param(None, marks=slow), 3])


@BOTH
def test_classes_get_their_clusters_and_an_unknown_one_is_found_beside_them(k):
    frame, truth = cells([150] * 3, ["T", "B", None])
    model = dc.fit(frame, k, known="type")
    assert model.cluster_names_ == {0: "B", 1: "T"}
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert (model.predict(frame[["a", "b", "c"]]) == np.array([1, 0, 2])[truth]).mean() > 0.99


@BOTH
def test_without_a_known_row_the_fit_is_the_plain_one(k):
    frame = cells([60] * 3, [None] * 3)[0]
    with expect_warnings("No row has a class"):
        model = dc.fit(frame, k, known="type")
    np.testing.assert_array_equal(model.means_, dc.fit(frame, k, exclude="type").means_)


def test_a_mixture_reaches_the_optimum_of_plain_semi_supervised_em():
    generator, truth = np.random.default_rng(0), np.repeat([0, 1], 300)
    values, known = generator.normal(np.array([[0, 0], [2.0, 0]])[truth]), generator.random(600) < 0.2
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(type=np.where(known, truth, np.nan))
    shares = np.eye(2)[truth]
    for _ in range(150):
        means = shares.T @ values / shares.sum(axis=0)[:, None]
        parts = [
            multivariate_normal(means[j], np.cov(values.T, aweights=shares[:, j], bias=True)) for j in (0, 1)
        ]
        joint = np.log(shares.mean(axis=0)) + np.column_stack([part.logpdf(values) for part in parts])
        densities = logsumexp(joint, axis=1)
        shares = np.where(known[:, None], np.eye(2)[truth], np.exp(joint - densities[:, None]))
    model = dc.fit(frame, 2, known="type")
    np.testing.assert_allclose(model.means_, means, atol=5e-3)
    # The scores are those of the other columns alone.
    assert model.lower_bound_ == pytest.approx(densities.mean(), abs=1e-4)
    assert model.score(frame) == pytest.approx(model.lower_bound_)


@slow
def test_a_sweep_skips_too_few_components_and_gives_a_class_as_many_as_it_needs():
    frame, truth = cells([100] * 3, ["T", "B", "B"], 0.2)
    with expect_warnings("leaves out K=1"):
        model = dc.fit(frame, range(1, 5), known="type")
    assert list(model.cluster_names_.values()) == ["B", "B", "T"]
    assert adjusted_rand_score(truth, model.predict(frame)) > 0.97
    with pytest.raises(dc.DaskclusterError, match=r"2 known classes.*they are 'T', 'B'. Raise K to 2"):
        dc.fit(frame, 1, known="type")


@slow
def test_a_mixture_is_held_to_classes_from_which_em_would_drift():
    # EM would give one component the core of these heavy tails, and the other their outskirts.
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"a": generator.standard_t(3, 1000)})
    classes = np.where(frame["a"] > 0, "high", "low")
    frame["type"] = np.where(generator.random(1000) < 0.1, classes, None)
    with expect_warnings("EM would drift"):
        model = dc.fit(frame, 2, known="type")
    assert (names_of(model, frame.drop(columns="type")) == classes).mean() > 0.9


@BOTH
@slow
def test_a_few_wrong_labels_keep_their_class_and_move_no_cluster(k):
    frame, truth = cells([200] * 3, ["A", "B", "C"], 0.2)
    frame.loc[[0, 1, 200, 400], "type"] = ["B", "C", "C", "A"]
    model = dc.fit(frame, k, known="type")
    assert names_of(model, frame)[[0, 1, 200, 400]].tolist() == ["B", "C", "C", "A"]
    np.testing.assert_allclose(model.means_, frame[["a", "b", "c"]].groupby(truth).mean(), atol=0.02)
    assert model.summary()["rows"].tolist() == np.bincount(model.predict(frame)).tolist()


@slow
@pytest.mark.parametrize("k", [None, 3])
def test_a_population_of_a_thousandth_is_found_from_ten_rows(k):
    frame, truth = cells([10_000, 10_000, 0, 0, 0, 20], [None] * 6)
    frame.loc[frame.index[-10:], "type"] = "rare"
    model = dc.fit(frame, k, known="type")
    assert len(model.cluster_ids_) == 3
    assert jaccard(names_of(model, frame) == "rare", truth == 5) > 0.8


@slow
@pytest.mark.parametrize(("k", "n_known"), [(None, 10), (3, 4)])
def test_one_stray_row_of_a_rare_class_does_not_claim_an_unknown_cluster(k, n_known):
    frame, truth = cells([300, 300, 0, 12], [None] * 4)
    frame.loc[[0, *frame.index[-n_known:]], "type"] = "rare"
    model = dc.fit(frame, k, known="type")
    assert jaccard(names_of(model, frame[["a", "b", "c"]]) == "rare", truth == 3) > 0.8


@slow
def test_known_rows_from_one_side_of_each_class_leave_no_cluster_on_the_other():
    frame, truth = cells([300] * 3, ["A", "B", "C"], 0.5)
    model = dc.fit(frame.assign(type=frame["type"].where(frame["c"] > 0.3)), known="type")
    assert (model.predict(frame[["a", "b", "c"]]) == truth).mean() > 0.99


@slow
def test_a_curved_class_is_one_cluster_of_several_components():
    values, truth = make_moons(600, noise=0.06, random_state=0)
    frame = pd.DataFrame(values, columns=["a", "b"])
    model = dc.fit(frame.assign(type=np.where(np.arange(600) < 40, truth, np.nan)), known="type")
    assert (model.predict(frame) == truth).mean() > 0.99
    assert len(model.component_clusters_) > 2
    assert model.resolutions_["k"].tolist() == [2]
    with pytest.raises(dc.DaskclusterError, match="known classes, so it cannot be cut"):
        model.cut(3)


@slow
@pytest.mark.parametrize("k", [2, 4])
def test_the_automatic_fit_has_as_many_clusters_as_are_asked_for(k):
    model = dc.fit(cells([80] * 3, ["T", "B", None], 0.2)[0], k, method="auto", known="type")
    assert model.n_clusters_ == k
    assert model.cluster_names_ == {0: "B", 1: "T"}


@slow
def test_the_files_do_not_give_away_a_class_of_one_row(tmp_path):
    frame = cells([100] * 3, ["A", "B", "C"], 1)[0].assign(site=np.resize(["north", "south"], 300))
    frame.loc[7, ["a", "b", "c", "type"]] = [1.1, -0.65, 0.8, "alone"]
    dc.fit(frame, known="type", transforms={}).save(tmp_path)
    fitted = json.loads((tmp_path / "model.json").read_text())["fitted"]
    mixture, own = fitted["mixture"]["fitted"], fitted["component_clusters"].index(3)
    for means in (fitted["means"][3], fitted["parts"]["means"][own], mixture["means"][own]):
        assert not np.isclose(means, frame.loc[7, ["a", "b", "c"]].to_numpy(float), atol=0.01).any()
    assert mixture["category_probabilities"][own] == pytest.approx([0.5, 0.5], abs=0.05)
    assert names_of(dc.load(tmp_path), frame)[7] == "alone"


@slow
def test_embeddings_take_known_classes():
    generator, truth = np.random.default_rng(0), np.repeat([0, 1, 2], 100)
    vectors = generator.normal(generator.normal(size=(3, 128))[truth])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    topics = pd.Series(["sport", "tax", None])[truth].where(np.arange(300) % 10 == 0)
    model = dc.fit(pa.table({"vector": list(vectors), "topic": pa.array(topics)}), known="topic")
    assert model.get_model().schema.embedding
    assert model.cluster_names_ == {0: "sport", 1: "tax"}
    np.testing.assert_array_equal(model.predict(pa.table({"vector": list(vectors)})), truth)


@BOTH
@slow
def test_a_class_keeps_its_id_and_its_name_through_refits(k):
    first = dc.fit(cells([80] * 3, ["A", "B", None], 0.2)[0], k, known="type").named({0: "renamed"})
    # The classes change places, and the cluster that had no class gets one.
    second = dc.fit(cells([80] * 3, ["B", "A", "0"], 0.2, 1)[0], k, known="type", previous=first)
    assert second.cluster_names_ == {0: "renamed", 1: "B", 2: "0"}
    assert second.drift_["status"].tolist() == ["moved", "moved", "kept"]
    frame = cells([80] * 3, ["B", None, "0"], 0.2, 2)[0]
    third = dc.fit(frame, k, known="type", previous=second)
    assert third.cluster_names_ == second.cluster_names_
    assert set(third.predict(frame.assign(type="A"))) == {0}


@slow
@pytest.mark.parametrize("kind", [dc.AutoMixture, dc.GaussianMixture])
def test_updates_name_a_cluster_that_is_claimed_and_give_a_new_class_its_own(kind):
    model = kind(None if kind is dc.AutoMixture else 3, known="type")
    model.partial_fit(cells([150] * 3, ["A", "B", None])[0])
    model.partial_fit(cells([100] * 3, ["A", "B", "C"], seed=1)[0])
    assert model.cluster_names_ == {0: "A", 1: "B", 2: "C"}
    frame = cells([300, 0, 0, 0, 0, 8], ["A"] * 6, seed=2)[0]
    frame.loc[300:, "type"] = "D"
    with expect_warnings("K has grown to 4", when=kind is dc.GaussianMixture):
        model.partial_fit(frame)
    model.partial_fit(cells([50] * 3, [None] * 3, seed=3)[0].drop(columns="type"))
    frame, truth = cells([20, 20, 20, 0, 0, 20], [None] * 6, seed=4)
    with allow_warnings("unlike those"):
        assert (names_of(model, frame) == np.array(list("ABC..D"))[truth]).mean() > 0.95
    with pytest.raises(dc.DaskclusterError, match="fitted with known='type', not None"):
        model.set_params(known=None).partial_fit(frame)


@slow
def test_the_fit_on_a_cluster_of_workers_is_the_same(client):
    import dask.dataframe as dd

    frame = cells([100] * 3, ["T", "B", None])[0]
    model = dc.fit(parts := dd.from_pandas(frame, 3), known="type")
    np.testing.assert_allclose(model.means_, dc.fit(frame[::-1], known="type").means_, atol=1e-6)
    np.testing.assert_array_equal(model.predict(parts).compute(), model.predict(frame))
