"""The declarations of the methods' options."""

import inspect

import griffe
import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.estimation.constraints import CONSTRAINTS
from daskcluster.methods import parameters
from daskcluster.methods.kmeans.seeding import SEEDINGS
from daskcluster.methods.linkage.tree import LINKAGES
from daskcluster.methods.options import check, defaults_of, documented_arguments, rules_of

every_method = pytest.mark.parametrize("kind", parameters.PARAMETERS.values())


def test_the_names_are_those_that_are_implemented():
    assert set(parameters.COVARIANCE_TYPES) == {*CONSTRAINTS, "all", "lowrank"}
    assert set(parameters.SEEDINGS) == set(SEEDINGS)
    assert set(parameters.LINKAGES) == set(LINKAGES)


@every_method
def test_the_defaults_obey_the_rules_and_a_stray_value_does_not(kind):
    assert defaults_of(kind) == vars(kind())
    check(defaults_of(kind), rules_of(kind))
    for name in rules_of(kind):
        with pytest.raises(DaskclusterError, match=f"^{name} must be .*, not -1.5"):
            check({name: -1.5}, rules_of(kind))


@every_method
def test_only_the_number_of_clusters_is_positional(kind):
    first, *others = inspect.signature(kind).parameters.values()
    assert first.name in ("n_clusters", "n_components")
    assert {item.kind for item in others} == {inspect.Parameter.KEYWORD_ONLY}


@every_method
def test_the_documented_arguments_follow_the_signature(kind):
    sections = griffe.Docstring(f"A title.\n\n{documented_arguments(kind)}").parse("google", warnings=False)
    assert [entry.name for entry in sections[1].value] == list(inspect.signature(kind).parameters)
