"""The parts of `explain` add up to what they explain, and follow neither units nor the columns' order."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import norm

import daskcluster as dc
from tests.support.expectations import allow_warnings
from tests.support.odd_rows import segments

NUMBERS = ["age", "income", "spend"]
MIXED = {"categorical": ["plan"], "transforms": {"spend": "log"}}
FRAME, PROBE = segments(300), segments(120, 1, gaps=0.1).dropna(subset=NUMBERS, how="all")


def lead(table, frame):
    """Return each row's entry of the label less that of the runner-up, and check who the runner-up is."""
    each, label, runner_up = np.arange(len(frame)), frame["label"].to_numpy(), frame["runner_up"].to_numpy()
    assert (label != runner_up).all()
    assert_allclose(table[each, runner_up], np.sort(table, axis=1)[:, -2])
    return table[each, label] - table[each, runner_up]


@pytest.mark.parametrize(
    "options",
    [
        MIXED,
        {**MIXED, "noise": True},
        {**MIXED, "method": "student"},
        {"covariance_type": "lowrank"},
        {"covariance_type": "spherical", "standardize": True},
        pytest.param({"method": "auto"}, marks=pytest.mark.system),
    ],
    ids=str,
)
def test_a_mixture_s_parts_add_up_to_the_log_odds(options):
    model = dc.fit(FRAME, 3, **options)
    for each in (model, model.cut(2)) if hasattr(model, "cut") else (model,):
        frame, probabilities = each.explain(PROBE), each.predict_proba(PROBE)
        assert_array_equal(frame["label"], each.predict(PROBE))
        expected = lead(np.log(np.maximum(probabilities, 1e-300)), frame)
        # A smaller probability than this counts as zero.
        assert_allclose(frame["membership"].sum(axis=1).clip(upper=400), expected.clip(max=400), atol=1e-7)
        gaps = PROBE[frame["membership"].columns].isna().to_numpy()
        assert not frame["membership"].to_numpy()[gaps].any()
        assert not frame["oddness"].to_numpy()[gaps].any()


def test_independent_columns_have_their_own_log_ratios():
    model = dc.fit(FRAME[NUMBERS], 3, covariance_type="diag")
    frame, rows = model.explain(FRAME), FRAME[NUMBERS].to_numpy()
    a, b = frame["label"], frame["runner_up"]
    ours, theirs = (norm.logpdf(rows, model.means_[k], model.covariances_[k] ** 0.5) for k in (a, b))
    sizes, prior = np.abs(ours - theirs), np.log(model.weights_[a] / model.weights_[b])
    expected = ours - theirs + (prior / sizes.sum(axis=1))[:, None] * sizes
    assert_allclose(frame["membership"], expected, atol=1e-9)


def test_the_parts_of_k_means_are_differences_of_squares():
    model = dc.fit(FRAME[NUMBERS], 3, method="kmeans", standardize=True)
    frame, rows = model.explain(PROBE), PROBE[NUMBERS].to_numpy()
    near, far = ((rows - model.cluster_centers_[frame[side]]) ** 2 for side in ("label", "runner_up"))
    assert_allclose(frame["membership"], np.nan_to_num(far - near) / FRAME[NUMBERS].var(ddof=0).to_numpy())
    assert_allclose(frame["membership"].sum(axis=1), lead(-(model.transform(PROBE) ** 2), frame))


@pytest.mark.system
@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "chebyshev", "cosine", "canberra", "mahalanobis", "gower"]
)
def test_the_parts_of_k_medoids_add_up_to_the_lead_in_distance(metric):
    options, rows = (MIXED, PROBE) if metric == "gower" else ({"columns": NUMBERS}, PROBE.dropna())
    model = dc.fit(FRAME, 3, method="kmedoids", metric=metric, standardize=True, **options)
    frame = model.explain(rows)
    assert_allclose(frame["membership"].sum(axis=1), lead(-model.transform(rows), frame), atol=1e-9)


def test_the_parts_of_single_linkage_compare_the_nearest_leaves():
    rows, new = (
        np.random.default_rng(seed).normal(size=(90, 2)) + 9 * np.eye(3, 2).repeat(30, 0) for seed in (0, 1)
    )
    model = dc.AgglomerativeClustering(3, linkage="single").fit(rows)
    distances = np.column_stack([cdist(new, rows[model.labels_ == k]).min(axis=1) for k in range(3)])
    frame = model.explain(new)
    assert_allclose(frame["membership"].sum(axis=1), lead(-distances, frame))


@pytest.mark.parametrize("options", [{"tol": 1e-10}, {"method": "kmeans", "standardize": True}], ids=str)
def test_units_and_the_order_of_columns_do_not_matter(options):
    def changed(frame):
        return frame.assign(income=frame["income"] / 1000, age=12 * frame["age"] + 7)[NUMBERS[::-1]]

    first = dc.fit(FRAME[NUMBERS], 3, **options).explain(PROBE)
    second = dc.fit(changed(FRAME), 3, **options).explain(changed(PROBE))
    assert list(second["oddness"]) == NUMBERS[::-1]
    for group in ("membership", "oddness"):
        assert_allclose(first[group], second[group][NUMBERS], rtol=1e-3, atol=1e-3)


def test_every_kind_of_input_gives_the_same_frame(tmp_path):
    model, rows = dc.fit(FRAME, 3, **MIXED), PROBE.set_axis([f"c{n:03}" for n in range(len(PROBE))])
    expected = model.explain(rows)
    assert expected.index.equals(rows.index)
    assert list(expected["membership"]) == list(FRAME)
    partitioned = dd.from_pandas(rows, 3)
    lazy = model.explain(partitioned[partitioned.index >= "c050"])
    assert_frame_equal(lazy.compute(), expected["c050":], check_index_type=False)
    older = model.explain(rows, filters=[("age", ">", 45)])
    assert_frame_equal(older, expected[rows["age"] > 45])
    rows.to_parquet(tmp_path / "rows.parquet", index=False)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for name in ("rows.parquet", "rows.csv"):
        lazy = model.explain(tmp_path / name)
        assert isinstance(lazy, dd.DataFrame)
        assert_frame_equal(lazy.compute().set_axis(rows.index), expected)
        assert_frame_equal(lazy["oddness"].compute().set_axis(rows.index), expected["oddness"])
        assert_array_equal(lazy["label"].compute(), expected["label"])


def test_a_dropped_row_and_a_single_cluster_have_no_runner_up():
    frame = dc.KMeans(1, missing="drop").fit(FRAME[NUMBERS]).explain(PROBE)
    complete = PROBE[NUMBERS].notna().all(axis=1)
    assert_array_equal(frame["label"], np.where(complete, 0, -1))
    assert (frame["runner_up"] == -1).all()
    assert frame["membership"].isna().all(axis=None)
    assert_array_equal(frame["oddness"].notna().all(axis=1), complete)


def test_a_refit_s_ids_are_used():
    first = dc.fit(FRAME[NUMBERS], 3, method="kmeans", standardize=True)
    rest = FRAME[NUMBERS][first.labels_ != 0]
    with allow_warnings("vanished", "moved", "worse"):
        model = dc.fit(rest, 2, method="kmeans", standardize=True, previous=first)
    frame = model.explain(rest)
    assert_array_equal(frame["label"], model.predict(rest))
    assert (frame["label"] + frame["runner_up"] == 3).all()
    assert list(model.typical_rows(rest, 1)["label"]) == [1, 2]


def test_sparse_rows_are_refused_with_a_remedy():
    rows = sparse.csr_array(np.kron(np.eye(2), np.random.default_rng(0).random((20, 5))))
    with pytest.raises(dc.DaskclusterError, match="typical_rows"):
        dc.KMeans(2).fit(rows).explain(rows)
