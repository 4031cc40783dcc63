"""The flow that labels rows with a saved model."""

from typing import Any

from prefect import flow, get_run_logger

from daskcluster.flows import artifacts
from daskcluster.jobs import prediction
from daskcluster.jobs.predict_config import PredictConfig


@flow(name="daskcluster-predict")
def predict_flow(config: PredictConfig) -> dict[str, Any]:
    """Write a label for every row as partitioned Parquet, and return the folder, the model and the counts."""
    logger = get_run_logger()
    prepared = prediction.prepare(config)
    with config.cluster.open() as client:
        logger.info("Running on %s.", client or "Dask's threads")
        written = prepared.write()
    logger.info("Wrote the labels of %s rows to %s.", f"{written['n_rows']:,}", written["path"])
    artifacts.attach_labels(written)
    return written
