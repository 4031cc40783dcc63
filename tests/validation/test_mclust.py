"""Against fits by R's mclust of faithful, iris and galaxies."""

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc
from tests.support.expectations import allow_warnings

pytestmark = pytest.mark.parametrize(
    ("dataset", "family"),
    [(name, family) for name in ("faithful", "iris") for family in ("full", "tied", "diag", "spherical")]
    + [("galaxies", "full"), ("galaxies", "tied")],
)


@pytest.fixture
def fits(data_folder, dataset, family):
    table = pd.read_csv(data_folder / "classic/mclust_reference.csv")
    return table[(table["dataset"] == dataset) & (table["covariance_type"] == family)]


@pytest.fixture
def rows(data_folder, dataset, fits):
    return pd.read_csv(data_folder / f"classic/{dataset}.csv")[fits["columns"].iloc[0].split(";")]


def start_from(components, family):
    means, flat = (np.array([text.split() for text in components[c]], float) for c in ("mean", "covariance"))
    full = np.linalg.inv(flat.reshape(*means.shape, -1))
    diagonals = full.diagonal(axis1=1, axis2=2)
    precisions = {"full": full, "tied": full[0], "diag": diagonals, "spherical": diagonals[:, 0]}[family]
    return {
        "weights_init": components["weight"].to_numpy(),
        "means_init": means,
        "precisions_init": precisions,
    }


def test_mclusts_parameters_give_its_scores(data_folder, family, fits, rows):
    parameters = pd.read_csv(
        data_folder / "classic/mclust_parameters.csv", dtype={"mean": str, "covariance": str}
    )
    # Where mclust stopped early, the likelihood that it records is not that of its final parameters.
    converged = fits[fits["tol"] < 1e-10]
    assert len(converged) >= 6
    for fit in converged.itertuples():
        start = start_from(parameters[parameters["fit_id"] == fit.fit_id], family)
        with allow_warnings("Degenerate"):
            model = dc.fit(rows, fit.G, covariance_type=family, reg_covar=0, max_iter=0, **start)
        scores = model.sweep_.iloc[0]
        assert scores["n_parameters"] == fit.n_params, fit.fit_id
        found = (scores["log_likelihood"], scores["bic"], scores["aic"])
        assert found == pytest.approx((fit.loglik, fit.bic, fit.aic), abs=1e-6), fit.fit_id


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_our_own_start_is_as_good_or_better(family, k, fits, rows):
    model = dc.fit(rows, k, covariance_type=family)
    assert not model.degenerate_.any()
    assert model.sweep_["log_likelihood"].item() >= fits.loc[fits["G"] == k, "loglik"].max() - 1e-4
