"""Mixtures of rows with gaps, and filling them."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.families import FAMILIES
from tests.support.mixtures import generate, with_gaps

every_family = pytest.mark.parametrize("family", FAMILIES)


def groups(n, d=4, seed=0):
    labels = np.arange(n) % 3
    return np.random.default_rng(seed).normal(8.0 * labels[:, None], size=(n, d)), labels


@every_family
@given(seed=st.integers(0, 999), d=st.integers(2, 5), k=st.integers(1, 4), share=st.floats(0.05, 0.6))
def test_the_likelihood_never_falls(family, seed, d, k, share):
    rows = generate(d, 3, seed).rows(120, seed)
    settings = {"covariance_type": family, "means_init": rows[:k], "tol": 0, "max_iter": 10}
    with allow_warnings("did not converge", "Dropped", "Degenerate"):
        history = dc.fit(with_gaps(rows, share, seed), k, missing="keep", **settings).history_
    assert (np.diff(history["log_likelihood"]) >= -1e-7).all()


@every_family
def test_without_gaps_keep_gives_the_model_of_drop(family):
    kept, dropped = (dc.fit(groups(300)[0], 3, covariance_type=family, missing=m) for m in ("keep", "drop"))
    assert_array_equal(kept.covariances_, dropped.covariances_)
    pd.testing.assert_frame_equal(kept.sweep_, dropped.sweep_)


@pytest.mark.parametrize("n", [6000, 150_000])
def test_gaps_that_depend_on_another_column_bias_dropping_and_not_keeping(n):
    centres, labels = np.array([[0, 0], [12, -12.0]]), np.arange(n) % 2
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], n)
    rows = centres[labels] + noise
    rows[noise[:, 0] > 0.2, 1] = np.nan
    with expect_warnings("Dropped"):
        kept, dropped = (dc.fit(rows, 2, missing=missing).means_ for missing in ("keep", "drop"))
    assert_allclose(kept[kept[:, 0].argsort()], centres, atol=5 / n**0.5 * 2)
    assert np.abs(dropped[dropped[:, 0].argsort()] - centres).min() > 0.4


@every_family
def test_a_sweep_needs_no_complete_row_and_a_cluster_no_value_in_a_column(family):
    rows, labels = groups(900)
    rows[np.arange(900), np.random.default_rng(1).integers(4, size=900)] = np.nan
    rows[labels == 1, 2] = np.nan
    model = dc.fit(rows, range(1, 6), covariance_type=family, missing="keep")
    assert adjusted_rand_score(labels, model.predict(rows)) == 1
    assert model.bic(rows) == pytest.approx(model.sweep_["bic"].min())


def test_a_row_with_no_value_is_dropped_and_a_column_with_none_is_refused():
    rows = with_gaps(groups(300)[0], 0.1, 0)
    rows[7] = np.nan
    with pytest.warns(dc.DaskclusterWarning, match="Dropped 1 of 300 rows with no value"):
        model = dc.fit(rows, 3, missing="keep")
    assert np.flatnonzero(model.predict(rows) < 0).tolist() == [7]
    with pytest.raises(dc.DaskclusterError, match="no value at all in x1"):
        dc.fit(rows * [1, np.nan, 1, 1], 3, missing="keep")


def test_weights_are_copies_and_chunks_do_not_matter():
    rows, copies = with_gaps(groups(400, d=6)[0], 0.2, 0), np.arange(400) % 4
    repeated = dc.fit(da.from_array(rows.repeat(copies, axis=0), (70, 4)), 3, missing="keep")
    assert_allclose(
        dc.fit(rows, 3, weights=copies, missing="keep").covariances_, repeated.covariances_, atol=1e-7
    )


def test_a_rare_far_cluster_of_incomplete_rows_is_found():
    rows = groups(300_000)[0]
    rows[1000:1040] = np.random.default_rng(1).normal([60, -40, 60, -40], size=(40, 4))
    rows[np.arange(len(rows)), np.arange(len(rows)) % 4] = np.nan
    labels = dc.fit(rows, 4, missing="keep", covariance_type="diag").predict(rows)
    assert_array_equal(np.flatnonzero(labels == labels[1000]), np.arange(1000, 1040))


def test_a_column_so_sparse_that_the_samples_miss_it_moves_no_row():
    rows, labels = groups(300_000)
    rows[:, 3] = np.nan
    rows[[5, 70_001, 200_000], 3] = [1e6, 1e6 + 1, 1e6 + 2]
    model = dc.fit(rows, 3, missing="keep")
    assert adjusted_rand_score(labels, model.predict(rows)) == 1
    assert_allclose(model.means_[:, 3], 1e6 + 1, atol=1)


@pytest.fixture(scope="module")
def table():
    rows, labels = groups(300, d=2)
    frame = pd.DataFrame(rows, np.arange(300)[::-1], ["a", "b"]).assign(
        colour=np.array(["red", "tan", "sky"])[labels]
    )
    frame.insert(0, "note", "as it was")
    whole = frame.copy()
    frame.iloc[::7, 1], frame.iloc[3::7, 3] = np.nan, None
    return whole, frame, dc.fit(frame, 3, missing="keep", categorical="colour", covariance_type="diag")


def test_impute_fills_a_frame_and_changes_nothing_else(table):
    whole, frame, model = table
    expected = whole.assign(a=frame["a"].fillna(frame.groupby(whole["colour"])["a"].transform("mean")))
    pd.testing.assert_frame_equal(model.impute(frame), expected, atol=1e-3)
    assert frame["a"].hasnans
    typed = {"colour": "category", "a": "float32"}
    pd.testing.assert_frame_equal(model.impute(frame.astype(typed)), expected.astype(typed), atol=1e-3)


@pytest.mark.parametrize("kind", ["polars", "arrow", "dask", "path"])
def test_impute_keeps_the_kind_of_a_table_and_is_lazy_for_a_path(table, kind, tmp_path):
    (_, frame, model), path = table, tmp_path / "rows.parquet"
    frame = frame.reset_index(drop=True)
    frame.to_parquet(path)
    data = {
        "polars": pl.from_pandas(frame),
        "arrow": pa.table(frame),
        "dask": dd.from_pandas(frame, 3),
        "path": path,
    }[kind]
    filled = model.impute(data)
    assert isinstance(filled, dd.DataFrame if kind == "path" else type(data))
    filled = filled.compute() if kind in ("dask", "path") else filled.to_pandas()
    assert (
        filled[["a", "b", "colour"]].to_numpy().tolist()
        == model.impute(frame).iloc[:, 1:].to_numpy().tolist()
    )


def test_impute_of_a_dask_frame_keeps_its_index_and_other_columns(table):
    _, frame, model = table
    filled = model.impute(dd.from_pandas(frame, 3)).compute()
    pd.testing.assert_frame_equal(filled, model.impute(frame).sort_index(), check_dtype=False)


def test_impute_fills_one_row_with_no_level_a_blank_and_an_interval(table):
    whole, frame, model = table
    assert model.impute(pl.DataFrame({"a": [8.0], "b": [8.0], "colour": [None]}))["colour"][0] == "tan"
    assert model.impute(frame.fillna({"colour": " "}))["colour"].equals(whole["colour"])
    banded = whole[["a"]].assign(band=pd.cut(whole["b"], [-9, 4, 12, 30]))
    holed = banded.assign(band=banded["band"].mask(banded.index % 9 == 0))
    pd.testing.assert_frame_equal(
        dc.fit(holed, 3, categorical={"band"}, missing="keep").impute(holed), banded
    )


def test_impute_of_an_array_is_the_regression_on_what_a_row_has():
    rows = np.random.default_rng(0).multivariate_normal([1, 2], [[1, 0.9], [0.9, 2]], 500)
    model, asked = dc.fit(rows, 1), np.array([[3, np.nan], [np.nan, np.nan], [0.5, 0.25]])
    expected = [[3, np.polyval(np.polyfit(*rows.T, 1), 3)], rows.mean(axis=0), [0.5, 0.25]]
    assert_allclose(model.impute(asked), expected)
    assert_allclose(model.impute(da.from_array(asked, 2)).compute(), expected)
    assert_allclose(model.impute(asked, filters=[("x0", ">", 1)]), expected[:1])
