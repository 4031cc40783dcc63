"""A grouped model answers for each row as that row's own group's estimator does."""

import json
import pickle
import pickletools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster import scoring
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction
from daskcluster.methods import router
from tests.support.groups import joined, stores

KEYS = ["007", "7", "NA", "1.10"]
UNROUTED = r"6 of 246 rows had no model.*: 3 in .* not see \(such as new\), 2 in .*tiny.* 1 with a gap"


@pytest.fixture(scope="module")
def rows():
    rows = stores(KEYS)
    rows["plan"] = np.where(rows["x"] > rows["y"], "basic", rows["store"] + " plus")
    rows["tier"] = 1.0 + (rows["x"] > rows["y"]) + np.arange(len(rows)) % 2
    return rows


@pytest.fixture(scope="module")
def own(rows):
    """Estimators that differ in K, columns, their kinds, levels, transforms, noise and names."""
    settings = {
        "007": {"columns": ["x", "y", "tier"], "covariance_type": "tied"},
        "7": {"columns": ["y", "x"], "categorical": ["plan"], "transforms": {"x": "log"}},
        "NA": {"columns": ["x"], "categorical": ["tier"], "noise": True},
        "1.10": {"columns": ["x", "y"], "k": 1, "missing": "keep"},
    }
    fits = {key: dc.fit(rows[rows["store"] == key], **{"k": 2} | settings[key]) for key in KEYS}
    return fits | {"7": fits["7"].named({1: "regulars"})}


@pytest.fixture(scope="module")
def models(own):
    return joined(own, skipped=["tiny"])


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    models.save(folder := tmp_path_factory.mktemp("grouped"), report=False)
    return folder


@pytest.fixture(scope="module")
def later(rows):
    strays = rows[:6].assign(store=["new", "tiny", None, "new", "tiny", "new"])
    later = pd.concat([rows, strays]).sample(frac=1, random_state=1).reset_index(drop=True)
    later.loc[::17, "y"] = np.nan
    return later


def one_by_one(own, rows, name, blank=np.nan):
    expected = np.full(len(rows), blank)
    for key, estimator in own.items():
        expected[rows["store"] == key] = getattr(estimator, name)(rows[rows["store"] == key])
    return expected


def test_rows_are_routed_in_order_from_any_input(own, models, folder, later, tmp_path):
    expected = one_by_one(own, later, "predict", -1)
    later.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "parts").mkdir()
    for start in (0, 100, 200):
        later[start : start + 100].to_parquet(tmp_path / "parts" / f"{start}.parquet")
    eager = [later, later.to_dict("list"), later.astype({"store": "category", "plan": "category"})]
    for model, data in zip([models, dc.load(folder), pickle.loads(pickle.dumps(models))], eager, strict=True):
        with pytest.warns(dc.DaskclusterWarning, match=UNROUTED) as caught:
            assert_array_equal(model.predict(data), expected)
        assert len(caught) == 1
    for data in (tmp_path / "rows.csv", tmp_path / "parts", dd.from_pandas(later, 3)):
        labels = dc.load(folder).predict(data)
        with pytest.warns(dc.DaskclusterWarning, match=UNROUTED) as caught:
            assert_array_equal(labels.compute(), expected)
        assert len(caught) == 1


def test_models_past_the_bound_are_opened_anew(own, folder, rows, monkeypatch):
    monkeypatch.setattr(router, "_OPEN_BYTES", 1)
    monkeypatch.setattr(router, "PART_BYTES", 1)
    assert_array_equal(dc.load(folder).predict(rows), one_by_one(own, rows, "predict", -1))


@pytest.mark.parametrize("name", ["predict", "score_samples", "outlier_score"])
def test_the_estimator_and_the_scorer_answer_as_each_group_does(own, folder, later, name):
    expected = one_by_one(own, later, name, -1 if name == "predict" else np.nan)
    scorer = scoring.load(folder)
    for model, data in [(dc.load(folder), later), (scorer, later.to_dict("records")), (scorer, dict(later))]:
        with pytest.warns(dc.DaskclusterWarning, match=UNROUTED):
            assert_allclose(getattr(model, name)(data), expected, atol=1e-9)


def test_probabilities_have_a_column_for_every_id_and_for_noise(own, folder, later):
    expected = np.full((len(later), 3), np.nan)
    for key, estimator in own.items():
        shares = estimator.predict_proba(later[later["store"] == key])
        expected[later["store"] == key] = (
            np.pad(shares, ((0, 0), (0, 3 - shares.shape[1]))) + 0 * shares[:, :1]
        )
    for model, data in [(dc.load(folder), later), (scoring.load(folder), later.to_dict("list"))]:
        with pytest.warns(dc.DaskclusterWarning, match=UNROUTED):
            assert_allclose(model.predict_proba(data), expected, atol=1e-9)


def test_one_row_is_routed_by_a_number_or_by_text(own, folder, rows):
    row = rows[rows["store"] == "7"].iloc[0].to_dict()
    for model in (dc.load(folder), scoring.load(folder)):
        for key in ("7", 7, 7.0):
            assert_allclose(model.score_samples(row | {"store": key}), own["7"].score_samples(row))
        with pytest.raises(dc.DaskclusterError, match="store"):
            model.predict({name: cell for name, cell in row.items() if name != "store"})


def test_it_is_a_mapping_that_says_why_a_key_is_missing(own, folder):
    models = dc.load(folder)
    assert list(models) == ["1.10", "007", "7", "NA"] == list(scoring.load(folder))
    assert [key in models for key in (7, "007", "tiny", "new", None, [[1]])] == [True, True] + [False] * 4
    assert repr(models) == "<GroupedModels by 'store': GaussianMixture for 4 groups, 1 skipped>"
    assert models.groups_["k"].tolist() == [1, 2, 2, 2, pd.NA]
    for key, cause in {
        "tiny": "of 3 rows, has no model: It has too few",
        "new": "saw no rows",
        (1, 2): "one value",
    }.items():
        with pytest.raises(KeyError, match=cause):
            models[key]
    with pytest.raises(dc.DaskclusterError, match="with `previous`"):
        models.partial_fit([[1.0]])


def test_a_loaded_member_is_the_estimator_that_was_fitted(own, folder, tmp_path):
    models = dc.load(folder)
    summary = models.summary()
    assert summary.index.names == ["store", "cluster"]
    for key, estimator in own.items():
        expected = estimator.summary()
        pd.testing.assert_frame_equal(models[key].summary(), expected)
        pd.testing.assert_frame_equal(models[key].sweep_, estimator.sweep_)
        pd.testing.assert_frame_equal(models[key].rules(), estimator.rules())
        pd.testing.assert_frame_equal(summary.loc[key][expected.columns], expected, check_dtype=False)
    models[7].save(tmp_path, report=False)
    assert_array_equal(dc.load(tmp_path).means_, own["7"].means_)


def test_naming_one_group_leaves_the_others(models):
    named = models.named({"007": {0: "few"}})
    assert named.cluster_names_ == {"007": {0: "few"}, "7": {1: "regulars"}}
    assert models.cluster_names_ == {"7": {1: "regulars"}}
    with pytest.raises(dc.DaskclusterError, match=r"In the group 1\.10: There is no cluster 1"):
        models.named({"1.10": {1: "none"}})
    with pytest.raises(dc.DaskclusterError, match="give the names by key"):
        models.named({0: "families"})


def test_a_pickle_names_only_the_public_function(models):
    names = {text for _, text, _ in pickletools.genops(pickle.dumps(models)) if isinstance(text, str)}
    assert {name for name in names if name.startswith("daskcluster")} == {"daskcluster"}


def test_an_array_and_several_key_columns(tmp_path):
    rows = stores([1, 2]).assign(day=lambda rows: rows.index % 2)[["x", "store", "y", "day"]]
    array, by = rows.to_numpy(float), ("x1", "x3")
    masks = {(str(a), str(b)): (array[:, 1] == a) & (array[:, 3] == b) for a in (1, 2) for b in (0, 1)}
    own = {key: dc.fit(array[mask], 2, method="kmeans", exclude=list(by)) for key, mask in masks.items()}
    joined(own, by).save(tmp_path, report=False)
    assert_array_equal(dc.load(tmp_path)[2, 0].cluster_centers_, own["2", "0"].cluster_centers_)
    for model in (dc.load(tmp_path), scoring.load(tmp_path)):
        labels = model.predict(array)
        for key, mask in masks.items():
            assert_array_equal(labels[mask], own[key].predict(array[mask]))
    with pytest.raises(dc.DaskclusterError, match="kmeans model has no probabilities"):
        dc.load(tmp_path).predict_proba(array)


@pytest.mark.system
def test_known_rows_keep_their_class_in_each_group(rows, tmp_path):
    sides = pd.Series(np.where(rows["x"] > rows["y"] + 9, "high " + rows["store"], "low"))
    table = rows[["store", "x", "y"]].assign(kind=sides.where(rows.index % 3 == 0))
    own = {key: dc.fit(part.drop(columns="store"), 2, known="kind") for key, part in table.groupby("store")}
    joined(own).save(tmp_path, report=False)
    table["kind"] = table["kind"].mask(table.index % 2 == 0, "low")
    expected = one_by_one(own, table, "predict", -1)
    assert (expected != one_by_one(own, table.drop(columns="kind"), "predict", -1)).any()
    for model, data in [(dc.load(tmp_path), table), (scoring.load(tmp_path), table.to_dict("list"))]:
        assert_array_equal(model.predict(data), expected)
        assert_array_equal(model.predict_proba(data).argmax(axis=1), expected)


@pytest.mark.system
def test_a_column_of_sparse_vectors_is_routed(rows, tmp_path):
    cells = zip(rows["x"] > rows["y"] + 9, rows.index % 7, strict=True)
    vectors = [{"type": 0, "size": 5000, "indices": [int(a), 9 + b], "values": [3.0, 1.0]} for a, b in cells]
    table = rows[["store"]].assign(words=vectors)
    own = {key: dc.fit(part, 2, method="kmeans", columns="words") for key, part in table.groupby("store")}
    joined(own).save(tmp_path, report=False)
    for model, data in [(dc.load(tmp_path), table), (scoring.load(tmp_path), table.to_dict("records"))]:
        assert_array_equal(model.predict(data), one_by_one(own, table, "predict", -1))


def test_a_label_folder_holds_keys_names_and_counts(own, folder, later, tmp_path):
    (data := tmp_path / "in").mkdir()
    later.to_csv(data / "a.csv", index=False)
    options = {"probabilities": True, "outlier_score": True, "reason": True, "incremental": True}
    config = PredictConfig(model=str(folder), data=[str(data)], output=str(tmp_path / "out"), **options)
    assert run_prediction(config)["unrouted"] == {"no_key": 1, "unseen": 3, "skipped": 2}
    labels = pd.read_parquet(tmp_path / "out")
    assert list(labels)[:4] == ["store", "label", "name", "probability_0"]
    assert labels["store"].fillna("?").tolist() == later["store"].fillna("?").tolist()
    assert_array_equal(labels["label"], one_by_one(own, later, "predict", -1))
    assert_allclose(labels["outlier_score"], one_by_one(own, later, "outlier_score"), atol=1e-9)
    assert_array_equal(labels["name"] == "regulars", (labels["store"] == "7") & (labels["label"] == 1))
    assert set(labels["reason"][labels["store"] == "NA"]) <= {"x", "tier"}
    assert_array_equal(labels["reason"].isna(), labels["outlier_score"].isna())

    later.to_csv(data / "b.csv", index=False)
    assert run_prediction(config)["n_reused"] == 1
    [manifest] = (tmp_path / "out").glob("_labels*")
    assert json.loads(manifest.read_text())["unrouted"] == {"no_key": 2, "unseen": 6, "skipped": 4}


@pytest.mark.system
def test_reused_labels_that_are_cut_from_a_part_are_counted_again(folder, later, tmp_path, monkeypatch):
    monkeypatch.setattr("daskcluster.io.file_source._FEWEST_BATCHES", 1)
    (data := tmp_path / "in").mkdir()
    for name in "abc":
        later.to_csv(data / f"{name}.csv", index=False)
    config = PredictConfig(
        model=str(folder), data=[str(data)], output=str(tmp_path / "out"), incremental=True
    )
    run_prediction(config)
    (data / "b.csv").unlink()
    written = run_prediction(config)
    assert written["n_reused"] == 2
    assert written["unrouted"] == {"no_key": 2, "unseen": 6, "skipped": 4}


def test_a_broken_column_is_refused_by_the_gate(folder, rows, tmp_path):
    rows.assign(x=1000 * rows["x"]).to_parquet(data := tmp_path / "rows.parquet")
    with pytest.raises(dc.DaskclusterError, match="column 'x' has 100% of its values outside"):
        run_prediction(PredictConfig(model=str(folder), data=[str(data)], output=str(tmp_path / "out")))


@pytest.mark.system
def test_a_cluster_gets_the_members_once_and_routes_alike(own, folder, rows, client):
    """It comes last, as the client stays current until the module ends."""
    models, expected = dc.load(folder), one_by_one(own, rows, "predict", -1)
    labels = models.predict(dd.from_pandas(rows, 6))
    assert sum(str(key).startswith("shared-") for key in labels.dask) == 1
    assert_array_equal(labels.compute(), expected)
    assert_array_equal(models.predict(rows), expected)
