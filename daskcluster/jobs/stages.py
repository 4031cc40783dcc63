"""A job's stages as plain functions. The `fit` command chains them, and the Prefect tasks wrap them."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from daskcluster.data.source import FileStamp
from daskcluster.engine import rows as engine_rows
from daskcluster.estimators import methods
from daskcluster.jobs.identity import open_checkpoint
from daskcluster.store import runs

if TYPE_CHECKING:
    from daskcluster.engine.progress import Listener
    from daskcluster.engine.rows import Rows
    from daskcluster.jobs.config import JobConfig


def plan(config: JobConfig) -> methods.Plan:
    """Check the method and its parameters, without touching data."""
    parameters = dict(config.parameters)
    if families := config.covariance_type:
        parameters["covariance_type"] = families if len(families) > 1 else families[0]
    return methods.build(
        config.method,
        config.k,
        criterion=config.criterion,
        standardize=config.standardize,
        missing=config.missing,
        random_state=config.random_state,
        **parameters,
    )


def prepare(config: JobConfig) -> methods.Plan:
    """Find the faults in the settings and the output before a cluster starts or a row is read."""
    checked = plan(config)
    runs.check_output(config.output)
    return checked


def load(config: JobConfig, listener: Listener | None = None) -> Rows:
    return engine_rows.load(
        config.data,
        columns=config.columns,
        weights=config.weights,
        missing=config.missing,
        listener=listener,
        admit=plan(config).admit,
    )


def fit(rows: Rows, config: JobConfig) -> Any:
    """Fit every candidate, resuming from the job's checkpoint, and return the best estimator."""
    rows.journal = checkpoint = open_checkpoint(config, rows.source.files) if config.checkpoint else None
    if checkpoint and checkpoint.n_steps:
        logging.getLogger("daskcluster").warning(
            "Resuming from a checkpoint of %s steps.", checkpoint.n_steps
        )
    return plan(config).fit(rows)


def write(model: Any, config: JobConfig) -> str:
    """Publish a fitted estimator as a new run, and return the run's folder."""
    record = model._record()
    folder = runs.publish(record, config.output)
    if config.checkpoint:
        open_checkpoint(config, [FileStamp(**stamp) for stamp in record.provenance["files"]]).discard()
    return folder


def run_job(config: JobConfig, listener: Listener | None = None) -> str:
    """Run every stage, and return the run's folder."""
    prepare(config)
    with config.cluster.open(), load(config, listener) as rows:
        model = fit(rows, config)
    return write(model, config)
