"""The pods' script, run as plain processes. Its exit statuses are what the Job's failure policy acts on."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import yaml

import daskcluster as dc

pytestmark = pytest.mark.system

CONFIG, _, _, CRON = yaml.safe_load_all((Path(__file__).parents[2] / "deploy/kubernetes.yaml").read_text())
JOB = CRON["spec"]["jobTemplate"]["spec"]
ACTIONS = {
    status: rule["action"]
    for rule in JOB["podFailurePolicy"]["rules"]
    for status in rule.get("onExitCodes", {}).get("values", ())
}


@pytest.fixture
def pod(tmp_path):
    (tmp_path / "start.sh").write_text(CONFIG["data"]["start.sh"])
    (tmp_path / "job.yaml").write_text(
        CONFIG["data"]["job.yaml"].replace("workers: 4", "workers: 1") + "report: false"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        # The minutes of 1 March 2026, 02:00.
        "JOB_NAME": "daskcluster-fit-29538840",
        "SCHEDULER": f"tcp://127.0.0.1:{port}",
        "POD_IP": "127.0.0.1",
        "THREADS": "1",
        "MEMORY": str(2**31),
    }
    started = []

    def start(index, **variables):
        variables |= {"JOB_COMPLETION_INDEX": str(index)}
        command = ["sh", tmp_path / "start.sh"]
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=environment | variables, start_new_session=True)
        )
        return started[-1]

    yield start
    # A pod's processes end with it.
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_night_is_fitted_and_a_worker_that_is_told_to_leave_uses_no_try(pod, tmp_path):
    # In the schedule's zone it is still 28 February.
    (folder := tmp_path / "events/day=2026-02-27").mkdir(parents=True)
    pd.read_csv("examples/penguins.csv").filter(like="bill").to_parquet(folder / "rows.parquet")
    worker = pod(1)
    assert pod(0, ZONE="America/Los_Angeles").wait(200) == 0
    assert dc.load(tmp_path / "out/events").n_features_in_ == 2
    worker.terminate()
    assert ACTIONS[worker.wait(30)] == "Ignore"


def test_a_bad_config_or_image_fails_the_job_and_a_crash_uses_one_of_the_pod_s_tries(pod, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/numba.py").write_text("raise ImportError")
    no_input, broken, crashing = pod(0), pod(1, PYTHONPATH=str(tmp_path / "broken")), pod(1, THREADS="many")
    assert ACTIONS[no_input.wait(100)] == ACTIONS[broken.wait(100)] == "FailJob"
    assert crashing.wait(100) not in (0, *ACTIONS)
    assert JOB["backoffLimitPerIndex"] > 0
    assert "backoffLimit" not in JOB
