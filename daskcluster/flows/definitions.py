"""The flows that run a whole fit or a whole prediction, and try again after a fault that may pass."""

import datetime
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Annotated, Any, TypeVar, cast

from distributed import KilledWorker
from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State
from pydantic import Field

from daskcluster.flows import artifacts, tasks
from daskcluster.flows.run_context import check_output_lasts, dated, exported, forwarded_logs
from daskcluster.io.files.faults import is_lasting
from daskcluster.jobs import prediction, refits, stages
from daskcluster.jobs.config import JobConfig, PredictConfig

# Both flows take these beside their config, and Prefect's form shows the descriptions.
Date = Annotated[
    datetime.date | None,
    Field(
        title="Date",
        description="Fills {date} in the paths, for a backfill. By default, the day of the run's schedule.",
    ),
]
Timezone = Annotated[
    str,
    Field(title="Time zone", description="Where the scheduled time is read as a date, such as Europe/Paris."),
]
Secrets = Annotated[
    dict[str, str] | None,
    Field(
        title="Secrets",
        description="Environment variables to set for the run, each with the name of the Secret block that "
        'holds its value: {"LAKE_KEY": "lake-key"}. Never enter the value itself.',
    ),
]
Retries = Annotated[
    int,
    Field(ge=0, title="Retries", description="How often to resume after a transient I/O or cluster fault."),
]
RetryDelay = Annotated[
    float, Field(ge=0, title="Retry delay", description="The seconds to wait before each retry.")
]


@flow(name="daskcluster-fit")
def fit_flow(
    config: JobConfig,
    date: Date = None,
    timezone: Timezone = "UTC",
    secrets: Secrets = None,
    retries: Retries = 3,
    retry_delay_seconds: RetryDelay = 30,
) -> str:
    """Load the data, fit one model or sweep several, publish the best, and return the run's folder.

    The flow run ends in the state "Unchanged" if the latest run already fits this input with these settings,
    and in "HeldBack" if the gate or a rollback keeps the previous model. Both count as completed.

    Examples:
        >>> import daskcluster as dc
        >>> from daskcluster.flows import fit_flow
        >>> job = {"data": "examples/penguins", "k": "1..3", "columns": "bill_*", "output": "out/penguins"}
        >>> dc.load(fit_flow(job)).n_components
        3
    """
    config = dated(config, date, timezone)
    check_output_lasts(config.output)
    with forwarded_logs(), exported(secrets):
        ending = with_retries("job", lambda: _attempt_fit(config), retries, retry_delay_seconds)
    # Prefect ends the run in a state that is returned, and hands the caller its data.
    return cast(str, Completed(**ending))


@refits.opening_models_once()
def _attempt_fit(config: JobConfig) -> dict[str, Any]:
    """Run the job, and return the fields of the run's final state."""
    logger = get_run_logger()
    fit = tasks.sweep if stages.prepare(config).grid.is_sweep else tasks.fit
    if previous := stages.unchanged_run(config):
        message = f"The input and the settings are those of {previous}, so the fit is skipped."
        logger.info("%s", message)
        return {"name": "Unchanged", "message": message, "data": previous}
    if renamed := tasks.rename(config):
        return {"message": "Only names or labels have changed, so the fit is skipped.", "data": renamed}
    # Prefect runs its cancellation and crash hooks in another process, so only `with` can close the cluster.
    with config.cluster.open() as client:
        logger.info("Running on %s.", client or "Dask's threads")
        with tasks.load(config) as rows:
            model = fit(rows, config)
        folder = tasks.write(model, config)
    if reason := model.get_model().provenance.held_back:
        return {"name": "HeldBack", "message": reason, "data": folder}
    return {"data": folder}


@flow(name="daskcluster-predict")
def predict_flow(
    config: PredictConfig,
    date: Date = None,
    timezone: Timezone = "UTC",
    secrets: Secrets = None,
    retries: Retries = 3,
    retry_delay_seconds: RetryDelay = 30,
) -> dict[str, Any]:
    """Write a label for every row as partitioned Parquet, and return the folder, the model and the counts.

    Examples:
        >>> import daskcluster as dc
        >>> from daskcluster.flows import predict_flow
        >>> dc.fit("examples/penguins", k=3, columns="bill_*").save("out/model", report=False)
        >>> result = predict_flow({"model": "out/model", "data": "examples/penguins", "output": "out/labels"})
        >>> result["n_rows"], result["n_unlabelled"]
        (344, 2)
    """
    config = dated(config, date, timezone)
    check_output_lasts(config.output)
    with forwarded_logs(), exported(secrets):
        written = with_retries("predict", lambda: _attempt_prediction(config), retries, retry_delay_seconds)
    get_run_logger().info("Wrote the labels of %s rows to %s.", f"{written['n_rows']:,}", written["path"])
    artifacts.progress_bar().finish()
    artifacts.attach_labels(written)
    return written


def _attempt_prediction(config: PredictConfig) -> dict[str, Any]:
    prepared = prediction.prepare(config)
    with config.cluster.open() as client:
        get_run_logger().info("Running on %s.", client or "Dask's threads")
        return prepared.write(artifacts.progress_bar())


T = TypeVar("T")


def is_transient(error: object) -> bool:
    """Return whether the same job may succeed later, with nobody mending anything."""
    if isinstance(error, OSError):
        return not is_lasting(error)
    return isinstance(error, KilledWorker | CancelledError)


def with_retries(name: str, job: Callable[[], T], retries: int, delay_seconds: float) -> T:
    """Run `job` as a task, because a flow's own retries cannot tell one fault from another.

    The whole job is repeated rather than the stage that failed, whose cluster and rows may be gone.
    """
    as_task = task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retries,
        retry_delay_seconds=delay_seconds,
        retry_condition_fn=_should_retry,
    )
    return as_task(job)()


def _should_retry(task: Any, task_run: Any, state: State[Any]) -> bool:
    return is_transient(state.data)
