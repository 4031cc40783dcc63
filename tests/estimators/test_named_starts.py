"""A start or a matrix that has column names is matched to the data by them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import daskcluster as dc

CENTRES = pd.DataFrame([[0, 0, 50], [10, 20, 50], [30, 5, 70.0]], columns=["a", "b", "c"])
FRAME = CENTRES.loc[np.arange(300) % 3].reset_index(drop=True) + np.random.default_rng(0).normal(
    size=(300, 3)
)
MEANS, OTHER_ORDER = FRAME.groupby(np.arange(300) % 3).mean(), ["c", "a", "b"]
TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dict": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.to_dict("records"),
    "structured": lambda frame: frame.to_records(index=False),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "tuples": lambda frame: list(frame.itertuples(index=False)),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_starting_centres_are_aligned_and_stored_by_name(table, tmp_path):
    start = table(CENTRES[OTHER_ORDER])
    assert_allclose(dc.KMeans(3, init=start).fit(FRAME).cluster_centers_, MEANS)
    assert dc.KMeans(3, init=CENTRES).fit(FRAME).predict(start).tolist() == [0, 1, 2]
    dc.GaussianMixture(3, means_init=start).fit(FRAME).save(tmp_path, report=False)
    assert_allclose(dc.load(tmp_path).fit(FRAME).means_, MEANS)


def test_numbered_columns_are_names_in_a_frame_that_has_them_and_otherwise_positions():
    numbered, start = (frame.set_axis(range(3), axis=1) for frame in (FRAME, CENTRES))
    shuffled = dc.KMeans(3, init=start[[2, 0, 1]])
    assert_allclose(shuffled.fit(numbered[[2, 0, 1]]).cluster_centers_, MEANS[OTHER_ORDER])
    assert_allclose(shuffled.fit(numbered).cluster_centers_, MEANS)
    for unnamed in (start, pl.DataFrame(CENTRES.to_numpy())):
        model = dc.KMeans(3, init=unnamed).fit(FRAME)
        assert model.predict(unnamed).tolist() == [0, 1, 2]
    assert dc.fit(pl.from_pandas(FRAME), 3, columns=[0, 1]).means_.shape == (3, 2)


def test_masks_in_a_vector_column_are_gaps_and_a_struct_of_numbers_is_not_left_out_silently():
    masked = np.ma.masked_equal(np.r_[FRAME.to_numpy(), [[-9999, 0, 50]]], -9999)
    model = dc.KMeans(3).fit(pd.DataFrame({"v": list(masked)}))
    assert model.get_model().provenance.n_incomplete == 1
    assert model.cluster_centers_.min() > -1
    with pytest.warns(dc.DaskclusterWarning, match="hold numbers.*: v"):
        dc.read(pa.table({"id": range(300), "v": FRAME.to_dict("records")}))


def test_a_start_that_lacks_a_column_is_refused():
    with pytest.raises(
        dc.DaskclusterError, match="means_init has the columns a, b, z, and lacks the data's c"
    ):
        dc.fit(FRAME, 3, means_init=CENTRES.rename(columns={"c": "z"}))


def test_matrices_are_aligned_on_both_axes():
    inverse = pd.DataFrame(np.linalg.inv(FRAME.cov()), FRAME.columns, FRAME.columns)
    shuffled = inverse.loc[["b", "c", "a"], OTHER_ORDER]
    assert_allclose(dc.fit(FRAME, 2, precisions_init=[shuffled] * 2, max_iter=0).covariances_[1], FRAME.cov())
    given, learnt = (
        dc.fit(FRAME, 3, method="kmedoids", metric="mahalanobis", metric_params=params)
        for params in ({"VI": shuffled}, None)
    )
    assert given.inertia_ == pytest.approx(learnt.inertia_)


def test_a_warm_start_follows_reordered_columns():
    model = dc.GaussianMixture(3, means_init=CENTRES, warm_start=True).fit(FRAME)
    assert_allclose(model.fit(FRAME[OTHER_ORDER]).means_, MEANS[OTHER_ORDER])


def test_starts_that_differ_only_in_their_names_are_different_fits(tmp_path):
    FRAME.to_parquet(path := tmp_path / "rows.parquet")
    first = dc.fit(path, 3, method="kmeans", init=CENTRES)
    assert dc.fit(path, 3, method="kmeans", init=CENTRES, previous=first) is first
    renamed = CENTRES.set_axis(["b", "a", "c"], axis=1)
    assert dc.fit(path, 3, method="kmeans", init=renamed, previous=first) is not first


@pytest.mark.parametrize("kind", [dc.KMeans, dc.KMedoids])
def test_a_pipeline_names_its_output_when_a_column_is_left_out(kind):
    steps = make_pipeline(FunctionTransformer(feature_names_out="one-to-one"), kind(2))
    with pytest.warns(dc.DaskclusterWarning, match="booleans: flag"):
        steps.fit(FRAME.assign(flag=True))
    assert list(steps.get_feature_names_out()) == [f"{kind.__name__.lower()}{k}" for k in range(2)]
