"""The models of version 0.3.0, which reinterpret cells and so have format 3, still open and are followed."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

import daskcluster as dc

STORED = Path(__file__).with_name("stored") / "0.3.0"
EXPECTED = json.loads((STORED / "expected.json").read_text())
ROWS = pd.read_parquet(STORED / "rows.parquet")


@pytest.mark.parametrize("method", EXPECTED)
def test_files_and_pickles_answer_as_they_did(method):
    for model in (dc.load(STORED / method), pickle.loads((STORED / f"{method}.pickle").read_bytes())):
        assert model.predict(ROWS).tolist() == EXPECTED[method]
        assert len(model.summary()) == 3


def test_a_refit_keeps_the_ids():
    assert dc.fit(ROWS, previous=STORED / "auto").predict(ROWS).tolist() == EXPECTED["auto"]
