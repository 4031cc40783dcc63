"""How a column of known classes is read, and how it decides a row's label wherever that is given."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot
from scipy.sparse import csr_array

import daskcluster as dc
from daskcluster import scoring
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from tests.support.classes import cells, names_of
from tests.support.expectations import expect_warnings

slow = pytest.mark.system


@cache
def fitted():
    """A model in which "B" has two components, and rows whose classes contradict their other columns."""
    model = dc.fit(cells([60] * 4, ["it's T", "B", "B", None], 0.3)[0], 4, known="type", missing="drop")
    frame = cells([3] * 4, [None] * 4, seed=1)[0]
    frame["type"] = ["B", None, "new", "it's T", "B", "", " b ", "NA", "it's T", "B", None, None]
    frame.loc[[8, 9, 10], "a"] = np.nan
    return model, frame


def test_a_known_row_keeps_its_class_and_any_other_goes_by_its_columns():
    model, frame = fitted()
    t = "it's T"
    assert names_of(model, frame).tolist() == ["B", t, t, t, "B", "B", "B", "B", t, "B", "", ""]
    assert model.predict(frame)[4] != model.predict(frame)[6]
    assert model.predict(frame.drop(columns="type"))[[0, 3, 8]].tolist() == [2, model.predict(frame)[4], -1]
    probabilities = model.predict_proba(frame)
    assert probabilities[3].tolist() == [0, 0, 1, 0]
    assert probabilities[0, :2].sum() == pytest.approx(1)
    np.testing.assert_array_equal(model.explain(frame)["label"], model.predict(frame))
    assert model.explain(frame)["membership"].sum(axis=1)[3] < 0
    assert 3 not in model.typical_rows(frame).index


@pytest.mark.parametrize("answer", ["score_samples", "outlier_score"])
def test_scores_are_of_the_other_columns(answer):
    model, frame = fitted()
    np.testing.assert_array_equal(
        getattr(model, answer)(frame), getattr(model, answer)(frame.drop(columns="type"))
    )


def test_a_stored_model_and_its_scorer_give_the_same_labels(tmp_path):
    model, frame = fitted()
    model.save(tmp_path, report=False)
    scorer = scoring.load(tmp_path)
    np.testing.assert_array_equal(dc.load(tmp_path).predict(frame), model.predict(frame))
    np.testing.assert_array_equal(scorer.predict(frame.to_dict("records")), model.predict(frame))
    np.testing.assert_allclose(scorer.predict_proba(frame.to_dict("list")), model.predict_proba(frame))
    assert scorer.predict({"a": 0, "b": 0, "c": 0}) == [2]


@slow
def test_sql_gives_the_same_labels_with_the_column_and_without(database):
    model, frame = fitted()
    for table in (frame.assign(source=1), frame.drop(columns="type")):
        np.testing.assert_array_equal(database.labels(model, table), model.predict(table))


@slow
@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_other_dialects_parse(dialect):
    assert "'type'" in sqlglot.parse_one(fitted()[0].to_sql("cells", dialect), dialect).sql(dialect)


def test_files_may_lack_the_column_or_have_it_blank(tmp_path):
    model, frame = fitted()
    frame[:2].drop(columns="type").to_parquet(tmp_path / "0.parquet")
    frame[:2].assign(type=np.nan).to_parquet(tmp_path / "1.parquet")
    frame[:2].to_parquet(tmp_path / "2.parquet")
    assert names_of(model, tmp_path).tolist() == ["it's T"] * 4 + ["B", "it's T"]


@pytest.mark.parametrize(
    ("classes", "options", "names"),
    [
        (pd.Series([10.0, 2.0, np.nan]), {}, ["10", "2"]),
        (pd.Series([True, False, None], dtype="boolean"), {}, ["True", "False"]),
        (pd.Series(["x", "y", None], dtype="category"), {}, ["x", "y"]),
        (pd.Series(["NK", "DC", "NA"]), {"na_values": {"type": "NA"}}, ["NK", "DC"]),
        (pd.Series([0, 1, -1]), {"na_values": {"type": -1}}, ["0", "1"]),
    ],
)
def test_classes_may_be_of_any_type(classes, options, names):
    frame, truth = cells([20, 20], [None] * 2)
    frame["type"] = classes.take(np.where(np.arange(40) % 10, 2, truth)).reset_index(drop=True)
    model = dc.fit(frame, 2, known="type", columns=["a", "b", "type"], **options)
    assert names_of(model, frame[["a", "b"]]).tolist() == np.array(names)[truth].tolist()


@pytest.mark.parametrize("word", ["None", "null"])
def test_a_word_is_never_silently_a_gap_and_can_be_kept_as_a_class(word):
    frame = cells([20] * 3, ["Mild", "Severe", word], 1)[0]
    with expect_warnings(rf"Rows with '{word}' in 'type'.*na_values=\{{'type': \[\]\}}"):
        assert word not in dc.fit(frame, 3, known="type").cluster_names_.values()
    model = dc.fit(frame, 3, known="type", na_values={"type": []})
    assert set(names_of(model, frame.assign(type=word))) == {word}


def test_spellings_that_count_as_one_class_are_pointed_out():
    frame = cells([20, 20], ["a", "a "], 0.5)[0]
    with expect_warnings("one class: 'a' and 'a '"):
        dc.fit(frame.astype({"type": "category"}), 2, known="type")


def test_classes_with_decimal_commas_are_those_of_any_other_format(tmp_path):
    frame = cells([20, 20], [1.0, 2.5], 0.5)[0].astype({"type": float})
    frame.to_csv(tmp_path / "cells.csv", index=False, sep=";", decimal=",")
    model = dc.fit(tmp_path / "cells.csv", 2, known="type")
    assert model.cluster_names_ == {0: "1", 1: "2.5"}
    assert set(model.predict(frame.assign(type=1))) == {0}


def test_an_array_has_its_classes_in_a_column():
    frame, truth = cells([20, 20], [5, 3], 0.3)
    array = frame.to_numpy(float)
    array[0, 3] = 3
    model = dc.GaussianMixture(2, known="x3")
    assert model.fit_predict(array)[[0, 1, 20]].tolist() == [0, 1, 0]
    assert (model.predict(array[:, :3]) == 1 - truth).mean() > 0.9


def test_a_class_that_looks_like_a_mark_for_unknown_rows_is_pointed_out():
    with expect_warnings(r"na_values=\{'type': -1\}"):
        dc.fit(cells([20, 20], [-1, 0], 1)[0], 2, known="type")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": [1, 2]}, {}, "In `known`: There is no column 'type'"),
        (np.eye(3), {}, "in a further column of the array"),
        (csr_array(np.eye(3)), {}, "sparse matrix has no column of classes"),
        ({"a": [1, 2], "type": [1, 2]}, {"weights": "type"}, "names a column of the weights"),
        ({"a": np.arange(1001) / 7, "type": np.arange(1001)}, {}, "more than 1,000 classes"),
    ],
)
def test_what_cannot_be_a_column_of_classes_is_refused(data, options, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        dc.fit(data, known="type", **options)


@slow
def test_a_job_on_text_files_writes_the_classes_as_labels(tmp_path):
    frame = cells([60] * 3, ["007", "7", None], 0.2)[0]
    frame.loc[0, "type"] = "7"
    frame.to_csv(tmp_path / "cells.csv", index=False)
    config = JobConfig(
        data=tmp_path / "cells.csv",
        output=tmp_path / "out",
        known="type",
        labels=True,
        checkpoint=True,
    )
    labels = pd.read_parquet(f"{run_job(config)}/labels")
    known = frame["type"].notna()
    assert labels["name"][known].tolist() == frame["type"][known].tolist()
    assert labels["name"][120:].isna().mean() > 0.9


@slow
def test_stability_is_that_of_refits_with_the_classes():
    frame = cells([200], [None], 1)[0]
    # Without the classes, a resample of one sphere would be cut anywhere.
    frame["type"] = np.where(frame["a"] > 0, "right", "left")
    assert (dc.fit(frame, 2, known="type").stability(frame, n_refits=3)["jaccard"] > 0.9).all()
