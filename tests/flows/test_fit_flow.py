import datetime
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from prefect import flow, get_client, task
from prefect.client.schemas.filters import ArtifactFilter
from prefect.deployments import run_deployment
from prefect.flow_engine import run_flow
from prefect.runtime import flow_run
from prefect.states import Scheduled

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.flows import JobConfig, dated, fit, fit_flow, load, predict_flow, sweep, write
from tests.support.expectations import expect_warnings
from tests.support.growing_input import Growing

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def settings(tmp_path):
    data = str(ROOT / "examples/penguins")
    return {
        "data": data,
        "k": "1..3",
        "columns": "bill_length_mm,bill_depth_mm",
        "output": str(tmp_path),
        "report": False,
    }


@pytest.fixture
def vault():
    class Vault(MemoryFileSystem):
        """A store that wants a password in the URL and a token, and repeats what it refuses."""

        protocol = "vault"
        PASSWORD, TOKEN = "hunter2-password", "hunter2-token"

        @classmethod
        def _strip_protocol(cls, path):
            return "/" + path.removeprefix("vault://").rpartition("@")[2].strip("/")

        @staticmethod
        def _get_kwargs_from_urls(path):
            return {"password": urlsplit(path).password}

        def unstrip_protocol(self, name):
            return f"vault:/{name}"

        def info(self, path, **kwargs):
            if self.storage_options != {"password": self.PASSWORD, "token": self.TOKEN}:
                raise PermissionError(f"refused {self.storage_options}")
            return super().info(path, **kwargs)

    fsspec.register_implementation("vault", Vault, clobber=True)
    return Vault


@pytest.fixture
def python(prefect_server, tmp_path):
    """Run Python against the server, in a scratch folder where the example's relative paths hold."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PREFECT_API_URL": prefect_server}
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def artifacts_of(state):
    wanted = ArtifactFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
    with get_client(sync_client=True) as client:
        return {artifact.key: artifact.data for artifact in client.read_artifacts(artifact_filter=wanted)}


def test_a_sweep_publishes_the_best_model_and_attaches_its_table(settings):
    with expect_warnings("Dropped 2 of 344", "is the largest"):
        state = fit_flow(settings | {"report": True}, return_state=True)
    assert Path(state.result(), "report.html").is_file()
    model, artifacts = dc.load(state.result()), artifacts_of(state)
    with expect_warnings("Dropped 2 of 344", "is the largest"):
        direct = dc.fit(settings["data"], k=range(1, 4), columns=settings["columns"].split(","))
    assert model.means_ == pytest.approx(direct.means_)
    assert json.loads(artifacts["daskcluster-sweep"]) == model.sweep_.to_dict("records")
    assert "342 used, 2 dropped" in artifacts["daskcluster-model"]


def test_one_k_is_a_plain_fit(settings):
    with expect_warnings("Dropped 2 of 344"):
        state = fit_flow(settings | {"k": 2}, return_state=True)
    assert dc.load(settings["output"]).n_components == 2
    assert sorted(artifacts_of(state)) == ["daskcluster-model", "daskcluster-progress"]


def test_an_unknown_key_fails_the_run_and_is_named(settings):
    state = fit_flow(settings | {"critrion": "aic"}, return_state=True)
    assert state.is_failed()
    assert "'critrion' (did you mean 'criterion'?)" in state.message


def test_the_tasks_compose_and_share_one_load(settings):
    @flow
    def own(config: JobConfig):
        with config.cluster.open(), load(config) as rows:
            with pytest.raises(dc.DaskclusterError, match="Use the sweep task"):
                fit(rows, config)
            models = [fit(rows, config.model_copy(update={"k": 2})), sweep(rows, config)]
        return [write(model, config) for model in models]

    with expect_warnings("Dropped 2 of 344", "is the largest"):
        assert [dc.load(folder).n_components for folder in own(settings)] == [2, 3]


def test_the_predict_flow_repeats_the_labels_of_the_fit(settings, tmp_path):
    with expect_warnings("Dropped 2 of 344"):
        run = fit_flow(settings | {"k": 2, "labels": {"keep": "island"}})
    config = {"model": run, "data": settings["data"], "output": str(tmp_path / "labels"), "keep": "island"}
    state = predict_flow(config, return_state=True)
    assert state.result()["n_rows"] == 344
    assert "344 written" in artifacts_of(state)["daskcluster-labels"]
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "labels"), pd.read_parquet(f"{run}/labels"))


def test_prefect_never_stores_the_credentials_that_a_run_uses(settings, tmp_path, capfd, vault):
    stores = {"storage_options": {"token": vault.TOKEN}}
    fitting = settings | stores | {"k": 1, "output": f"vault://me:{vault.PASSWORD}@host{tmp_path}/model"}
    predicting = stores | {"model": fitting["output"], "data": settings["data"], "output": f"{tmp_path}/to"}
    refused = fitting | {"storage_options": {"token": vault.TOKEN + "-old"}}
    for job, status in [(fitting, 0), (predicting, 0), (refused, 1)]:
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        assert main(["run", str(tmp_path / "job.yaml"), "--json"]) == status
    with get_client(sync_client=True) as client:
        stored = [*client.read_flow_runs(), *client.read_task_runs(), *client.read_artifacts()]
        text = "".join(item.model_dump_json() for item in [*stored, *client.read_logs()])
    assert "vault://host" in text
    assert "hunter2" not in text + "".join(capfd.readouterr())


@pytest.mark.system
def test_the_quickstart_finds_three_species_on_a_local_cluster(python, tmp_path):
    done = python("-m", "daskcluster", "run", ROOT / "configs/quickstart.yaml", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["k"] == dc.load(tmp_path / "out/quickstart").n_components == 3
    assert (tmp_path / json.loads(done.stdout)["path"] / "report.html").is_file()
    assert "processes=2" in done.stderr
    assert "Register worker" not in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.system
def test_the_script_in_flows_runs_a_job(python, settings, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps(settings | {"k": 1}))
    done = python(ROOT / "flows/run_job.py", "job.yaml")
    assert done.returncode == 0, done.stderr
    assert dc.load(done.stdout.strip()).n_components == 1


@pytest.mark.system
def test_bad_data_ends_run_without_a_traceback(python, settings, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps(settings | {"columns": "beak"}))
    done = python("-m", "daskcluster", "run", "job.yaml")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert any(line.startswith("error: ") and "beak" in line for line in done.stderr.splitlines())


def test_an_unchanged_job_ends_in_a_state_of_its_own_with_the_same_folder(settings):
    settings |= {"k": 2, "previous": "latest"}
    with expect_warnings("Dropped 2 of 344"):
        first = fit_flow(settings)
    state = fit_flow(settings, return_state=True)
    assert (state.name, state.is_completed(), state.result()) == ("Unchanged", True, first)
    assert fit_flow(settings) == first


def test_new_names_are_published_without_a_fit(settings):
    with expect_warnings("Dropped 2 of 344"):
        first = fit_flow(settings := settings | {"k": 3})
    state = fit_flow(settings | {"names": {0: "Adelie"}}, return_state=True)
    assert "the fit is skipped" in state.message
    assert state.result() != first
    assert "| 0 | Adelie |" in artifacts_of(state)["daskcluster-model"]


def test_a_model_that_the_gate_stops_is_held_back_and_shows_its_drift(settings):
    settings |= {"k": 3, "previous": "latest", "gate": True}
    with expect_warnings("Dropped 2 of 344"):
        first = fit_flow(settings)
    with expect_warnings("Dropped 2 of 344"):
        state = fit_flow(settings | {"k": 1}, return_state=True)
    assert (state.name, state.is_completed()) == ("HeldBack", True)
    assert state.result() != first
    assert dc.load(settings["output"]).n_components == 3
    summary = artifacts_of(state)["daskcluster-model"]
    assert "**Held back:**" in summary
    assert "| vanished |" in summary


def test_an_explicit_date_wins_over_the_schedule(settings, tmp_path):
    (tmp_path / "2024-02-29").symlink_to(settings["data"])
    config = settings | {"k": 1, "data": f"{tmp_path}/{{date-1}}", "output": f"{tmp_path}/out"}
    with expect_warnings("Dropped 2 of 344"):
        assert dc.load(fit_flow(config, date="2024-03-01")).n_components == 1


def test_a_secret_that_names_no_block_is_not_repeated(settings):
    state = fit_flow(settings, secrets={"KEY": "hunter2"}, return_state=True)
    assert "secrets.KEY names no Secret block" in state.message
    assert "hunter2" not in state.message


@pytest.mark.system
def test_the_own_flow_in_flows_runs_a_job(python, settings, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps(settings))
    done = python(ROOT / "flows/own_flow.py", "job.yaml")
    assert done.returncode == 0, done.stderr
    assert dc.load(done.stdout.strip()).n_components == 3


LATE = datetime.datetime(2024, 2, 29, 23, 30, tzinfo=datetime.UTC)


def day(**arguments):
    return dated(JobConfig(data="{date}", k=1, output="out"), **arguments).data[0]


@flow
def leaf():
    return day()


@task
def in_a_task():
    return [day(), leaf()]


@flow
def middle():
    return [day(), leaf(), *in_a_task.submit().result()]


def run_scheduled(root):
    with get_client(sync_client=True) as client:
        return run_flow(root, client.create_flow_run(root, state=Scheduled(scheduled_time=LATE)))


def test_subflows_at_any_depth_have_the_day_of_the_outermost_run():
    @flow
    def others():
        return [day(timezone="Asia/Tokyo"), day(date=datetime.date(2020, 1, 1))]

    @flow
    def root():
        return middle() + others()

    assert run_scheduled(root) == ["2024-02-29"] * 4 + ["2024-03-01", "2020-01-01"]


def test_a_run_is_labelled_with_the_date_that_it_took():
    @flow
    def in_tokyo():
        return day(timezone="Asia/Tokyo"), flow_run.id

    taken, run = run_scheduled(in_tokyo)
    with get_client(sync_client=True) as client:
        assert client.read_flow_run(run).labels["daskcluster.date"] == taken == "2024-03-01"


def test_our_flows_as_subflows_read_the_scheduled_days_files(tmp_path):
    (tmp_path / "2024-02-29.csv").write_text("x\n1.5\n2.5\n4.5\n")
    data = f"{tmp_path}/{{date}}.csv"

    @flow
    def root():
        model = fit_flow({"data": data, "k": 1, "method": "kmeans", "output": f"{tmp_path}/model"})
        return predict_flow({"model": model, "data": data, "output": f"{tmp_path}/labels"})

    assert run_scheduled(root)["n_rows"] == 3


@pytest.mark.system
def test_a_deployed_child_has_its_parents_day_unless_it_is_scheduled_for_another():
    @flow
    def child():
        return leaf()

    @flow
    def root():
        times = (None, LATE - datetime.timedelta(days=7))
        return [run_deployment(deployment, scheduled_time=time, timeout=0) for time in times]

    with get_client(sync_client=True) as client:
        deployment = client.create_deployment(client.create_flow(child), "child")
    # As by a worker, the children are run outside their parent's context.
    assert [run_flow(child, run) for run in run_scheduled(root)] == ["2024-02-29", "2024-02-22"]


@pytest.mark.system
def test_an_update_flow_accumulates_its_dates(tmp_path):
    job = Growing(tmp_path)
    job.write(1, 2)
    config = job.settings | {"data": f"{job.data}/day={{date}}", "output": str(job.out)}
    states = [fit_flow(config, datetime.date(2026, 1, day), return_state=True).name for day in (1, 2, 1)]
    assert states == ["Completed", "Completed", "Unchanged"]
    assert job.holds(1, 2)


@pytest.mark.system
def test_a_grouped_flow_shows_its_groups_and_is_then_unchanged(settings):
    config = settings | {"by": "island"}
    first, again = (fit_flow(config, return_state=True) for _ in range(2))
    assert (first.name, again.name) == ("Completed", "Unchanged")
    own = ArtifactFilter(flow_run_id={"any_": [first.state_details.flow_run_id]})
    with get_client(sync_client=True) as client:
        shown = {item.key: item.data for item in client.read_artifacts(artifact_filter=own)}
    assert "| Biscoe | 168 |" in shown["daskcluster-model"]
    assert list(dc.load(settings["output"])) == ["Biscoe", "Dream", "Torgersen"]
