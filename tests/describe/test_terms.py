"""`describe_by` gives each cluster the words of its own rows, whatever the input and the method."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.describe import terms
from tests.support.expectations import expect_warnings

WORDS = np.array(["apple", "boat", "cloud", "drum"])
CENTRES = np.array([[0, 0], [0, 12], [60, 0], [60, 12]])


def table(n=400):
    generator = np.random.default_rng(0)
    groups = generator.integers(4, size=n)
    frame = pd.DataFrame(generator.normal(CENTRES[groups]), columns=["x", "y"])
    return frame.assign(text=[f"und {word} from jane@example.com" for word in WORDS[groups]])


def assert_own_words(model):
    labels = model.predict(pd.DataFrame(CENTRES, columns=["x", "y"]))
    assert model.summary()["terms"][labels].tolist() == WORDS[:, None].tolist()


@pytest.mark.system
@pytest.mark.parametrize("method", ["gmm", "student", "kmeans", "minibatch", "kmedoids", "linkage"])
def test_every_method_has_them_and_predicts_without_the_text(method):
    assert_own_words(dc.fit(table(), 4, method=method, describe_by="text"))


def test_an_estimator_stores_them_and_does_not_cluster_the_text(tmp_path):
    model = dc.GaussianMixture(4, categorical="auto", describe_by="text").fit(table())
    assert list(model.feature_names_in_) == ["x", "y"]
    assert all(line.split("; ")[0] in WORDS and "(all: " in line for line in model.summary()["set_apart_by"])
    model.save(tmp_path, report=False)
    assert (
        sorted(map(list, pd.read_parquet(tmp_path / "components.parquet")["terms"]))
        == WORDS[:, None].tolist()
    )
    for restored in (dc.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert restored.describe_by == "text"
        assert_own_words(restored)


@pytest.mark.system
@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "dask", "arrow"])
def test_texts_stay_with_their_rows_through_filters_weights_and_dropped_rows(kind, tmp_path):
    frame, row = table(1200), np.arange(1200)
    frame = frame.assign(keep=row % 7, w=row % 5, x=frame["x"].mask(row % 11 == 0))
    frame.loc[(row % 7 == 0) | (row % 5 == 0) | (row % 11 == 0), "text"] = "absent"
    frame.loc[row % 13 == 0, "text"] = None
    for index, start in enumerate(range(0, 1200, 100)):
        part, path = frame[start : start + 100], tmp_path / f"{index:02}.{kind}"
        {
            "parquet": part.to_parquet,
            "csv": lambda path, part=part: part.to_csv(path, index=False),
            "jsonl": lambda path, part=part: part.to_json(path, orient="records", lines=True),
        }.get(kind, str)(path)
    data = {"dask": dd.from_pandas(frame, 24), "arrow": pa.table(frame)}.get(kind, tmp_path)
    settings = {"weights": "w", "filters": [("keep", ">", 0)], "exclude": "keep", "missing": "drop"}
    with expect_warnings("Dropped"):
        assert_own_words(dc.fit(data, 4, method="kmeans", describe_by="text", **settings))


def test_a_sample_still_serves_a_small_cluster_and_costs_one_pass(monkeypatch):
    monkeypatch.setattr(terms, "_LEAST_TEXTS", 500)
    frame = table(2500)
    frame = frame[~frame["text"].str.contains("drum") | (frame.index < 40)]
    weights = np.ones(len(frame))
    model = dc.KMeans(4, init=CENTRES, describe_by="text").fit(frame, sample_weight=weights)
    assert_own_words(model)
    assert model.n_passes_ == dc.KMeans(4, init=CENTRES).fit(frame, sample_weight=weights).n_passes_ + 1


@pytest.mark.system
def test_the_cuts_of_an_automatic_model_have_them_after_it_is_loaded(tmp_path):
    frame = table()
    dc.fit(frame, describe_by="text").save(tmp_path, report=False)
    model = dc.load(tmp_path)
    assert list(model.feature_names_in_) == ["x", "y"]
    assert_own_words(model)
    assert_own_words(model.cut(2).cut(4))
    for k in {2, 3, *model.resolutions_["k"]}:
        cut = model.cut(k)
        held = frame["text"].str.split().str[1].groupby(cut.predict(frame)).agg(set)
        assert list(map(set, cut.summary()["terms"])) == held.tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("txet", "describe_by='txet' must name .* There is no column 'txet'.*Did you mean 'text'"),
        ("y", "describe_by='y' names a column that holds (double|numbers), not text"),
        (3, "describe_by must be a column's name"),
    ],
)
def test_a_wrong_column_is_refused(name, message, tmp_path):
    table().to_csv(tmp_path / "rows.csv", index=False)
    for data in (table(), tmp_path / "rows.csv"):
        with pytest.raises(dc.DaskclusterError, match=message):
            dc.fit(data, 4, describe_by=name)


def test_a_column_without_words_is_reported():
    with expect_warnings("No word of 'text'"):
        model = dc.fit(table().assign(text="jane@example.com"), 4, method="kmeans", describe_by="text")
    assert model.summary()["terms"].tolist() == [[]] * 4


@pytest.mark.system
def test_a_job_takes_the_flag_and_writes_labels(tmp_path, capsys):
    table().to_parquet(path := tmp_path / "rows.parquet")
    flags = [
        "-k",
        "4",
        "--method",
        "kmeans",
        "--describe-by",
        "text",
        "--keep",
        "text",
        "--no-report",
        "--json",
    ]
    assert main(["fit", str(path), "-o", str(tmp_path / "out"), *flags]) == 0
    found = [row["terms"] for row in json.loads(capsys.readouterr().out)["components"]]
    assert sorted(found) == WORDS[:, None].tolist()


@pytest.mark.system
def test_an_embedding_has_them_at_every_resolution_and_in_its_report(tmp_path):
    generator, groups = np.random.default_rng(0), np.arange(600) % 4
    centres = generator.normal(0, 3, (2, 64))[[0, 0, 1, 1]] + generator.normal(size=(4, 64))
    frame = pd.DataFrame({"text": WORDS[groups], "embedding": list(generator.normal(centres[groups]))})
    model = dc.fit(frame, describe_by="text")
    for cut in map(model.cut, {2, 4, *model.resolutions_["k"]}):
        held = frame["text"].groupby(cut.predict(frame[["embedding"]])).agg(set)
        assert [set(line.split(", ")) for line in cut.summary()["set_apart_by"]] == held.tolist()
    model.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert all(word in page for word in WORDS)
    assert "(all: " not in page


def test_an_input_without_a_text_is_refused_and_other_faults_keep_their_words():
    with pytest.raises(dc.DaskclusterError, match="describe_by='text' must name a column of text"):
        dc.KMeans(2, describe_by="text").fit(csr_array(np.eye(9)))
    with pytest.raises(dc.DaskclusterError, match=r"^There is no column 'z'"):
        dc.fit(table(), 2, columns=["z"], describe_by="text")
