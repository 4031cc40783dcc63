"""Columns that are no measurements."""

import numpy as np
import pytest

from daskcluster.features.attributes import redundant
from daskcluster.features.roles import NumericColumn, role_of

RANDOM, N = np.random.default_rng(0), 400
A, B = RANDOM.normal(50, 9, N).round(2), RANDOM.lognormal(3, 1, N).round(2)


def reason(name, column):
    values, names = np.column_stack([A, B, column]), ["a", "b", name]
    why = role_of(NumericColumn(name, values[:, 2], N, named=True)).left_out
    return why or redundant(values, names, 3, ()).get(name)


@pytest.mark.parametrize(
    ("name", "column", "words"),
    [
        ("x", np.where(A > 60, np.nan, 7), "constant"),
        ("x", RANDOM.permutation(N) + 1000, "an id"),
        ("x", RANDOM.integers(1, 9, N).cumsum(), "an id"),
        ("storeId", RANDOM.integers(40, size=N), "an id"),
        ("x", RANDOM.integers(1_700_000_000_000, 1_800_000_000_000, N), "time"),
        ("x", RANDOM.integers(20260101, 20260131, N), "time"),
        ("x", 32 - 1.8 * A, "a duplicate of a"),
        ("x", A + B, "follows from a, b"),
    ],
)
def test_a_useless_column_has_its_reason(name, column, words):
    assert words in reason(name, column)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("paid", RANDOM.integers(100_000, size=N)),
        ("body_mass_index", RANDOM.integers(18, 40, N)),
        ("x", np.sort(RANDOM.normal(size=N))),
        ("x", RANDOM.normal(1.7e9, 5, N)),
        ("x", A + RANDOM.normal(0, 0.5, N)),
    ],
)
def test_a_measurement_that_looks_like_one_stays(name, column):
    assert reason(name, column) is None
