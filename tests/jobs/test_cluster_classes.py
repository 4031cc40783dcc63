import logging
import os
import time
import traceback

import dask
import psutil
import pytest
from dask_jobqueue import SLURMCluster
from dask_jobqueue.local import LocalJob
from distributed import LocalCluster

from daskcluster import DaskclusterError
from daskcluster.engine.provisioning import with_defaults
from daskcluster.engine.scheduling import Scheduler
from daskcluster.jobs.cluster_config import ClusterConfig

# dask-jobqueue's own class for a queue that is just this machine's processes.
QUEUE = "dask_jobqueue.local.LocalCluster"
JOB = {"cores": 1, "memory": "1GB", "scheduler_options": {"host": "127.0.0.1"}}
SECRET = "hunter2'\\secret"


def cluster(path, arguments=None, **keys):
    return ClusterConfig(kind="class", class_path=path, arguments=arguments, **{"workers": 1} | keys).open()


def listeners(pids):
    connections = [connection for pid in pids for connection in psutil.Process(pid).net_connections()]
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("dask_absent.operator.Cluster", "pip install dask-absent"),
        ("distributed.NoSuchCluster", "Cannot import"),
        ("not a path", "Cannot import"),
        ("os.getcwd", "not a Dask cluster class"),
        ("distributed", "not a Dask cluster class"),
        ("distributed.Client", "not a Dask cluster class"),
    ],
)
def test_only_a_cluster_class_is_called(path, message):
    with pytest.raises(DaskclusterError, match=message), cluster(path):
        pass


def test_a_local_class_listens_on_loopback_and_adapts():
    with cluster(
        "distributed.LocalCluster", {"processes": False, "threads_per_worker": 1}, max_workers=2
    ) as client:
        assert len(client.nthreads()) == 1
        assert listeners([os.getpid()]) == {"127.0.0.1"}
        backlog = client.map(time.sleep, [0.2] * 200, pure=False)
        until(lambda: len(client.nthreads()) == 2)
        client.cancel(backlog)
        started = client.cluster
    assert started.status.name == "closed"


def test_the_users_dashboard_and_the_sites_settings_win():
    assert with_defaults(LocalCluster, {"dashboard_address": ":8787"}, 1)["dashboard_address"] == ":8787"
    site = {"scheduler-options": {"dashboard_address": ":9000"}, "worker-extra-args": ["--lifetime", "1h"]}
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}):
        arguments = with_defaults(SLURMCluster, {"processes": 4}, 1)
    assert arguments == {
        "processes": 4,
        "scheduler_options": {"dashboard_address": ":9000"},
        "worker_extra_args": ["--lifetime", "1h", "--dashboard-address", "127.0.0.1:0"],
    }


def test_a_class_without_dasks_base_is_scaled_and_closed(monkeypatch):
    class GatewayLike:
        def __init__(self, **options):
            self._inner = LocalCluster(
                n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
            )

        def scale(self, n):
            self._inner.scale(n)

        def adapt(self, minimum, maximum):
            self._inner.adapt(minimum=minimum, maximum=maximum)

        def get_client(self):
            return self._inner.get_client()

        def close(self):
            self._inner.close()

    monkeypatch.setattr("distributed.GatewayLike", GatewayLike, raising=False)
    with cluster("distributed.GatewayLike", {"processes": False, "protocol": "tcp"}, workers=2) as client:
        assert len(client.nthreads()) == 2
        started = client.cluster
    assert started.status.name == "closed"


def test_a_cancelled_job_is_replaced_and_none_is_left():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "0.2s"}), cluster(QUEUE, JOB) as client:
        (first,) = client.run(os.getpid).values()
        (job,) = client.cluster.workers.values()
        assert listeners([os.getpid(), first, int(job.job_id)]) == {"127.0.0.1"}
        psutil.Process(int(job.job_id)).terminate()
        until(lambda: not client.nthreads())
        (second,) = Scheduler().map(os.getpid, [()])
        assert second != first
        assert len(client.cluster.workers) == 1
    until(lambda: has_ended(second))


def test_only_a_whole_value_is_taken_from_the_environment(monkeypatch):
    arguments = {"processes": False, "name": "${CLUSTER_NAME}"}
    with pytest.raises(DaskclusterError, match=r"\$\{CLUSTER_NAME\}, which is not set"):
        cluster("distributed.LocalCluster", arguments)
    monkeypatch.setenv("CLUSTER_NAME", "nightly")
    for given, name in [("${CLUSTER_NAME}", "nightly"), ("at ${CLUSTER_NAME}", "at ${CLUSTER_NAME}")]:
        with cluster("distributed.LocalCluster", arguments | {"name": given}) as client:
            assert client.cluster.name == name


def test_a_refused_argument_is_named_without_the_values():
    with pytest.raises(DaskclusterError, match="tokn") as caught, cluster(QUEUE, JOB | {"tokn": SECRET}):
        pass
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_refused_submission_fails_at_once_and_logs_no_secret(monkeypatch, caplog):
    async def refuse(job, script):
        raise RuntimeError(f"No such account.\n{job.job_script()}")

    monkeypatch.setattr(LocalJob, "_submit_job", refuse)
    arguments = JOB | {"job_script_prologue": [f"export TOKEN={SECRET}"]}
    with (
        caplog.at_level(logging.DEBUG, "dask_jobqueue"),
        pytest.raises(OSError, match=r"did not start .*No such account") as caught,
        cluster(QUEUE, arguments),
    ):
        pass
    assert "\n" not in str(caught.value)
    assert "***" in caplog.text
    assert "hunter2" not in caplog.text + "".join(traceback.format_exception(caught.value))
