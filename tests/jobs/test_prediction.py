import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.engine import mapping
from daskcluster.io import planning
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from tests.support.expectations import expect_warnings

PREDICT = ["predict", "model", "in", "-o", "out"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Twelve files with a partition key, an id of two widths and a gap, and two models of them."""
    folder = tmp_path_factory.mktemp("original")
    values = np.random.default_rng(0).normal(size=(600, 2)) + 8 * (np.arange(600) % 3)[:, None]
    values[7, 1] = np.nan
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(id=np.arange(600))
    for day in range(12):
        (folder / f"in/day={day}").mkdir(parents=True)
        share = frame[50 * day : 50 * (day + 1)].astype({"id": "int32" if day % 2 else "int16"})
        share.assign(LABEL="x").to_parquet(folder / f"in/day={day}/rows.parquet", index=False)
    with expect_warnings("Dropped 1 of 600"):
        dc.fit(frame[["a", "b"]], 3, missing="drop").save(folder / "model", report=False)
    dc.fit(frame[["a", "b"]], 2, method="kmeans").save(folder / "means", report=False)
    return folder, frame


@pytest.fixture(autouse=True)
def rows(original, tmp_path, monkeypatch):
    """Each test works in a copy, whose files become twelve parts."""
    folder, frame = original
    monkeypatch.chdir(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
    monkeypatch.setattr(planning, "PART_BYTES", 50 * 16)
    return frame


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_every_reader_gets_every_row_in_order(rows, capsys):
    assert main([*PREDICT, "--keep", "id,day", "--probabilities", "--log-density", "--json"]) == 0
    result, model = json.loads(capsys.readouterr().out), dc.load("model")
    assert (result["n_rows"], result["n_unlabelled"], result["n_parts"]) == (600, 1, 12)
    tables = [
        pd.read_parquet("out"),
        ds.dataset("out").to_table().to_pandas(),
        dd.read_parquet("out").compute(),
    ]
    for table in tables:
        assert table["id"].tolist() == list(range(600))
        assert table["day"].tolist() == [row // 50 for row in range(600)]
        np.testing.assert_array_equal(table["label"], model.predict(rows))
        np.testing.assert_allclose(table.filter(like="probability_"), model.predict_proba(rows))
        np.testing.assert_allclose(table["log_density"], model.score_samples(rows))
    assert tables[0]["label"][7] == -1
    [schema] = {pq.read_schema(part) for part in Path("out").glob("*.parquet")}
    assert schema.types[:3] == [pa.int32(), pa.int64(), pa.int64()]
    checksum = json.loads(Path("model/model.json").read_text())["checksum"]
    assert (
        json.loads(schema.metadata[b"daskcluster.model"])["checksum"]
        == result["model"]["checksum"]
        == checksum
    )


@pytest.mark.parametrize("method", ["gmm", "kmeans", "minibatch", "kmedoids", "linkage"])
def test_a_fit_and_a_prediction_write_the_models_labels(rows, method):
    Path("fit.yaml").write_text("data: in\nk: 3\ncolumns: a,b\noutput: fit\nreport: false\nmissing: drop")
    assert main(["fit", "--config", "fit.yaml", "--method", method, "--keep", "id"]) == 0
    Path("job.yaml").write_text("model: fit\ndata: in\noutput: out\nkeep: [id]")
    assert main(["predict", "--config", "job.yaml"]) == 0
    expected = pd.DataFrame({"id": rows["id"].astype("int32"), "label": dc.load("fit").predict(rows)})
    assert sorted(expected["label"][:3]) == [0, 1, 2]
    assert expected["label"].tolist() == [
        -1 if row == 7 else expected["label"][row % 3] for row in range(600)
    ]
    for folder in ("out", *Path("fit/runs").glob("*/labels")):
        pd.testing.assert_frame_equal(pd.read_parquet(folder), expected)


def test_a_rerun_leaves_no_stale_part_and_a_corrupt_file_changes_nothing(capsys):
    assert main(PREDICT) == main(["predict", "model", "in/day=3", "-o", "out"]) == 0
    assert len(pd.read_parquet("out")) == 50
    before = contents("out")
    assert len(before) == 2
    damaged = Path("in/day=9/rows.parquet")
    damaged.write_bytes(b"PAR1" + bytes(40) + damaged.read_bytes()[44:])
    assert main(PREDICT) == 1
    assert "day=9/rows.parquet is not readable" in capsys.readouterr().err
    assert contents("out").items() >= before.items()
    assert len(pd.read_parquet("out")) == 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict model in -o in", "is the input"),
        ("predict model in -o in/labels", "inside it"),
        ("predict model out/*.parquet -o out", "holds the input"),
        ("predict model in -o model", "not daskcluster's labels: components.parquet"),
        ("predict model in -o model/model.json", "is a file"),
        ("predict model in -o out --keep LABEL", "column of that name"),
        ("predict model in -o out --keep idd", "Did you mean 'id'"),
        ("predict means in -o out --probabilities", "Only a mixture"),
        ("predict means in -o out --log-density", "Only a mixture"),
        ("predict model -o out", "data is required"),
        ("fit in -k 2 -o fit --keep idd", "Did you mean 'id'"),
        ("fit in -k 2 -o fit --keep id --no-labels", "Give one"),
    ],
)
def test_a_refusal_is_one_line_and_changes_no_file(capsys, arguments, message):
    assert main([*PREDICT, "--keep", "a,b"]) == 0
    before = contents(".")
    assert main(arguments.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(".") == before


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        (pa.nulls(1), pa.array(["x"]), pa.string()),
        (pa.array(["x"]).dictionary_encode(), pa.array(["y"]), pa.string()),
        (pa.array([1], pa.timestamp("us", "UTC")),) * 2 + (pa.timestamp("us", "UTC"),),
        (pa.array([1]), pa.array(["x"]), "string in"),
        (pa.array([2**60 + 1]), pa.array([0.5]), "0.parquet cannot be kept as double"),
    ],
)
def test_kept_types_that_differ(capsys, first, second, outcome):
    for index, key in enumerate([first, second]):
        pq.write_table(pa.table({"a": [0.0], "b": [0.0], "key": key}), f"{index}.parquet")
    status = main(["predict", "model", "0.parquet", "1.parquet", "-o", "out", "--keep", "key"])
    if isinstance(outcome, str):
        assert (status, outcome in capsys.readouterr().err) == (1, True)
    else:
        assert pq.read_table("out")["key"].to_pylist() == first.to_pylist() + second.to_pylist()
        assert pq.read_table("out")["key"].type == outcome


def test_csv_keys_stay_text_and_no_rows_give_an_empty_table_without_the_gate(rows):
    Path("rows.csv").write_text("id,a,b\n007,0,0\n8,,1\n")
    assert main(["predict", "model", "rows.csv", "-o", "out", "--keep", "id"]) == 0
    assert pd.read_parquet("out")["id"].tolist() == ["007", "8"]
    rows[:0].to_parquet("none.parquet")
    assert main(["predict", "model", "none.parquet", "-o", "out", "--keep", "id", "--no-gate"]) == 0
    assert pd.read_parquet("out").shape == (0, 2)


def test_a_fit_labels_the_files_that_it_fitted_or_publishes_nothing(rows):
    config = JobConfig(data="in", k=3, columns="a,b", output="fit", labels=True, report=False)
    with stages.load(config) as loaded:
        model, _ = stages.fit(loaded, config)
    rows.to_parquet("in/late.parquet")
    _, run = stages.write(model, config)
    assert len(pd.read_parquet(f"{run}/labels")) == 600
    before = contents("fit")
    rows.to_parquet("in/day=0/rows.parquet")
    with pytest.raises(dc.DaskclusterError, match=r"day=0/rows\.parquet was changed"):
        stages.write(model, config)
    assert contents("fit") == before


def test_simultaneous_jobs_into_one_output_each_publish_a_whole_run(rows):
    jobs = [JobConfig(data="in", k=k, columns="a,b", output="fit", labels=True) for k in (2, 2, 3)]
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(stages.run_job, jobs))
    assert [dc.load(run).n_components for run in runs] == [2, 2, 3]
    for run in runs:
        assert Path(run, "report.html").is_file()
        np.testing.assert_array_equal(pd.read_parquet(f"{run}/labels")["label"], dc.load(run).predict(rows))
    assert f"fit/{json.loads(Path('fit/latest.json').read_text())['path']}" in runs


def test_memory_does_not_follow_rows_times_k(rows, monkeypatch):
    monkeypatch.setattr(planning, "PART_BYTES", 2**30)
    monkeypatch.setattr(planning, "BATCH_BYTES", 2**20)
    many = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 2)), columns=["a", "b"])
    many.to_parquet("many.parquet")
    with expect_warnings("Degenerate"):
        dc.fit(many[:1000], 200, means_init=many[:200].to_numpy(), max_iter=0, reg_covar=0.1).save(
            "wide", report=False
        )
    dc.load("wide").predict_proba(many[:1])
    tracemalloc.start()
    status = main(["predict", "wide", "many.parquet", "-o", "out", "--probabilities"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0
    assert peak < 30_000 * 200 * 8 / 4


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_lazy_results_far_wider_than_the_input_come_in_small_chunks(rows, monkeypatch, name):
    monkeypatch.setattr(planning, "PART_BYTES", 2**30)
    monkeypatch.setattr(mapping, "PART_BYTES", 600 * 16 * 2)
    rows.to_csv(name) if name.endswith("csv") else rows.to_parquet(name)
    model = dc.fit(rows[["a", "b"]], 40, method="kmeans")
    lazy = model.transform(name)
    assert max(block.compute().nbytes for block in lazy.blocks) <= 600 * 16 * 2
    np.testing.assert_allclose(lazy.compute(), model.transform(rows))
