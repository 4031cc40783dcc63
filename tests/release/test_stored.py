"""What earlier releases stored still opens. The files under stored/ are never regenerated."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.cli import main
from tests.support.expectations import allow_warnings
from tests.support.format_1 import FAMILIES, LABELS, PLACES, V1


@pytest.mark.parametrize(("method", "labels"), LABELS.items())
def test_a_stored_model_is_whole_and_can_be_succeeded(method, labels):
    model = dc.load(V1 / method)
    assert model.predict(PLACES).tolist() == labels
    assert model.sweep_["k"].tolist() == [2, 3]
    assert sorted(model.drift_["status"])[-1] == "vanished"
    rows = np.random.default_rng(0).normal(PLACES.repeat(30, axis=0))
    frame = pd.DataFrame(rows, columns=["x", "y"])
    assert dc.fit(frame, 3, method=method, previous=model).predict(PLACES).tolist() == labels


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_mixture_of_each_family_has_its_densities_and_starts_a_sweep(family):
    model, expected = dc.load(V1 / family), FAMILIES[family]
    assert_allclose(model.score_samples(PLACES), expected["log_densities"], rtol=1e-12)
    settings = {"exclude": "id", "covariance_type": family, "standardize": True, "previous": model}
    with allow_warnings("Dropped 1 of 90", "The best K"):
        refit = dc.fit(pd.read_parquet(V1 / "rows.parquet"), [2, 3], **settings)
    assert refit.predict(PLACES).tolist() == expected["labels"]


@pytest.mark.parametrize("name", [*LABELS, *FAMILIES])
def test_a_stored_model_is_saved_again_with_every_value_and_picture(name, tmp_path):
    dc.load(V1 / name).save(tmp_path)
    stored, again = (json.loads((folder / "model.json").read_text()) for folder in (V1 / name, tmp_path))
    assert (stored["format_version"], again["format_version"]) == (1, 2)
    for key in ("method", "columns", "named", "scaling", "fitted", "scores", "warnings"):
        assert again[key] == stored[key]
    assert again["parameters"].items() >= stored["parameters"].items()
    assert again["tables"].keys() == stored["tables"].keys()
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") >= 3


def test_a_stored_job_labels_rows_as_it_did_and_its_labels_can_be_replaced(tmp_path):
    labels = shutil.copytree(V1 / "predicted", tmp_path / "labels")
    flags = ["--keep", "id", "--probabilities", "--log-density"]
    assert main(["predict", str(V1 / "job"), str(V1 / "rows.parquet"), "-o", str(labels), *flags]) == 0
    stored = pd.read_parquet(V1 / "predicted")
    pd.testing.assert_frame_equal(pd.read_parquet(labels), stored, rtol=1e-9)
    [of_the_run] = V1.glob("job/runs/*/labels")
    pd.testing.assert_frame_equal(pd.read_parquet(of_the_run), stored[["id", "label"]])


def test_a_stored_job_goes_on_with_its_ids_and_its_retention(tmp_path):
    out = shutil.copytree(V1 / "job", tmp_path / "job")
    [old] = (out / "runs").iterdir()
    flags = ["-k", "3", "--exclude", "id", "--previous", "latest", "--keep-runs", "1"]
    assert main(["fit", str(V1 / "rows.parquet"), "-o", str(out), *flags]) == 0
    assert dc.load(out).predict(PLACES).tolist() == dc.load(V1 / "job").predict(PLACES).tolist()
    assert not old.exists()


@pytest.mark.parametrize("method", LABELS)
def test_a_job_whose_checkpoint_holds_an_earlier_releases_steps_ends_with_the_right_model(
    method, tmp_path, monkeypatch
):
    command = ["fit", str(V1 / "rows.parquet"), "-k", "3", "--exclude", "id", "--method", method, "-o"]
    assert main([*command, str(tmp_path / "calm")]) == 0
    with monkeypatch.context() as patch:
        patch.setattr("daskcluster.store.runs.publish", _interrupt)
        assert main([*command, str(tmp_path / "out")]) == 130
    [checkpoint] = (tmp_path / "out" / "checkpoints").iterdir()
    shutil.rmtree(checkpoint)
    shutil.copytree(V1 / "checkpoints" / f"v1-{method}", checkpoint)
    assert main([*command, str(tmp_path / "out")]) == 0
    pd.testing.assert_frame_equal(dc.load(tmp_path / "out").summary(), dc.load(tmp_path / "calm").summary())
    assert not (tmp_path / "out" / "checkpoints").exists()


def _interrupt(*_):
    raise KeyboardInterrupt
