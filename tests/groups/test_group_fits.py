"""A fit with `by` gives each group the model of its own rows."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.groups import shuffle, tally
from daskcluster.groups.plan import GroupedPlan
from daskcluster.io.options import ReadOptions
from daskcluster.plan import build
from daskcluster.store.checkpoints import Checkpoint
from daskcluster.store.location import Location
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.many_groups import grouped_rows

FRAME, TRUTH = grouped_rows([150, 120], k=2)
COLUMNS = ["c0", "c1", "c2"]
RICH = FRAME.assign(
    plan=np.where(TRUTH, "gold", "basic"),
    w=1.0 + np.arange(len(FRAME)) % 3,
    size=np.random.default_rng(1).lognormal(TRUTH),
    text=np.where(TRUTH, "red apple", "green pear"),
    kind=pd.Series(np.where(TRUTH, "yes", "no")).where(np.arange(len(FRAME)) % 9 == 0),
    c1=FRAME["c1"].where(np.arange(len(FRAME)) % 17 > 0),
)
slow = pytest.mark.system


def own_rows(frame, key):
    return frame[frame["g"] == key].drop(columns="g")


def centres(model):
    return model.summary()["centre"].to_numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {"k": 2, "weights": "w", "columns": [*COLUMNS, "size"], "transforms": {"size": "log"}},
        {"k": 2, "method": "kmeans", "columns": COLUMNS, "standardize": True, "describe_by": "text"},
        pytest.param({"k": [1, 2, 3], "columns": COLUMNS, "categorical": "plan"}, marks=slow),
        pytest.param({"k": 2, "method": "student", "columns": COLUMNS, "known": "kind"}, marks=slow),
        pytest.param({"k": 2, "method": "minibatch", "columns": COLUMNS}, marks=slow),
        pytest.param({"k": 2, "method": "kmedoids", "columns": COLUMNS, "metric": "gower"}, marks=slow),
        pytest.param({"method": "linkage", "columns": ["c0", "c2"], "distance_threshold": 20}, marks=slow),
        pytest.param({"exclude": ["w", "text", "kind", "size"]}, marks=slow),
    ],
    ids=lambda settings: settings.get("method", "gmm" if "k" in settings else "auto"),
)
def test_each_of_a_few_groups_gets_the_model_of_its_own_rows(settings):
    models = dc.fit(RICH, by="g", **settings)
    labels, alone = models.predict(RICH), dc.fit(own_rows(RICH, 1), **settings)
    assert list(models) == ["0", "1"]
    pd.testing.assert_frame_equal(models[1].summary(), alone.summary())
    assert_array_equal(labels[RICH["g"] == 1], alone.predict(own_rows(RICH, 1)))
    assert models.n_passes_ == 2


@pytest.mark.parametrize("kind", ["hive", "dask"])
def test_other_inputs_give_the_same_models_and_leave_no_files(kind, tmp_path):
    expected = dc.fit(FRAME, 2, by="g", method="kmeans", filters=[("c0", ">", -20)])
    data = dd.from_pandas(FRAME, npartitions=3)
    if kind == "hive":
        FRAME.to_parquet(data := tmp_path / "rows", partition_cols=["g"])
    (scratch := tmp_path / "scratch").mkdir()
    with dask.config.set({"daskcluster.memory": 0, "temporary-directory": str(scratch)}):
        models = dc.fit(data, 2, by="g", method="kmeans", filters=[("c0", ">", -20)])
    assert_allclose(centres(models), centres(expected))
    assert not list(scratch.iterdir())


@slow
def test_vectors_sparse_rows_and_several_keys():
    vectors = pd.DataFrame({"v": list(FRAME[COLUMNS].to_numpy()), "g": FRAME["g"], "h": "../x"})
    models = dc.fit(vectors, 2, by=["g", "h"], method="kmeans")
    assert list(models) == [("0", "../x"), ("1", "../x")]
    assert_allclose(centres(models), centres(dc.fit(FRAME, 2, by="g", method="kmeans")))
    words = sparse.csr_array((1.0 + np.arange(len(TRUTH)) % 5 / 50, (np.arange(len(TRUTH)), 9000 * TRUTH)))
    cells = [{"type": 0, "size": 9001, "indices": row.indices, "values": row.data} for row in words]
    table = pd.DataFrame({"v": cells, "g": FRAME["g"]})
    labels = dc.fit(table, 2, by="g", method="kmeans").predict(table)
    assert adjusted_rand_score(TRUTH[FRAME["g"] == 0], labels[FRAME["g"] == 0]) == 1


def test_a_group_too_large_for_a_task_gets_the_same_model(monkeypatch):
    expected = dc.fit(RICH, 2, by="g", columns=COLUMNS, categorical="plan")
    monkeypatch.setattr(shuffle, "_BIN_BYTES", 130 * 40)
    monkeypatch.setattr(shuffle, "PART_BYTES", 2000)
    plan = GroupedPlan.of(build("gmm", 2, categorical="plan"), "g")
    with plan.load(dd.from_pandas(RICH, npartitions=2), ReadOptions(), None, columns=COLUMNS) as rows:
        assert rows.bins[0].large
        models = dc.GroupedModels(plan.fit(rows))
    assert_allclose(centres(models), centres(expected), rtol=1e-6)


def test_small_and_unfit_groups_and_gaps_in_keys_are_counted():
    small, blank = grouped_rows([9], first=2)[0], grouped_rows([30], first=3)[0]
    blank[COLUMNS] = np.nan
    frame = pd.concat([FRAME, small, blank, FRAME[:4].assign(g=np.nan)], ignore_index=True)
    with expect_warnings("4 of 313 rows with a gap in g", r"too small: 1 of 4 groups \(2\)", "impossible"):
        models = dc.fit(frame, 2, by="g")
    assert models.groups_["rows"].tolist() == [150, 120, 9, 30]
    assert models.groups_["reason"].notna().tolist() == [False, False, True, True]
    assert models.get_model().provenance.n_dropped == 43


def test_a_column_may_be_empty_or_constant_in_one_group():
    frame = FRAME.assign(c1=FRAME["c1"].where(FRAME["g"] == 1), c2=FRAME["c2"].where(FRAME["g"] == 0, 5.0))
    with expect_warnings(r"without values in the group: c1.*1 of 2 groups \(0\)", r"constant.*c2.*\(1\)"):
        models = dc.fit(frame, 2, by="g", columns=COLUMNS, missing="drop")
    assert models[0].feature_names_in_.tolist() == ["c0", "c2"]
    assert (models.predict(frame) >= 0).all()


def test_the_whole_input_shows_ids_and_missing_codes_that_no_group_would():
    frame = grouped_rows([40] * 4, k=2)[0].assign(n=np.random.default_rng(0).permutation(160))
    frame.loc[frame.drop_duplicates("g").index, "c0"] = -999
    model = dc.fit(frame, 2, by="g", method="kmeans")[0]
    assert model.feature_names_in_.tolist() == COLUMNS
    assert model.cluster_centers_.min() > -50


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (FRAME.assign(c0=FRAME["c0"].where(FRAME.index > 0, np.inf)), {}, "infinite"),
        (FRAME.assign(w=np.where(FRAME.index > 0, 1, -1)), {"weights": "w"}, "negative weight"),
        (RICH, {"columns": COLUMNS, "missing": "raise"}, "'c1'"),
        (FRAME, {"transforms": {"c0": "log"}}, "c0"),
        (FRAME.assign(c1=np.nan), {"columns": COLUMNS}, "no value at all in c1"),
        (FRAME, {"means_init": [[0, 0], [1, 1]]}, "No group could be fitted.*means_init"),
        (FRAME.assign(g=FRAME.index), {}, "None of the 270 groups is large enough"),
        (FRAME.assign(g=None), {}, "No row is in a group"),
        (FRAME, {"names": {0: "first"}}, "`names` cannot go with `by`"),
        (FRAME, {"method": "kmedoids", "metric": "precomputed"}, "no column of keys"),
    ],
)
def test_a_fault_of_the_input_or_the_settings_is_an_error(frame, settings, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        dc.fit(frame, 2, by="g", **settings)


def test_a_key_with_too_many_values_is_refused(monkeypatch):
    monkeypatch.setattr(tally, "MAX_GROUPS", 100)
    with pytest.raises(dc.DaskclusterError, match="more than 100 groups"):
        dc.fit(FRAME.assign(g=FRAME.index), 2, by="g")


@slow
@pytest.mark.parametrize("method", ["gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage"])
def test_any_method_finds_each_groups_k(method):
    frames = [grouped_rows([300], k=k, spread=20, first=k)[0] for k in (1, 2, 4)]
    assert dc.fit(pd.concat(frames), by="g", method=method).groups_["k"].tolist() == [1, 2, 4]


def test_a_sweep_stops_at_the_k_that_a_group_has_rows_for():
    with allow_warnings("edge"):
        models = dc.fit(grouped_rows([7], k=2)[0], range(2, 9), by="g", method="kmeans")
    assert models[0].sweep_["k"].tolist() == [2, 3]


def test_ids_and_names_outlast_a_night_without_the_group(tmp_path):
    first = dc.fit(FRAME, 2, by="g", method="kmeans").named({1: {0: "regulars"}})
    dc.fit(FRAME[FRAME["g"] == 0], 2, by="g", method="kmeans", previous=first).save(tmp_path, report=False)
    assert list(dc.load(tmp_path)) == ["0"]
    third = dc.fit(FRAME[::-1], 2, by="g", method="kmeans", previous=tmp_path, random_state=5)
    assert_array_equal(third.predict(FRAME), first.predict(FRAME))
    assert third[1].cluster_names_ == {0: "regulars"}
    assert not third.get_model().dormant
    with pytest.raises(dc.DaskclusterError, match="Give the same `by`"):
        dc.fit(FRAME, 2, previous=first)
    with pytest.raises(dc.DaskclusterError, match="without `by`"):
        dc.fit(FRAME, 2, by="g", previous=first[0])


def test_a_checkpoint_spares_the_fits(tmp_path):
    plan, results = GroupedPlan.of(build("kmeans", 2), "g"), []
    for attempt in range(2):
        with plan.load(FRAME, ReadOptions(), None) as rows:
            rows.checkpoint = Checkpoint(Location.of(tmp_path), "job", rows)
            if attempt:
                rows.map_bins = None
            results.append(dc.GroupedModels(plan.fit(rows)))
    pd.testing.assert_frame_equal(results[0].summary(), results[1].summary())
    pd.testing.assert_frame_equal(results[0].groups_, results[1].groups_)
