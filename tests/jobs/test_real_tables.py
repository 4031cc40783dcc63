"""Gaps, categories and transforms, through configs, flags and jobs."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.estimators.registry import estimator_of
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig, read_config
from tests.support.expectations import expect_warnings

BASE = {"data": "in", "output": "out", "k": 2}
SETTINGS = {"missing": "keep", "categorical": ["plan", "code"], "transforms": {"amount": "log"}}


def table(n=300, seed=0):
    generator = np.random.default_rng(seed)
    group = generator.integers(2, size=n)
    frame = pd.DataFrame(
        {
            "plan": np.where(generator.random(n) < 0.1 + 0.8 * group, "free", "paid"),
            "amount": generator.lognormal(4 * group, 0.6),
            "code": generator.integers(3, size=n) + group,
            "age": generator.normal(30 + 9 * group),
        }
    )
    return frame.mask(generator.random(frame.shape) < 0.05).assign(id=[f"r{i}" for i in range(n)])


@pytest.fixture
def job(tmp_path):
    (tmp_path / "in").mkdir()
    table().to_parquet(tmp_path / "in/0.parquet")
    given = {"data": tmp_path / "in", "output": tmp_path / "out", "k": 2, "report": False}
    return lambda **settings: JobConfig(**given | settings)


@pytest.mark.parametrize(
    "given",
    [
        {"categorical": "a, b", "transforms": "x=log, y*=asinh:5", "missing": "keep"},
        {"categorical": ["a", "b"], "transforms": {"x": "log", "y*": "asinh:5"}, "missing": "keep"},
        {
            "missing": None,
            "parameters": {
                "categorical": ["a", "b"],
                "transforms": {"x": "log", "y*": ["asinh", 5]},
                "missing": "keep",
            },
        },
    ],
)
def test_every_spelling_gives_one_config_that_prefect_can_check_and_store(given):
    config = JobConfig(**BASE | given)
    parameters = stages.plan(config).method.parameters
    assert [parameters[key] for key in SETTINGS] == ["keep", ["a", "b"], {"x": "log", "y*": ["asinh", 5]}]
    for form in (BASE | given, config.model_dump(mode="json")):
        jsonschema.validate(form, JobConfig.model_json_schema())
        assert JobConfig(**form) == config


def test_a_flag_replaces_its_key_wherever_the_file_has_it(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        json.dumps(BASE | {"transforms": "auto", "parameters": {"missing": "keep", "categorical": "auto"}})
    )
    config = read_config(JobConfig, str(path), {"missing": "drop", "parameters": {"transforms": "x=log"}})
    assert (config.missing, config.categorical, config.transforms) == ("drop", "auto", {"x": "log"})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"transforms": "log"}, "amount=log"),
        ({"transforms": "x=sqrt"}, "'x' takes log.*not 'sqrt'"),
        ({"transforms": "x=asinh:0"}, "cofactor above 0"),
        ({"categorical": "a", "parameters": {"categorical": "b"}}, "top level"),
    ],
)
def test_wrong_settings_are_explained(given, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        read_config(JobConfig, None, BASE | given)


@pytest.mark.parametrize("keep", [None, ["id"], ["code", "id", "plan"]])
def test_a_job_labels_as_the_function_does(job, keep):
    run = stages.run_job(job(**SETTINGS, labels={"keep": keep, "log_density": True}))
    labels, model = pd.read_parquet(Path(run) / "labels"), dc.fit(table(), 2, **SETTINGS)
    assert list(labels) == [*(keep or ()), "label", "log_density"]
    assert_array_equal(labels["label"], model.predict(table()))
    assert_allclose(labels["log_density"], model.score_samples(table()))
    for name in keep or ():
        pd.testing.assert_series_equal(labels[name], table()[name])


def test_the_commands_take_the_flags(tmp_path, capsys):
    table().to_csv(data := tmp_path / "rows.csv", index=False, na_rep="NA")
    (config := tmp_path / "job.yaml").write_text("report: false")
    flags = ["--missing", "keep", "--categorical", "plan,code", "--transforms", "am*=log", "--json"]
    assert main(["fit", str(data), "--config", str(config), "-k", "2", "-o", f"{tmp_path}/out", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["n_rows"] == 300
    assert main(["predict", f"{tmp_path}/out", str(data), "--keep", "plan", "-o", f"{tmp_path}/labels"]) == 0
    labels = pd.read_parquet(tmp_path / "labels")
    assert_array_equal(labels["label"], dc.fit(table(), 2, **SETTINGS).predict(table()))
    assert_array_equal(labels["plan"], table()["plan"].fillna("NA"))


def test_nightly_runs_skip_what_is_unchanged_and_keep_their_choices(job, tmp_path):
    nightly = {"missing": "keep", "categorical": "auto", "transforms": "auto", "gate": True}
    with expect_warnings("left out id "):
        first = stages.run_job(job(**nightly))
    assert stages.run_job(job(**nightly)) == first
    table(seed=1).assign(plan="trial").head(20).to_parquet(tmp_path / "in/1.parquet")
    with expect_warnings("left out id "):
        before, after = dc.load(first), dc.load(stages.run_job(job(**nightly)))
    assert list(after.transforms_) == ["amount"]
    assert after.transforms_ == before.transforms_ == dc.load(tmp_path / "out").transforms_
    assert list(after.drift_["status"]) == ["kept", "kept"]
    assert "trial" in dc.load(tmp_path / "out").category_probabilities_["plan"]


def test_another_choice_of_categorical_columns_is_another_fit(tmp_path):
    table().assign(flag=lambda rows: rows["age"] > 33).to_parquet(path := tmp_path / "rows.parquet")
    with expect_warnings("Dropped"):
        first = dc.fit(path, 2, columns=["age", "plan"], categorical="auto")
    with expect_warnings("only its ids"):
        second = dc.fit(path, 2, columns=["age", "flag"], categorical="auto", previous=first)
    assert list(second.category_probabilities_) == ["flag"]


def test_a_job_resumes_from_its_checkpoint(job, caplog):
    config = job(**SETTINGS, k="1..3")
    with stages.load(config) as rows:
        interrupted = estimator_of(stages.fit(rows, config)[0])
    resumed = dc.load(stages.run_job(config))
    assert "Resuming" in caplog.text
    assert_array_equal(resumed.score_samples(table()), interrupted.score_samples(table()))
