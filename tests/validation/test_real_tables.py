"""Real tables with gaps and categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import expect_warnings
from tests.support.tables import LATENT_CLASS_TARGETS

#: The best of ten starts of StepMix, with independent columns, rounded down.
STEPMIX = {"votes": -3104.699, "soybean": -8505.622, "heart": -6739.159}


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize("name", LATENT_CLASS_TARGETS)
def test_the_published_classes_are_found_at_stepmixs_likelihood_or_better(name, family, data_folder):
    frame = pd.read_parquet(data_folder / "labelled" / f"{name}.parquet")
    classes = frame.pop("label")
    with expect_warnings("Dropped", when=name == "votes"):
        model = dc.fit(frame, classes.nunique(), categorical="auto", missing="keep", covariance_type=family)
    assert adjusted_rand_score(classes, model.predict(frame)) >= LATENT_CLASS_TARGETS[name]
    assert model.sweep_["log_likelihood"].item() >= STEPMIX[name]


def test_every_flight_gets_a_label(data_folder):
    model = dc.fit(data_folder / "flights", 5, categorical=["carrier", "origin"], missing="keep")
    labels = model.predict(data_folder / "flights").compute()
    assert len(labels) == 336_776
    assert np.bincount(labels).min() > 0
    overall = model.weights_ @ model.category_probabilities_["origin"]
    shares = pd.read_parquet(data_folder / "flights", columns=["origin"])["origin"].value_counts(
        normalize=True
    )
    assert overall.to_dict() == pytest.approx(shares.to_dict(), abs=1e-3)
