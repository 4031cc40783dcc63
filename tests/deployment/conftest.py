"""A real Prefect server and process worker on loopback, which see the built wheel and not the checkout."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support import servers
from tests.support.deployments import FIT, PREDICT, SWEEP, UPDATE

ROOT = Path(__file__).parents[2]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} seconds for {what}."
        time.sleep(0.5)
    return found


@contextmanager
def started(command, log, **options):
    with log.open("w") as stream:
        process = psutil.Popen(command, stdout=stream, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    end(member)
            family = psutil.wait_procs(family, timeout=5)[1]


def install_wheel(home):
    """Without dependencies, into a folder that comes before the environment's own daskcluster."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home], cwd=ROOT, check=True
    )
    [wheel] = home.glob("*.whl")
    site = home / "site"
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--target", site, wheel], check=True)
    shutil.copy(Path(__file__).with_name("flaky_store.py"), site)
    plugin = site / "flaky_store-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: flaky-store\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[fsspec.specs]\nflaky = flaky_store.FlakyStore\n")
    return site


@pytest.fixture(scope="session")
def s3_address(tmp_path_factory):
    if not os.environ.get("DASKCLUSTER_DEPLOYMENT"):
        pytest.skip("run by `make deployment-test`")
    with servers.started(servers.MOTO, tmp_path_factory.mktemp("moto")) as address:
        yield address


@pytest.fixture(scope="session")
def deployed(tmp_path_factory, s3_address):
    from prefect.client.orchestration import SyncPrefectClient

    home = tmp_path_factory.mktemp("deployment")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    site, api = install_wheel(home), f"http://127.0.0.1:{port}/api"
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "PREFECT_HOME": str(home / "prefect"),
        "PREFECT_API_URL": api,
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_WORKER_PREFETCH_SECONDS": "1",
        "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.5",
        "AWS_ENDPOINT_URL": s3_address,
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
    }
    # Each run is a new process, which would otherwise compile Prefect again.
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment["PYTHONPYCACHEPREFIX"] = str(home / "bytecode")
    prefect = [sys.executable, "-m", "prefect", "--no-prompt"]

    def python(*arguments, cwd=home, **variables):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=cwd,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    with ExitStack() as stack:

        def start(name, *command):
            return stack.enter_context(started(command, home / f"{name}.log", cwd=home, env=environment))

        start("server", *prefect, "server", "start", "--host", "127.0.0.1", "--port", port)
        client = stack.enter_context(SyncPrefectClient(api))
        wait_for(lambda: client.api_healthcheck() is None, "the server")
        worker = start("worker", *prefect, "worker", "start", "--pool", "daskcluster", "--type", "process")
        wait_for(lambda: any(pool.type == "process" for pool in client.read_work_pools()), "the work pool")

        def deploy(root):
            """The deployments as they were made. Their schedules are removed, so that none fires."""
            # The folder that is deployed from is gone before any run starts.
            laptop = home / "laptop"
            laptop.mkdir()
            shutil.copy(ROOT / "deploy/prefect.yaml", laptop)
            python(*prefect[1:], "deploy", "--all", cwd=laptop, DASKCLUSTER_ROOT=str(root))
            shutil.rmtree(laptop)
            found = {name: client.read_deployment_by_name(name) for name in (FIT, UPDATE, SWEEP, PREDICT)}
            for deployment in found.values():
                for schedule in deployment.schedules:
                    client.delete_deployment_schedule(deployment.id, schedule.id)
            return found

        yield SimpleNamespace(
            client=client,
            home=home,
            lake=home / "lake",
            site=site,
            worker=worker,
            python=python,
            start=start,
            deploy=deploy,
            api=api,
            wait_for=wait_for,
        )
