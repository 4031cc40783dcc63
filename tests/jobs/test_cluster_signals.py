"""`daskcluster fit` as a real process, stopped in the middle of a fit that would not end."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

PENGUINS = Path(__file__).parents[2] / "examples/penguins"
LOCAL = {"kind": "local", "workers": 1, "threads_per_worker": 1}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def endless_fit(folder, cluster):
    job = {"data": str(PENGUINS), "k": 3, "output": "out", "parameters": {"tol": 0, "max_iter": 10**7}}
    (folder / "job.yaml").write_text(json.dumps(job | {"cluster": cluster}))
    command = [sys.executable, "-m", "daskcluster", "fit", "--config", "job.yaml"]
    # A suite that runs in a shell's background has SIGINT ignored, but a handled signal is reset by exec.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    driver = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True)
    signal.signal(signal.SIGINT, previous)
    try:
        until(
            lambda: driver.poll() is not None or any(p.is_file() for p in folder.glob("out/checkpoints/**/*"))
        )
        assert driver.poll() is None, driver.stderr.read()
        yield driver
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(driver.pid, signal.SIGKILL)
        driver.communicate()


# A terminal sends Ctrl-C to the workers too.
@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
@pytest.mark.system
def test_a_signal_leaves_no_worker(tmp_path, send, number):
    with endless_fit(tmp_path, LOCAL) as driver:
        children = psutil.Process(driver.pid).children(recursive=True)
        assert children
        send(driver.pid, number)
        errors = driver.communicate(timeout=60)[1]
        assert driver.returncode == 128 + number
        assert "Traceback" not in errors
        until(lambda: not any(map(is_alive, children)), 5)


@pytest.mark.system
def test_sigterm_leaves_an_existing_scheduler_running_and_empty(tmp_path, client):
    with endless_fit(tmp_path, {"kind": "scheduler", "address": client.scheduler.address}) as driver:
        assert client.cluster.scheduler.tasks
        driver.terminate()
        assert driver.wait(60) == 143
    until(lambda: not client.cluster.scheduler.tasks, 5)
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()), 5)
    assert client.submit(abs, -1).result() == 1
