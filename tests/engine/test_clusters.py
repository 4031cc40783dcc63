import datetime
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import LocalCluster, Security, get_client

from daskcluster import DaskclusterError, KMeans, __version__, fit
from daskcluster.engine.connection import open_cluster
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.workers import TIMEOUT_KEY

ROLES = ("scheduler", "worker", "client")


def listeners(pids):
    connections = [connection for pid in pids for connection in psutil.Process(pid).net_connections()]
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


def in_process(workers=1, **options):
    """Real sockets, without the seconds that a worker process takes to start."""
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"} | options
    return LocalCluster(n_workers=workers, threads_per_worker=1, processes=False, **options)


def refusal(error, match, **options):
    with pytest.raises(error, match=match) as caught, open_cluster("scheduler", **options):
        pass
    assert "\n" not in str(caught.value)
    assert Scheduler().client is None or Scheduler().client.status == "running"


def certificate(folder, name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, hour = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(hours=1)
    signed = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - hour, now + hour)
    pem = serialization.Encoding.PEM
    cert_file, key_file = folder / f"{name}.crt", folder / f"{name}.key"
    cert_file.write_bytes(signed.sign(key, hashes.SHA256()).public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return {"tls_ca_file": str(cert_file), "tls_cert": str(cert_file), "tls_key": str(key_file)}


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_threads_need_no_client():
    with open_cluster("threads") as client:
        assert client is None


@pytest.mark.system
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


def test_an_absent_scheduler_is_one_line(closed_port):
    address = f"tcp://127.0.0.1:{closed_port}"
    refusal(TimeoutError, f"No Dask scheduler answered at {address}", address=address, timeout="0.3s")


@pytest.mark.parametrize(("content", "fault"), [(None, "did not appear"), ("{", "did not name an address")])
def test_the_wait_for_a_scheduler_file_ends(tmp_path, content, fault):
    file = tmp_path / "scheduler.json"
    if content:
        file.write_text(content)
    refusal(TimeoutError, f"{fault} within 0.2 seconds", scheduler_file=str(file), timeout="0.2s")


def test_the_wait_for_workers_ends():
    with in_process(0) as cluster:
        message = r"No worker joined .* within 1 seconds.*cluster\.timeout"
        refusal(TimeoutError, message, address=cluster.scheduler_address, timeout="1s")


def test_a_job_goes_on_with_fewer_workers_and_ends_with_none(caplog):
    with in_process() as cluster:
        with open_cluster("scheduler", address=cluster.scheduler_address, workers=2, timeout="1s"):
            assert "Only 1 of 2 workers" in caplog.text
            cluster.sync(cluster.scale_down, list(cluster.workers))
            with pytest.raises(TimeoutError, match="no workers for 1 seconds"):
                Scheduler().map(abs, [(-1,)])
        assert dask.config.get(TIMEOUT_KEY, None) is None


@pytest.mark.system
def test_a_lost_scheduler_is_one_line(tmp_path):
    file = tmp_path / "scheduler.json"
    private = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(file)]
    scheduler, worker = (
        subprocess.Popen([sys.executable, "-m", "dask", *role, *private], cwd=tmp_path)
        for role in (["scheduler", "--port", "0"], ["worker", "--no-nanny"])
    )

    def lose_it():
        with open_cluster("scheduler", scheduler_file=str(file), timeout="60s"):
            threading.Timer(0.2, scheduler.kill).start()
            Scheduler().map(time.sleep, [(60,)])

    try:
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
            pytest.raises(ConnectionError, match=r"scheduler at tcp://127.* was lost"),
        ):
            lose_it()
    finally:
        for process in (scheduler, worker):
            process.kill()
            process.wait()


def test_tls_admits_only_the_right_certificate(tmp_path):
    ours, other = certificate(tmp_path, "ours"), certificate(tmp_path, "other")
    files = {f"tls_{role}_{part}": ours[f"tls_{part}"] for role in ROLES for part in ("cert", "key")}
    with in_process(protocol="tls", security=Security(tls_ca_file=ours["tls_ca_file"], **files)) as cluster:
        address = cluster.scheduler_address
        for spelling in (address, address.removeprefix("tls://")):
            with open_cluster("scheduler", address=spelling, **ours):
                assert Scheduler().map(abs, [(-1,)]) == [1]
        unknown_to_it = other | {"tls_ca_file": ours["tls_ca_file"]}
        refusal(DaskclusterError, "certificate verify failed", address=address, **other)
        refusal(OSError, "certificate", address=address, timeout="1s", **unknown_to_it)
        refusal(DaskclusterError, "needs TLS", address=address)
        refusal(DaskclusterError, "not encrypted", address=address.replace("tls", "tcp"), **ours)
        refusal(
            DaskclusterError, "tls_key: there is no file", address=address, **ours | {"tls_key": "absent"}
        )
        refusal(DaskclusterError, "Cannot load", address=address, **ours | {"tls_key": other["tls_key"]})


def test_a_cluster_opens_outside_the_main_thread():
    def work():
        with in_process() as cluster, open_cluster("scheduler", address=cluster.scheduler_address):
            return Scheduler().map(abs, [(-1,)])

    with ThreadPoolExecutor() as pool:
        assert pool.submit(work).result() == [1]


def test_only_the_first_sigterm_unwinds_and_the_handler_is_put_back():
    with open_cluster("threads"):
        assert callable(signal.getsignal(signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_prefects_sigterm_handler_still_works():
    from prefect.exceptions import TerminationSignal
    from prefect.utilities.engine import capture_sigterm

    with capture_sigterm(), open_cluster("threads"), pytest.raises(TerminationSignal):
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.system
def test_an_existing_scheduler_is_joined_and_left_running(client):
    with open_cluster("scheduler", address=client.scheduler.address) as joined:
        assert Scheduler().client is joined
        assert len(joined.nthreads()) == 2
    assert joined.status == "closed"
    assert client.submit(abs, -1).result() == 1


@pytest.mark.system
def test_a_scheduler_file_is_waited_for(client, tmp_path):
    file = tmp_path / "scheduler.json"
    threading.Timer(0.3, file.write_text, [json.dumps(client.scheduler_info())]).start()
    with open_cluster("scheduler", scheduler_file=str(file), workers=2) as joined:
        assert joined.scheduler.address == client.scheduler.address


@pytest.mark.parametrize(
    ("module", "fault"), [(SimpleNamespace(__version__="0.0.1"), "version 0.0.1"), (None, "no daskcluster")]
)
@pytest.mark.system
def test_a_worker_without_our_version_is_named(client, module, fault):
    worker, rows = min(client.nthreads()), [[0.0], [1.0], [5.0]]
    with dask.config.set(scheduler="synchronous"):
        model = KMeans(1).fit(rows)

    def swap(module):
        sys.modules["set aside"] = sys.modules.get("daskcluster") or __import__("daskcluster")
        sys.modules["daskcluster"] = module

    client.run(swap, module, workers=[worker])
    try:
        message = f"{worker} has {fault}.*Install daskcluster=={__version__}"
        refusal(DaskclusterError, message, address=client.scheduler.address)
        for call in (lambda rows: fit(rows, 1), KMeans(1).fit, model.predict, model.score):
            with pytest.raises(DaskclusterError, match=message):
                call(rows)
    finally:
        client.run(lambda: sys.modules.update(daskcluster=sys.modules.pop("set aside")), workers=[worker])
