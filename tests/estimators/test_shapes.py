"""Every family, with heavy tails, noise, a prior, gaps, levels and weights, against SciPy's densities."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import allow_warnings, expect_warnings
from tests.support.families import CODES
from tests.support.mixtures import generate, with_gaps
from tests.support.references import assert_constrained, log_joints

NUMBERS = list("abcde")
# Each family meets both methods, and every pair of the other options occurs.
CASES = [
    (family, method, *options)
    for (family, method), options in zip(
        itertools.product([*CODES, "lowrank", "tied"], ["gmm", "student"]),
        itertools.cycle([(0, 0), (1, 1), (1, 0), (0, 0), (0, 1), (1, 0), (1, 1)]),
    )
]


def table(n=400, seed=4):
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=n)
    mixing = generator.normal(size=(2, 5, 5)) + 2 * np.eye(5)
    rows = np.einsum("ni,nij->nj", generator.standard_t(6, (n, 5)), mixing[labels]) + 25 * labels[:, None]
    frame = pd.DataFrame(with_gaps(rows, 0.1, seed), columns=NUMBERS)
    return frame.assign(kind=np.where(generator.random(n) < 0.2 + 0.6 * labels, "x", "y")), labels


@pytest.mark.system
@pytest.mark.parametrize(("family", "method", "noise", "prior"), CASES)
def test_a_stored_model_has_scipys_densities_and_its_constraint(family, method, noise, prior, tmp_path):
    frame, labels = table()
    frame["e"], weights = np.sinh(frame["e"] / 10), np.random.default_rng(0).uniform(0.5, 2, len(frame))
    options = {"covariance_type": family, "method": method, "noise": bool(noise), "prior": bool(prior)}
    options |= {"missing": "keep", "categorical": "kind", "transforms": {"e": ("asinh", 1)}}
    fitted = dc.fit(frame, 2, weights=weights, **options)
    fitted.save(tmp_path, report=False)
    model, rows = dc.load(tmp_path), frame[NUMBERS].assign(e=np.arcsinh(frame["e"])).to_numpy()
    joints = log_joints(model, rows) + np.log(
        model.category_probabilities_["kind"][frame["kind"]].to_numpy().T
    )
    if noise:
        widths = np.ptp(model.get_model().fitted.noise_bounds, axis=0)
        assert_allclose(widths, np.nanmax(rows, axis=0) - np.nanmin(rows, axis=0), rtol=1e-3)
        joints = np.c_[joints, np.log(model.noise_weight_ / 2) - ~np.isnan(rows) @ np.log(widths)]
    densities = logsumexp(joints, axis=1) - np.nan_to_num(np.log(np.hypot(1, frame["e"])))
    assert_allclose(model.score_samples(frame), densities, atol=1e-9, rtol=0)
    assert_allclose(model.predict_proba(frame), softmax(joints, axis=1), atol=1e-9)
    assert_array_equal(model.predict(frame), np.r_[0, 1, -1][joints.argmax(axis=1)])
    assert fitted.sweep_["log_likelihood"].item() == pytest.approx(weights @ densities)
    assert model.bic(frame, sample_weight=weights) == pytest.approx(fitted.sweep_["bic"].item())
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)
    assert adjusted_rand_score(labels, joints[:, :2].argmax(axis=1)) > 0.95
    if family in CODES:
        assert_constrained(model.covariances_, family)
    again = dc.fit(frame, 2, weights=weights, previous=model, **options)
    assert list(again.drift_["status"]) == ["kept", "kept"]
    assert again.lower_bound_ == pytest.approx(model.lower_bound_, abs=2e-3)


@settings(max_examples=120)
@given(
    family=st.sampled_from([*CODES, "lowrank"]),
    kind=st.sampled_from([dc.GaussianMixture, dc.StudentMixture]),
    noise=st.booleans(),
    gaps=st.sampled_from([0, 0.2]),
    step=st.sampled_from([1e-6, 1, 4]),
    degrees=st.sampled_from([1.5, 4, 1e6]),
    seed=st.integers(0, 1000),
)
def test_em_never_lowers_the_likelihood_and_the_floor_keeps_the_constraint(
    family, kind, noise, gaps, step, degrees, seed
):
    generator = np.random.default_rng(seed)
    rows = generate(3, 3, seed).rows(150, seed) / np.sqrt(generator.gamma(degrees / 2, 2 / degrees, (150, 1)))
    rows = with_gaps((rows / step).round() * step, gaps, seed)
    options = {"covariance_type": family, "noise": noise, "missing": "keep", "tol": 0, "max_iter": 25}
    with allow_warnings("did not converge", "Degenerate", "Dropped"):
        model = kind(3, means_init=generator.normal(size=(3, 3)), **options).fit(rows)
    assert np.diff(model.history_["log_likelihood"]).min() > -1e-6
    if family in CODES:
        assert_constrained(model.covariances_, family, 1e-6)


@pytest.mark.parametrize("family", ["VEV", "EVI", "lowrank"])
@pytest.mark.parametrize("kind", [dc.GaussianMixture, dc.StudentMixture])
def test_weights_are_copies_and_chunks_do_not_matter(kind, family):
    rows, copies = table()[0][NUMBERS].to_numpy(), np.random.default_rng(0).integers(1, 4, 400)
    start = {"means_init": [[0] * 5, [25] * 5], "tol": 0, "max_iter": 8, "reg_covar": 1e-6}
    estimator = kind(2, covariance_type=family, noise=True, prior=True, missing="keep", **start)
    with expect_warnings("did not converge"):
        weighted = estimator.fit(rows, sample_weight=copies).score_samples(rows)
        repeated = estimator.fit(da.from_array(rows.repeat(copies, axis=0), (130, 5))).score_samples(rows)
    assert_allclose(weighted, repeated, rtol=1e-7)


@pytest.mark.parametrize(
    "options", [{"noise": True}, {"method": "student"}, {"covariance_type": "lowrank", "rank": 2}]
)
def test_gaps_get_their_conditional_means(options):
    frame = table()[0][NUMBERS].dropna()
    model = dc.fit(pd.concat([frame, frame[:40] * 3]), 2, missing="keep", **options)
    row = np.array([[9.0, np.nan, 12, np.nan, 14]])
    seen, shares = ~np.isnan(row[0]), model.predict_proba(row)[0]
    means = [
        mean[~seen] + matrix[~seen][:, seen] @ np.linalg.solve(matrix[seen][:, seen], (row[0] - mean)[seen])
        for mean, matrix in zip(model.means_, model.covariances_, strict=True)
    ]
    if "noise" in options:
        means.append(np.mean(model.get_model().fitted.noise_bounds, axis=0)[~seen])
    assert_allclose(model.impute(row)[0, ~seen], shares @ np.array(means))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2}, "rank applies only"),
        ({"covariance_type": "lowrank", "rank": 5}, "more numeric columns than its rank, 5"),
        ({"covariance_type": "lowrank", "precisions_init": np.ones((2, 5))}, "takes no precisions_init"),
        ({"covariance_type": "VVI", "precisions_init": np.ones((2, 5, 5)) + np.eye(5)}, "must be diagonal"),
        ({"covariance_type": "all", "means_init": np.ones((2, 5))}, "one K and one family"),
        ({"covariance_type": "VIV"}, "covariance_type must be one of"),
        ({"method": "student", "degrees_of_freedom": 0}, "degrees_of_freedom must be"),
        ({"method": "student", "columns": [], "categorical": "kind"}, "need a numeric column"),
        ({"degrees_of_freedom": 4}, "no parameter 'degrees_of_freedom'"),
        ({"method": "kmeans", "noise": True}, "no parameter 'noise'"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(options, message):
    with pytest.raises(dc.DaskclusterError, match=message):
        dc.fit(table()[0], 2, **options)


def test_a_sweep_leaves_out_singular_candidates_unless_all_are():
    rows = np.random.default_rng(0).normal(size=(12, 2))
    with expect_warnings("leaves out .* with K=11", "Degenerate", "The best K"):
        model = dc.fit(rows, [1, 11], covariance_type="all", reg_covar=0)
    assert (model.sweep_["k"] == 1).sum() == 14 < len(model.sweep_) < 28
    with pytest.raises(dc.DaskclusterError, match="singular with reg_covar=0"):
        dc.fit(np.ones((30, 2)), 2, covariance_type="all", reg_covar=0)


def test_low_rank_scores_follow_the_fit_and_not_later_parameters(tmp_path):
    frame = table()[0].dropna()
    model = dc.fit(frame, 2, method="student", covariance_type="lowrank", rank=2, categorical="kind")
    assert model.set_params(rank=1, degrees_of_freedom=3).bic(frame) == pytest.approx(
        model.sweep_["bic"].item()
    )
    model.set_params(rank=2, degrees_of_freedom=None).marginal("kind").save(tmp_path, report=False)
    shares = model.weights_ @ model.category_probabilities_["kind"][frame["kind"]].to_numpy()
    assert_allclose(dc.load(tmp_path).score_samples(frame), np.log(shares))
    first = model.marginal("a")
    assert first.aic(frame) / 2 + len(frame) * first.score(frame) == pytest.approx(1 + 2 * 3)
