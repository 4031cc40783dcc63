"""A Prefect task per stage of a job.

Call them directly, not through `submit`: rows and models stay in the flow's process, and Dask does the work.
None is cached or persisted, as Prefect would hash and copy the rows to do so.
"""

from typing import Any
from weakref import WeakKeyDictionary

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.grouped import GroupedModels
from daskcluster.estimators.registry import estimator_of
from daskcluster.flows import artifacts, events
from daskcluster.flows.run_context import forwarded_logs
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from daskcluster.jobs.summary import summarize
from daskcluster.model.groups import GroupedModel
from daskcluster.store.runs import Base
from daskcluster.wording import abridge, count

# Only the estimator passes from the task that fits to the one that writes. This holds what its fit found in
# the output.
_BASES: WeakKeyDictionary[Any, Base] = WeakKeyDictionary()


@task(cache_policy=NO_CACHE, persist_result=False)
def load(config: JobConfig) -> Rows:
    """Read the data once onto the current Dask cluster. Use the result in a `with` block, which frees it."""
    with forwarded_logs():
        rows = stages.load(config, artifacts.progress_bar())
    if config.by:
        get_run_logger().info("Read %s rows in %s.", f"{rows.n_rows:,}", count(len(rows.keys), "group"))
        return rows
    get_run_logger().info(
        "Read %s rows of the columns %s, and dropped %s with missing values.",
        f"{rows.n_rows:,}",
        abridge(rows.columns),
        f"{rows.n_dropped:,}",
    )
    return rows


@task(cache_policy=NO_CACHE, persist_result=False)
def fit(rows: Rows, config: JobConfig) -> Any:
    """Fit the one model that `config` describes, and return the estimator."""
    if stages.plan(config).grid.is_sweep:
        raise DaskclusterError("The config lists several candidates. Use the sweep task, or give one k.")
    return _fitted(rows, config)


@task(cache_policy=NO_CACHE, persist_result=False)
def sweep(rows: Rows, config: JobConfig) -> Any:
    """Fit every candidate, attach their scores to the run as a table, and return the best estimator."""
    model = _fitted(rows, config)
    # Each group has a sweep of its own.
    if not config.by:
        artifacts.attach_sweep(model.sweep_, config.criterion)
    return model


@task(cache_policy=NO_CACHE, persist_result=False)
def write(model: Any, config: JobConfig) -> str:
    """Publish the model as a run of the output, emit its events, and return the run's folder.

    Labels, if the config asks for them, are written on the current Dask cluster.

    Examples:
        >>> from prefect import flow
        >>> import daskcluster as dc
        >>> from daskcluster.flows import JobConfig, load, sweep, write
        >>> @flow
        ... def segments(config: JobConfig):
        ...     with config.cluster.open():
        ...         with load(config) as rows:
        ...             model = sweep(rows, config)
        ...         return write(model, config)
        >>> config = JobConfig(data="examples/penguins", k="1..3", columns="bill_*", output="out/own")
        >>> dc.load(segments(config)).n_components
        3
    """
    with forwarded_logs():
        judged, folder = stages.write(
            model.get_model(), config, _BASES.pop(model, None), artifacts.progress_bar()
        )
    model.set_model(judged)
    _announce(summarize(judged), config, folder)
    return folder


def rename(config: JobConfig) -> str | None:
    """Publish the latest model again if the job would only change its names, and return the run's folder."""
    if not (renamed := stages.rename(config, artifacts.progress_bar())):
        return None
    # Any drift was announced when the model was first published.
    _announce(summarize(renamed[0]) | {"refit": None, "drift": []}, config, renamed[1])
    return renamed[1]


def _announce(summary: dict[str, Any], config: JobConfig, folder: str) -> None:
    run = folder.rpartition("/")[2]
    if summary["held_back"]:
        get_run_logger().warning("Wrote the run %s. %s", run, summary["held_back"])
    else:
        get_run_logger().info("Published the run %s.", run)
    if drift := events.announce(summary, config.output, run):
        get_run_logger().warning("%s", drift)
    artifacts.progress_bar().finish()
    artifacts.attach_summary(summary, run)


def _fitted(rows: Rows, config: JobConfig) -> Any:
    with forwarded_logs():
        record, base = stages.fit(rows, config)
    logger = get_run_logger()
    for warning in record.warnings:
        logger.warning("%s", warning)
    estimator: Any
    if isinstance(record, GroupedModel):
        logger.info("Fitted %s to %s.", record.method, count(len(record.members), "group"))
        estimator = GroupedModels(record)
    else:
        logger.info("Fitted %s with k=%s.", record.method, record.scores["k"])
        estimator = estimator_of(record, rows)
    _BASES[estimator] = base
    return estimator
