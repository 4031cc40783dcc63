"""The `daskcluster` command. Each command imports what it needs, so that `--help` answers at once."""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from daskcluster._version import __version__
from daskcluster.errors import DaskclusterError, DaskclusterWarning

#: Faults in the input or the surroundings. Anything else is a bug, and keeps its traceback.
_EXPECTED = (DaskclusterError, OSError)

app = App(
    name="daskcluster",
    help="Cluster data that outgrows memory, on Dask.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON, and nothing else.")]


@app.command(sort_key=1)
def fit(
    *data: str,
    k: Annotated[str | None, Parameter(name=["-k", "--k"])] = None,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    config: str | None = None,
    method: str | None = None,
    columns: str | None = None,
    weights: str | None = None,
    criterion: str | None = None,
    covariance_type: str | None = None,
    standardize: Annotated[bool | None, Parameter(negative="--no-standardize")] = None,
    missing: str | None = None,
    random_state: int | None = None,
    parameter: Annotated[list[str] | None, Parameter(alias="-p", json_list=False)] = None,
    workers: int | None = None,
    scheduler: str | None = None,
    as_json: _Json = False,
) -> None:
    """Fit a model, or sweep several and keep the best, without Prefect.

    Example: daskcluster fit events/ -k 2..12 --columns a,b -o out/events

    Parameters
    ----------
    data
        Parquet or CSV: files, folders, globs or URLs.
    k
        The number of clusters: 8, or 2..12 or 2,4,8 for a sweep.
    output
        The folder or URL that receives the run.
    config
        A job's YAML file. Flags override it.
    method
        gmm (default; a Gaussian mixture), kmeans, minibatch, kmedoids or linkage.
    columns
        The columns to cluster, as a,b,c. Default: the numeric ones.
    weights
        A column of row weights.
    criterion
        What picks a sweep's best model: bic (default), aic or knee; icl for gmm; silhouette,
        calinski_harabasz, davies_bouldin or inertia for the other methods.
    covariance_type
        full (default), tied, diag or spherical; several, as full,diag, make a sweep.
    standardize
        Scale each column to unit variance for the fit.
    missing
        What a row with a missing value does: drop (default) or raise.
    random_state
        The seed. Default: 0.
    parameter
        An argument of the estimator, as max_iter=200. May be repeated.
    workers
        Run on this many local worker processes. Default: threads in this process.
    scheduler
        Run on the Dask scheduler at this address.
    """
    from daskcluster.jobs.config import config_from_flags

    flags = {
        "data": list(data) or None,
        "k": k,
        "output": output,
        "method": method,
        "columns": columns,
        "weights": weights,
        "criterion": criterion,
        "covariance_type": covariance_type,
        "standardize": standardize,
        "missing": missing,
        "random_state": random_state,
        "parameters": dict(map(_assignment, parameter)) if parameter else None,
        "cluster": _cluster_section(workers, scheduler),
    }
    job = config_from_flags(config, flags)

    from daskcluster.terminal import progress_bar

    with progress_bar() as listener:
        from daskcluster.jobs.stages import run_job

        folder = run_job(job, listener)
    show(folder, as_json=as_json)


@app.command(sort_key=2)
def run(file: str, /, *, as_json: _Json = False) -> None:
    """Run a job's YAML file as a Prefect flow.

    It reports to the server that Prefect is set up to use, or else to a temporary one.

    Parameters
    ----------
    file
        The job's YAML file.
    """
    from daskcluster.jobs.config import JobConfig

    job = JobConfig.from_file(file)

    from daskcluster.jobs.stages import plan

    # A bad parameter should not have to wait for a server to start.
    plan(job)

    from daskcluster.flows import fit_flow

    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_expected_traceback)
    show(fit_flow(job), as_json=as_json)


@app.command(sort_key=3)
def show(model: str, /, *, as_json: _Json = False) -> None:
    """Print a saved model's candidates and clusters.

    Parameters
    ----------
    model
        A job's output folder, a run folder or a model.json.
    """
    from daskcluster.data.listing import redact
    from daskcluster.jobs.summary import summarize
    from daskcluster.store.model_files import read_model
    from daskcluster.terminal import print_summary

    summary = {"path": redact(model)} | summarize(read_model(model))
    if as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        print_summary(summary)
    for warning in summary["warnings"]:
        _tell("warning", warning)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 1 for a job that failed, 2 for a malformed command, 130 for Ctrl-C."""
    try:
        with warnings.catch_warnings():
            # The model records these, and they are printed with it.
            warnings.simplefilter("ignore", DaskclusterWarning)
            app(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        _tell("error", f"{error} See daskcluster --help.")
        return 2
    except _EXPECTED as error:
        _tell("error", str(error))
        return 1
    except KeyboardInterrupt:
        _tell("error", "Interrupted.")
        return 130
    return 0


def _tell(level: str, message: str) -> None:
    from daskcluster.terminal import printable

    print(f"{level}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def _assignment(text: str) -> tuple[str, Any]:
    from daskcluster.jobs.config_file import parse_yaml

    name, equals, value = text.partition("=")
    if not (name and equals):
        raise DaskclusterError(f"--parameter takes NAME=VALUE, such as max_iter=200, not {text!r}.")
    return name, parse_yaml(value, f"--parameter {name}")


def _cluster_section(workers: int | None, scheduler: str | None) -> dict[str, Any] | None:
    if workers is not None and scheduler is not None:
        raise DaskclusterError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
    if workers is not None:
        return {"kind": "local", "workers": workers}
    return None if scheduler is None else {"kind": "scheduler", "address": scheduler}


def _is_not_expected_traceback(record: logging.LogRecord) -> bool:
    """The run's final state, which Prefect logs too, carries the message."""
    return not (record.exc_info and isinstance(record.exc_info[1], _EXPECTED))
