"""The models of version 0.4.0, which have names, rules and outlier scores, still open and are followed."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

import daskcluster as dc

STORED = Path(__file__).with_name("stored") / "0.4.0"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def rows_of(name):
    return pd.read_parquet(STORED / ("vectors.parquet" if name == "topics" else "rows.parquet"))


@pytest.mark.parametrize("name", EXPECTED)
def test_files_and_pickles_answer_as_they_did(name):
    for model in (dc.load(STORED / name), pickle.loads((STORED / f"{name}.pickle").read_bytes())):
        assert model.predict(rows_of(name)).tolist() == EXPECTED[name]
        assert model.cluster_names_ == {0: "first"}
        assert 0.3 < model.outlier_score(rows_of(name)).mean() < 0.7


def test_a_refit_keeps_the_ids():
    rows = rows_of("auto")
    assert dc.fit(rows, previous=STORED / "auto").predict(rows).tolist() == EXPECTED["auto"]
