import datetime
import json
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import psutil
import pytest
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.schedules import IntervalSchedule
from prefect.states import Cancelling, Scheduled

import daskcluster as dc
from tests.support.deployments import FIT, PREDICT, SWEEP, UPDATE, artifacts_of, ended, logs_of, runs_of

PAST = datetime.datetime(2024, 3, 1, 4, tzinfo=datetime.UTC)


def write_day(lake, day, n_rows):
    folder = lake / f"events/day={day}"
    folder.mkdir(parents=True)
    rows = np.random.default_rng(0).normal(size=(n_rows, 2)) + 10 * (np.arange(n_rows) % 3)[:, None]
    pd.DataFrame(rows, columns=["a", "b"]).assign(id=np.arange(n_rows)).to_parquet(folder / "part-0.parquet")


@pytest.fixture(scope="module")
def deployments(deployed):
    found = deployed.deploy(deployed.lake)
    write_day(deployed.lake, "2024-02-29", 600)
    return found


@pytest.fixture
def submit(deployed, deployments):
    """Run a deployment as a backfill of 1 March 2024, with changes to its config and its parameters."""

    def submit(name, config=None, **parameters):
        deployment = deployments[name]
        parameters["config"] = deployment.parameters["config"] | (config or {})
        return deployed.client.create_flow_run_from_deployment(
            deployment.id, parameters=parameters, state=Scheduled(scheduled_time=PAST)
        )

    return submit


def test_the_deployments_need_only_the_wheel(deployed, deployments):
    imported = deployed.python("-c", "import daskcluster; print(daskcluster.__file__)")
    assert Path(imported.strip()) == deployed.site / "daskcluster/__init__.py"
    for name, deployment in deployments.items():
        assert "laptop" not in deployment.model_dump_json()
        assert deployment.global_concurrency_limit.limit == 1
        assert [schedule.active for schedule in deployment.schedules] == [True] * (name != PREDICT)
        form = deployment.parameter_openapi_schema
        for section in [form, *form["definitions"].values()]:
            assert all("description" in field or "$ref" in field for field in section["properties"].values())


def test_a_schedule_fires_its_labels_follow_and_a_backfill_labels_its_own_day(deployed, deployments, submit):
    client, fit = deployed.client, deployments[FIT]
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=8)
    write_day(deployed.lake, soon.date() - datetime.timedelta(days=1), 900)
    daily = IntervalSchedule(interval=datetime.timedelta(days=1), anchor_date=soon)
    client.create_deployment_schedules(fit.id, [(daily, True)])
    due = FlowRunFilter(
        deployment_id={"any_": [fit.id]}, expected_start_time={"after_": soon, "before_": soon}
    )
    [run] = deployed.wait_for(lambda: client.read_flow_runs(flow_run_filter=due), "the scheduler")
    assert run.auto_scheduled
    assert ended(deployed, run).name == "Completed", logs_of(deployed, run)
    artifacts = artifacts_of(deployed, run)
    assert artifacts["daskcluster-progress"].data == 100
    assert "900 used" in artifacts["daskcluster-model"].data
    centres = np.sort(dc.load(deployed.lake / "segments").means_[:, 0])
    assert centres == pytest.approx([0, 10, 20], abs=0.3)

    [follower] = deployed.wait_for(lambda: runs_of(deployed, deployments[PREDICT]), "the trigger")
    assert ended(deployed, follower).name == "Completed", logs_of(deployed, follower)
    yesterday = soon.date() - datetime.timedelta(days=1)
    assert pd.read_parquet(deployed.lake / f"labels/day={yesterday}")["id"].tolist() == list(range(900))

    labelling = submit(PREDICT)
    assert ended(deployed, labelling).name == "Completed", logs_of(deployed, labelling)
    labels = pd.read_parquet(deployed.lake / "labels/day=2024-02-29")["label"]
    assert labels.value_counts().tolist() == [200, 200, 200]


def test_at_two_in_tokyo_the_fit_and_its_labels_take_one_date(deployed, deployments):
    write_day(deployed.lake, "2024-06-01", 900)
    fit, earlier = deployments[FIT], {run.id for run in runs_of(deployed, deployments[PREDICT])}
    two = datetime.datetime(2024, 6, 2, 2, tzinfo=ZoneInfo("Asia/Tokyo"))
    run = deployed.client.create_flow_run_from_deployment(
        fit.id, parameters={"timezone": "Asia/Tokyo"}, state=Scheduled(scheduled_time=two)
    )
    assert ended(deployed, run).name == "Completed", logs_of(deployed, run)
    [follower] = deployed.wait_for(
        lambda: [run for run in runs_of(deployed, deployments[PREDICT]) if run.id not in earlier],
        "the trigger",
    )
    assert ended(deployed, follower).name == "Completed", logs_of(deployed, follower)
    assert len(pd.read_parquet(deployed.lake / "labels/day=2024-06-01")) == 900


def test_a_retry_resumes_and_a_block_s_secret_is_kept_nowhere(deployed, submit):
    save = "import flaky_store, prefect.blocks.system as b; b.Secret(value=flaky_store.TOKEN).save('lake')"
    deployed.python("-c", save)
    config = {"output": "flaky://sweeps", "k": "2..4", "storage_options": {"token": "${LAKE_TOKEN}"}}
    run = submit(SWEEP, config, secrets={"LAKE_TOKEN": "lake"}, retry_delay_seconds=1)
    state, logs = ended(deployed, run), logs_of(deployed, run)
    assert state.name == "Completed", logs
    assert "Retry 1/3" in logs
    assert "Resuming from a checkpoint" in logs
    # The fault's traceback shows whose code the worker ran.
    assert str(deployed.site / "daskcluster/flows/tasks.py") in logs
    table = json.loads(artifacts_of(deployed, run)["daskcluster-sweep"].data)
    assert [row["k"] for row in table if row["best"]] == [3]
    for record in [*(deployed.home / "prefect").glob("prefect.db*"), *deployed.home.glob("*.log")]:
        assert b"hunter2" not in record.read_bytes(), record


def test_a_bad_config_is_not_retried(deployed, submit):
    runs = {"beak": submit(FIT, {"columns": "beak"}), "is relative": submit(SWEEP, {"output": "sweeps"})}
    for fault, run in runs.items():
        state = ended(deployed, run)
        assert state.is_failed()
        assert fault in state.message
        assert "Retry" not in logs_of(deployed, run)


def test_a_served_schedule_needs_no_pool(deployed, deployments):
    job = {"data": f"{deployed.lake}/events/day={{date}}", "k": 3, "exclude": "id", "output": "served"}
    (deployed.home / "job.yaml").write_text(json.dumps(job))
    script = Path(__file__).parents[2] / "flows/serve_nightly.py"
    deployed.start("served", sys.executable, script, "job.yaml", "--cron", "0 0 29 2 *")
    [served] = deployed.wait_for(
        lambda: [found for found in deployed.client.read_deployments() if found.name == "served-nightly"],
        "the served deployment",
    )
    assert (served.work_pool_name, served.global_concurrency_limit.limit) == (None, 1)
    run = deployed.client.create_flow_run_from_deployment(served.id, parameters={"date": "2024-02-29"})
    assert ended(deployed, run).name == "Completed", logs_of(deployed, run)
    assert dc.load(deployed.home / "served").n_components == 3


def test_cancelling_leaves_no_worker(deployed, submit):
    endless = {
        "k": 5,
        "output": str(deployed.lake / "cancelled"),
        "parameters": {"tol": 0, "max_iter": 10**7},
        "cluster": {"kind": "local", "workers": 1},
    }
    run = submit(SWEEP, endless)
    deployed.wait_for(lambda: "daskcluster-progress" in artifacts_of(deployed, run), "the fit to start")
    family = deployed.worker.children(recursive=True)
    assert any("multiprocessing" in " ".join(member.cmdline()) for member in family)
    deployed.client.set_flow_run_state(run.id, Cancelling())
    assert ended(deployed, run).is_cancelled()

    def alive(member):
        try:
            return member.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deployed.wait_for(lambda: not any(map(alive, family)), "the run's processes to end", seconds=30)
    assert not (deployed.lake / "cancelled/latest.json").exists()


def test_the_update_adds_each_day_once_and_holds_a_bad_one_back(deployed, submit):
    lake = deployed.home / "growing"
    paths = {"data": f"{lake}/events/day={{date-1}}", "output": f"{lake}/all-days", "report": False}

    def night(day):
        run = submit(UPDATE, paths, date=f"2024-05-0{day + 1}")
        return run, (ended(deployed, run).name, dc.load(paths["output"]).get_model().provenance.n_rows)

    for day in (1, 2, 3):
        write_day(lake, f"2024-05-0{day}", 300 * day)
    bad = lake / "events/day=2024-05-03/part-0.parquet"
    (pd.read_parquet(bad) * 100).to_parquet(bad)

    assert night(1)[1] == ("Completed", 300)
    run, ending = night(2)
    assert ending == ("Completed", 900)
    assert "Updating the model with 1 new file" in logs_of(deployed, run)
    assert "added 600 rows from 1 of its 2 files" in artifacts_of(deployed, run)["daskcluster-model"].data
    assert night(1)[1] == ("Unchanged", 900)
    assert night(3)[1] == ("HeldBack", 900)
