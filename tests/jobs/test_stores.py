"""Jobs on a real S3 server, and what they reveal of their credentials."""

import json
import logging
import pickle
import socket
import sys
import traceback
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.io.files.credentials import redact
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from tests.support.servers import MOTO, started

SECRET = "hunter2/hunter2"
ROWS = pd.DataFrame(np.random.default_rng(0).normal([[0, 0], [9, 9]] * 100), columns=["a", "b"])


@pytest.fixture(scope="module")
def closed_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    with started(MOTO, tmp_path_factory.mktemp("moto")) as address:
        yield {"endpoint_url": address, "key": "hunter2-key", "secret": SECRET}


@pytest.fixture
def s3(options):
    return fsspec.filesystem("s3", **options)


@pytest.fixture
def bucket(s3):
    name = f"s3://{uuid.uuid4().hex}"
    s3.mkdir(name)
    s3.pipe_file(f"{name}/in/day=1/rows.parquet", ROWS.to_parquet())
    s3.pipe_file(f"{name}/rows.csv", ROWS.to_csv(index=False).encode())
    return name


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags(options):
    return [word for name, value in options.items() for word in ("--storage-option", f"{name}={value}")]


def test_python_reads_saves_and_predicts_without_keeping_the_options(bucket, options):
    model = dc.fit(f"{bucket}/in", 2, method="kmeans", storage_options=options)
    model.save(f"{bucket}/model [1]", storage_options=options)
    loaded = dc.load(f"{bucket}/model [1]", storage_options=options)
    labels = loaded.predict(f"{bucket}/rows.csv", storage_options=options)
    np.testing.assert_array_equal(labels.compute(), model.predict(ROWS))
    np.testing.assert_array_equal(dc.read(f"{bucket}/in", storage_options=options).compute(), ROWS)
    assert b"hunter2" not in pickle.dumps(model) + repr(model).encode()


def test_a_job_resumes_from_s3_with_another_key_and_a_local_output(bucket, options, s3, monkeypatch, caplog):
    monkeypatch.setenv("LAKE_SECRET", SECRET)
    settings = {"data": f"{bucket}/in", "k": 2, "output": "out", "checkpoint": f"{bucket}/steps"}
    settings["report"] = False
    first = JobConfig(**settings, storage_options=options | {"secret": "${LAKE_SECRET}"})
    with stages.load(first) as rows:
        model, _ = stages.fit(rows, first)
    s3.invalidate_cache()
    assert s3.find(f"{bucket}/steps")
    run = stages.run_job(JobConfig(**settings, storage_options={"s3": options | {"key": "rotated"}}))
    assert "Resuming" in caplog.text
    np.testing.assert_array_equal(dc.load(run).means_, model.fitted.means)
    s3.invalidate_cache()
    assert not s3.find(f"{bucket}/steps")


@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        ("fit {bucket}/in -k 2 -o s3://absent/out", {}, "bucket does not exist"),
        ("fit s3://absent/in -k 2 -o out", {}, "s3://absent/in"),
        ("fit {bucket}/in -k 2 -o out", {"sekret": SECRET}, "sekret"),
        ("fit {bucket}/in -k 2 -o out", {"secret": "${UNSET_SECRET}"}, "UNSET_SECRET}, which is not set"),
        ("fit s3://me:hunter2/x@absent/in -k 2 -o out", {}, "s3://absent/in"),
        ("show {bucket}/out", {"endpoint_url": "http://127.0.0.1:{port}"}, "store is reachable"),
        ("fit {bucket}/in -k 2 -o out", {"endpoint_url": "http://me:hunter2@127.0.0.1:{port}"}, "reachable"),
        ("fit http://me:hunter2@127.0.0.1:{port}/a.csv?sig=hunter2 -k 2 -o out", None, "/a.csv"),
    ],
)
def test_a_store_error_is_one_line(
    bucket, options, s3, closed_port, capsys, monkeypatch, arguments, changes, message
):
    monkeypatch.setattr(type(s3), "retries", 1)
    once = {"config_kwargs": json.dumps({"retries": {"total_max_attempts": 1}})}
    words = arguments.split() + ([] if changes is None else flags(options | once | changes))
    assert main([word.replace("{bucket}", bucket).replace("{port}", str(closed_port)) for word in words]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert "hunter2" not in line
    assert "absent" not in s3.ls("", refresh=True)


def test_a_refused_key_is_not_taken_for_a_missing_file(bucket, options, capsys):
    anonymous = {"endpoint_url": options["endpoint_url"], "anon": "true"}
    assert main(["fit", f"{bucket}/rows.csv", "-k", "2", "-o", "out", *flags(anonymous)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "PermissionError" in line


def test_a_missing_driver_names_the_extra(options, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert main(["show", "s3://lake/out", *flags(options)]) == 1
    assert "pip install 'daskcluster[s3]'" in capsys.readouterr().err


def test_a_config_shows_no_credentials_and_keeps_them():
    url = "https://me:hunter2@host/rows.csv?sig=hunter2"
    stores = {"s3": {"secret": SECRET, "anon": False, "token": "${TOKEN}"}, "password": 1234567}
    config = JobConfig(data=url, k=2, output=url, checkpoint=url, storage_options=stores)
    shown = f"{config} {config!r} {config.model_dump_json()}"
    assert ("hunter2" in shown, "1234567" in shown, "${TOKEN}" in shown) == (False, False, True)
    assert (config.data, config.storage_options) == ([url], stores)
    with pytest.raises(ValidationError, match="was masked"):
        JobConfig.model_validate_json(config.model_dump_json())
    with pytest.raises(ValidationError) as caught:
        JobConfig(storage_options=stores)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        "storage_options: hunter2",
        "storage_options: [{secret: hunter2}]",
        "storage_options: {secret:hunter2}",
        "storage_options: {secret: *hunter2}",
        "storage_options: {secret: !hunter2 }",
        "storage_options: {secret: hunter2",
        "standardize: https://me:hunter2@host/",
    ],
)
def test_a_bad_config_does_not_repeat_a_secret(line):
    Path("job.yaml").write_text(f"data: in\nk: 2\noutput: out\n{line}")
    with pytest.raises(dc.DaskclusterError) as caught:
        JobConfig.from_file("job.yaml")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cret@lake/a", "s3://lake/a"),
        ("https://token@host/a", "https://host/a"),
        ("simplecache::sftp://me:pass@host/a", "simplecache::sftp://host/a"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("abfs://container@account/a", "abfs://container@account/a"),
    ],
)
def test_redaction_keeps_the_address(url, shown):
    assert redact(url) == shown


@pytest.mark.system
def test_workers_fit_and_predict_on_s3_and_nothing_reveals_the_keys(
    bucket, options, s3, client, capfd, caplog
):
    caplog.set_level(logging.DEBUG, "daskcluster")
    shared = [*flags(options), "--scheduler", client.scheduler.address, "--json"]
    predict = ["predict", f"{bucket}/out", f"{bucket}/in", "-o", f"{bucket}/labels", "--keep", "day", *shared]
    assert main(["fit", f"{bucket}/in", "-k", "2", "-o", f"{bucket}/out", "--labels", *shared]) == 0
    assert main(predict) == main(predict) == 0
    s3.invalidate_cache()
    written = s3.cat(s3.find(bucket))
    rows = ROWS.to_parquet()
    s3.pipe_file(f"{bucket}/in/day=2/rows.parquet", b"PAR1" + bytes(40) + rows[44:])
    assert main(predict) == 1

    expected = dc.load(f"{bucket}/out", storage_options=options).predict(ROWS)
    for folder in [f"{bucket}/labels", *s3.glob(f"{bucket}/out/runs/*/labels")]:
        table = pd.read_parquet(f"s3://{folder.removeprefix('s3://')}", storage_options=options)
        np.testing.assert_array_equal(table["label"], expected)
    logs = str([client.get_worker_logs(), client.get_scheduler_logs()])
    assert "day=2/rows.parquet is not readable" in logs
    assert "hunter2" not in logs + caplog.text + "".join(capfd.readouterr())
    assert not [path for path, content in written.items() if b"hunter2" in content]


def test_new_credentials_do_not_make_it_another_job(tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n2\n")
    identities = {
        open_source(tmp_path, options=ReadOptions({"s3": {"secret": secret}})).identity
        for secret in ("old", "new")
    }
    assert identities == {open_source(tmp_path).identity}


def test_a_delta_table_on_s3_is_read_and_labelled_into_another(bucket, options):
    from deltalake import DeltaTable, write_deltalake

    from daskcluster.jobs.config import PredictConfig
    from daskcluster.jobs.prediction import run_prediction

    native = {
        "aws_endpoint_url": options["endpoint_url"],
        "aws_allow_http": "true",
        "aws_region": "us-east-1",
    }
    native |= {"aws_access_key_id": options["key"], "aws_secret_access_key": SECRET}
    write_deltalake(f"{bucket}/table", ROWS, storage_options=native)
    model = dc.fit(f"{bucket}/table", 2, storage_options=options)
    model.save("model", report=False)
    job = {"model": "model", "data": f"{bucket}/table", "storage_options": options, "incremental": True}
    for n_files in (0, 1):
        for form in ("parquet", "delta"):
            written = run_prediction(PredictConfig(**job, output=f"{bucket}/{form}", format=form))
            assert (written["n_reused"], written["table"]["version"]) == (n_files, n_files)
        write_deltalake(f"{bucket}/table", ROWS, mode="append", storage_options=native)
    expected = model.predict(ROWS).tolist() * 2
    assert pd.read_parquet(f"{bucket}/parquet", storage_options=options)["label"].tolist() == expected
    assert DeltaTable(f"{bucket}/delta", storage_options=native).to_pandas()["label"].tolist() == expected
