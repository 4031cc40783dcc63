import json
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import yaml

import daskcluster as dc
from daskcluster.jobs.config import JobConfig

ROOT = Path(__file__).parents[2]
FIT = [sys.executable, "-m", "daskcluster", "fit", "--config", "job.yaml"]
ENDLESS = {"k": 3, "parameters": {"tol": 0, "max_iter": 10**7}}


def write_job(**changes):
    """The shipped config, with its scheduler on loopback."""
    job = yaml.safe_load((ROOT / "deploy/slurm/jobqueue.yaml").read_text())
    job["cluster"]["arguments"]["scheduler_options"] = {"host": "127.0.0.1"}
    job |= {"data": str(ROOT / job["data"]), "output": "out"} | changes
    Path("job.yaml").write_text(json.dumps(job))
    return JobConfig.from_file("job.yaml")


def assert_same_as_on_threads(job):
    with pytest.warns(dc.DaskclusterWarning):
        expected = dc.fit(job.data, job.k, columns=job.columns, **job.method_options())
    model = dc.load("out")
    assert model.n_iter_ == expected.n_iter_
    np.testing.assert_allclose(model.means_, expected.means_, rtol=1e-9)
    np.testing.assert_allclose(model.covariances_, expected.covariances_, rtol=1e-9)


def submit(slurm, *options):
    script = ROOT / "deploy/slurm/fit.sbatch"
    return slurm("sbatch", "--parsable", "--cpus-per-task=1", *options, script, "job.yaml")


def outcome(slurm, job_id):
    slurm.until(lambda: job_id not in slurm.jobs(), 240)
    assert not list(Path().glob(".daskcluster-*"))
    return slurm("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T")


def has_checkpoint():
    return any(path.is_file() for path in Path().glob("out/checkpoints/**/*"))


def test_the_script_runs_in_one_process(slurm):
    job = write_job(cluster={})
    assert outcome(slurm, submit(slurm)) == "COMPLETED"
    assert_same_as_on_threads(job)


def test_the_script_fails_when_the_fit_does(slurm):
    write_job(cluster={}, data="absent")
    assert outcome(slurm, submit(slurm)) == "FAILED"


def test_the_script_with_workers_requeues_near_its_time_limit_and_resumes(slurm):
    job = write_job(cluster={}, k=3, parameters={"tol": 0, "max_iter": 600})
    job_id = submit(slurm, "--ntasks=2")
    slurm.until(has_checkpoint)
    pids = [int(line.split()[0]) for line in slurm("scontrol", "listpids", job_id).splitlines()[1:]]
    processes = [*map(psutil.Process, pids), *psutil.Process().children()]
    sockets = [item for process in processes for item in process.net_connections()]
    assert {item.laddr.ip[:4] for item in sockets if item.status == psutil.CONN_LISTEN} == {"127."}
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    slurm.until(lambda: slurm.jobs("PENDING"))
    assert not Path("out/latest.json").exists()
    assert outcome(slurm, job_id) == "COMPLETED"
    log = Path(f"daskcluster-{job_id}.log").read_text()
    assert "Resuming from a checkpoint" in log
    assert log.count("Register worker addr: tls://127.0.0.1") == 4
    assert_same_as_on_threads(job)


def test_a_slurm_cluster_fits_and_leaves_no_job(slurm):
    job = write_job()
    subprocess.run(FIT, check=True, timeout=240)
    slurm.until(lambda: not slurm.jobs(), 40)
    assert len(list(Path("out/jobqueue-logs").glob("*.err"))) == 2
    assert_same_as_on_threads(job)


def test_sigterm_cancels_the_workers_jobs(slurm):
    write_job(**ENDLESS)
    with subprocess.Popen(FIT) as driver:
        try:
            slurm.until(has_checkpoint)
            jobs = slurm.jobs()
        finally:
            driver.terminate()
    assert driver.returncode == 143
    assert len(jobs) == 2
    slurm.until(lambda: set(jobs) <= set(slurm.jobs("CANCELLED,COMPLETED")), 40)


def test_a_cancelled_job_of_two_workers_is_replaced(slurm):
    cluster = write_job().cluster
    cluster.arguments.update(cores=2, processes=2)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}), cluster.open() as client:
        first, (job_id,) = set(client.nthreads()), slurm.jobs()
        slurm("scancel", job_id)
        slurm.until(lambda: len(set(client.nthreads()) - first) == 2)
        assert len(slurm.jobs("PENDING,RUNNING")) == 1
    slurm.until(lambda: not slurm.jobs(), 40)


def test_an_unknown_queue_is_one_line_at_once(slurm):
    cluster = write_job().cluster
    cluster.arguments["queue"] = "absent"
    write_job(cluster=cluster.model_dump())
    result = subprocess.run(FIT, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "invalid partition" in line.lower()
