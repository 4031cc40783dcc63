from pathlib import Path

import pytest

import daskcluster as dc
from daskcluster.estimators.registry import ESTIMATORS
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from tests.support.expectations import allow_warnings

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))


def test_every_method_has_an_example():
    assert {JobConfig.from_file(path).method for path in EXAMPLES} == set(ESTIMATORS)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.system
def test_an_example_publishes_a_model_that_labels_its_data(path, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    config = JobConfig.from_file(path).model_copy(update={"output": str(tmp_path)})
    # Two penguins have no measurements, and a sweep may end at its edge.
    with allow_warnings("Dropped", "The best K"):
        run_job(config)
    model = dc.load(tmp_path)
    labels = model.predict(config.data).compute()
    assert type(model) is ESTIMATORS[config.method]
    assert len(labels) == 344
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1
    assert len(set(labels) - {-1}) == model.sweep_.query("best")["k"].item() > 1
