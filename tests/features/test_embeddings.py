"""Which columns are taken for an embedding."""

import numpy as np
import pandas as pd
import pytest

from daskcluster.features.embeddings import find_embedding
from daskcluster.io.columns import Everything
from daskcluster.io.opening import open_source

GENERATOR = np.random.default_rng(0)
NOISE = GENERATOR.normal(size=(300, 150))
ANSWERS = GENERATOR.integers(1, 6, NOISE.shape).astype(float)


def found(data, **choice):
    source = open_source(data, categorical=Everything(), **choice)
    values = np.concatenate([batch.values for part in source.parts for batch in part.batches()])
    return find_embedding(source, values.astype(float), "auto")


@pytest.mark.parametrize(
    "rows",
    [
        NOISE[:, :60],
        NOISE * np.geomspace(1, 30, 150),
        np.c_[NOISE > 0, GENERATOR.normal(40, 15, 300)],
        np.where(GENERATOR.random(NOISE.shape) < 0.03, 99, ANSWERS),
        np.eye(20)[GENERATOR.integers(20, size=300)],
    ],
    ids=["few columns", "many units", "flags and an age", "answers with a code", "one-hot"],
)
def test_a_table_is_none(rows):
    assert found(rows) is None


def test_pixels_share_a_range_though_most_are_seldom_lit():
    lit = GENERATOR.random(NOISE.shape) < np.repeat([0.03, 0.5], [100, 50])
    assert len(found(lit * 255).names) == 150


def test_a_row_number_in_an_array_is_no_part_of_it():
    assert found(np.c_[np.arange(300), NOISE]).names == tuple(f"x{j}" for j in range(1, 151))


def test_a_named_category_makes_it_a_table():
    frame = pd.DataFrame(NOISE).add_prefix("e").assign(plan=["a", "b"] * 150)
    assert len(found(frame).names) == 150
    assert found(frame, columns=["e*", "plan"]) is None


def test_a_vector_of_assembled_measurements_is_none():
    assert found(pd.DataFrame({"features": list(NOISE[:, :20] * 3.0 ** np.arange(20))})) is None
    assert not found(pd.DataFrame({"embedding": list(NOISE[:, :20])})).unit
