"""No column of personal identifiers becomes a category unasked, and a level is found in any spelling."""

import unicodedata
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.features.level_counts import identifies_people

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(900) % 3
ROWS = pd.DataFrame(RANDOM.normal(7 * np.eye(3)[GROUPS]), columns=["a", "b", "c"])
#: Ten people fill two thirds of the rows, and everyone else has one.
PEOPLE = np.where(GROUPS > 0, RANDOM.integers(10, size=900), 10 + np.arange(900))
SPELLINGS = {
    "e-mail": "person{}@example.org".format,
    "telephone": "+44 20 7946 {:04d}".format,
    "insurance": "123-45-{:04d}".format,
    "device": "10.0.3.{}".format,
    "uuid": lambda n: str(uuid.UUID(int=(n + 1) * 7**40)),
    "account": "GB82 WEST 1234 5698 {:04d} 32".format,
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_identifiers_are_known_by_their_form_however_few(kind):
    assert identifies_people("contact", ["unknown", *map(SPELLINGS[kind], range(1, 4))])


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("income", ["10000-19999", "20000-29999", "100000-200000"]),
        ("season", ["2019-2020", "2020-2021", "2021-2022"]),
        ("version", ["1.2.3", "1.10.0", "2.0.1"]),
        ("product_name", ["Basic", "Plus", "Pro"]),
        ("email", ["yes", "no", "unknown"]),
        ("store_id", ["S001", "S002", "S003"]),
    ],
)
def test_ordinary_levels_are_not(name, levels):
    assert not identifies_people(name, levels)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("who", list(map(SPELLINGS["e-mail"], PEOPLE))),
        ("who", list(map(SPELLINGS["e-mail"], PEOPLE % 12))),
        ("who", [f"u{n}x" for n in PEOPLE]),
        ("Customer Name", [f"Ann{n} Lee" for n in PEOPLE % 12]),
    ],
    ids=["many addresses", "few addresses", "mostly seen once", "named so"],
)
def test_no_file_of_an_automatic_model_holds_one(name, cells, tmp_path):
    model = dc.fit(ROWS.assign(**{name: cells}))
    model.save(tmp_path, report=False)
    assert model.choices_.query("choice == 'left out'")["value"].tolist() == [name]
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert [cell for cell in set(cells) if cell.encode() in stored] == []


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (["Low", "Very high"], ["LOW", "very  HIGH"]),
        ([False, True], ["no", "Yes"]),
        (["No", "Yes"], [False, True]),
        ([0, 1], ["N", "Y"]),
        (["café", "Åre"], [unicodedata.normalize("NFD", word) for word in ("café", "Åre")]),
    ],
)
def test_another_spelling_of_a_level_gives_the_same_answers(fitted, later):
    rows = [ROWS.assign(kind=np.array(levels)[GROUPS % 2]) for levels in (fitted, later)]
    model = dc.fit(rows[0], 3, categorical="kind")
    assert_array_equal(model.score_samples(rows[1]), model.score_samples(rows[0]))


def test_a_spelling_that_could_be_several_levels_is_none_of_them():
    rows = ROWS.assign(genes=np.array(["AA", "Aa", "aa"])[GROUPS], sex=np.array(["F", "M"])[GROUPS % 2])
    model, one = dc.fit(rows, 3, categorical=["genes", "sex"]), rows[:1]
    assert list(model.category_probabilities_["genes"]) == ["AA", "Aa", "aa"]
    unknown = model.score_samples(one.assign(genes="aA", sex=False))
    assert unknown == model.score_samples(one.assign(genes=None, sex=None))
