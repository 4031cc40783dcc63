"""`typical_rows` gives each cluster's most central rows, with all their columns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import daskcluster as dc
from tests.support.odd_rows import segments

NUMBERS = ["age", "income", "spend"]
FRAME = segments().assign(id=np.arange(600) + 2**60, code="007", note=[f"row {n}" for n in range(600)])
KMEANS = {"method": "kmeans", "standardize": True, "columns": NUMBERS}


def nearest(distances, labels, n):
    own = pd.Series(distances[np.arange(len(labels)), labels])
    return own.groupby(labels).nsmallest(n).index.get_level_values(1)


@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_they_are_the_nearest_to_their_centres(method):
    model, frame = dc.fit(FRAME, 3, **KMEANS | {"method": method}), FRAME.set_index("note")
    rows = nearest(model.transform(frame), labels := model.predict(frame), 4)
    assert_frame_equal(model.typical_rows(frame, 4), frame.assign(label=labels).iloc[rows])


def test_a_mixture_s_are_the_nearest_by_mahalanobis():
    model, rows = dc.fit(FRAME[NUMBERS], 3), FRAME[NUMBERS].to_numpy()
    pairs = zip(model.means_, model.precisions_, strict=True)
    distances = np.hstack([cdist(rows, [mean], "mahalanobis", VI=inverse) for mean, inverse in pairs])
    assert_array_equal(model.typical_rows(FRAME).index, nearest(distances, model.predict(FRAME), 5))


@pytest.mark.parametrize(
    "options",
    [
        KMEANS,
        {"categorical": ["plan"]},
        {"method": "kmedoids", "metric": "gower", "categorical": ["plan"]},
        {"method": "linkage", "linkage": "average", "metric": "gower", "categorical": ["plan"]},
        pytest.param({"method": "auto"}, marks=pytest.mark.system),
    ],
    ids=str,
)
def test_gaps_make_no_row_central(options):
    frame = segments(gaps=0.2).dropna(subset=NUMBERS, how="all")
    model = dc.fit(segments(), 3, **options)
    typical = model.typical_rows(frame, 3)
    assert_array_equal(typical["label"], np.repeat([0, 1, 2], 3))
    assert typical[NUMBERS].notna().all(axis=None)
    clusters = frame[NUMBERS].groupby(model.predict(frame))
    offsets = (frame[NUMBERS] - clusters.transform("mean")) / clusters.transform("std")
    assert offsets.loc[typical.index].abs().max(axis=None) < 1


def test_every_kind_of_input_gives_all_columns(tmp_path):
    model = dc.fit(FRAME, 3, **KMEANS)
    expected = model.typical_rows(FRAME)
    dd.from_pandas(FRAME, 12).to_parquet(tmp_path / "parts", write_index=False)
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    for data in (tmp_path / "parts", tmp_path / "rows.csv", pa.table(FRAME), dd.from_pandas(FRAME, 40)):
        assert_frame_equal(model.typical_rows(data), expected, check_dtype=False)
    assert model.typical_rows(tmp_path / "rows.csv")["id"].dtype == np.int64
    assert_array_equal(model.typical_rows(dd.from_pandas(FRAME.set_index("id"), 2))["id"], expected["id"])
    assert "note" not in model.typical_rows(tmp_path / "parts", exclude="note")
    older = FRAME[FRAME["age"] > 41]
    assert_frame_equal(model.typical_rows(FRAME, filters=[("age", ">", 41)]), model.typical_rows(older))


def test_arrays_give_their_rows_and_row_numbers(tmp_path):
    rows = FRAME[NUMBERS].to_numpy()
    model = dc.KMeans(3, standardize=True).fit(rows)
    expected = nearest(model.transform(rows), model.labels_, 2)
    np.save(tmp_path / "rows.npy", rows)
    for data in (rows, da.from_array(rows, 100), tmp_path / "rows.npy"):
        typical = model.typical_rows(data, 2)
        assert_array_equal(typical.index, expected)
        assert_allclose(typical[["x0", "x1", "x2"]], rows[expected])


def test_a_sparse_matrix_gives_row_numbers():
    rows = sparse.csr_array(np.kron(np.eye(2), np.random.default_rng(0).random((20, 5))))
    model = dc.KMeans(2).fit(rows)
    typical = model.typical_rows(rows, 2)
    assert list(typical) == ["label"]
    assert_array_equal(typical.index, nearest(model.transform(rows), model.labels_, 2))


def test_a_small_cluster_gives_all_it_has_and_an_own_label_stays():
    model = dc.fit(FRAME, 3, **KMEANS)
    typical = model.typical_rows(FRAME[:7].assign(label="theirs"), 50)
    assert sorted(typical.index) == list(range(7))
    assert (typical["input_label"] == "theirs").all()
    assert_array_equal(typical["label"], model.predict(typical))


def test_rows_that_are_all_dropped_give_an_empty_frame():
    model = dc.fit(FRAME, 3, **KMEANS, missing="drop")
    for data in (gapped := FRAME[:5].assign(age=np.nan), pa.table(gapped)):
        assert model.typical_rows(data).empty
