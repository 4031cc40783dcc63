"""A model reads a text file as its own were read, unless the file is unlike them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction

GERMAN = "a;b\n1.200;1\n3.400;2\n"
POINTS = {"thousands": "."}


@pytest.fixture
def file(tmp_path):
    def write(text, name="new.csv", encoding="utf-8"):
        (path := tmp_path / name).write_text(text, encoding)
        return path

    return write


def fit(path, **options):
    return dc.fit(path, 1, method="kmeans", standardize=False, **options)


def assert_reads(model, path, rows, **options):
    assert_allclose(model.transform(path, **options), model.transform(np.array(rows, float)))


@pytest.mark.parametrize(
    ("fitted", "options", "text", "rows"),
    [
        (GERMAN, POINTS, "b;a\n7;5.600\n", [[5600, 7]]),
        (GERMAN, POINTS, "a|b\n5.600|7,5\n", [[5600, 7.5]]),
        (GERMAN, POINTS, "a,b\n5.625,7.5\n", [[5.625, 7.5]]),
        (GERMAN, POINTS, "a;b\n5600.5;7\n", [[5600.5, 7]]),
        ("a;b;v\n1.200;1;1.2\n3.400;2;1.3\n", POINTS | {"exclude": "v"}, "a;b;v\n5.600;7;1.4\n", [[5600, 7]]),
        ("a;b\n1,5;1\n", {"decimal": ","}, "a;b\n1,234;7\n", [[1.234, 7]]),
        ("a\n1,5\n2,5\n", {"decimal": ","}, "a\n3,5\n", [[3.5]]),
        ("1,5;1\n2,5;3\n", {"decimal": ","}, "3,4\n5,6\n", [[3, 4], [5, 6]]),
        ('a,b\n"1,200",1\n', {"thousands": ","}, 'a,b\n"5,600",1.234\n', [[5600, 1.234]]),
        ("a;b\n987;1\n1.250;2\n", {"decimal": "."}, "a;b\n987;1\n1.250;2\n", [[987, 1], [1.25, 2]]),
        ("a:b\n1:2\n", {"separator": ":"}, "a:b\n3:4\n", [[3, 4]]),
        ("a:b\n1:2\n", {"separator": ":"}, "a,b\n3,4\n", [[3, 4]]),
        ("n,a\nx,1\n", {"comment": "%"}, "n,a\nx,3\n%y,4\n", [[3]]),
        ("9,9\na,b\n1,2\n", {"skip_rows": 1}, "8,8\na,b\n3,4\n", [[3, 4]]),
        ("9,9\na,b\n1,2\n", {"skip_rows": 1}, "a,b\n3,4\n5,6\n", [[3, 4], [5, 6]]),
        ("Title\n1,2\n2,1\n", {"skip_rows": 1}, "Other\n3,4\n4,3\n", [[3, 4], [4, 3]]),
        ("Title\n1,2\n2,1\n", {"skip_rows": 1}, "3,4\n4,3\n", [[3, 4], [4, 3]]),
        ("2,9\n1,2\n2,1\n", {"skip_rows": 1}, "2,9\n3,4\n4,3\n", [[3, 4], [4, 3]]),
        ("5,7\n1,2\n", {"header": True}, "5,7\n3,4\n", [[3, 4]]),
        ("x,0.3,0.1,0.4\nx,0.1,0.2,0.3\n", {}, "x,4,5,6\nx,0.1,0.2,0.3\n", [[4, 5, 6], [0.1, 0.2, 0.3]]),
    ],
)
def test_a_file_is_read_as_at_the_fit_as_far_as_it_is_alike(file, fitted, options, text, rows):
    assert_reads(fit(file(fitted, "old.csv"), **options), file(text), rows)


@pytest.mark.parametrize(
    ("fitted", "options", "text"),
    [
        (GERMAN, POINTS, "a,b\n5.600,7\n"),
        (GERMAN, POINTS, "a;b\n5.600;7.5\n"),
        (GERMAN, POINTS, "a;b;c\n5.600;7;0.5\n"),
        ("a;b\n1,5;1\n", {"decimal": ","}, 'a,b\n"1,234",7\n'),
        ('a,b\n"1,200",1\n', {"thousands": ","}, "a;b\n5,600;7\n"),
    ],
)
def test_a_number_with_two_readings_in_an_unlike_file_is_refused(file, fitted, options, text):
    with pytest.raises(dc.DaskclusterError, match="could be read in two ways"):
        fit(file(fitted, "old.csv"), **options).predict(file(text))


def test_the_callers_marks_prevail_and_other_inputs_take_none(file, tmp_path):
    model = fit(file(GERMAN, "old.csv"), **POINTS)
    assert_reads(model, file("a;b\n5.600;7\n"), [[5.6, 7]], decimal=".")
    assert_reads(model, file("a;b\n5.600;7\n"), [[5600, 7]], decimal=",")
    assert_reads(model, file('{"a": 5.600, "b": 7}', "new.jsonl"), [[5.6, 7]])
    pd.DataFrame({"a": [5.6], "b": [7]}).to_parquet(tmp_path / "new.parquet")
    assert_reads(model, tmp_path / "new.parquet", [[5.6, 7]])


def test_numbers_as_names_are_a_header_where_they_are_the_models_columns(file):
    model = fit(file("400,410\n1,2\n", "old.csv"), header=True)
    assert_reads(model, file("400,410\n3,4\n"), [[3, 4]])
    framed = fit(pd.DataFrame({"400": [1], "410": [2]}))
    assert_reads(framed, file("410,400\n4,3\n"), [[3, 4]])


def test_a_model_that_records_only_its_marks_reads_by_them(file):
    model = fit(file(GERMAN, "old.csv"), **POINTS)
    model.set_model(model.get_model().amended(reading=POINTS))
    assert_reads(model, file("a;b\n5.600;7\n"), [[5600, 7]])
    with pytest.raises(dc.DaskclusterError, match="two ways"):
        model.predict(file("a,b\n5.600,7\n"))


def test_json_lines_are_read_as_at_the_fit(file):
    model = fit(
        file('Title\n{"a": "1.200", "e": ["2.000"," 3", 1, 1]}', "old.jsonl"),
        skip_rows=1,
        columns=["a", "e"],
        **POINTS,
    )
    for title in ("Other\n", ""):
        assert_reads(
            model,
            file(title + '{"a": "5.600", "e": ["7.000", 1, 2, 3]}', "new.jsonl"),
            [[5600, 7000, 1, 2, 3]],
        )


@pytest.mark.parametrize("fitted", ["cp1252", "utf-16"])
def test_the_fits_encoding_is_for_files_that_are_not_utf_8(file, fitted):
    text = "a,city\n1,Köln\n2,Zürich\n"
    model = dc.fit(
        file(text, "old.csv", fitted),
        2,
        categorical="city",
        encoding=fitted,
        missing="raise",
        method="kmedoids",
        metric="gower",
    )
    for encoding in (fitted, "utf-8"):
        assert sorted(model.predict(file(text, encoding=encoding)).compute()) == [0, 1]


def test_later_batches_keep_the_fits_marks(file):
    model = dc.MiniBatchKMeans(1).partial_fit(path := file(GERMAN), **POINTS)
    model.partial_fit(path).partial_fit(pd.DataFrame({"a": [2300], "b": [1.5]})).partial_fit(path)
    assert_allclose(model.cluster_centers_, [[2300, 1.5]])


def test_an_incremental_job_reuses_what_it_read_with_the_fits_marks(file, tmp_path):
    dc.fit(path := file(GERMAN), 2, method="kmeans", columns="a", **POINTS).save(
        tmp_path / "model", report=False
    )
    job = PredictConfig(
        model=str(tmp_path / "model"), data=str(path), output=str(tmp_path / "out"), incremental=True
    )
    assert [run_prediction(job)["n_reused"] for _ in range(2)] == [0, 1]
    assert sorted(pd.read_parquet(tmp_path / "out")["label"]) == [0, 1]
