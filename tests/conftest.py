import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import settings

# Prefect reads its settings on import, and subprocesses inherit them. A developer's own server stays unused.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_HOME=tempfile.mkdtemp(prefix="daskcluster-prefect-"),
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
)
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="module")
def client():
    """Two real worker processes with one thread each. It is the current client until the module ends."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _no_reports(request, monkeypatch):
    """Hundreds of tests save a model, and few look at its report. Those few are marked `report`."""
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("daskcluster.estimators.presentation.write_report", lambda model, folder: None)
