import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import daskcluster as dc
from daskcluster.cli import main

PENGUINS = str(Path(__file__).parents[1] / "examples/penguins")
BILLS = ["--columns", "bill_length_mm,bill_depth_mm"]
NO_REPORT = ["--config", "no-report.yaml"]


def command(*arguments):
    """Run the real command, and return its output with the packages that it imported."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "daskcluster", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    return done.stdout, {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("no-report.yaml").write_text("report: false")


SLOW = {"dask", "numba", "pandas", "prefect", "sklearn"}


@pytest.mark.parametrize(("flag", "expected"), [("--help", "predict"), ("--version", dc.__version__)])
def test_help_and_version_import_nothing_slow(flag, expected):
    text, imported = command(flag)
    assert expected in text
    assert imported.isdisjoint({*SLOW, "numpy", "pydantic"})


@pytest.mark.parametrize(("name", "expected"), [("fit", "--columns"), ("predict", "--keep")])
def test_the_help_of_a_job_imports_only_its_declarations(name, expected):
    text, imported = command(name, "--help")
    assert expected in text
    assert imported.isdisjoint(SLOW)


def test_an_automatic_fit_of_files_on_threads_imports_no_slow_module_that_it_does_not_use():
    program = "import sys; from daskcluster.cli import main; main(); print(*sys.modules)"
    arguments = [sys.executable, "-c", program, "fit", PENGUINS, "--exclude", "species", "-o", "out"]
    imported = set(subprocess.check_output(arguments, text=True).splitlines()[-1].split())
    assert "daskcluster.methods.auto.pipeline" in imported
    slow = {
        "sklearn",
        "scipy.stats",
        "scipy.optimize",
        "distributed",
        "dask.array",
        "dask.dataframe",
        "prefect",
    }
    assert not slow & imported


def test_fit_prints_only_json_and_imports_only_what_it_needs():
    text, imported = command("fit", PENGUINS, "-k", "1..3", *BILLS, "-o", "out", "--json")
    result = json.loads(text)
    assert Path(result["path"], "report.html").is_file()
    assert "dask" in imported
    assert imported.isdisjoint({"prefect", "distributed", "sklearn"})
    assert (result["n_rows"], result["n_dropped"]) == (342, 2)
    assert [row["k"] for row in result["sweep"]] == [1, 2, 3]
    assert result["k"] == min(result["sweep"], key=lambda row: row["bic"])["k"] == 3
    assert dc.load(result["path"]).means_.tolist() == [row["centre"] for row in result["components"]]


def test_fit_names_the_columns_it_took_and_show_repeats_the_result(capsys):
    assert main(["fit", PENGUINS, "-k", "1", "-o", "out", *NO_REPORT]) == 0
    fitted = capsys.readouterr()
    assert "bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g\n" in fitted.out
    assert "year (a calendar column)" in fitted.out
    assert "342 used, 2 dropped" in fitted.out
    assert all(line.startswith("warning: ") for line in fitted.err.splitlines())
    assert main(["show", "out"]) == 0
    assert capsys.readouterr().out.partition("Path")[0] == fitted.out.partition("Path")[0]


def test_a_criterion_that_is_not_a_score_is_shown(capsys):
    assert main(["fit", PENGUINS, "-k", "1..4", *BILLS, "--criterion", "knee", "-o", "out", *NO_REPORT]) == 0
    assert "chosen by knee" in capsys.readouterr().out


def test_fit_and_predict_fill_the_date(capsys):
    Path("2024-02-29").symlink_to(PENGUINS)
    day = ["--date", "2024-03-01"]
    assert main(["fit", "{date-1}", "-k", "2", *BILLS, "-o", "out", *day, *NO_REPORT]) == 0
    assert main(["predict", "out", "{date-1}", "-o", "labels/{date:%Y/%m}", *day]) == 0
    assert list(Path("labels/2024/03").glob("part-*.parquet"))


def test_the_refit_flags_skip_gate_and_retain(capsys):
    def fit(*flags):
        refit = ["-o", "out", "--previous", "latest", "--json", *NO_REPORT]
        assert main(["fit", PENGUINS, *BILLS, *refit, *flags]) == 0
        return json.loads(capsys.readouterr().out)

    first = fit("-k", "3")
    assert fit("-k", "3")["path"] == first["path"]
    assert fit("-k", "1", "--gate")["held_back"]
    assert dc.load("out").n_components == 3
    last = fit("-k", "2", "--keep-runs", "1")
    assert [run.name for run in Path("out/runs").iterdir()] == [Path(last["path"]).name]


@pytest.mark.system
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "daskcluster", "fit", PENGUINS, "-k", "2", "-o", "out", "--json"]
    arguments += NO_REPORT
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        drawn = b""
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                drawn += chunk
        os.close(screen)
        assert json.load(process.stdout)["k"] == 2
    assert b"passes:" in drawn


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["fit", "absent.parquet", "-k", "2", "-o", "out"], 1, "absent.parquet"),
        (["fit", PENGUINS, "--method", "gmm", "-o", "out"], 1, "k is required"),
        (["fit", PENGUINS, "-k", "999", "-o", "out"], 1, "344"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "--columns", "beak"], 1, "beak"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "--method", "magic"], 1, "magic"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "--missing", "raise"], 1, "missing"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "-p", "max_itr=3"], 1, "max_itr"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "-p", "max_iter"], 1, "NAME=VALUE"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "--workers", "2", "--scheduler", "x"], 1, "only one"),
        (["fit", PENGUINS, "--colums", "a"], 2, "--columns"),
        (["fit", PENGUINS, "--storage-opton=secret=hunter2"], 2, "--storage-option"),
        (["fit", PENGUINS, "-k", "2", "-o", "out", "--date", "31/01"], 1, "2026-01-31"),
        (["run", "absent.yaml"], 1, "absent.yaml"),
        (["show", "absent", "--json"], 1, "No model at"),
    ],
)
def test_an_error_is_one_line_and_publishes_nothing(capsys, arguments, status, message):
    assert main(arguments) == status
    out, err = capsys.readouterr()
    [line] = err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert "hunter2" not in line
    assert out == ""
    assert not Path("out/latest.json").exists()


# This comes last, because the client stays current and its log would reach the other tests' standard error.
@pytest.mark.system
def test_flags_override_a_config_and_reach_a_running_scheduler(client, capsys):
    Path("job.yaml").write_text(f"data: {PENGUINS}\nk: 5\noutput: out\ncovariance_type: diag\nreport: false")
    flags = ["-k", "2", *BILLS, "-p", "max_iter=77", "--scheduler", client.scheduler.address]
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert main(["fit", "--config", "job.yaml", *flags]) == 0
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    model = dc.load("out")
    assert (model.n_components, model.covariance_type, model.max_iter) == (2, "diag", 77)
