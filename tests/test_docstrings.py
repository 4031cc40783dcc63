"""The API reference is complete, and its examples run."""

import doctest
import inspect
import re
from pathlib import Path

import griffe
import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster import flows, scoring
from tests.support.expectations import expect_warnings

ROOT = Path(__file__).parents[1]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (dc, flows, scoring)
    for name in module.__all__
    if not name.startswith("__")
}
ESTIMATORS = [item for item in PUBLIC.values() if inspect.isclass(item) and hasattr(item, "fit")]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


def docstring(item):
    """Its own, or that of the function in a Prefect flow or task."""
    return inspect.cleandoc(getattr(item, "fn", item).__doc__)


def with_methods(name, item):
    yield name, item
    if inspect.isclass(item):
        for key, method in inspect.getmembers(item, inspect.isfunction):
            if method.__module__.startswith("daskcluster.") and method.__doc__:
                yield f"{name}.{key}", method


EXAMPLES = {
    name: docstring(item)
    for public in PUBLIC.items()
    for name, item in with_methods(*public)
    if ">>>" in docstring(item)
}
#: The warnings that an example gives, for the penguins' gaps and for a sweep that ends at its edge.
WARNINGS = {
    "daskcluster.fit": ["Dropped"],
    "daskcluster.flows.fit_flow": ["Dropped", "The best K"],
    "daskcluster.flows.predict_flow": ["Dropped"],
    "daskcluster.flows.write": ["Dropped", "The best K"],
}


def runs_a_flow(name):
    return re.search(r"_flow\(|@flow", EXAMPLES[name])


def entries(estimator, kind):
    sections = griffe.Docstring(docstring(estimator)).parse("google", warnings=False)
    return [entry.name for section in sections if section.kind.value == kind for entry in section.value]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.system] if runs_a_flow(name) else []) for name in EXAMPLES]
)
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch, request):
    if runs_a_flow(name):
        request.getfixturevalue("prefect_server")
    for folder in ("examples", "configs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(EXAMPLES[name], {"__name__": "example"}, name, None, 0)
    output = []
    with expect_warnings(*WARNINGS.get(name, ())):
        result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
            examples, out=output.append
        )
    assert not result.failed, "".join(output)


def test_every_class_has_an_example():
    assert {name for name, item in PUBLIC.items() if inspect.isclass(item)} <= set(EXAMPLES)


@every_estimator
def test_an_estimator_describes_its_parameters_and_cites_its_papers(estimator):
    assert entries(estimator, "parameters") == list(inspect.signature(estimator).parameters)
    assert re.search(r"^References:\n +- .*\(\d{4}\)", docstring(estimator), re.M)
    assert "\nExamples:\n" in docstring(estimator)


@every_estimator
def test_an_estimator_describes_its_fitted_attributes(estimator):
    rows = np.random.default_rng(0).normal(9 * np.eye(2).repeat(30, axis=0))
    fullest = {"covariance_type": "lowrank"} if hasattr(estimator, "covariance_type") else {}
    model = estimator(2, **fullest).fit(pd.DataFrame(rows, columns=["a", "b"]))
    fitted = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    assert sorted(entries(estimator, "attributes")) == fitted


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M)
    assert sorted(listed) == sorted(PUBLIC)
