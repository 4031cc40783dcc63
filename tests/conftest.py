import atexit
import gc
import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Prefect reads its settings on import, and subprocesses inherit them. A developer's own servers stay unused.
for name in [name for name in os.environ if name.startswith(("PREFECT_", "AZURE_"))]:
    del os.environ[name]
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_HOME=tempfile.mkdtemp(prefix="daskcluster-prefect-"),
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
    # Google's drivers have no such switch, so they are given a port on which nothing can listen.
    **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), "127.0.0.1:0"),
    NO_GCE_CHECK="true",
    # Otherwise gcsfs may ask Google itself for a bucket's type, whatever its endpoint.
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
)
# Tests run side by side on small arrays, where the threads of BLAS and OpenMP would only wait for each other.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)

pytest.register_assert_rewrite("tests.support")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """Hide the imported libraries from the garbage collector, which would search them again and again."""
    gc.freeze()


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


@pytest.fixture(scope="module")
def prefect_server():
    """A real Prefect server with a database of its own, and its address."""
    from prefect.settings import PREFECT_API_URL
    from prefect.testing.utilities import prefect_test_harness

    with prefect_test_harness(server_startup_timeout=180):
        yield PREFECT_API_URL.value()


@pytest.fixture(scope="session", params=["duckdb", "postgres"])
def database(request):
    """Real DuckDB, and then a real PostgreSQL server of the tests' own."""
    from tests.support import databases

    if request.param == "duckdb":
        yield databases.DuckDB()
        return
    if not databases.postgres_programs():
        pytest.skip("PostgreSQL is not installed. Debian's package is postgresql.")
    with databases.postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def failed_reports(request):
    """The program goes on without a report or one of its pictures, but a test must not.

    A test that breaks a report on purpose takes the message out of this list.
    """
    failures, logger = [], logging.getLogger("daskcluster")
    folder = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None

    class Collector(logging.Handler):
        def emit(self, record):
            if "report.html" in record.getMessage():
                failures.append(record.getMessage())

    logger.addHandler(collector := Collector(logging.WARNING))
    yield failures
    logger.removeHandler(collector)
    for path in filter(Path.is_file, folder.rglob("report.html") if folder else ()):
        failures += re.findall(r"The \w+ plot could not be drawn.*", path.read_text(encoding="utf-8"))
    assert failures == []
