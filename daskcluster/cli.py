"""The `daskcluster` command. Each command imports what it needs, so that `--help` answers at once."""

import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, CycloptsError, Parameter

from daskcluster import results
from daskcluster._version import __version__
from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.io.files.credentials import scrub
from daskcluster.io.files.faults import is_lasting
from daskcluster.options import Date, Fitting, Json, Shared, StorageOptions

if TYPE_CHECKING:
    from daskcluster.store.location import Location

app = App(
    name="daskcluster",
    help="Cluster data that outgrows memory, on Dask.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
# EX_CONFIG of sysexits.h.
_BAD_CONFIG = 78


@app.command(sort_key=1)
def fit(
    *data: str,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    config: str | None = None,
    fitting: Fitting | None = None,
    parameter: Annotated[list[str] | None, Parameter(alias="-p", json_list=False)] = None,
    labels: Annotated[bool | None, Parameter(negative="--no-labels")] = None,
    keep: str | None = None,
    shared: Shared | None = None,
    check: bool = False,
    as_json: Json = False,
) -> int:
    """Find the clusters, fit a model, or sweep several and keep the best, without Prefect.

    Example: daskcluster fit events/ -o out/events

    Parameters
    ----------
    data
        Parquet, CSV, JSON Lines, .npy or Zarr: files, folders, globs or URLs. Or a Delta or Iceberg table.
    output
        The folder or URL that receives the run.
    config
        A job's YAML file. Flags override it.
    parameter
        An argument of the estimator, as max_iter=200. May be repeated.
    labels
        Write each row's label into the run's labels/ folder.
    keep
        Columns to copy into the labels for joining, as id,day. Implies --labels.
    check
        Only check the settings, the output and the input's columns. A lasting fault exits with 78.
    """
    from daskcluster.jobs import flags
    from daskcluster.jobs.config import JobConfig

    try:
        given = vars(fitting or Fitting()) | vars(shared or Shared())
        given |= {"parameters": flags.parameters(parameter), "labels": flags.labels(labels, keep)}
        job = flags.job(JobConfig, config, data=list(data) or None, output=output, **given)
        if check:
            from daskcluster.jobs import stages

            stages.check(job)
            return 0
    except (DaskclusterError, OSError) as error:
        if not check or (isinstance(error, OSError) and not is_lasting(error)):
            raise
        results.tell("error", str(error))
        return _BAD_CONFIG

    from daskcluster.terminal import progress_bar

    with progress_bar() as listener:
        from daskcluster.jobs.stages import run_job

        folder = run_job(job, listener)
    results.print_run(job, folder, as_json)
    return 0


@app.command(sort_key=2)
def predict(
    model: str | None = None,
    /,
    *data: str,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    config: str | None = None,
    keep: str | None = None,
    probabilities: Annotated[bool | None, Parameter(negative="--no-probabilities")] = None,
    log_density: Annotated[bool | None, Parameter(negative="--no-log-density")] = None,
    incremental: Annotated[bool | None, Parameter(negative="--no-incremental")] = None,
    format: str | None = None,
    gate: Annotated[bool | None, Parameter(negative="--no-gate")] = None,
    shared: Shared | None = None,
    as_json: Json = False,
) -> None:
    """Write a label for every row, in order, as partitioned Parquet.

    Example: daskcluster predict out/events events/ --keep id -o labels/events

    Parameters
    ----------
    model
        A job's output folder, a run folder or a model.json.
    data
        Parquet, CSV, JSON Lines, .npy or Zarr: files, folders, globs or URLs. Or a Delta or Iceberg table.
    output
        The folder or URL that receives the labels, in place of earlier ones.
    config
        A prediction's YAML file. Flags override it.
    keep
        Columns to copy into the labels for joining, as id,day.
    probabilities
        Mixtures: write each cluster's probability.
    log_density
        Mixtures: write each row's log-density.
    incremental
        Label only the files that are new or changed since the output was written.
    format
        parquet (default) for a folder of files, or delta for a Delta Lake table.
    gate
        Refuse input that is empty, or has a column unlike what the fit saw. Default: on.
    """
    from daskcluster.jobs import flags
    from daskcluster.jobs.predict_config import PredictConfig

    given = vars(shared or Shared()) | {
        "keep": keep,
        "probabilities": probabilities,
        "log_density": log_density,
        "incremental": incremental,
        "format": format,
        "gate": gate,
    }
    job = flags.job(PredictConfig, config, model=model, data=list(data) or None, output=output, **given)

    from daskcluster.terminal import progress_bar

    with progress_bar() as listener:
        from daskcluster.jobs.prediction import run_prediction

        written = run_prediction(job, listener)
    results.print_labels(written, as_json)


@app.command(sort_key=3)
def run(file: str, /, *, date: Date = None, as_json: Json = False) -> None:
    """Run a job's YAML file as a Prefect flow: a prediction if it names a model, and otherwise a fit.

    It reports to the server that Prefect is set up to use, or else to a temporary one.

    Parameters
    ----------
    file
        The job's YAML file.
    """
    from daskcluster.jobs import flags
    from daskcluster.jobs.config import JobConfig
    from daskcluster.jobs.config_file import read_settings
    from daskcluster.jobs.predict_config import PredictConfig

    job = flags.job(PredictConfig if "model" in read_settings(file) else JobConfig, file, date=date)
    if isinstance(job, JobConfig):
        from daskcluster.jobs.stages import plan

        # A bad parameter should not have to wait for a server to start.
        plan(job)

    from daskcluster.flows import fit_flow, predict_flow, run_context

    with run_context.as_a_command():
        if isinstance(job, JobConfig):
            results.print_run(job, fit_flow(job), as_json)
        elif isinstance(job, PredictConfig):
            results.print_labels(predict_flow(job), as_json)


@app.command(sort_key=4)
def show(model: str, /, *, storage_option: StorageOptions = None, as_json: Json = False) -> None:
    """Print a saved model's candidates and clusters.

    Parameters
    ----------
    model
        A job's output folder, a run folder or a model.json.
    """
    from daskcluster.jobs import flags

    results.print_model(model, flags.storage_options(storage_option), as_json)


@app.command(sort_key=5)
def runs(output: str, /, *, storage_option: StorageOptions = None, as_json: Json = False) -> None:
    """List an output's runs, the oldest first.

    Parameters
    ----------
    output
        A job's output folder or URL.
    """
    from daskcluster.store.runs import list_runs
    from daskcluster.terminal import print_runs

    results.print_result(list_runs(_location(output, storage_option)), as_json, print_runs)


@app.command(sort_key=6)
def compare(
    first: str, second: str, /, *, storage_option: StorageOptions = None, as_json: Json = False
) -> None:
    """Match the second model's clusters to the first's, and print how they differ.

    Parameters
    ----------
    first
        A job's output folder, a run folder or a model.json.
    second
        The same.
    """
    from daskcluster.jobs import refits
    from daskcluster.terminal import print_comparison

    found = refits.compare(_location(first, storage_option), _location(second, storage_option))
    results.print_result(found, as_json, print_comparison)


@app.command(sort_key=7)
def promote(output: str, run: str, /, *, storage_option: StorageOptions = None) -> None:
    """Publish a run: an earlier one as a rollback, or one that was held back.

    If PREFECT_API_URL is set, that server is sent the event of a publication.

    Parameters
    ----------
    output
        A job's output folder or URL.
    run
        An id from `daskcluster runs`, or enough of its start.
    """
    from daskcluster.flows import events
    from daskcluster.store import runs as run_store

    run = run_store.promote(out := _location(output, storage_option), run)
    print(f"The latest run is now {run}.")
    events.announce_promotion(out, output, run)


@app.command(sort_key=8)
def pin(output: str, run: str, /, *, remove: bool = False, storage_option: StorageOptions = None) -> None:
    """Keep a run, whatever keep_runs says.

    Parameters
    ----------
    output
        A job's output folder or URL.
    run
        An id from `daskcluster runs`, or enough of its start.
    remove
        Take the pin away.
    """
    from daskcluster.store import runs as run_store

    run = run_store.pin(_location(output, storage_option), run, not remove)
    print(f"The run {run} is {'no longer ' * remove}pinned.")


def _location(path: str, storage_option: Sequence[str] | None) -> "Location":
    from daskcluster.jobs import flags
    from daskcluster.jobs.job import from_environment
    from daskcluster.store.location import Location

    return Location.of(path, from_environment(flags.storage_options(storage_option)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 1 for a job that failed, 2 for a malformed command, 130 for Ctrl-C."""
    try:
        with warnings.catch_warnings():
            # The model records these, and they are printed with it.
            warnings.simplefilter("ignore", DaskclusterWarning)
            return app(arguments, print_error=False, exit_on_error=False) or 0
    except CycloptsError as error:
        results.tell("error", f"{_without_assignments(str(error))} See daskcluster --help.")
        return 2
    except (DaskclusterError, OSError) as error:
        # These are faults in the input or the surroundings. Anything else is a bug, and keeps its traceback.
        results.tell("error", str(error))
        return 1
    except KeyboardInterrupt:
        results.tell("error", "Interrupted.")
        return 130


def _without_assignments(message: str) -> str:
    """The parser quotes what it cannot place, which may be a storage option after a misspelt flag."""
    return re.sub(r"=[^\s'\"]+", "=...", scrub(message))
