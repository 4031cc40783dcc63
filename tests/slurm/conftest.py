"""A real single-node SLURM on loopback, in a temporary folder. `make slurm-test` runs the tests here."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

collect_ignore_glob = [] if os.environ.get("DASKCLUSTER_SLURM") else ["test_*.py"]

_CONFIG = """
ClusterName=daskcluster
SlurmctldHost={host}({address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr={address} CPUs=8 RealMemory=20000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Slurm:
    """The commands of the test's own SLURM."""

    def __call__(self, *command):
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, timeout=60
        ).stdout.strip()

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self("squeue", "--noheader", "--format=%i", f"--states={states}").split()

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, self("squeue", "--states=all")
            time.sleep(0.2)
        return found

    def cancel_all(self):
        if jobs := self.jobs():
            self("scancel", *jobs)
        self.until(lambda: not self.jobs())


def _own_address():
    """SLURM listens either everywhere or on the address of the machine's name."""
    address = socket.gethostbyname(socket.gethostname())
    if not address.startswith("127."):
        pytest.fail(f"SLURM would listen on {address}. Map this machine's name to 127.0.0.1 in /etc/hosts.")
    return address


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def _daemon(*command):
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


@pytest.fixture(scope="session")
def slurm_daemons():
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin")
        if missing := [
            name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)
        ]:
            pytest.fail(f"{missing[0]} is missing. On Debian: apt-get install slurm-wlm munge", pytrace=False)
        # munged wants a short socket path that everyone can reach, which pytest's own folders are not.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "state").mkdir()
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        names = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "folder": folder}
        ports = dict(zip(("controller_port", "node_port"), _free_ports(), strict=True))
        (folder / "slurm.conf").write_text(_CONFIG.format(**names, **ports, address=_own_address()))
        # No command may reach a site's real SLURM, or take options from its environment.
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_"))]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        slurm = Slurm()
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        stack.enter_context(_daemon("munged", "--foreground", f"--socket={folder}/munge.socket", *files))
        slurm.until((folder / "munge.socket").exists, 10)
        stack.enter_context(_daemon("slurmctld", "-D"))
        stack.enter_context(_daemon("slurmd", "-D"))
        slurm.until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", 30)
        yield slurm


@pytest.fixture
def slurm(slurm_daemons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield slurm_daemons
    slurm_daemons.cancel_all()
    for log in sorted(tmp_path.glob("*.log")):
        print(log.read_text())
