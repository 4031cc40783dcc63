"""Jobs and commands that are given no K."""

import json
from functools import cache
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig, read_config
from tests.support.tables import messy


@cache
def fitted():
    return dc.fit(messy()[0])


def test_only_a_job_without_k_is_automatic():
    paths = {"data": "in", "output": "out"}
    assert (JobConfig(**paths).method, JobConfig(**paths, k=3).method) == ("auto", "gmm")
    for given in ({}, {"parameters": {"missing": "drop"}}, {"k": 3, "method": "auto"}):
        config = JobConfig(**paths | given)
        jsonschema.validate(form := config.model_dump(mode="json"), JobConfig.model_json_schema())
        assert JobConfig(**form) == config
        assert stages.plan(config).method.missing == ("drop" if "parameters" in given else "keep")


def test_another_method_asks_for_k():
    with pytest.raises(dc.DaskclusterError, match="auto"):
        stages.plan(read_config(JobConfig, None, {"data": "in", "output": "out", "method": "kmeans"}))


def test_the_command_gives_the_functions_model_from_a_csv_file(tmp_path, capsys):
    messy()[0].to_csv(data := tmp_path / "rows.csv", index=False)
    assert main(["fit", str(data), "-o", f"{tmp_path}/out", "--json", "--no-report"]) == 0
    told = json.loads(capsys.readouterr().out)
    assert (told["method"], told["k"], told["choices"][0]["choice"]) == ("auto", 3, "clusters")
    assert main(["predict", f"{tmp_path}/out", str(data), "-o", f"{tmp_path}/labels"]) == 0
    assert_array_equal(pd.read_parquet(tmp_path / "labels")["label"], fitted().predict(messy()[0]))


def test_nightly_runs_label_by_cluster_and_keep_their_ids(tmp_path):
    (tmp_path / "in").mkdir()
    messy()[0].to_parquet(tmp_path / "in/0.parquet")
    labels = {"keep": ["customer_id"], "probabilities": True}
    config = JobConfig(data=tmp_path / "in", output=tmp_path / "out", labels=labels, gate=True, report=False)
    first = stages.run_job(config)
    written = pd.read_parquet(Path(first) / "labels")
    assert_allclose(written.filter(like="probability_"), fitted().predict_proba(messy()[0]), atol=1e-6)
    assert stages.run_job(config) == first
    messy(1)[0].to_parquet(tmp_path / "in/1.parquet")
    assert stages.run_job(config) != first
    assert list(dc.load(tmp_path / "out").drift_["status"]) == ["kept"] * 3
