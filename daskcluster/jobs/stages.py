"""A job's stages as plain functions. The `fit` command chains them, and the Prefect tasks wrap them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from daskcluster.describe import page
from daskcluster.engine import loading
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimators import methods
from daskcluster.io.opening import open_source
from daskcluster.io.source import FileStamp, Source
from daskcluster.jobs import refits
from daskcluster.jobs.config_values import from_environment
from daskcluster.jobs.labelling import check_options, refuse_output_in_input, write_labels
from daskcluster.store import ledger, runs
from daskcluster.store.checkpoints import CHECKPOINTS, Checkpoint
from daskcluster.store.labels import LabelFolder
from daskcluster.store.ledger import Ledger, document_of
from daskcluster.store.location import Location
from daskcluster.store.model_files import RUNS, named_run, open_model
from daskcluster.store.runs import prune

if TYPE_CHECKING:
    from daskcluster.engine.progress import Listener
    from daskcluster.engine.rows import Rows
    from daskcluster.jobs.config import JobConfig, LabelOptions

logger = logging.getLogger("daskcluster")
# Only the estimator passes from the fit to its writing, so it carries what the fit found in the output.
_BASE = "_base"


def plan(config: JobConfig) -> methods.Plan:
    """Check the method and its parameters, without touching data."""
    checked = methods.build(
        str(config.method),
        config.k,
        criterion=config.criterion,
        stability=config.stability,
        **config.method_options(),
    )
    if config.labels:
        check_options(config.labels, checked.estimator, range(max(checked.grid.ks, default=0)))
    return checked


def prepare(config: JobConfig) -> methods.Plan:
    """Find the faults in the settings and the output before a cluster starts or a row is read."""
    plan(config)
    options = from_environment(config.storage_options)
    refuse_output_in_input(Location.of(config.output, options), config.data, options)
    runs.check_output(config.output, options)
    checked = _refit_plan(config, state := _state(config))
    if checked.grid.previous is None and (note := refits.new_line_note(config, state)):
        logger.warning("%s", note)
    return checked


def check(config: JobConfig) -> None:
    """Find those faults, and the ones that the input's listing and columns show."""
    _open(config, prepare(config), keep=(config.labels and config.labels.keep) or ())


def unchanged_run(config: JobConfig) -> str | None:
    """Return the folder of the output's latest run, if this job would only repeat it.

    If the job that published that run was killed in its last steps, those are finished here.
    """
    out, state = refits.output_of(config), _state(config)
    if config.previous == "none" or not (run := state.latest) or not document_of(out / RUNS / run):
        return None
    latest = methods.restore(open_model(out / RUNS / run)[0])
    if not refits.follows(latest, config, state):
        return None
    source, provenance = _open(config, plan(config)), latest._result.provenance
    same_labels = not config.labels or provenance.get("labels") == config.labels.model_dump(mode="json")
    if not (same_labels and plan(config).repeats(latest, source)):
        return None
    if named_run(out) != run:
        ledger.change(out, f"name {run} in latest.json", lambda present: present)
    if checkpoint := _checkpoint(config, provenance["identity"]):
        checkpoint.discard()
    return runs.run_folder(config.output, run)


def load(config: JobConfig, listener: Listener | None = None) -> Rows:
    options, checked = config.read_options(), _refit_plan(config, _state(config))
    if config.labels and config.labels.keep:
        # A key that cannot be kept should not wait for the end of the fit to say so.
        _open(config, checked, keep=config.labels.keep)
    return loading.load(
        config.data,
        columns=config.columns,
        weights=config.weights,
        features=checked.features,
        options=options,
        listener=listener,
        admit=checked.admit,
    )


def fit(rows: Rows, config: JobConfig) -> Any:
    """Fit every candidate, resuming from the job's checkpoint, and return the best estimator."""
    checked = _refit_plan(config, state := _state(config))
    rows.checkpoint = checkpoint = _checkpoint(config, checked.identity(rows.source), rows)
    if checkpoint and checkpoint.n_steps:
        logger.warning("Resuming from a checkpoint of %s steps.", checkpoint.n_steps)
    model, refitted = checked.fit(rows), refits.names_previous(config) or checked.grid.previous is not None
    setattr(model, _BASE, runs.Base(str(refits.output_of(config)), state, refitted))
    return model


def write(model: Any, config: JobConfig, listener: Listener | None = None) -> str:
    """Publish a fitted estimator as a new run, with any labels, and return the run's folder."""
    options = from_environment(config.storage_options)
    out = Location.of(config.output, options)
    result = model._record().amended(labels=config.labels and config.labels.model_dump(mode="json"))
    if choice := refits.column_choice(config):
        result = result.amended(column_choice=choice)
    model._become(refits.judged(result, config, _state(config)))

    def complete(run: Location) -> None:
        if config.report:
            page.write_report(model._subject(), run)
        if config.labels:
            _label_input(model, config, config.labels, listener, run)

    folder = runs.publish(model._record(), config.output, options, complete, vars(model).pop(_BASE, None))
    if checkpoint := _checkpoint(config, model._result.provenance.get("identity")):
        checkpoint.discard()
    if config.keep_runs:
        prune(out, config.keep_runs)
    return folder


def run_job(config: JobConfig, listener: Listener | None = None) -> str:
    """Run every stage, and return the run's folder."""
    prepare(config)
    if folder := unchanged_run(config):
        logger.warning("The input and the settings are unchanged, so the latest run stands.")
        return folder
    with config.cluster.open():
        with load(config, listener) as rows:
            model = fit(rows, config)
        return write(model, config, listener)


def _state(config: JobConfig) -> Ledger:
    return ledger.read(refits.output_of(config))


def _refit_plan(config: JobConfig, state: Ledger) -> methods.Plan:
    checked, previous = plan(config), refits.previous_model(config, state)
    return checked if previous is None else checked.after(previous, state.next_id)


def _open(config: JobConfig, checked: methods.Plan, keep: Sequence[str] = ()) -> Source:
    choice: dict[str, Any] = {"columns": config.columns, "categorical": checked.features.categorical}
    return open_source(
        config.data, **choice, weights=config.weights, keep=keep, options=config.read_options()
    )


def _checkpoint(config: JobConfig, identity: str | None, rows: Rows | None = None) -> Checkpoint | None:
    if not config.checkpoint or identity is None:
        return None
    options = from_environment(config.storage_options)
    if isinstance(config.checkpoint, str):
        return Checkpoint(Location.of(config.checkpoint, options), identity, rows)
    return Checkpoint(Location.of(config.output, options) / CHECKPOINTS, identity, rows)


def _label_input(
    model: Any, config: JobConfig, labels: LabelOptions, listener: Listener | None, run: Location
) -> None:
    record, origin = open_model(run)
    fitted = tuple(FileStamp(**stamp) for stamp in record.provenance["files"])
    options = replace(
        config.read_options(),
        exclude=(),
        only=frozenset(stamp.path for stamp in fitted),
        table_version=record.provenance.get("table", {}).get("version"),
    )
    source, schema = model._open(config.data, Scheduler(), keep=labels.keep or (), options=options)
    if changed := set(fitted) - set(source.files):
        raise DaskclusterError(
            f"{min(stamp.path for stamp in changed)} was changed or removed between the fit and its labels. "
            "Run again once nothing is writing to the input."
        )
    write_labels(model, origin, source, schema, labels, LabelFolder(run / "labels"), listener)
