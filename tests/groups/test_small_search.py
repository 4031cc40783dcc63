"""The compiled search among many groups, against the ordinary fit and its families."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture

import daskcluster as dc
from daskcluster import scoring
from daskcluster.estimation.constraints import CONSTRAINTS
from daskcluster.estimation.family import Calibration
from daskcluster.estimation.gaussian_family import GaussianFamily
from daskcluster.estimation.mixture import NONE
from daskcluster.features.baseline import Values
from daskcluster.groups import plan
from daskcluster.groups.order_statistics import quantile_windows
from daskcluster.groups.small_search import SmallSearch, state_of
from daskcluster.kernels.column_statistics import column_steps
from daskcluster.kernels.moments import Moments
from daskcluster.kernels.sketch_kernel import survey
from daskcluster.kernels.small_mixture_kernel import COUNT, MEAN, MIXTURE, SCATTER
from tests.support.expectations import allow_warnings
from tests.support.many_groups import grouped_rows

FRAME = grouped_rows([600] * (plan.FEW_GROUPS + 1), spread=5)[0]
OWN = FRAME[FRAME["g"] == 3].drop(columns="g")


@pytest.fixture(scope="module")
def models():
    return dc.fit(FRAME, 3, by="g")


@pytest.fixture
def always_compiled(monkeypatch):
    monkeypatch.setattr(plan, "FEW_GROUPS", 0)


@pytest.mark.parametrize("name", ["full", "diag", "tied", "EEI"])
@pytest.mark.parametrize("coarse", [False, True])
def test_a_compiled_step_is_the_familys(name, coarse):
    generator = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), [200, 90, 6, 3])
    values = generator.normal(size=(299, 3)) * [5, 5, 0.6] + 30 * np.c_[labels, labels % 2, 0 * labels]
    values[:, 2] = (values[:, 2] * (labels != 1) + 2 * labels).round()
    weights = generator.uniform(1, 1.2, 299)
    steps, overall = (
        column_steps(values, weights, values.std(0)),
        Moments(np.ones(1), NONE, values.var(0)[None]),
    )
    family = GaussianFamily(name, np.ones(3)).calibrated(
        Calibration(steps, overall, values, weights, not coarse)
    )
    statistics = family.group(values, weights, labels, 4)
    mixture = family.m_step(statistics)
    step, moments = mixture.summarize(values, weights), statistics.moments
    dense = CONSTRAINTS["full"].form.convert
    search = SmallSearch(
        values, weights, family.constraint, family.rounding, np.arange(3) == 2 + 9 * (not coarse), 0, 0
    )
    fit = search.race([state_of(moments.counts, moments.means, dense(moments.scatter))])
    assert (family.coarse is not None) == coarse
    assert_allclose(fit.states[MIXTURE, :, COUNT, 0], mixture.weights)
    assert_allclose(fit.states[MIXTURE, :, MEAN], mixture.components.means)
    assert_allclose(fit.states[MIXTURE, :, SCATTER:], dense(mixture.components.covariances.values), atol=1e-8)
    assert fit.log_likelihood == pytest.approx(step.log_likelihood)
    assert fit.entropy == pytest.approx(step.entropy, abs=1e-9)
    assert fit.spurious_likelihood == pytest.approx(
        family.spurious_likelihood(mixture, step.statistics.counts)
    )


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_the_survey_of_columns_is_that_of_an_ordinary_fit(decimals):
    values, ones = np.random.default_rng(0).normal(0, 9, (333, 4)).round(decimals), np.ones(333)
    columns, steps, marginals = np.sort(values.T), np.empty(4), np.empty((4, 22))
    survey(columns, quantile_windows(333), steps, marginals, suspect := np.empty(4, bool))
    assert suspect.tolist() == [decimals == 0] * 4
    assert_array_equal(steps, column_steps(values, ones, values.std(0)))
    assert_allclose(
        marginals[0], [*Values(columns[0], ones).quantiles(), Values(columns[0], ones).commonest()]
    )


def test_moves_mend_a_start_that_joins_two_clusters_and_splits_a_third():
    generator = np.random.default_rng(0)
    truth = np.repeat(np.arange(3), 400)
    values = generator.normal(size=(1200, 2)) + np.array([[0, 0], [5, 0], [0, 30]])[truth]
    labels = np.where(truth < 2, 0, 1 + (values[:, 0] > 0))
    start = GaussianFamily("full", np.ones(2)).group(values, np.ones(1200), labels, 3).moments
    search = SmallSearch(values, NONE, CONSTRAINTS["full"], np.full(2, 1e-9), np.zeros(2, bool), 100, 0)
    fit = search.fits([3], [state_of(start.counts, start.means, start.scatter)])[3]
    assert_allclose(fit.states[MIXTURE, :, COUNT, 0], 1 / 3, atol=0.02)


def test_many_groups_are_fitted_as_well_as_alone_and_as_by_scikit_learn(models):
    alone = dc.fit(OWN, 3)
    assert models[3].get_model().provenance.undescribed
    assert models[3].score(OWN) == pytest.approx(alone.score(OWN), abs=1e-5)
    assert models[3].bic(OWN) == pytest.approx(models.groups_.loc["3", "bic"])
    assert_array_equal(models[3].summary()["rows"], np.bincount(models[3].predict(OWN)))
    assert models[3].get_model().provenance.roles == alone.get_model().provenance.roles
    for key, rows in FRAME[FRAME["g"] < 8].groupby("g"):
        rows = rows.drop(columns="g")
        assert models[key].score(rows) > GaussianMixture(3, random_state=0).fit(rows).score(rows) - 1e-3


def test_the_order_of_the_rows_and_the_other_groups_do_not_matter(models):
    others = grouped_rows([100] * 3, first=100)[0]
    again = dc.fit(pd.concat([others, FRAME[::-1]]), 3, by="g")
    assert_array_equal(again[3].means_, models[3].means_)


def test_a_sketched_member_is_a_whole_model(models, tmp_path):
    model = models[3]
    scores = model.outlier_score(OWN)
    assert_allclose(np.sort(scores), np.arange(600) / 600, atol=0.02)
    assert model.explain(OWN[:9].assign(c1=99.0))["oddness"].idxmax(axis=1).eq("c1").all()
    assert np.mean(
        model.outlier_score(OWN.assign(c1=OWN["c1"].where(OWN["c2"].rank() % 3 > 0)))
    ) == pytest.approx(0.5, abs=0.03)
    with pytest.raises(dc.DaskclusterError, match=r"many groups.*rules\(data\)"):
        model.rules()
    for cluster, rule in model.rules(OWN).iterrows():
        assert np.mean(model.predict(OWN.query(rule["rule"])) == cluster) > rule["precision"] - 0.05
    assert "SELECT" in model.to_sql("rows")
    models.save(tmp_path, report=False)
    assert_allclose(dc.load(tmp_path)[3].outlier_score(OWN), scores)
    assert_array_equal(
        scoring.load(tmp_path).predict(FRAME[:50].to_dict("records")), models.predict(FRAME[:50])
    )
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(OWN), model.predict(OWN))


@pytest.mark.system
def test_a_sketched_member_has_a_report_and_takes_more_rows(models, tmp_path):
    models[3].save(tmp_path / "one")
    models.save(tmp_path / "all")
    assert models[3].plot("convergence").axes
    assert np.median(models[3].partial_fit(OWN).outlier_score(OWN)) == pytest.approx(0.5, abs=0.05)


def test_a_refit_keeps_the_ids_of_sketches(models, always_compiled):
    some = FRAME[FRAME["g"].isin([0, 3])]
    again = dc.fit(some[::2], 3, by="g", previous=models.named({0: {1: "regulars"}}))
    assert np.mean(again.predict(some) == models.predict(some)) > 0.98
    assert again[0].cluster_names_ == {1: "regulars"}
    assert set(again.drift_["status"]) == {"kept"}
    assert np.median(again.outlier_score(some)) == pytest.approx(0.5, abs=0.05)


@pytest.mark.system
@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda rows: rows.assign(c0=rows["c0"].where(rows.index % 25 > 0)), {"k": 3}),
        (lambda rows: rows.assign(c3=rows["c0"] + rows["c1"]), {"k": 3}),
        (lambda rows: rows.assign(c0=(rows["c0"] / 3).round()), {"k": 3}),
        (lambda rows: rows.assign(w=1 + rows.index % 3), {"k": 3, "weights": "w"}),
        (lambda rows: rows, {"k": range(1, 6)}),
        (lambda rows: rows, {"k": 3, "covariance_type": "tied"}),
        (lambda rows: rows, {"k": 3, "covariance_type": "diag", "transforms": {"c0": "asinh"}}),
    ],
    ids=["gaps", "collinear", "coarse", "weights", "sweep", "tied", "diag"],
)
def test_other_rows_and_settings_reach_the_ordinary_optimum(change, settings, always_compiled):
    rows = change(OWN)
    with allow_warnings("collinear"):
        member, alone = dc.fit(rows.assign(g="a"), by="g", **settings)["a"], dc.fit(rows, **settings)
    assert member.n_components == alone.n_components
    assert member.lower_bound_ == pytest.approx(alone.lower_bound_, abs=1e-3)
