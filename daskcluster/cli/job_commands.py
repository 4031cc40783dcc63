"""The commands that run a job. Their flags are made from the keys of its config."""

import datetime
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import make_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from daskcluster.cli.conventions import Json, owns_process, pairs, storage_options, tell
from daskcluster.errors import DaskclusterError
from daskcluster.io.files.faults import is_lasting
from daskcluster.jobs.cluster_config import ClusterConfig
from daskcluster.jobs.config import (
    SPELT_OPTIONS,
    Job,
    JobConfig,
    JobT,
    LabelOptions,
    PredictConfig,
    read_config,
)
from daskcluster.jobs.config_file import parse_yaml, read_settings
from daskcluster.jobs.config_values import spell
from daskcluster.methods.parameters import options_by_method

# EX_CONFIG of sysexits.h.
_BAD_CONFIG = 78
_METHOD_OPTIONS = options_by_method()
_FOR_JOB, _FOR_METHOD, _FOR_INPUT = (
    Group.create_ordered(title) for title in ("The job", "Options of the methods", "Reading, and the cluster")
)
# Any other key has the flag of its own name.
_NAMES = {
    "k": ["-k", "--k"],
    "output": ["--output", "-o"],
    "parameters": ["--parameter", "-p"],
    "filters": ["--filter"],
    "storage_options": ["--storage-option"],
    "address": ["--scheduler"],
}
# These flags may be repeated, and their help says how each is written.
_REPEATED = {
    "parameters": "Give each as NAME=VALUE.",
    "storage_options": "Give each as NAME=VALUE.",
    "filters": "Give the flag once for each.",
}

_Date = Annotated[
    str | None, Parameter(group=_FOR_JOB, help="Fills {date} in paths, as 2026-01-31. Default: today in UTC.")
]
_File = Annotated[str | None, Parameter(group=_FOR_JOB, help="The job's YAML file. Flags override it.")]
_Json = Annotated[Json, Parameter(group=_FOR_JOB)]
_Check = Annotated[
    bool,
    Parameter(
        group=_FOR_JOB,
        help="Only check the job, and show the columns' roles. A lasting fault exits with 78.",
    ),
]
_Data = Annotated[str, Parameter(help=JobConfig.model_fields["data"].description)]
_Model = Annotated[str | None, Parameter(help=PredictConfig.model_fields["model"].description)]


def flag_names(key: str) -> list[str]:
    return _NAMES.get(key, [f"--{key.replace('_', '-')}"])


def describe_key(field: FieldInfo) -> str:
    """Return a key's help with its default, unless that depends on something and so is in the help."""
    if field.is_required() or field.default_factory or field.default is None:
        return str(field.description)
    return f"{field.description} Default: {spell(field.default)}."


def _flag_type(annotation: Any) -> type:
    """Return bool for a key that can be switched, int or float for a plain number, and otherwise str."""
    kinds = set(_alternatives(annotation)) - {NoneType}
    if kinds & {bool, LabelOptions}:
        return bool
    return kinds.pop() if kinds in ({int}, {float}) else str


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _alternatives(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _alternatives(argument)
    else:
        yield str if origin is Literal else annotation


def _flag(key: str, field: FieldInfo) -> tuple[str, Any, None]:
    """Return the name, type and default of the dataclass field that cyclopts shows as the key's flag."""
    names, kind = flag_names(key), list[str] if key in _REPEATED else _flag_type(field.annotation)
    group = _FOR_METHOD if key in _METHOD_OPTIONS else _FOR_JOB
    parameter = Parameter(
        name=names,
        help=f"{describe_key(field)} {_REPEATED.get(key, '')}".strip(),
        group=_FOR_INPUT if key in Job.model_fields or key in ClusterConfig.model_fields else group,
        json_list=False,
    )
    if kind is bool:
        parameter = Parameter.combine(parameter, Parameter(negative=names[0].replace("--", "--no-")))
    return key, Annotated[kind | None, parameter], None


def _flags_of(fields: dict[str, FieldInfo]) -> Any:
    """Return a dataclass of flags for the keys. Two flags stand in for the cluster's section."""
    fields = fields | {key: ClusterConfig.model_fields[key] for key in ("workers", "address")}
    flags = [_flag(key, field) for key, field in fields.items() if key not in ("model", "data", "cluster")]
    # Before Python 3.12 the class would claim a standard module, whose classes cyclopts does not open.
    kind = make_dataclass("Flags", flags, namespace={"__module__": __name__})
    return Annotated[kind | None, Parameter(name="*")]


_FitFlags: Any = _flags_of(JobConfig.model_fields | LabelOptions.model_fields)
_PredictFlags: Any = _flags_of(PredictConfig.model_fields)


def fit(
    *data: _Data,
    config: _File = None,
    flags: _FitFlags = None,
    date: _Date = None,
    check: _Check = False,
    as_json: _Json = False,
) -> int:
    try:
        job = _job(JobConfig, config, date, _fit_values(flags) | {"data": list(data) or None})
        if check:
            from daskcluster.cli import terminal
            from daskcluster.jobs import stages

            terminal.print_result(stages.check(job), as_json, terminal.print_roles)
            return 0
    except (DaskclusterError, OSError) as error:
        if not check or (isinstance(error, OSError) and not is_lasting(error)):
            raise
        tell("error", str(error))
        return _BAD_CONFIG

    from daskcluster.cli import terminal
    from daskcluster.describe.pictures import drawing_process
    from daskcluster.jobs.stages import run_job

    drawing = drawing_process() if job.report and owns_process.is_set() else nullcontext()
    with drawing, terminal.progress_bar() as listener:
        folder = run_job(job, listener)
    terminal.print_run(job, folder, as_json)
    return 0


def predict(
    model: _Model = None,
    /,
    *data: _Data,
    config: _File = None,
    flags: _PredictFlags = None,
    date: _Date = None,
    as_json: _Json = False,
) -> None:
    job = _job(PredictConfig, config, date, _values(flags) | {"model": model, "data": list(data) or None})

    from daskcluster.cli import terminal

    with terminal.progress_bar() as listener:
        from daskcluster.jobs.prediction import run_prediction

        written = run_prediction(job, listener)
    terminal.print_labels(written, as_json)


def run(
    file: Annotated[str, Parameter(help="The job's YAML file.")],
    /,
    *,
    date: _Date = None,
    as_json: _Json = False,
) -> None:
    job = _job(PredictConfig if "model" in read_settings(file) else JobConfig, file, date, {})
    if isinstance(job, JobConfig):
        from daskcluster.jobs.stages import plan

        # A bad parameter should not have to wait for a server to start.
        plan(job)

    from daskcluster.cli import terminal
    from daskcluster.flows import fit_flow, predict_flow, run_context

    with run_context.as_a_command():
        if isinstance(job, JobConfig):
            terminal.print_run(job, fit_flow(job), as_json)
        elif isinstance(job, PredictConfig):
            terminal.print_labels(predict_flow(job), as_json)


def _job(kind: type[JobT], file: str | None, date: str | None, values: dict[str, Any]) -> JobT:
    return read_config(kind, file, values).with_date(_day(date))


def _values(flags: Any) -> dict[str, Any]:
    """Return the flags that were given as the values of a config's keys."""
    given = {key: value for key, value in (vars(flags) if flags else {}).items() if value is not None}
    if "workers" in given and "address" in given:
        raise DaskclusterError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
    if "workers" in given:
        given["cluster"] = {"kind": "local", "workers": given.pop("workers")}
    if "address" in given:
        given["cluster"] = {"kind": "scheduler", "address": given.pop("address")}
    return given | {"storage_options": storage_options(given.get("storage_options"))}


def _fit_values(flags: Any) -> dict[str, Any]:
    given = _values(flags)
    for key, value in given.items():
        if key in _METHOD_OPTIONS and key not in SPELT_OPTIONS and isinstance(value, str):
            given[key] = parse_yaml(value, flag_names(key)[0])
    if "parameters" in given:
        texts = pairs(given["parameters"], "--parameter takes NAME=VALUE, such as max_iter=200, not {!r}.")
        given["parameters"] = {name: parse_yaml(value, f"--parameter {name}") for name, value in texts}
    section = {key: given.pop(key) for key in LabelOptions.model_fields if key in given}
    asked = [key for key, value in section.items() if value]
    if asked and given.get("labels") is False:
        raise DaskclusterError(
            f"{flag_names(asked[0])[0]} adds columns to the labels, and --no-labels writes none. Give one."
        )
    if asked or given.get("labels"):
        # The section is laid over the file's, so an empty one leaves that as it is.
        given["labels"] = section
    elif section and "labels" not in given:
        raise DaskclusterError(
            f"--no-{min(section).replace('_', '-')} takes a column from the labels. Give --labels with it."
        )
    return given


def _day(text: str | None) -> datetime.date:
    """Read the flag --date. Today is UTC's, so that a command means the same on every machine."""
    if text is None:
        return datetime.datetime.now(datetime.UTC).date()
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise DaskclusterError(f"--date takes a day such as 2026-01-31, not {text!r}.") from None
