"""Every kind of table gives the same rows under the same names."""

import pickle
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.io import planning
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions

X = np.random.default_rng(0).normal(size=(30, 3)) + np.repeat(9 * np.eye(3), 10, axis=0)
FRAME = pd.DataFrame(X, columns=["a", 'b "2"', "^c"]).assign(tag=list("pqr") * 10)
KINDS = {
    "pandas": lambda frame: frame,
    "dask": lambda frame: dd.from_pandas(frame, 4),
    "arrow": pa.table,
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "duckdb": lambda frame: duckdb.connect().from_df(frame),
    "dataset": lambda frame: ds.dataset(pa.table(frame).to_batches(7)),
    "scanner": lambda frame: ds.dataset(pa.table(frame)).scanner(),
    "reader": lambda frame: pa.table(frame).to_reader(7),
    "dict": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.to_dict("records"),
    "structured": lambda frame: frame.to_records(index=False),
}


@pytest.fixture(params=[*KINDS, "files"])
def convert(request, tmp_path):
    def files(frame):
        pq.write_table(pa.table(frame), path := tmp_path / f"{frame.columns[0]}.parquet", row_group_size=7)
        return ds.dataset(path)

    return KINDS.get(request.param, files)


def test_prediction_matches_by_name(convert):
    model = dc.KMeans(3, random_state=0).fit(convert(FRAME))
    assert list(model.feature_names_in_) == list(FRAME.columns[:3])
    assert_array_equal(model.labels_, model.predict(X))
    assert_array_equal(model.predict(convert(FRAME.iloc[:, ::-1])), model.labels_)


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_filters_weights_and_kept_columns(convert, load, dtype):
    wanted = FRAME[(FRAME.tag != "q") & (FRAME.a < 5)]
    options = ReadOptions(filters=(("tag", "!=", "q"), ("a", "<", 5)), exclude=("a",))
    weights = np.arange(len(wanted))
    result = load(convert(FRAME.astype({"tag": dtype})), options=options, keep="tag", weights=weights)
    assert_array_equal(np.c_[result.values, result.weights], np.c_[wanted.iloc[:, 1:3], weights])
    assert result.kept == {"tag": wanted.tag.tolist()}
    assert pickle.loads(pickle.dumps(result.source.parts))


@pytest.mark.parametrize(
    ("condition", "message"), [(("A", ">", 1), "mean 'a'"), (("a", ">", "x"), "not fit")]
)
def test_bad_filters_are_refused_on_opening(convert, condition, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        open_source(convert(FRAME), options=ReadOptions(filters=(condition,)))


@pytest.mark.parametrize("data", [X, da.from_array(X, chunks=(7, 2)), pd.DataFrame(X)])
def test_arrays_are_filtered(data):
    assert_array_equal(dc.read(data, filters=[("x1", ">", 5)], exclude="x1").compute(), X[10:20, ::2])


def test_text_options_are_not_ignored():
    with pytest.warns(dc.DaskclusterWarning, match="`decimal` does not apply"):
        dc.read(FRAME, decimal=",")
    with pytest.raises(dc.DaskclusterError, match="`skip_rows` does not apply"):
        dc.read(X, skip_rows=1)


def test_a_reader_is_cached_or_says_that_it_is_spent():
    labels = dc.GaussianMixture(3, random_state=0).fit_predict(KINDS["reader"](FRAME))
    assert_array_equal(pd.factorize(labels)[0], np.repeat(range(3), 10))
    (spent := KINDS["reader"](FRAME)).read_all()
    with pytest.raises(dc.DaskclusterError, match="only once"):
        open_source(spent)


def test_a_stream_reaches_a_clusters_workers():
    with Client(processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None):
        model = dc.KMeans(3, random_state=0).fit(KINDS["reader"](FRAME))
    assert_array_equal(pd.factorize(model.labels_)[0], np.repeat(range(3), 10))


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_a_dataset_of_files_is_read_in_the_tasks(kind, load, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 300)
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "day": np.repeat([9, 10, 11], 10)})
    layout = {"partitioning": ["day"], "partitioning_flavor": "hive", "max_rows_per_group": 4}
    ds.write_dataset(table, tmp_path, format=kind, **layout)
    dataset = ds.dataset(tmp_path, format=kind, partitioning="hive")
    expected = dataset.to_table().to_pandas()
    result = load(dataset)
    assert_array_equal(result.values, expected)
    assert len(result.source.parts) > 1
    assert not any(part.in_memory for part in result.source.parts)
    later = expected[expected.day > 9]
    assert_array_equal(load(dataset, options=ReadOptions(filters=(("day", ">", 9),))).values, later)
    assert_array_equal(load(dataset.filter(ds.field("day") > 9)).values, later)
    with Client(processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None):
        labels = np.asarray(dc.KMeans(3, random_state=0).fit(dataset).predict(dataset))
    assert_array_equal(pd.factorize(labels)[0], np.repeat(range(3), 10))


def test_a_datasets_unfit_file_is_named(load, tmp_path):
    for name, cell in (("first", 1.0), ("second", "x")):
        pq.write_table(pa.table({"a": [cell]}), tmp_path / f"{name}.parquet")
    with pytest.raises(dc.DaskclusterError, match=r"second\.parquet is not readable"):
        load(ds.dataset(tmp_path))


def test_a_relation_over_a_reader_gives_every_row_or_says_that_it_is_spent(load):
    relation = duckdb.connect().from_arrow(KINDS["reader"](FRAME))
    assert_array_equal(load(relation).values, X)
    with pytest.raises(dc.DaskclusterError, match="only once"):
        open_source(relation)


def test_a_query_computes_only_the_needed_columns(load):
    lazy = pl.from_pandas(FRAME).lazy().with_columns(bad=pl.col("tag").cast(pl.Float64))
    relation = duckdb.connect().from_df(FRAME).project("a, tag::DOUBLE AS bad")
    for query in (lazy, relation):
        assert_array_equal(load(query, columns="a").values, X[:, :1])


def test_a_polars_series_has_its_name():
    assert [open_source(pl.Series(name, [1.0])).columns for name in ("a", "")] == [("a",), ("x0",)]


def test_cells_that_arrow_refuses(load):
    frame = pd.DataFrame(
        {
            "huge": [2**70, None],
            "infinite": [Decimal("inf"), Decimal(1)],
            "e": [np.float32([1]), np.float64([2])],
            "swapped": np.array([3, 4], ">f8"),
            "junk": [object(), "x"],
            "complex": [1j, 2j],
        }
    )
    values = load(frame, columns=list(frame.columns[:4])).values
    assert_array_equal(values, [[2.0**70, np.inf, 1, 3], [np.nan, 1, 2, 4]])
