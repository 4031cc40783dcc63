"""The tests keep daskcluster's warnings as errors, and share code only through tests/support."""

import ast
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
#: The calls that can switch a warning off.
FILTERS = {"filterwarnings", "simplefilter", "catch_warnings"}
#: A filter may name these categories, which are not daskcluster's.
FOREIGN_CATEGORIES = ("ConvergenceWarning", "DeprecationWarning")


def forbidden_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                top, *rest = name.split(".")
                of_tests = top == "tests" and any(part.startswith(("test_", "conftest")) for part in rest)
                if top in ("benchmarks", "") or of_tests:
                    yield f"line {node.lineno} imports {name}"


def forbidden_filters(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in FILTERS:
            arguments = [ast.unparse(item) for item in (*node.args, *node.keywords)]
            for argument in arguments:
                named = argument if ":" in argument else " ".join(arguments)
                if "ignore" in argument and not any(category in named for category in FOREIGN_CATEGORIES):
                    yield f"line {node.lineno} has {ast.unparse(node)}"


def faults(find, but=()):
    return [
        f"{name}: {fault}"
        for path in sorted(TESTS.rglob("*.py"))
        if not (name := path.relative_to(TESTS).as_posix()).startswith(tuple(but))
        for fault in find(ast.parse(path.read_text(encoding="utf-8")))
    ]


def test_no_test_imports_a_benchmark_or_another_test():
    assert faults(forbidden_imports) == [], "Move what is shared into tests/support."


def test_no_test_switches_our_warnings_off():
    found = faults(forbidden_filters, but=["support/expectations.py"])
    assert found == [], "Expect the warning with pytest.warns or tests.support.expectations."


@pytest.mark.parametrize(
    ("find", "code", "forbidden"),
    [
        (forbidden_imports, "from benchmarks import gaps", True),
        (forbidden_imports, "import benchmarks.gaps", True),
        (forbidden_imports, "from tests.io import test_csv", True),
        (forbidden_imports, "from tests.io.conftest import table", True),
        (forbidden_imports, "from .test_csv import table", True),
        (forbidden_imports, "from tests.support.tables import messy", False),
        (forbidden_filters, "pytest.mark.filterwarnings('ignore:Dropped')", True),
        (
            forbidden_filters,
            "pytest.mark.filterwarnings('ignore::DeprecationWarning', 'ignore:Dropped')",
            True,
        ),
        (forbidden_filters, "warnings.simplefilter('ignore', UserWarning)", True),
        (forbidden_filters, "warnings.catch_warnings(action='ignore')", True),
        (forbidden_filters, "warnings.simplefilter('ignore', DeprecationWarning)", False),
        (forbidden_filters, "pytest.mark.filterwarnings('error')", False),
    ],
)
def test_the_rules_tell_what_is_forbidden(find, code, forbidden):
    assert any(find(ast.parse(code))) == forbidden
