import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from daskcluster import DaskclusterError
from daskcluster.jobs.cluster_config import ClusterConfig
from daskcluster.jobs.config import JobConfig, read_config

ROOT = Path(__file__).parents[2]
SLURM = {"kind": "class", "class_path": "dask_jobqueue.SLURMCluster", "workers": 2}
JOINED = {"kind": "scheduler", "address": "tls://127.0.0.1:8786"}


def job(cluster):
    return read_config(JobConfig, None, {"data": "in", "k": 2, "output": "out", "cluster": cluster})


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"kind": "class", "workers": 1}, "needs a class_path"),
        (SLURM | {"workers": None}, "needs workers"),
        (SLURM | {"max_workers": 1}, "at least workers, 2"),
        (SLURM | {"memory_limit": "1GB"}, "memory_limit needs kind 'local'"),
        (SLURM | {"arguments": {"n_workers": 2}}, "cluster.workers"),
        (SLURM | {"arguments": {"asynchronous": True}}, "asynchronous"),
        (SLURM | {"arguments": "token=hunter2"}, "a mapping"),
        (SLURM | {"arguments": {1: "hunter2"}}, "a mapping"),
        ({"kind": "local", "arguments": {"token": "hunter2"}}, "arguments needs kind 'class'"),
        (JOINED | {"scheduler_file": "s.json"}, "only one"),
        (JOINED | {"tls_key": "key.pem"}, "both tls_ca_file and tls_cert"),
        (JOINED | {"tls_key": "-----BEGIN PRIVATE KEY-----\nhunter2"}, "not its content"),
        *[(JOINED | {"timeout": bad}, "such as 90s") for bad in ("soon", "", 0, "-1s", "1e999s")],
    ],
)
def test_a_bad_section_is_explained_without_its_secrets(cluster, message):
    with pytest.raises(DaskclusterError, match=message) as caught:
        job(cluster)
    assert "hunter2" not in str(caught.value)


def test_arguments_stay_out_of_reprs_and_stored_parameters():
    config = job(SLURM | {"arguments": {"token": "hunter2"}, "timeout": 90})
    assert "hunter2" not in f"{config} {config!r} {config.cluster} {config.model_dump_json()}"
    assert JobConfig.model_validate(config.model_dump()) == config
    with pytest.raises(ValueError, match="masked when this config was stored"):
        JobConfig.model_validate_json(config.model_dump_json())


def test_a_reference_to_the_environment_survives_json():
    config = job(SLURM | {"arguments": {"token": "${TOKEN}", "cores": 8}})
    assert JobConfig.model_validate_json(config.model_dump_json()) == config


def test_every_key_is_documented():
    page = (ROOT / "docs/clusters.md").read_text()
    assert [key for key in ClusterConfig.model_fields if f"`{key}`" not in page] == []


def test_the_section_imports_without_dask():
    code = "import sys, daskcluster.jobs.cluster_config; sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_deployed_configs_are_valid():
    assert JobConfig.from_file(ROOT / "deploy/slurm/jobqueue.yaml").cluster.kind == "class"
    manifests = {
        item["kind"]: item for item in yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    }
    config = JobConfig(**yaml.safe_load(manifests["ConfigMap"]["data"]["job.yaml"]))
    spec = manifests["CronJob"]["spec"]["jobTemplate"]["spec"]
    assert spec["parallelism"] == spec["completions"] == config.cluster.workers + 1
