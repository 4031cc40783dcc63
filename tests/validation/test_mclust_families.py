"""Against mclust's default fits of its 14 families."""

import pandas as pd
import pytest

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.references import assert_constrained


@pytest.fixture(params=["iris", "penguins", "athletes"])
def case(request, data_folder):
    fits = pd.read_csv(data_folder / "classic/mclust_families.csv").query("table == @request.param")
    rows = pd.read_parquet(data_folder / f"labelled/{request.param}.parquet").drop(columns="label")
    return rows.select_dtypes("number").dropna(), fits


def test_each_family_has_mclusts_parameters_and_is_as_likely(case):
    (rows, fits), reached = case, []
    for fit in fits.itertuples():
        with allow_warnings("Degenerate"):
            model = dc.fit(rows, fit.k, covariance_type=fit.family, reg_covar=0)
        assert model.sweep_["n_parameters"].item() == fit.n_parameters
        assert_constrained(model.covariances_, fit.family)
        reached.append(model.sweep_["log_likelihood"].item() >= fit.log_likelihood - 0.01)
    assert sum(reached) >= 0.95 * len(reached)


def test_one_sweep_of_all_families_is_as_likely(case):
    rows, fits = case
    with expect_warnings("The best K"):
        sweep = dc.fit(rows, range(2, 5), covariance_type="all", reg_covar=0).sweep_
    both = fits.merge(sweep, left_on=["family", "k"], right_on=["covariance_type", "k"], validate="1:1")
    assert (both["log_likelihood_y"] >= both["log_likelihood_x"] - 0.01).sum() >= 0.95 * len(fits)


@pytest.mark.parametrize("case", ["athletes"], indirect=True)
def test_most_seeds_are_as_likely_with_fewer_rows_than_parameters(case):
    rows, fits = case
    with allow_warnings("Degenerate"):
        reached = [
            dc.fit(rows, fit.k, covariance_type=fit.family, reg_covar=0, random_state=seed).lower_bound_
            >= (fit.log_likelihood - 0.01) / len(rows)
            for fit in fits.query("n_parameters > 300").itertuples()
            for seed in range(100, 120)
        ]
    assert sum(reached) >= 0.8 * len(reached)
