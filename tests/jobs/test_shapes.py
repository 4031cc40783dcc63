"""The options of mixtures through the command line, configs, checkpoints, labels and reports."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from tests.support.mixtures import generate, with_background


@pytest.fixture
def data(tmp_path):
    rows = with_background(generate(4, 2, 4).rows(3000, 0), 0.1, 0)
    pd.DataFrame(rows, columns=list("abcd")).to_parquet(tmp_path / "rows.parquet")
    return str(tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "student", "covariance_type": "lowrank", "rank": 3, "prior": True, "noise": True},
        {"covariance_type": "EVE,VEV", "parameters": {"noise": True}},
    ],
)
def test_a_job_labels_noise_and_draws_it(data, settings, tmp_path):
    config = JobConfig(
        data=data, k=2, output=str(tmp_path / "out"), labels={"probabilities": True}, **settings
    )
    run_job(config)
    [run] = (tmp_path / "out/runs").iterdir()
    labels = pd.read_parquet(run / "labels")
    assert list(labels) == ["label", "probability_0", "probability_1", "probability_noise"]
    assert_allclose(labels.iloc[:, 1:].sum(axis=1), 1)
    assert (labels["label"] == -1).mean() == pytest.approx(0.1, abs=0.03)
    assert f"takes {(labels['label'] == -1).mean():.1%} of the rows" in (run / "report.html").read_text(
        encoding="utf-8"
    )


def test_the_flags_reach_the_estimator(data, tmp_path, capsys):
    flags = "--method student --degrees-of-freedom 30 --noise --prior --covariance-type all --json -k 2"
    main(["fit", data, "-o", str(tmp_path / "out"), "--no-report", *flags.split()])
    summary, model = json.loads(capsys.readouterr().out), dc.load(tmp_path / "out")
    assert (len(summary["sweep"]), summary["noise_weight"]) == (14, model.noise_weight_)
    main(["predict", str(tmp_path / "out"), data, "-o", str(tmp_path / "labels")])
    assert "as -1 for missing values or noise" in capsys.readouterr().out
    assert model.prior
    assert np.all(model.degrees_of_freedom_ == 30)
