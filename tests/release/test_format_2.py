"""What commit 1e0102a stored still opens. The files under stored/ are never regenerated."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.cli import main

V2 = Path(__file__).with_name("stored") / "v2"
EXPECTED = json.loads((V2 / "expected.json").read_text())
ROWS, PROBE = str(V2 / "rows.parquet"), pd.read_parquet(V2 / "probe.parquet")
#: The stored job's nights: two good ones, one that was rolled back, and one that was held back.
PINNED, LATEST, ROLLED_BACK, HELD_BACK = sorted(path.name for path in (V2 / "job" / "runs").iterdir())


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def fit(capsys, tmp_path, data, out, *flags):
    (tmp_path / "job.yaml").write_text("report: false\n")
    return printed(capsys, "fit", data, "-o", out, "--config", tmp_path / "job.yaml", *flags)


@pytest.mark.parametrize("pickled", [False, True], ids=["files", "pickle"])
@pytest.mark.parametrize("kind", EXPECTED)
def test_every_kind_of_model_answers_as_it_did_and_is_saved_again_whole(kind, pickled, tmp_path):
    folder, expected = V2 / "models" / kind, EXPECTED[kind]
    model = pickle.loads((V2 / "pickles" / f"{kind}.pickle").read_bytes()) if pickled else dc.load(folder)
    model.save(tmp_path, report=False)
    for each in (model, dc.load(tmp_path)):
        assert each.predict(PROBE).tolist() == expected["labels"]
        assert_allclose(each.summary()["size"], expected["sizes"], rtol=1e-12)
        assert "vanished" in each.drift_["status"].tolist()
        if "log_densities" in expected:
            assert_allclose(each.score_samples(PROBE), np.array(expected["log_densities"], float), rtol=1e-9)
    stored, again = (json.loads((place / "model.json").read_text()) for place in (folder, tmp_path))
    for key in ("method", "columns", "scaling", "parameters", "fitted", "scores", "provenance", "warnings"):
        assert again[key] == stored[key]
    assert again["tables"].keys() == stored["tables"].keys()


@pytest.mark.parametrize("kind", ["auto-k", "gmm-mixed", "kmeans-cosine", "kmedoids"])
def test_a_stored_model_gets_a_report_with_its_pictures(kind, tmp_path):
    dc.load(V2 / "models" / kind).save(tmp_path)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") >= 2


def test_a_stored_automatic_model_is_cut_and_succeeded():
    model = dc.load(V2 / "models" / "auto")
    assert len(set(model.cut(2).predict(PROBE))) == 2
    assert dc.fit(ROWS, previous=model).predict(PROBE).tolist() == EXPECTED["auto"]["labels"]


def test_a_stored_ledger_keeps_its_pins_rollbacks_and_used_ids(tmp_path, capsys):
    out = shutil.copytree(V2 / "job", tmp_path / "job")
    runs = pd.DataFrame(printed(capsys, "runs", out)).set_index("run")
    marked = {
        name: runs.index[runs[name].astype(bool)].tolist() for name in ("pinned", "latest", "rolled_back")
    }
    assert marked == {"pinned": [PINNED], "latest": [LATEST], "rolled_back": [ROLLED_BACK]}
    assert runs["held_back"].dropna().index.tolist() == [HELD_BACK]

    rows = pd.read_parquet(ROWS)
    rows.assign(x=rows["x"] + 100 * (rows["x"] > 30)).to_parquet(tmp_path / "night.parquet")
    flags = ["-k", 3, "--exclude", "id", "--gate", "--keep-runs", 1]
    run = fit(capsys, tmp_path, tmp_path / "night.parquet", out, *flags)
    assert run["held_back"] is None
    # The run that was rolled back had used the id 3.
    assert run["refit"]["new"] == [4]
    assert (out / "runs" / PINNED).exists()
    assert not (out / "runs" / LATEST).exists()


@pytest.mark.parametrize(
    ("job", "flags"),
    [("job", ["-k", 3, "--exclude", "id"]), ("job-defaults", ["-k", 3]), ("job-auto", [])],
    ids=["gated", "defaults", "auto"],
)
def test_a_job_follows_a_stored_output_unasked_and_drops_its_id_column(job, flags, tmp_path, capsys):
    out, rows = shutil.copytree(V2 / job, tmp_path / "job"), pd.read_parquet(ROWS)
    rows.assign(id=rows["id"] + 500).to_parquet(tmp_path / "night.parquet")
    run = fit(capsys, tmp_path, tmp_path / "night.parquet", out, *flags)
    assert (run["held_back"], run["n_rows"], "id" in run["columns"]) == (None, 180, False)
    complete = rows.dropna()
    assert dc.load(out).predict(complete).tolist() == dc.load(V2 / job).predict(complete).tolist()


def test_a_stored_model_refuses_input_in_other_units(tmp_path, capsys):
    rows = pd.read_parquet(ROWS)
    rows.assign(x=rows["x"] * 100).to_parquet(tmp_path / "cents.parquet")
    assert (
        main(["predict", str(V2 / "job"), str(tmp_path / "cents.parquet"), "-o", str(tmp_path / "out")]) == 1
    )
    assert "column 'x'" in capsys.readouterr().err


@pytest.mark.parametrize("incremental", [[], ["--incremental"]], ids=["all", "incremental"])
def test_stored_labels_are_replaced_by_the_same(incremental, tmp_path, capsys):
    labels = shutil.copytree(V2 / "predicted", tmp_path / "labels")
    printed(
        capsys, "predict", V2 / "job", ROWS, "-o", labels, "--keep", "id", "--probabilities", *incremental
    )
    pd.testing.assert_frame_equal(pd.read_parquet(labels), pd.read_parquet(V2 / "predicted"), rtol=1e-9)


def test_a_stored_delta_table_of_labels_takes_its_next_version(tmp_path, capsys):
    labels = shutil.copytree(V2 / "predicted-delta", tmp_path / "labels")
    before = DeltaTable(labels)
    printed(capsys, "predict", V2 / "job", ROWS, "-o", labels, "--keep", "id", "--format", "delta")
    assert DeltaTable(labels).version() == before.version() + 1
    assert pa.table(DeltaTable(labels).scan()).equals(pa.table(before.scan()))


@pytest.mark.parametrize(("method", "flags"), [("auto", []), ("gmm", ["-k", "3"])])
def test_a_job_that_was_killed_ends_with_the_right_model(method, flags, tmp_path, capsys, monkeypatch):
    out, flags = tmp_path / "out", ["--exclude", "id", *flags]
    calm = fit(capsys, tmp_path, ROWS, tmp_path / "calm", *flags)
    with monkeypatch.context() as patch:
        patch.setattr("daskcluster.store.runs.publish", _interrupt)
        assert main(["fit", ROWS, "-o", str(out), *flags]) == 130
    [checkpoint] = (out / "checkpoints").iterdir()
    shutil.rmtree(checkpoint)
    shutil.copytree(V2 / "checkpoints" / method, checkpoint)
    assert fit(capsys, tmp_path, ROWS, out, *flags)["components"] == calm["components"]
    assert not (out / "checkpoints").exists()


def _interrupt(*_):
    raise KeyboardInterrupt
