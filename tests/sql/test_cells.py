"""Cells, names and levels mean to the query what they mean to the model."""

import math
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import sqlglot
from sqlglot import exp

import daskcluster as dc
from daskcluster.cli import main
from daskcluster.model.levels import Levels, as_level
from daskcluster.model.spelling import Spelling
from daskcluster.sql.dialects import DIALECTS
from daskcluster.sql.encoding import encode, source_column
from daskcluster.sql.level_codes import GAP, UNSURE, level_code
from daskcluster.sql.stages import Stages
from daskcluster.sql.terms import node
from tests.support.databases import quoted
from tests.support.expectations import allow_warnings, expect_warnings

AWKWARD = ["it's", 'say "x"', "back\\", "a.b", "x'); DROP TABLE t; --", "*/ /*", "${x} %s ?", "two\nlines"]
LEVELS = [
    Levels(("Low", "high", "New  York", "Straße", "Élan", "NA"), pooled=True, gaps=("?",)),
    Levels(("a", "A", *AWKWARD), blank="a"),
    Levels((1, 7, 2.5, 10**17 + 1), gaps=(-99,), pooled=True),
    Levels(("007", "1", "2.50", "2020-01-02")),
    Levels((False, True)),
    Levels(("N", "Y")),
]
TEXTS = ["low", " LOW\t", "new\u00a0york", "STRASSE", "éLAN", "E\u0301lan", "São Paulo", "NA", "n/a", "", "?"]
TEXTS += ["a", "A", "7", "007", "7.0", "7.00", "2.5", "2.50", "-99", "yes", "TRUE", "f", "0", "1", *AWKWARD]
CELLS = [
    pa.array([*TEXTS, None]),
    pa.array([0, 1, 7, -99, 10**17 + 1, 10**17, None]),
    pa.array([0.0, 1.0, 7.0, 2.5, -99.0, math.nan]),
    pa.array([Decimal("7.00"), Decimal("2.50"), Decimal("1.00"), Decimal("-99.00")]),
    pa.array([True, False, None]),
]


def values(database, cells, define):
    """The value that `define` works out for each cell of a column x."""
    database.load("cells", pa.table({"x": cells}))
    stages = Stages(DIALECTS[database.dialect], "step_")
    alias = define(stages)
    tables, last = stages.written(exp.to_table("cells").as_("source"), [node(alias)])
    return database.run(f"WITH {', '.join(tables)} SELECT {alias} FROM {last}")[alias].tolist()


def codes(database, cells, levels):
    return values(database, cells, lambda stages: level_code(stages, source_column(stages, "x"), levels))


def two_centres(column="x", **options):
    with allow_warnings(""):
        return dc.fit(pd.DataFrame({column: [1.0, 2, 100, 101]}), 2, method="kmeans", **options)


@pytest.mark.parametrize("levels", LEVELS)
def test_a_cell_of_any_type_has_the_models_code(levels, database):
    for cells in CELLS:
        expected = [levels.code(as_level(cell)) for cell in cells.to_pylist()]
        assert codes(database, cells, levels) == np.nan_to_num(expected, nan=GAP).tolist()


def test_a_spelling_that_only_unicode_could_settle_is_not_guessed(database):
    assert codes(database, ["ｌｏｗ", "ｌｏｗz", "東京"], Levels(("low", "high"))) == [UNSURE, GAP, GAP]


@pytest.mark.parametrize(
    ("spelling", "cells"),
    [
        (Spelling(".", "$"), ["$1,234.50", "-$5", "($7.25)", "$ -", "12"]),
        (Spelling(",", "€"), ["1.234,50 €", "3,5€", "€ 7-"]),
        (Spelling(".", "%"), ["21%", "−0.5 %"]),
        (Spelling(".", "duration"), ["2 days 03:04:05.5", "-1 days +23:00:00", "1 day", "51:00:09", "12"]),
    ],
)
def test_written_numbers_are_read_as_the_fit_read_them(spelling, cells, database):
    model = two_centres().get_model()
    model = replace(model, schema=replace(model.schema, spellings={0: spelling}))

    def read(column):
        return values(database, column, lambda stages: encode(stages, model).numbers[0])

    assert read(cells) == list(map(spelling.parse, cells))
    assert read([1234.5]) == [1234.5]
    if spelling.unit == "duration":
        assert read(pa.array(pd.to_timedelta(["400 days 00:00:01.5", "-1h"]))) == [400 * 86400 + 1.5, -3600]


def test_gaps_are_dropped_and_what_predict_refuses_is_null(database):
    model = two_centres(transforms={"x": "log"}, na_values=[-99])
    low, high = model.predict(pd.DataFrame({"x": [1, 100]}))
    numbers = pa.table({"x": [1e-200, 500, None, math.nan, -99, 0, -3, math.inf]})
    np.testing.assert_array_equal(database.labels(model, numbers), [low, high, -1, -1, -1, *[np.nan] * 3])
    texts = pa.table({"x": [" 1 ", "NA", "many"]})
    np.testing.assert_array_equal(database.labels(model, texts), [low, -1, np.nan])
    assert database.labels(model, pa.table({"x": [True]})) == [low]
    assert np.isnan(database.labels(two_centres(missing="raise"), pa.table({"x": [math.nan]}))).all()


@pytest.mark.system
def test_one_hot_columns_are_folded(database):
    generator = np.random.default_rng(0)
    groups = generator.integers(3, size=300)
    frame = pd.get_dummies(pd.Series(groups).map("abc".__getitem__), prefix="plan", dtype=float)
    frame["x"] = 5.0 * groups + generator.normal(size=300)
    with allow_warnings(""):
        model = dc.fit(frame)
        frame = frame.mask(generator.random(frame.shape) < 0.3).mask(generator.random(frame.shape) < 0.1, 1)
        expected = model.predict(frame)
    assert model.get_model().schema.levels[0].indicators
    np.testing.assert_array_equal(database.labels(model, frame), expected)


@pytest.mark.parametrize("name", [*AWKWARD, "Label", "source", "step_0", "x2", "kept0", "arg0", "v[0]"])
def test_names_stay_text(name, database):
    model = two_centres(name)
    model.set_model(model.get_model().with_fitted(names={"0": name}))
    frame = pd.DataFrame({name: [1.0, 100.0]})
    database.load(name, frame)
    keep = [] if name == "Label" else [name]
    found = database.run(model.to_sql(quoted(name) if "." in name else name, database.dialect, keep))
    assert list(found) == [*keep, "label", "name"]
    assert found["label"].tolist() == model.predict(frame).tolist()
    assert found.set_index("label")["name"].dropna().to_dict() == {0: name}


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_names_stay_text_in_the_other_dialects(dialect):
    name = "x'\"); DROP TABLE t; -- */"
    [parsed] = sqlglot.parse(two_centres(name).to_sql(["shop", name], dialect, name), read=dialect)
    assert parsed.named_selects == [name, "label"]
    assert ("shop", name) in {(table.db, table.name) for table in parsed.find_all(exp.Table)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("t", "oracle"), "no dialect 'oracle'. Choose from duckdb"),
        (("a..b",), "not a table's name"),
        ((None,), "not a table's name"),
        (("t", "duckdb", ["LABEL"]), "another column of that name"),
        (("t", "duckdb", [0]), "takes the names"),
        (("a`b", "bigquery"), "cannot be the name"),
        (("${x}", "spark"), "cannot be the name"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        two_centres().to_sql(*arguments)


def test_columns_whose_names_differ_only_in_case_stay_apart(database):
    frame = pd.DataFrame({"size": [1.0, 2, 1, 2], "Size": [1.0, 2, 5, 6]})
    model = dc.KMeans(2).fit(frame)
    with expect_warnings("reads 'Size_1'", when=database.dialect == "duckdb"):
        np.testing.assert_array_equal(database.labels(model, frame), model.predict(frame))
    with pytest.raises(dc.DaskclusterError, match="only in case, which bigquery ignores"):
        model.to_sql("t", "bigquery")


def test_sparse_rows_are_refused_with_the_remedy():
    with allow_warnings(""):
        model = dc.fit(scipy.sparse.csr_array(np.eye(6)), 2, method="kmeans")
    with pytest.raises(dc.DaskclusterError, match=r"sparse rows.*daskcluster predict"):
        model.to_sql("t", approximate=True)


def test_the_command_prints_the_query(tmp_path, capsys):
    model = two_centres()
    model.save(tmp_path / "model", report=False)
    assert main(["sql", str(tmp_path / "model"), "shop.t", "--dialect", "postgresql", "--keep", "id"]) == 0
    assert capsys.readouterr().out == model.to_sql("shop.t", "postgres", ["id"]) + "\n"


@pytest.mark.system
def test_sqlglot_is_imported_only_for_a_query():
    code = "import sys, daskcluster as dc; dc.KMeans; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
