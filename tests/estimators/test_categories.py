"""Latent classes, beside numbers or alone."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.estimation.statistics import Statistics, extrapolate
from daskcluster.kernels.moments import Moments
from tests.support.expectations import allow_warnings
from tests.support.families import FAMILIES
from tests.support.mixtures import mixed_table
from tests.support.references import matrices

KEEP = {"categorical": "auto", "missing": "keep"}


def log_joints(model, frame):
    """Row by row, from the public attributes."""
    numbers, joints = (
        frame.select_dtypes("number").to_numpy(),
        np.tile(np.log(model.weights_), (len(frame), 1)),
    )
    for name, probabilities in model.category_probabilities_.items():
        joints += np.log(probabilities.T.reindex(frame[name]).fillna(1).to_numpy())
    for k, covariance in enumerate(matrices(model) if numbers.size else ()):
        for i, row in enumerate(numbers):
            if (seen := ~np.isnan(row)).any():
                joints[i, k] += multivariate_normal(
                    model.means_[k, seen], covariance[np.ix_(seen, seen)]
                ).logpdf(row[seen])
    return joints


@pytest.mark.parametrize(
    ("d", "family"), [(0, "full"), (0, "spherical"), (1, "full"), *((3, name) for name in FAMILIES)]
)
def test_a_stored_model_has_the_densities_and_criteria_of_the_formula(d, family, tmp_path):
    frame = mixed_table(150, d, 5, 2, 0.15, seed=0)[0]
    fitted = dc.fit(frame, 2, covariance_type=family, **KEEP)
    fitted.save(tmp_path, report=False)
    model, joints = dc.load(tmp_path), log_joints(fitted, frame)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 2
    assert_allclose(model.score_samples(frame), logsumexp(joints, axis=1), rtol=1e-10)
    assert_allclose(model.predict_proba(frame), softmax(joints, axis=1), atol=1e-10)
    covariances = {"full": d * (d + 1), "tied": d * (d + 1) // 2, "diag": 2 * d, "spherical": 2 * (d > 0)}[
        family
    ]
    n_parameters = 1 + 2 * d + covariances + 2 * (frame.select_dtypes(exclude="number").nunique() - 1).sum()
    bic = -2 * logsumexp(joints, axis=1).sum() + n_parameters * np.log(150)
    assert [model.bic(frame), model.sweep_["bic"].item()] == pytest.approx([bic, bic], rel=1e-10)


@given(seed=st.integers(0, 999), d=st.integers(0, 3), k=st.integers(1, 4))
def test_the_likelihood_never_falls(seed, d, k):
    frame = mixed_table(120, d, 4, 3, 0.2, seed)[0]
    with allow_warnings("did not converge", "Dropped", "Degenerate"):
        history = dc.fit(frame, k, weights_init=np.full(k, 1 / k), tol=0, max_iter=15, **KEEP).history_
    assert (np.diff(history["log_likelihood"]) >= -1e-7).all()


@pytest.mark.system
@pytest.mark.parametrize(("n", "d"), [(2000, 0), (2000, 2), (120_000, 2)])
def test_a_sweep_finds_the_classes(n, d):
    frame, labels = mixed_table(n, d, 12, 3, 0.1, seed=1)
    model = dc.fit(frame, range(1, 6), **KEEP)
    assert model.n_components == 3
    assert adjusted_rand_score(labels, model.predict(frame)) > 0.85


def test_one_components_probabilities_are_the_shares_of_its_levels():
    frame = pd.DataFrame({"flag": [True, True, False, None], "code": [7, 3, 7, 7.0], "x": [1, 2, 4, 8.5]})
    model = dc.fit(frame, 1, categorical=["flag", "code"], missing="keep", weights=[1, 1, 2, 4])
    assert model.category_probabilities_["flag"].loc[0].to_dict() == pytest.approx({False: 0.5, True: 0.5})
    assert model.category_probabilities_["code"].loc[0].to_dict() == pytest.approx(
        {3: 1 / 8, 7: 7 / 8}, abs=1e-4
    )
    assert model.means_.shape == (1, 1)
    assert list(model.feature_names_in_) == ["flag", "code", "x"]


@pytest.fixture(scope="module")
def fitted():
    frame = mixed_table(900, 2, 6, 3, 0.0, seed=2)[0]
    return frame, dc.fit(frame, range(2, 5), **KEEP)


def test_an_unseen_level_counts_as_missing(fitted):
    frame, model = fitted
    with pytest.warns(dc.DaskclusterWarning, match="column 'c0' is empty, or has a level"):
        unseen, absent = (model.score_samples(frame.assign(c0=cell)) for cell in ("new", None))
    assert_array_equal(unseen, absent)
    with pytest.raises(dc.DaskclusterError, match="'c0' of the input has the unknown level 'new'"):
        dc.fit(frame, 1, categorical="auto", missing="raise").predict(frame.assign(c0="new"))


def test_codes_in_an_array_are_matched_by_position(fitted):
    frame = fitted[0].assign(c0=fitted[0]["c0"].factorize()[0])[["c0", "x0", "x1"]]
    by_name, by_position = dc.fit(frame, 3, categorical="c0"), dc.fit(frame.to_numpy(), 3, categorical=[0])
    for model in (by_name, by_position):
        for data in (frame, frame.to_numpy()):
            assert_allclose(model.score_samples(data), by_name.score_samples(frame))


def test_drawn_rows_and_marginals_follow_the_probabilities(fitted):
    frame, model = fitted
    rows, labels = model.sample(30_000)
    assert list(rows) == list(frame)
    assert_allclose(
        pd.crosstab(labels, rows["c1"], normalize="index"), model.category_probabilities_["c1"], atol=0.02
    )
    for columns in (["c1", "x1"], ["c2"], ["x0"]):
        blanked = frame.assign(**dict.fromkeys(set(frame) - set(columns), np.nan))
        with pytest.warns(dc.DaskclusterWarning, match="is empty"):
            expected = model.score_samples(blanked)
        assert_allclose(model.marginal(columns).score_samples(frame), expected)


def test_a_refit_with_other_levels_and_order_keeps_the_ids_and_scores_the_previous_model(fitted):
    frame, model = fitted
    later = frame[frame.columns[::-1]].copy()
    later.loc[:4, "c0"] = "a new level"
    refit = dc.fit(later, range(2, 5), previous=model, **KEEP)
    assert (refit.predict(frame) == model.predict(frame)).mean() > 0.99
    assert refit.get_model().provenance.refit["previous_score"] == pytest.approx(model.score(later), abs=0.06)


def test_a_warm_start_takes_a_new_level_and_keeps_automatic_transforms(fitted):
    levels = fitted[0].select_dtypes(exclude="number")
    model = dc.GaussianMixture(3, warm_start=True, **KEEP).fit(levels)
    assert "new" in model.fit(levels.replace({"c0": {"a": "new"}})).category_probabilities_["c0"]
    first, second = np.random.default_rng(0).lognormal(size=(2, 500, 1))
    model = dc.GaussianMixture(1, warm_start=True, transforms="auto").fit(first)
    chosen = model.transforms_
    assert chosen
    assert model.fit(3 * second).transforms_ == chosen


def test_a_leap_from_statistics_with_less_than_none_of_a_level_stays_valid():
    moments = Moments(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0)))
    path = [Statistics(moments, np.array([[rare, 5.0]])) for rare in (4, -3, -5)]
    assert extrapolate(path, np.zeros((1, 0)), 4)[0].sums.min() >= 0
