"""Keys, flags, Prefect's form and the manual's tables all follow from one declaration of each option."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from rich.console import Console

from daskcluster.cli import app, main
from daskcluster.io.options import NAMES
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig, PredictConfig
from daskcluster.methods.options import defaults_of
from daskcluster.methods.parameters import PARAMETERS

ROOT = Path(__file__).parents[2]
PLACES = {"data": "in", "output": "out"}


def form_defaults(kind):
    properties = kind.model_json_schema()["properties"]
    return {key: field["default"] for key, field in properties.items() if "default" in field}


@pytest.mark.parametrize("given", [{}, {"k": 3}, *({"k": 3, "method": method} for method in PARAMETERS)])
def test_the_forms_own_defaults_plan_the_same_fit_as_none(given):
    form = form_defaults(JobConfig) | PLACES | given
    jsonschema.validate(form, JobConfig.model_json_schema())
    filled, bare = JobConfig(**form), JobConfig(**PLACES | given)
    assert filled == bare
    planned = stages.plan(filled).method.parameters
    _, *defaults = defaults_of(PARAMETERS[bare.method]).items()
    assert {name: planned[name] for name, _ in defaults} == dict(defaults)


def test_the_forms_own_defaults_give_the_same_prediction_as_none():
    given = PLACES | {"model": "model"}
    assert PredictConfig(**form_defaults(PredictConfig) | given) == PredictConfig(**given)


def test_the_form_offers_the_words_of_a_rule():
    offered = JobConfig.model_json_schema()["properties"]["linkage"]["anyOf"][0]["enum"]
    assert sorted(offered) == ["average", "complete", "single", "ward"]


def test_every_option_of_reading_is_a_key():
    assert set(NAMES) <= set(JobConfig.model_fields)


def test_the_help_gives_each_methods_own_default(capsys):
    app.help_print(["fit"], console=Console(width=2000))
    helps = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if line[2:4] == "--"}
    assert "Default: auto for the automatic fit; full for gmm, student." in helps["--covariance-type"]
    assert "Default: 1000 for gmm, student; 300 for kmeans; 100 for minibatch;" in helps["--max-iter"]
    assert "Default: 0." in helps["--random-state"]
    assert "Default: bic." in helps["--criterion"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--tol 1e-6 --n-init 3", {"tol": 1e-6, "n_init": 3}),
        ("--tol auto -p max_iter=7", {"tol": "auto", "max_iter": 7}),
        ("--no-prior --categorical 1,2", {"prior": False, "categorical": ["1", "2"]}),
        ("--method kmeans --init [[0],[1]] --effort 2", {"init": [[0], [1]], "effort": 2}),
    ],
)
def test_a_flag_gives_its_key_a_value_of_the_declared_type(flags, expected, monkeypatch):
    checked = []
    monkeypatch.setattr(stages, "check", lambda job: checked.append(job) or {"roles": []})
    assert main(["fit", "in", "-o", "out", "-k", "2", "--check", *flags.split()]) == 0
    assert checked[0].method_options() == expected


def test_the_manuals_tables_are_current():
    reference = runpy.run_path(ROOT / "docs/reference.py")
    for page in reference["PAGES"]:
        assert reference["rewritten"](page) == page.read_text(encoding="utf-8"), "Run docs/reference.py."


WITH_A_NEW_OPTION = """
import json, runpy, sys
from dataclasses import KW_ONLY, dataclass
from daskcluster.methods import parameters
from daskcluster.methods.options import option, whole

@dataclass(eq=False, repr=False)
class Extended(parameters.KMeansParameters):
    _: KW_ONLY
    patience: int = option(4, whole(1), "How long to wait.")

parameters.KMeansParameters = parameters.PARAMETERS["kmeans"] = Extended

import daskcluster as dc
from daskcluster.cli import app, main
from daskcluster.jobs.config import JobConfig
from daskcluster.plan import build

root, out = sys.argv[1:]
fit = ["fit", f"{root}/examples/penguins", "-o", out, "--method", "kmeans", "-k", "2", "--no-report"]
main(["fit", "--help"])
main([*fit, "--patience", "7"])
print(json.dumps({
    "stored": dc.load(out).patience,
    "for the mathematics": build("kmeans", 2, patience=5).method.options.patience,
    "estimator": [dc.KMeans().get_params()["patience"], "patience: How long to wait." in dc.KMeans.__doc__],
    "refused": main([*fit, "--patience", "0"]),
    "form": JobConfig.model_json_schema()["properties"]["patience"],
    "manual": runpy.run_path(f"{root}/docs/reference.py")["table"]("methods"),
}))
"""


def test_a_new_option_needs_only_its_declaration(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WITH_A_NEW_OPTION, ROOT, tmp_path / "out"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    *printed, last = done.stdout.splitlines()
    found, described = json.loads(last), "For kmeans: How long to wait. Default: 4."
    assert any("--patience INT" in line for line in printed)
    assert found["stored"] == 7
    assert found["for the mathematics"] == 5
    assert found["estimator"] == [4, True]
    assert found["refused"] == 1
    assert "patience must be a whole number of at least 1, not 0" in done.stderr
    assert found["form"]["description"] == described
    assert found["form"]["anyOf"] == [{"type": "integer"}, {"type": "null"}]
    assert f"| `patience` | `--patience` | {described} |" in found["manual"]
