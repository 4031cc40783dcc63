"""An automatic model of version 0.2.0, whose search has been replaced, still opens and is followed."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskcluster as dc

STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "0.2.0" / "expected.json").read_text())
PROBE = pd.read_parquet(STORED / "v2" / "probe.parquet")


@pytest.fixture(params=["files", "pickle"])
def model(request):
    if request.param == "files":
        return dc.load(STORED / "0.2.0" / "auto")
    return pickle.loads((STORED / "0.2.0" / "auto.pickle").read_bytes())


def test_it_answers_as_it_did(model):
    assert model.predict(PROBE).tolist() == EXPECTED["labels"]
    assert model.cut(2).predict(PROBE).tolist() == EXPECTED["labels_of_two"]
    assert_allclose(model.score_samples(PROBE), EXPECTED["log_densities"], rtol=1e-9)


def test_its_one_resolution_has_no_agreement(model):
    assert model.resolutions_[["k", "chosen"]].to_numpy().tolist() == [[3, True]]
    assert model.resolutions_["agreement"].isna().all()


def test_a_refit_keeps_its_ids(model):
    assert (
        dc.fit(STORED / "v2" / "rows.parquet", previous=model).predict(PROBE).tolist() == EXPECTED["labels"]
    )
