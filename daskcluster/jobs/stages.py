"""A job's stages as plain functions. The `fit` command chains them, and the Prefect tasks wrap them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from daskcluster.describe.group_page import write_any_report
from daskcluster.describe.stability import stability
from daskcluster.describe.subject import sample_to_show
from daskcluster.describe.tables import role_rows
from daskcluster.engine import loading
from daskcluster.errors import DaskclusterError, warn
from daskcluster.groups.plan import GroupedPlan
from daskcluster.io.source import FileStamp, Source
from daskcluster.jobs import group_gate, intake, naming, refits, update_gate
from daskcluster.jobs.config_values import from_environment
from daskcluster.jobs.intake import Intake
from daskcluster.jobs.labelling import check_model, check_options, refuse_output_in_input, write_labels
from daskcluster.methods.names import named, with_names
from daskcluster.methods.prediction import MatchedInput
from daskcluster.methods.routing import AnyInput, open_matched
from daskcluster.model.document import RUNS, named_run
from daskcluster.model.groups import AnyModel, GroupedModel
from daskcluster.plan import Plan, build, new_warnings
from daskcluster.store import ledger, runs
from daskcluster.store.checkpoints import CHECKPOINTS, Checkpoint
from daskcluster.store.labels import LabelFolder
from daskcluster.store.ledger import Ledger, document_of
from daskcluster.store.location import Location
from daskcluster.store.model_files import open_model
from daskcluster.store.runs import prune

if TYPE_CHECKING:
    from daskcluster.engine.progress import Listener
    from daskcluster.engine.rows import Rows
    from daskcluster.jobs.config import JobConfig, LabelOptions
    from daskcluster.model.base import Model

logger = logging.getLogger("daskcluster")
# Only the rows pass from the stage that loads to the one that fits. New rows belong to the very model that
# had not seen them, whatever has been published since.
_INTAKES: WeakKeyDictionary[Rows, Intake] = WeakKeyDictionary()

AnyPlan = Plan | GroupedPlan
#: The `Rows` of a plan, or the `GroupedRows` of a grouped one.
AnyRows = Any


def plan(config: JobConfig) -> AnyPlan:
    """Check the method and its parameters, without touching data."""
    if config.by and config.update:
        raise DaskclusterError(
            "`update` cannot go with `by`. Leave `update` out, so that each run refits the groups and keeps "
            "their ids, or give each group a job of its own with a filter."
        )
    checked = _single_plan(config)
    return GroupedPlan.of(checked, config.by) if config.by else checked


def _single_plan(config: JobConfig) -> Plan:
    checked = build(
        str(config.method),
        config.k,
        criterion=config.criterion,
        stability=config.stability,
        names=config.names,
        **config.method_options(),
    )
    _check_labels(config, checked)
    if config.update:
        intake.check(config)
    return checked


def prepare(config: JobConfig) -> AnyPlan:
    """Find the faults in the settings and the output before a cluster starts or a row is read."""
    plan(config)
    options = from_environment(config.storage_options)
    refuse_output_in_input(Location.of(config.output, options), config.data, options)
    runs.check_output(config.output, options)
    checked = _refit_plan(config, state := _read_ledger(config))
    checked.check_names()
    _check_labels(config, checked)
    if refits.previous_model(config, state) is None and (note := refits.new_line_note(config, state)):
        logger.warning("%s", note)
    return checked


def check(config: JobConfig) -> dict[str, Any]:
    """Find the faults that `prepare` does and those that the input's columns show. Return the roles."""
    checked = prepare(config)
    source = _open(config, checked, config.data, keep=(config.labels and config.labels.keep) or ())
    try:
        roles, n_rows = loading.preview(source, checked.features)
    except DaskclusterError as error:
        # A few rows may lack what the whole input has, so this is no verdict on the job.
        logger.warning("The first rows do not show the columns' roles: %s", error)
        roles, n_rows = {}, 0
    return {"n_rows": n_rows, "roles": role_rows(roles)}


def unchanged_run(config: JobConfig) -> str | None:
    """Return the folder of the output's latest run, if this job would only repeat it.

    If the job that published that run was killed in its last steps, those are finished here.
    """
    out, state = refits.output_of(config), _starting_state(config)
    if not (run := state.latest) or not (latest := _followed_latest(config, state)):
        return None
    provenance = latest.provenance
    same_labels = not config.labels or provenance.labels == config.labels.stored()
    if not same_labels or _gets_other_names(latest, config, state) or not _repeats(latest, config):
        return None
    if config.update:
        _intake(config).log()
    if named_run(out) != run:
        ledger.change(out, f"name {run} in latest.json", lambda present: present)
    if checkpoint := _checkpoint(config, provenance.identity):
        checkpoint.discard()
    return runs.run_folder(config.output, run)


def rename(config: JobConfig, listener: Listener | None = None) -> tuple[AnyModel, str] | None:
    """Publish the latest model again if the job would only change its names. Return it, and its folder.

    An update with no new rows does the same for new labels, and for a model from another output. Nothing is
    fitted or gated. The input is read only for the report's pictures and for any labels.
    """
    state = _starting_state(config)
    if config.update:
        step = _intake(config)
        if step.listing.files or not step.update:
            return None
        latest = step.recorded(step.update.earlier)
    else:
        found = refits.single(_followed_latest(config, state))
        if not (found and _gets_other_names(found, config, state) and _repeats(found, config)):
            return None
        latest = found
    names = naming.wanted_names(latest, config, state)
    model = refits.accepted(named(with_names(latest, {}), names, vanished=True))
    with config.cluster.open() if config.report or config.labels else nullcontext():
        if config.report and not model.is_precomputed:
            with cast(MatchedInput, _open_fitted(model, config, weights=config.weights)).rows() as rows:
                model = replace(model, sample=sample_to_show(rows, model.provenance.seed))
        return _publish(model, config, runs.Base(str(refits.output_of(config)), state, True), listener)


def load(config: JobConfig, listener: Listener | None = None) -> AnyRows:
    """Read the job's input, or for an update, the part of it that its model has not seen."""
    step = _intake(config) if config.update else None
    data = step.listing if step else config.data
    checked = _refit_plan(config, step.state if step else _read_ledger(config))
    options = config.read_options()
    if step:
        step.log()
        if not step.listing.files:
            raise DaskclusterError(
                "The model has seen all of the input, so there is nothing to load. fit_flow skips such a run."
            )
    if config.labels and config.labels.keep:
        # A key that cannot be kept should not wait for the end of the fit to say so.
        _open(config, checked, data, keep=config.labels.keep)
    rows: AnyRows
    if step and step.update:
        rows = step.update.load(data, replace(options, exclude=()), listener, config.weights)
    else:
        rows = checked.load(data, options, listener, columns=config.columns, weights=config.weights)
    if step:
        _INTAKES[rows] = step
    return rows


def fit(rows: AnyRows, config: JobConfig) -> tuple[AnyModel, runs.Base]:
    """Fit every candidate, resuming from any checkpoint. Return the best, and the output as it was found."""
    step = _INTAKES.get(rows)
    checked = _refit_plan(config, state := step.state if step else _read_ledger(config))
    identity = checked.identity(rows.source)
    rows.checkpoint = checkpoint = _checkpoint(config, identity and step.identity if step else identity, rows)
    if checkpoint and checkpoint.n_steps:
        logger.warning("Resuming from a checkpoint of %s steps.", checkpoint.n_steps)
    # Of two first updates that overlap, the later would otherwise replace the other's rows.
    refitted = config.update or refits.names_previous(config) or bool(refits.previous_model(config, state))
    base = runs.Base(str(refits.output_of(config)), state, refitted)
    if isinstance(checked, GroupedPlan):
        return group_gate.measured(checked.fit(rows), checked, rows), base
    model = _updated(step, checked, rows) if step and step.update else checked.fit(rows)
    naming.refuse_misplaced_names(model, config, state)
    return step.recorded(model) if step else model, base


def _updated(step: Intake, checked: Plan, rows: Rows) -> Model:
    """Return the model of the earlier rows and the new ones, with the gate's figures of the new ones."""
    assert step.update
    model = named(step.update.fit(rows), checked.names, vanished=True)
    figures = update_gate.measure(
        step.update.of_new_rows(model, rows), step.update.earlier, step.listing.partitions
    )
    tables = {name: table for name, table in model.tables.items() if name != "stability"}
    model = replace(model.amended(gate=figures), tables=tables)
    try:
        return model.with_tables(stability=stability(model, rows)) if checked.stability else model
    except DaskclusterError as error:
        logger.warning("The stability of this update is not measured. %s", error)
        return model


def write(
    model: AnyModel, config: JobConfig, base: runs.Base | None = None, listener: Listener | None = None
) -> tuple[AnyModel, str]:
    """Publish a model as a new run, with any labels. Return it with the gate's verdict, and its folder."""
    if choice := refits.column_choice(config):
        model = model.amended(column_choice=choice)
    return _publish(refits.apply_gate(model, config, _read_ledger(config)), config, base, listener)


@refits.opening_models_once()
def run_job(config: JobConfig, listener: Listener | None = None) -> str:
    """Run every stage, and return the run's folder."""
    prepare(config)
    if folder := unchanged_run(config):
        logger.warning("The input and the settings are unchanged, so the latest run stands.")
        return folder
    if renamed := rename(config, listener):
        logger.warning("Only names or labels have changed, so the model is published again with them.")
        return renamed[1]
    with config.cluster.open():
        with load(config, listener) as rows:
            model, base = fit(rows, config)
        for note in new_warnings(cast("Model", model), rows):
            warn(note)
        return write(model, config, base, listener)[1]


def _publish(
    model: AnyModel, config: JobConfig, base: runs.Base | None, listener: Listener | None
) -> tuple[AnyModel, str]:
    if config.labels:
        check_model(config.labels, model)
    model = model.amended(labels=config.labels and config.labels.stored())

    def complete(run: Location) -> None:
        if config.report:
            write_any_report(model, run)
        if config.labels:
            _label_input(config, config.labels, listener, run)

    folder = runs.publish(model, config.output, from_environment(config.storage_options), complete, base)
    if checkpoint := _checkpoint(config, model.provenance.identity):
        checkpoint.discard()
    if config.keep_runs:
        prune(refits.output_of(config), config.keep_runs)
    return model, folder


def _check_labels(config: JobConfig, checked: AnyPlan) -> None:
    if config.labels:
        grid = checked.grid
        names = {**(grid.previous.given_names if grid.previous else {}), **checked.names}
        is_named = any(names.values()) or checked.method.parameters.get("known") is not None
        check_options(
            config.labels, checked.method, range(max(grid.ks, default=0)), is_named, config.by or ()
        )


def _followed_latest(config: JobConfig, state: Ledger) -> AnyModel | None:
    """Return the output's latest model, if it is the job's previous one or a refit of that."""
    if config.previous == "none" or not state.latest:
        return None
    if not document_of(folder := refits.output_of(config) / RUNS / state.latest):
        return None
    latest = refits.earlier_model(folder)
    alike = isinstance(latest, GroupedModel) == bool(config.by)
    return latest if alike and refits.follows(latest, config, state) else None


def _gets_other_names(latest: AnyModel, config: JobConfig, state: Ledger) -> bool:
    if isinstance(latest, GroupedModel):
        return False
    return naming.wanted_names(latest, config, state) != latest.given_names


def _repeats(latest: Any, config: JobConfig) -> bool:
    if config.update:
        step = _intake(config)
        followed = step.update and step.update.earlier.provenance.identity == latest.provenance.identity
        return bool(followed) and not step.listing.files
    checked = plan(config)
    return checked.repeats(latest, _open(config, checked, config.data))


def _intake(config: JobConfig) -> Intake:
    return refits.once(Intake, lambda: Intake.of(config, _single_plan(config), _read_ledger(config)))


def _starting_state(config: JobConfig) -> Ledger:
    """Return the output's state. All of an update's stages go by that in which it found its new files."""
    return _intake(config).state if config.update else _read_ledger(config)


def _read_ledger(config: JobConfig) -> Ledger:
    return ledger.read(refits.output_of(config))


def _refit_plan(config: JobConfig, state: Ledger) -> AnyPlan:
    checked, previous = plan(config), refits.previous_model(config, state)
    if previous is None:
        return checked
    if isinstance(checked, GroupedPlan):
        return checked.after(previous, state.next_id)
    if isinstance(previous, GroupedModel):
        raise DaskclusterError(
            f"The previous model was fitted by {', '.join(previous.by)}, and this job has no `by`. Give the "
            "same `by`, or set previous to none."
        )
    return checked.after(previous, state.next_id)


def _open(config: JobConfig, checked: AnyPlan, data: Any, keep: Sequence[str] = ()) -> Source:
    return checked.open(data, config.read_options(), keep, columns=config.columns, weights=config.weights)


def _checkpoint(config: JobConfig, identity: str | None, rows: Rows | None = None) -> Checkpoint | None:
    if not config.checkpoint or identity is None:
        return None
    options = from_environment(config.storage_options)
    if isinstance(config.checkpoint, str):
        return Checkpoint(Location.of(config.checkpoint, options), identity, rows)
    return Checkpoint(Location.of(config.output, options) / CHECKPOINTS, identity, rows)


def _label_input(config: JobConfig, labels: LabelOptions, listener: Listener | None, run: Location) -> None:
    model, origin = open_model(run)
    matched = _open_fitted(model, config, keep=labels.keep or ())
    write_labels(matched, origin, labels, LabelFolder(run / "labels"), listener)


def _open_fitted(model: AnyModel, config: JobConfig, **choice: Any) -> AnyInput:
    """Open the files that the model was fitted to once more, with this `choice` of `open_source`."""
    fitted = tuple(FileStamp(**stamp) for stamp in model.provenance.files)
    options = replace(
        config.read_options(),
        exclude=(),
        only=frozenset(stamp.path for stamp in fitted),
        table_version=(model.provenance.table or {}).get("version"),
    )
    updated = refits.single(model) if config.update else None
    data = intake.files_of_run(updated, config) if updated else config.data
    matched = open_matched(model, data, options=options, **choice)
    if changed := set(fitted) - set(matched.source.files):
        raise DaskclusterError(
            f"{min(stamp.path for stamp in changed)} was changed or removed between the fit and its labels. "
            "Run again once nothing is writing to the input."
        )
    return matched
