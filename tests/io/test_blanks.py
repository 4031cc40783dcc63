"""Columns without values, requests without a key, and inputs without rows."""

import gzip

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

X = np.random.default_rng(0).normal(size=(60, 4)) + np.repeat([[0], [9]], 30, axis=0)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "e": list(X[:, 2:]), "plan": ["x", "y"] * 30})
GAPS = np.array([[0, np.nan], [9, np.nan]])


@pytest.fixture(scope="module")
def model():
    return dc.fit(FRAME, 2, columns=["a", "b"], missing="keep")


@pytest.fixture(scope="module")
def mixed():
    return dc.fit(FRAME, 2, columns=["a", "e"], categorical="plan", missing="keep")


def stored(table, folder, **options):
    pq.write_table(table, folder / "a.parquet", **options)
    return folder


FORMS = {
    "arrow": lambda table, _: table,
    "pandas": lambda table, _: table.to_pandas(),
    "dask": lambda table, _: dd.from_pandas(table.to_pandas(), 2),
    "polars": lambda table, _: pl.from_arrow(table),
    "lazy": lambda table, _: pl.from_arrow(table).lazy(),
    "duckdb": lambda table, folder: duckdb.read_parquet(str(stored(table, folder) / "a.parquet")),
    "parquet": stored,
    "no statistics": lambda table, folder: stored(table, folder, write_statistics=False),
    "dataset": lambda table, folder: ds.dataset(stored(table, folder)),
}
BLANKS = [pa.nulls(2), pa.nulls(2, pa.string()), pa.array(["", None]), pa.nulls(2, pa.timestamp("us"))]
BLANKS += [pa.array([" ", None]).dictionary_encode()]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_column_without_values_is_gaps_whatever_its_type(model, mixed, form, tmp_path):
    rest = mixed.predict_proba([{"a": a, "e": [None, np.nan], "plan": None} for a in (0, 9)])
    for cells in BLANKS:
        data = form(pa.table({"a": [0.0, 9.0], "b": cells, "e": cells, "plan": cells}), tmp_path)
        # A file is scored by the kernels, and a small table in memory by NumPy.
        assert_allclose(model.predict_proba(data), model.predict_proba(GAPS), rtol=1e-12)
        assert_allclose(mixed.predict_proba(data), rest, rtol=1e-12)
    with pytest.raises(dc.DaskclusterError, match="not numbers"):
        np.asarray(model.predict(form(pa.table({"a": [0.0, 9.0], "b": [None, "seven"]}), tmp_path)))
    with pytest.raises(dc.DaskclusterError, match="no column 'b'"):
        model.predict(form(pa.table({"a": [0.0]}), tmp_path))


def test_one_file_s_blank_column_is_gaps_beside_the_others_numbers(tmp_path, load):
    pl.read_csv(b"a,b\n1,\n").write_parquet(tmp_path / "0.parquet")
    pl.read_csv(b"a,b\n2,3\n").write_parquet(tmp_path / "1.parquet")
    assert_array_equal(load(tmp_path).values, [[1, np.nan], [2, 3]])


def test_a_blank_column_keeps_its_place_for_a_model_without_names():
    model = dc.fit(X[:, :2], 2, missing="keep")
    for data in (pd.DataFrame([[0, None], [9, None]]), pl.read_csv(b"p,q\n0,\n9,\n")):
        assert_array_equal(model.predict_proba(data), model.predict_proba(GAPS))


def test_a_request_s_absent_key_is_a_gap(model, mixed):
    expected = model.predict_proba(GAPS)
    assert_array_equal(model.predict_proba([{"a": 0}, {"a": 9, "id": 7}]), expected)
    for request in ({"a": 9}, {"a": 9, "b": None, "tags": ["p", "q"]}, {"a": [9]}):
        assert_array_equal(model.predict_proba(request), expected[1:])
    assert_array_equal(mixed.predict({"e": [9.0, 9.0]}), mixed.predict([{"a": 9}]))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([{"p": 1, "q": 2}], "no column 'a'"),
        ([{}], "no columns"),
        ({"p": 1}, "as a table"),
        ({"a": [0, 9]}, "no column 'b'"),
        ([{"a": 0, "B": 1}], "the key 'B'"),
    ],
)
def test_a_request_that_is_meant_for_other_columns_is_refused(model, given, cause):
    with pytest.raises(dc.DaskclusterError, match=cause):
        model.predict(given)


def test_an_absent_key_is_refused_where_gaps_are_not_kept():
    with pytest.raises(dc.DaskclusterError, match="no column 'b'"):
        dc.fit(FRAME, 2, columns=["a", "b"], missing="drop").predict([{"a": 0}])


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": b""},
        {"a.csv": b"a,b\n"},
        {"a.csv": b"\xef\xbb\xbfa;b\r\n;\r\n\r\n"},
        {"a.csv": b"a"},
        {"a.csv.gz": gzip.compress(b"a,b")},
        {"a.jsonl": b""},
        {"a.jsonl": b"\n\n", "b.jsonl": b""},
        {"a.csv": b"", "b.csv": b"a,b\n"},
    ],
)
def test_files_without_rows_are_called_so(files, model, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for arguments in ({}, {"k": 2}, {"k": 2, "columns": ["a", "b"]}, {"k": 2, "categorical": "a"}):
        with pytest.raises(dc.DaskclusterError, match="no rows"):
            dc.fit(tmp_path, **arguments)


def test_a_header_alone_has_no_labels_and_an_empty_file_is_refused(model, tmp_path):
    (path := tmp_path / "a.csv").write_text("b,a\n")
    assert len(model.predict(path).compute()) == len(model.predict(pl.read_csv(path))) == 0
    path.write_text("")
    with pytest.raises(dc.DaskclusterError, match="no rows"):
        model.predict(path)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_table_without_rows_is_called_so(form, tmp_path):
    with pytest.raises(dc.DaskclusterError, match="no rows"):
        dc.fit(form(pa.table({"a": pa.array([], pa.string())}), tmp_path), 2)
