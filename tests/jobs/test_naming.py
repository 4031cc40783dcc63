"""A job's names, and the columns that are written beside the labels."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from scipy.sparse import csr_array, save_npz

import daskcluster as dc
from daskcluster.flows.artifacts import escape, summary_markdown
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig, PredictConfig
from daskcluster.jobs.prediction import run_prediction
from daskcluster.jobs.summary import summarize
from daskcluster.plan import Plan
from daskcluster.store.model_files import read_model
from tests.support.outputs import PLACES, REPLACED, Output

AWKWARD = "[red]a|*b*, <i>"


@pytest.fixture
def out(tmp_path, capsys):
    return Output(tmp_path, capsys)


def names_of(out):
    return read_model(out.path).cluster_names


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("0=families, 1=young, single,2=", {0: "families", 1: "young, single", 2: None}),
        ('{0: "a,1=b"}', {0: "a,1=b"}),
        ({"0": "a=b", "1": None}, {0: "a=b", 1: None}),
    ],
)
def test_the_spellings_of_names(given, expected):
    job = {"data": "in", "output": "out", "names": given}
    jsonschema.validate(job, JobConfig.model_json_schema())
    assert JobConfig(**job).names == expected
    assert JobConfig.model_validate_json(JobConfig(**job).model_dump_json()).names == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a,b", "as in 0=families"),
        ("0=a,0=b", "named twice"),
        ("a=0", "not a cluster id"),
        ("3=a", "no cluster 3"),
    ],
)
def test_bad_names_are_refused_before_the_input_is_opened(out, names, message):
    assert message in out.command("fit", "absent", "-k", 3, "-o", out.path, "--names", names, status=1)


@pytest.mark.system
def test_new_names_are_published_without_a_fit(out, monkeypatch):
    first = out.run(night := out.write(), labels=True)
    monkeypatch.setattr(Plan, "fit", None)
    second = out.run(night, labels=True, names={0: "a", 1: "b"}, report=True)
    assert out.marked("latest") == [second] != [first]
    labels = pd.read_parquet(f"{out.path}/runs/{second}/labels")
    assert labels["label"].equals(pd.read_parquet(f"{out.path}/runs/{first}/labels")["label"])
    assert labels["name"].fillna("").tolist() == [["a", "b", ""][label] for label in labels["label"]]
    assert "<bdi>b</bdi>" in Path(out.path, "runs", second, "report.html").read_text(encoding="utf-8")
    assert out.run(night, labels=True, names={0: "a"}) == out.run(night) == second
    out.run(night, names="0=")
    assert names_of(out) == {1: "b"}
    with pytest.raises(dc.DaskclusterError, match="no cluster 3 to name"):
        out.run(night, names={3: "c"})


def test_names_follow_refits_held_back_runs_and_rollbacks(out):
    out.run(night := out.write())
    names = dict(zip(out.ids(PLACES), "abc", strict=True))
    first = out.run(night, names=names)
    out.run(out.write(REPLACED), names=names)
    assert [names_of(out).get(one) for one in out.ids(REPLACED)] == ["a", "b", None]
    out.command("promote", out.path, first)
    assert names_of(out) == names
    held = out.run(night := out.write(each=20))
    assert out.marked("held_back") == [held]
    out.command("promote", out.path, held)
    renamed = out.run(night, names={0: "z"})
    assert out.marked("latest") == [renamed]
    assert out.marked("held_back") == [held]
    assert names_of(out) == names | {0: "z"}


def test_names_do_not_pass_to_the_clusters_of_a_fresh_fit(out):
    first = out.run(night := out.write(), names={0: "a"})
    with pytest.raises(dc.DaskclusterError, match="'a' belongs to cluster 0 of the latest run"):
        out.run(out.write(np.add(PLACES, 500)), names={0: "a"}, previous="none")
    assert list(out.runs()) == [first]
    out.run(night, names={0: "a"}, previous="none")
    assert names_of(out) == {0: "a"}
    out.run(night, previous="none")
    assert names_of(out) == {}


def test_the_terminal_and_the_artifact_show_names_as_text(out):
    first, second = out.run(out.write(), names={1: AWKWARD}), out.run(out.write())
    assert out.command("show", out.path).count(AWKWARD) == 3
    assert json.loads(out.command("show", out.path, "--json"))["names"] == {"1": AWKWARD}
    runs = [f"{out.path}/runs/{run}" for run in (first, second)]
    assert out.command("compare", *runs).count(f"1 {AWKWARD}") == 2
    markdown = summary_markdown(summarize(read_model(out.path)), second)
    assert markdown.count(escape(AWKWARD)) == 3
    assert AWKWARD not in markdown


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_incremental_labels_follow_the_names(out, form):
    night, folder = out.write(), out.folder / "labels"
    job = PredictConfig(
        model=out.path, data=out.config(night).data, output=folder, incremental=True, format=form
    )
    for name in (None, "a", "b", None):
        out.run(night, names={0: name})
        assert [run_prediction(job)["n_reused"] for _ in range(2)] == [0, 1]
        labels = (
            pa.table(DeltaTable(folder).scan()).to_pandas() if form == "delta" else pd.read_parquet(folder)
        )
        assert list(labels) == (["label", "name"] if name else ["label"])
        assert not name or (labels["name"] == name).equals(labels["label"] == 0)


def test_a_kept_column_called_name_suits_only_a_model_without_names(out):
    night = out.write(change=lambda frame: frame.assign(name="Ann"))
    run = out.run(night, labels={"keep": "name"})
    assert set(pd.read_parquet(f"{out.path}/runs/{run}/labels")["name"]) == {"Ann"}
    out.run(night, names={0: "a"})
    with pytest.raises(dc.DaskclusterError, match=r"Cannot keep the column 'name'.*clusters' names"):
        stages.prepare(out.config(night, labels={"keep": "name"}))
    data = out.config(night).data[0]
    assert "clusters' names" in out.command(
        "predict", out.path, data, "-o", out.folder / "labels", "--keep", "name", status=1
    )


def test_sparse_rows_have_no_reason(out):
    save_npz(data := out.folder / "rows.npz", csr_array(np.eye(3).repeat(20, axis=0)))
    run = out.run(0, data=data, method="kmeans", labels={"reason": True})
    assert pd.read_parquet(f"{out.path}/runs/{run}/labels")["reason"].isna().tolist() == [True] * 60


def test_options_that_are_off_leave_the_record_of_earlier_labels_as_it_is():
    recorded = PredictConfig(model="model", data="in", output="out").stored()
    assert recorded == {"keep": None, "probabilities": False, "log_density": False}


@pytest.mark.parametrize("command", ["fit", "predict"])
def test_the_outlier_score_and_its_reason_are_written_beside_the_label(out, command):
    def spoil(frame):
        frame.loc[5, "y"], frame.loc[6, "x"], frame.loc[7] = 45.0, -30.0, np.nan
        return frame

    data, flags = out.config(out.write(change=spoil)).data[0], ["--outlier-score", "--reason"]
    fit = ["fit", data, "-k", 3, "-o", out.path, "--no-report", "--names", "0=a", "--json"]
    folder = json.loads(out.command(*fit, *(flags if command == "fit" else [])))["path"] + "/labels"
    if command == "predict":
        out.command("predict", out.path, data, "-o", folder := out.folder / "labels", *flags)
    labels = pd.read_parquet(folder)
    assert list(labels) == ["label", "name", "outlier_score", "reason"]
    np.testing.assert_allclose(
        labels["outlier_score"], dc.load(out.path).outlier_score(pd.read_parquet(data))
    )
    assert labels["reason"][[5, 6]].tolist() == ["y", "x"]
    assert labels.drop(columns="label").loc[7].isna().all()
