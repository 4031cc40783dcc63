"""The flow that runs a whole job."""

from prefect import flow, get_run_logger

from daskcluster.flows import tasks
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig


@flow(name="daskcluster-fit")
def fit_flow(config: JobConfig) -> str:
    """Load the data, fit one model or sweep several, publish the best, and return the run's folder."""
    fit = tasks.sweep if stages.prepare(config).is_sweep else tasks.fit
    # Prefect runs its cancellation and crash hooks in another process, so only `with` can close the cluster.
    with config.cluster.open() as client:
        get_run_logger().info("Running on %s.", client or "Dask's threads")
        with tasks.load(config) as rows:
            model = fit(rows, config)
        return tasks.write(model, config)
