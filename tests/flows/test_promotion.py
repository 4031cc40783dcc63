"""A promotion is announced to the server that Prefect's settings name, and starts none."""

import os
import subprocess
import sys
import time

import httpx
import pytest

from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.stages import run_job
from tests.support.expectations import expect_warnings

pytestmark = pytest.mark.system

PROFILES = 'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{}"\n'


def promote(folder):
    """Promote a new run in a process whose environment names no server, and return its output and log."""
    out = str(folder / "out")
    job = JobConfig(
        data="examples/penguins", columns="bill_*", k=2, method="kmeans", output=out, report=False
    )
    with expect_warnings("Dropped 2 of 344"):
        run = run_job(job)
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment["PREFECT_HOME"] = str(folder / "home")
    command = [sys.executable, "-m", "daskcluster", "promote", out, run.rpartition("/")[2]]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
    return out, done.stderr


def test_the_event_reaches_a_server_that_a_profile_names(prefect_server, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/profiles.toml").write_text(PROFILES.format(prefect_server))
    query = {"filter": {"resource": {"id": [f"daskcluster.output.{promote(tmp_path)[0]}"]}}}
    while not (events := httpx.post(f"{prefect_server}/events/filter", json=query).json()["events"]):
        time.sleep(0.2)
    assert [(event["event"], event["payload"]["promoted"]) for event in events] == [
        ("daskcluster.run.published", True)
    ]


def test_without_a_server_none_is_started(tmp_path):
    assert promote(tmp_path)[1] == ""
    assert not list(tmp_path.rglob("prefect.db"))
