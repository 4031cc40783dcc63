"""How often a job reads the model that it follows."""

import numpy as np
import pytest

import daskcluster as dc
from daskcluster.jobs import refits, stages
from daskcluster.jobs.config import JobConfig
from daskcluster.store.model_files import open_model


@pytest.mark.parametrize("previous", [None, "latest"])
def test_each_job_opens_its_previous_model_once(previous, tmp_path, monkeypatch):
    opened, runs = [], []
    monkeypatch.setattr(refits, "open_model", lambda place: opened.append(str(place)) or open_model(place))
    for night in range(3):
        rows = np.random.default_rng(night).normal(9 * np.eye(2).repeat(200, axis=0))
        np.save(data := tmp_path / f"{night}.npy", rows)
        config = JobConfig(data=data, k=2, output=tmp_path / "out", previous=previous, report=False)
        runs.append(stages.run_job(config))
    assert opened == runs[:2]
    assert list(dc.load(runs[2]).drift_["status"]) == ["kept", "kept"]
