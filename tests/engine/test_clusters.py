import os

import psutil
import pytest
from distributed import get_client

from daskcluster import DaskclusterError
from daskcluster.engine.clusters import open_cluster
from daskcluster.engine.scheduling import Scheduler


def listeners(pids):
    connections = [connection for pid in pids for connection in psutil.Process(pid).net_connections()]
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


def test_threads_need_no_client():
    with open_cluster("threads") as client:
        assert client is None


def test_a_local_cluster_listens_on_loopback_and_is_closed_after_an_error():
    pids = []

    def fail_midway():
        with open_cluster("local", workers=2, threads_per_worker=1, memory_limit="1GB") as client:
            pids.extend(client.run(os.getpid).values())
            assert get_client() is client
            assert list(client.nthreads().values()) == [1, 1]
            assert {w["memory_limit"] for w in client.scheduler_info()["workers"].values()} == {10**9}
            assert listeners([os.getpid(), *pids]) == {"127.0.0.1"}
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail_midway()
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("address", ["tpc://127.0.0.1:8786", "127.0.0.1:port"])
def test_a_malformed_address_is_named(address):
    with pytest.raises(DaskclusterError, match="tcp://HOST:PORT"), open_cluster("scheduler", address=address):
        pass


def test_an_existing_scheduler_is_joined_and_left_running(client):
    with open_cluster("scheduler", address=client.scheduler.address) as joined:
        assert Scheduler().client is joined
        assert len(joined.nthreads()) == 2
    assert joined.status == "closed"
    assert client.submit(abs, -1).result() == 1
