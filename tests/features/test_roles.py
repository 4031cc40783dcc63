"""The rules that give a column of numbers its role, and that find codes for missing values."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.features.roles import NumericColumn, missing_codes, role_of
from daskcluster.io.written_numbers import parse_column
from daskcluster.model.spelling import DURATION, Spelling

N = 1000


def among(*values):
    return np.random.default_rng(0).choice(np.hstack(values).astype(float), N)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("fiscal", among(range(2019, 2027)), "time"),
        ("Year", among(range(1952, 2008, 5)), "time"),
        ("month", among(range(1, 13)), "time"),
        ("period", among(20251, 20252, 20253, 20254), "time"),
        ("iso_week", among(range(202601, 202653)), "time"),
        ("Year_Birth", among(range(1940, 1997)), "measurement"),
        ("months", among(range(1, 13)), "count"),
        ("price", among(1999, 2009, 2029), "measurement"),
        ("memory_bytes", among(np.arange(1.5e9, 1.6e9, 1e6)), "measurement"),
        ("t", np.sort(among(np.arange(9e8, 1e9, 1e6))), "time"),
        ("departs", among([100 * h + m for h in range(6, 23) for m in (0, 15, 30, 45)]), "time"),
        ("grams", among(range(0, 2400, 50)), "measurement"),
        ("seats", among(range(60), range(100, 104)), "measurement"),
        ("order_month", among(range(1, 13)), "time"),
        ("visits_month", among(range(1, 9)), "count"),
        ("market_cap", among(np.arange(1.3e9, 1.9e9, 1e6)), "measurement"),
        ("area_code", among(212, 646, 718), "code"),
        ("invoice_no", among(range(10_000, 90_000)), "code"),
        ("visit_number", among(range(1, 200)), "measurement"),
        ("flight", among(range(1, 8000)), "code"),
        ("flights", among(range(0, 40)), "count"),
        ("payment_type", among(1, 2, 3, 4), "code"),
        ("StoreNumber", among(range(1, 60)), "code"),
        ("atomic_number", among(range(1, 93)), "count"),
        ("lines_of_code", among(range(5, 900)), "measurement"),
        ("distance_to_store", among(range(1, 90)), "count"),
        ("where", among(10115, 20095, 80331), "code"),
        ("dose", among(250, 500, 750), "measurement"),
        ("ticket", among(199, 349, 599), "measurement"),
        ("smoker", among(1, np.nan), "flag"),
    ],
)
def test_values_decide_a_role_and_a_name_breaks_ties(name, cells, kind):
    assert role_of(NumericColumn(name, cells, N, named=True)).kind == kind


SMOOTH = np.random.default_rng(1).normal(50, 10, 200).round(1)
SKEWED = np.random.default_rng(2).lognormal(10, 1, 200).round()


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        (among(SMOOTH, [-999] * 9), [-999]),
        (among(SMOOTH, [-999.25] * 5, [9999] * 5), [-999.25, 9999]),
        (among(SMOOTH, [1e36] * 5).astype(np.float32).astype(float), [float(np.float32(1e36))]),
        (among(SKEWED, [-99] * 9), [-99]),
        (among(range(400), [-1] * 90), [-1]),
        (among([1, 2, 3, 4, 5] * 9, 98, 99), [98, 99]),
        (among([1, 2, 3, 4, 5] * 9, -9, -8), [-9, -8]),
        (among(SMOOTH + 500, [0] * 50), []),
        (among(SMOOTH, [-20.5] * 20), []),
        (among(9, 19, 99), []),
        (among(range(10001, 10005), 11201, 11215), []),
        (among(range(100)), []),
        (among(range(-1, 30)), []),
        (np.r_[SKEWED, 6_666_666], []),
    ],
)
def test_only_a_far_repeated_value_is_a_code(cells, codes):
    assert missing_codes(cells, set()) == codes


def test_a_code_that_another_column_has_need_not_repeat():
    assert missing_codes(np.r_[SMOOTH, -999], set()) == []
    assert missing_codes(np.r_[SMOOTH, -999], {-999}) == [-999]


@given(
    st.integers(-(10**11), 10**11),
    st.sampled_from(["", "$", "€", "%", "R$", "CHF"]),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(
        ["{sign}{unit}{size}", "{unit} {sign}{size}", "{sign}{size} {unit}", "{open}{unit}{size}{close}"]
    ),
)
def test_a_written_number_is_read_back_in_bulk_and_alone(cents, unit, marks, form):
    size = f"{abs(cents) / 100:,.2f}".translate(str.maketrans(",.", marks))
    signs = dict(zip(("sign", "open", "close"), "-()" if cents < 0 else [""] * 3, strict=True))
    text, spelling = form.format(size=size, unit=unit, **signs).strip(), Spelling(marks[1], unit)
    assert spelling.parse(text) == cents / 100
    assert parse_column(pa.chunked_array([[text]]), spelling, (), "a", "b").tolist() == [cents / 100]


@pytest.mark.parametrize("text", ["1,23", "12,34.5", "$", "1.2.3", "(5", "5$5", "--5", "€5"])
def test_a_malformed_number_is_none(text):
    assert Spelling(".", "$").parse(text) is None


def test_a_duration_is_read_in_seconds():
    texts = ["1 day, 2:03:04.5", "-1 days +23:59:00", "3 days", "0:00:07"]
    seconds = [93_784.5, -60, 259_200, 7]
    assert list(map(Spelling(".", DURATION).parse, texts)) == seconds
    assert parse_column(pa.chunked_array([texts]), Spelling(".", DURATION), (), "a", "b").tolist() == seconds
