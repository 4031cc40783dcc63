"""The flow that runs a whole job."""

from typing import Any, cast

from prefect import flow, get_run_logger
from prefect.states import Completed

from daskcluster.flows import parameters, tasks
from daskcluster.flows.retrying import with_retries
from daskcluster.flows.surroundings import check_output_lasts, dated, exported
from daskcluster.flows.watching import forwarded_logs
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.summary import summarize


@flow(name="daskcluster-fit")
def fit_flow(
    config: JobConfig,
    date: parameters.Date = None,
    timezone: parameters.Timezone = "UTC",
    secrets: parameters.Secrets = None,
    retries: parameters.Retries = 3,
    retry_delay_seconds: parameters.RetryDelay = 30,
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
        ending = with_retries("job", lambda: _attempt(config), retries, retry_delay_seconds)
    # Prefect ends the run in a state that is returned, and hands the caller its data.
    return cast(str, Completed(**ending))


def _attempt(config: JobConfig) -> dict[str, Any]:
    """Run the job, and return the fields of the run's final state."""
    logger = get_run_logger()
    fit = tasks.sweep if stages.prepare(config).grid.is_sweep else tasks.fit
    if previous := stages.unchanged_run(config):
        message = f"The input and the settings are those of {previous}, so the fit is skipped."
        logger.info("%s", message)
        return {"name": "Unchanged", "message": message, "data": previous}
    # Prefect runs its cancellation and crash hooks in another process, so only `with` can close the cluster.
    with config.cluster.open() as client:
        logger.info("Running on %s.", client or "Dask's threads")
        with tasks.load(config) as rows:
            model = fit(rows, config)
        folder = tasks.write(model, config)
    if reason := summarize(model._record())["held_back"]:
        return {"name": "HeldBack", "message": reason, "data": folder}
    return {"data": folder}
