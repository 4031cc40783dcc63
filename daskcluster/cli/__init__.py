"""The `daskcluster` command. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, CycloptsError, Parameter

from daskcluster._version import __version__
from daskcluster.cli.conventions import Json, StorageOptions, owns_process, storage_options, tell
from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.io.files.credentials import scrub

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

_COLLECTIONS_PER_FULL_ONE = 200

# These are imported when they are used, since their flags come from the configs, which need pydantic.
_JOB_COMMANDS = {
    "fit": "Find the clusters, fit a model, or sweep several and keep the best, without Prefect.\n\n"
    "Example: daskcluster fit events/ -o out/events",
    "predict": "Write a label for every row, in order, as partitioned Parquet.\n\n"
    "Example: daskcluster predict out/events events/ --keep id -o labels/events",
    "run": "Run a job's YAML file as a Prefect flow: a prediction if it names a model, or else a fit.\n\n"
    "It reports to the server that Prefect is set up to use, or else to a temporary one.",
}
for _place, (_name, _help) in enumerate(_JOB_COMMANDS.items(), 1):
    app.command(f"daskcluster.cli.job_commands:{_name}", name=_name, help=_help, sort_key=_place)

_Model = Annotated[str, Parameter(help="A job's output folder, a run folder or a model.json.")]
_Output = Annotated[str, Parameter(help="A job's output folder or URL.")]
_Run = Annotated[str, Parameter(help="An id from `daskcluster runs`, or enough of its start.")]
_Remove = Annotated[bool, Parameter(help="Take the pin away.")]


@app.command(sort_key=4)
def show(model: _Model, /, *, storage_option: StorageOptions = None, as_json: Json = False) -> None:
    """Print a saved model's candidates and clusters."""
    from daskcluster.cli.terminal import print_model

    print_model(model, storage_options(storage_option), as_json)


@app.command(sort_key=5)
def runs(output: _Output, /, *, storage_option: StorageOptions = None, as_json: Json = False) -> None:
    """List an output's runs, the oldest first."""
    from daskcluster.cli.terminal import print_result, print_runs
    from daskcluster.store.runs import list_runs

    print_result(list_runs(_location(output, storage_option)), as_json, print_runs)


@app.command(sort_key=6)
def compare(
    first: _Model, second: _Model, /, *, storage_option: StorageOptions = None, as_json: Json = False
) -> None:
    """Match the second model's clusters to the first's, and print how they differ."""
    from daskcluster.cli.terminal import print_comparison, print_result
    from daskcluster.jobs import refits

    found = refits.compare(_location(first, storage_option), _location(second, storage_option))
    print_result(found, as_json, print_comparison)


@app.command(sort_key=7)
def promote(output: _Output, run: _Run, /, *, storage_option: StorageOptions = None) -> None:
    """Publish a run: an earlier one as a rollback, or one that was held back.

    If PREFECT_API_URL is set, that server is sent the event of a publication.
    """
    from daskcluster.flows import events
    from daskcluster.store import runs as run_store

    run = run_store.promote(out := _location(output, storage_option), run)
    print(f"The latest run is now {run}.")
    events.announce_promotion(out, output, run)


@app.command(sort_key=8)
def pin(
    output: _Output, run: _Run, /, *, remove: _Remove = False, storage_option: StorageOptions = None
) -> None:
    """Keep a run, whatever keep_runs says."""
    from daskcluster.store import runs as run_store

    run = run_store.pin(_location(output, storage_option), run, not remove)
    print(f"The run {run} is {'no longer ' if remove else ''}pinned.")


@app.command(sort_key=9)
def sql(
    model: _Model,
    table: Annotated[str, Parameter(help="The table or view to label, such as shop.customers.")],
    /,
    *,
    dialect: Annotated[
        str, Parameter(help="duckdb (the default), postgres, bigquery, snowflake or spark.")
    ] = "duckdb",
    keep: Annotated[
        list[str] | None,
        Parameter(json_list=False, help="A column to give beside the label. May be repeated."),
    ] = None,
    approximate: Annotated[
        bool, Parameter(help="Allow a stated approximation where exact SQL is too large.")
    ] = False,
    storage_option: StorageOptions = None,
) -> None:
    """Print a query that labels the rows of a table as the model does.

    Example: daskcluster sql out/customers shop.customers --dialect postgres --keep id
    """
    from daskcluster.model.groups import GroupedModel
    from daskcluster.sql.statement import statement
    from daskcluster.store.model_files import open_model

    if isinstance(opened := open_model(_location(model, storage_option))[0], GroupedModel):
        raise DaskclusterError(
            "This model has one for each group, and a query holds only one. Label the rows with `daskcluster "
            "predict`, or take one group's query in Python: daskcluster.load(path)[key].to_sql(table)."
        )
    query, caveat = statement(opened, table, dialect, keep, approximate)
    if caveat:
        tell("warning", caveat)
    print(query)


@app.command(name="compile", sort_key=10)
def compile_kernels() -> None:
    """Compile all kernels for this processor now, so that no job has to."""
    from daskcluster.kernels.compiling import compile_all

    n_compiled, n_kernels = compile_all()
    print(f"Compiled {n_compiled} kernels. The cache holds all {n_kernels}.")


def _location(path: str, storage_option: Sequence[str] | None) -> "Location":
    from daskcluster.jobs.config_values import from_environment
    from daskcluster.store.location import Location

    return Location.of(path, from_environment(storage_options(storage_option)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 1 for a job that failed, 2 for a malformed command, 130 for Ctrl-C."""
    # A caller that passes arguments is another program.
    if arguments is None:
        owns_process.set()
        _tune_garbage_collector()
    try:
        with warnings.catch_warnings():
            # The model records these, and they are printed with it.
            warnings.simplefilter("ignore", DaskclusterWarning)
            return app(arguments, print_error=False, exit_on_error=False) or 0
    except CycloptsError as error:
        tell("error", f"{_without_assignments(str(error))} See daskcluster --help.")
        return 2
    except (DaskclusterError, OSError) as error:
        # These are faults in the input or the surroundings. Anything else is a bug, and keeps its traceback.
        tell("error", str(error))
        return 1
    except KeyboardInterrupt:
        tell("error", "Interrupted.")
        return 130


def _tune_garbage_collector() -> None:
    """Make full collections rare, as each walks the millions of objects that imports and numba leave."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _COLLECTIONS_PER_FULL_ONE)
    atexit.register(gc.freeze)


def _without_assignments(message: str) -> str:
    """Hide values, as the parser may quote a storage option that follows a misspelt flag."""
    return re.sub(r"=[^\s'\"]+", "=...", scrub(message))
