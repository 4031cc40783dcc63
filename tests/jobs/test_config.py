from pathlib import Path

import pytest

from daskcluster import DaskclusterError
from daskcluster.jobs.cluster_config import ClusterConfig
from daskcluster.jobs.config import JobConfig, PredictConfig, read_config
from daskcluster.jobs.stages import plan

BASE = "data: in\nk: 2\noutput: out\n"


@pytest.fixture
def job_file(tmp_path):
    def write(text):
        (tmp_path / "job.yaml").write_text(text)
        return str(tmp_path / "job.yaml")

    return write


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (8, 8),
        ("8", 8),
        ([8], [8]),
        ("2..4", [2, 3, 4]),
        ("2, 4,8", [2, 4, 8]),
        ([8, "2..3", 2], [2, 3, 8]),
        (range(1, 3), [1, 2]),
    ],
)
def test_spellings_of_k(given, expected):
    assert JobConfig(data="in", k=given, output="out").k == expected


@pytest.mark.parametrize("k", [0, -1, 2.5, True, "", [], "2-5", "5..2", "0..3", "1..9999999999", {"a": 1}])
def test_a_bad_k_is_named(k):
    with pytest.raises(DaskclusterError, match=r"^Bad arguments: k: "):
        read_config(JobConfig, None, {"data": "in", "k": k, "output": "out"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "colums: [a]", "unknown key 'colums' (did you mean 'columns'?)"),
        (BASE + "zzz: 1", "unknown key 'zzz' (the keys are data, k,"),
        (BASE + "cluster: {kind: local, worker: 2}", "cluster: unknown key 'worker' (did you mean 'workers'"),
        (BASE + "cluster: {workers: 2}", "workers needs kind 'local'"),
        (BASE + "cluster: {kind: scheduler}", "needs an address"),
        (BASE + "cluster: {kind: local, workers: 0}", "cluster.workers"),
        (BASE + "cluster: {kind: local, memory_limit: lots}", "cluster.memory_limit"),
        (BASE + "cluster: {kind: local, memory_limit: 4}", "such as 4GB"),
        (BASE + "missing: fill", "missing must be one of 'drop', 'raise', 'keep' or None, not 'fill'"),
        (BASE + "parameters: {columns: a}", "give it only at the top level"),
        (BASE + "tol: 1\nparameters: {tol: 2}", "give it only at the top level"),
        (BASE + "parameters: {k: null}", "give it only at the top level"),
        (BASE + "max_iter: true", "max_iter must be a whole number of at least 0, not True"),
        (BASE + "covariance_type: full,round", "not 'round'"),
        (BASE + "k: 3", "line 4: not valid YAML: 'k' is set twice"),
        (BASE + "columns: [a", "not valid YAML"),
        (BASE + "method: !!python/name:os.getcwd ''", "not valid YAML"),
        ("\0", "not a YAML text file"),
        ("k: 2", "data is required; output is required"),
        ("", "must hold keys and values"),
    ],
)
def test_a_bad_file_gives_one_line_with_the_cause(job_file, text, message):
    with pytest.raises(DaskclusterError, match=r"job\.yaml") as caught:
        JobConfig.from_file(job_file(text))
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_yaml_scalars_mean_what_they_look_like(job_file):
    text = "data: 2026-01-31\nk: 2,4\noutput: 007\ncolumns: [no, on, 2020]\nparameters: {tol: 1e-6, n: 1_000}"
    config = JobConfig.from_file(job_file(text))
    assert (config.data, config.k, config.output) == (["2026-01-31"], [2, 4], "007")
    assert config.columns == ["no", "on", "2020"]
    assert config.method_options() == {"tol": 1e-6, "n": 1000}


def test_flags_override_the_file_and_parameters_merge(job_file):
    file = job_file(BASE + "standardize: true\nweights: w\nparameters: {tol: 0.5, max_iter: 5}")
    flags = {"k": "3", "standardize": False, "weights": None, "parameters": {"tol": 0}}
    config = read_config(JobConfig, file, flags)
    assert (config.k, config.standardize, config.weights) == (3, False, "w")
    assert (config.tol, config.max_iter) == (0, 5)


def test_a_config_survives_json_as_a_flow_parameter_must():
    config = JobConfig(data=Path("in"), k="1..3", output=Path("out"), cluster={"kind": "local", "workers": 2})
    assert JobConfig.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize("section", [JobConfig, ClusterConfig, PredictConfig])
def test_every_key_is_described(section):
    assert [key for key, field in section.model_fields.items() if not field.description] == []


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("max_no_improvement: null", {}, 10),
        ("parameters: {max_no_improvement: null}", {}, None),
        ("max_no_improvement: 3", {"parameters": {"max_no_improvement": None}}, None),
        ("parameters: {max_no_improvement: null}", {"max_no_improvement": 3}, 3),
    ],
)
def test_null_is_a_value_only_among_the_parameters(job_file, text, flags, expected):
    config = read_config(JobConfig, job_file(f"{BASE}method: minibatch\n{text}"), flags)
    assert plan(config).method.options.max_no_improvement == expected
