"""Named and automatic transforms, against SciPy."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.features.transform_choice import choose_transform
from tests.support.expectations import expect_warnings


def clusters(generator, sizes, centres, spread):
    return generator.normal(np.repeat(centres, sizes), spread)


def test_a_logarithm_gives_the_log_normal_everywhere(tmp_path):
    x = np.random.default_rng(0).lognormal(2, 0.8, 500)
    dc.fit(x, 1, transforms={0: "log"}, reg_covar=0).save(tmp_path, report=False)
    model, exact = dc.load(tmp_path), stats.lognorm(np.log(x).std(), scale=np.exp(np.log(x).mean()))
    assert_allclose(model.score_samples(x), exact.logpdf(x), rtol=1e-9)
    likelihood = exact.logpdf(x).sum()
    assert_allclose([model.bic(x), model.sweep_["bic"].item()], -2 * likelihood + 2 * np.log(500))
    assert_allclose(model.history_["log_likelihood"].iloc[-1], likelihood)
    points, shares = [-1, 0, 0.5, 7, 90], [0, 0.01, 0.5, 0.99]
    assert_allclose(model.pdf(points), exact.pdf(points))
    assert_allclose(model.cdf(points), exact.cdf(points))
    assert_allclose(model.quantile(shares), exact.ppf(shares))
    drawn = model.sample(5000)[0][:, 0]
    assert stats.kstest(drawn, exact.cdf).pvalue > 0.001
    assert (exact.logpdf(drawn) < model.outlier_threshold(0.1)).mean() == pytest.approx(0.1, abs=0.015)
    assert model.bic(x) < dc.fit(x, 1).bic(x)


def test_patterns_weights_and_marginals_have_the_naive_jacobian():
    generator = np.random.default_rng(1)
    y = generator.normal(size=(300, 3)) + 4 * generator.integers(2, size=(300, 1))
    frame = pd.DataFrame({"xa": 5 * np.sinh(y[:, 0]), "b": y[:, 1], "xc": np.exp(y[:, 2])})
    weights = generator.integers(1, 4, 300)
    model = dc.fit(frame, 2, transforms={"xc": "log", "x*": ("asinh", 5)}, weights=weights)
    plain = dc.fit(y, 2, weights=weights)
    slopes = -np.log([np.hypot(frame["xa"], 5), frame["xc"]])
    assert model.transforms_ == {"xa": ["asinh", 5], "xc": "log"}
    assert_allclose(model.score_samples(frame), plain.score_samples(y) + slopes.sum(axis=0), rtol=1e-5)
    assert_allclose(model.sweep_["bic"], plain.sweep_["bic"] - 2 * slopes.sum(axis=0) @ weights, rtol=1e-5)
    assert_allclose(
        model.marginal("xc").pdf(frame["xc"]), plain.marginal(2).pdf(y[:, 2]) / frame["xc"], rtol=1e-4
    )


def test_a_value_outside_the_domain_is_located(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 4, -2.5], "w": [1, 1, 1, 0]})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    model = dc.fit(path, 1, transforms={"a": "log"}, weights="w")
    assert model.means_.item() == pytest.approx(np.log(2))
    for call in (lambda: dc.fit(path, 1, transforms={"a": "log"}), model.predict(path).compute):
        with pytest.raises(dc.DaskclusterError, match=r"'a' of .*rows\.csv holds -2\.5"):
            call()


SKEWED = {
    "one": lambda g: g.lognormal(0, 0.5, 2000),
    "three": lambda g: np.exp(clusters(g, [900, 700, 400], [0, 3, 6], 0.5)),
    "tiny": lambda g: 1e-9 * np.exp(clusters(g, [300, 200], [0, 3], 0.6)),
    "negative": lambda g: -g.lognormal(3, 1, 2000),
    "zero-inflated": lambda g: g.lognormal(4, 1, 2000) * (g.random(2000) < 0.6),
    "counts": lambda g: np.round(np.exp(clusters(g, [1200, 800], [1.5, 5], 0.6))),
}
GAUSSIAN = {
    "two": lambda g: clusters(g, [1800, 200], [5, 15], 1),
    "overlapping": lambda g: clusters(g, [1700, 300], [5, 8], 1),
    "six": lambda g: clusters(g, [1100, 450, 220, 120, 70, 40], [5, 15, 25, 40, 60, 90], 1),
    "around zero": lambda g: clusters(g, [1500, 400, 100], [0, 10, 50], 1),
    "outliers": lambda g: np.r_[g.normal(10, 1, 1997), 300, 1e4, 1e6],
    "rounded": lambda g: np.round(clusters(g, [1800, 200], [10, 30], 2)),
    "few": lambda g: clusters(g, [90, 15], [10, 30], 2),
}


@pytest.mark.parametrize("kind", [*SKEWED, *GAUSSIAN])
def test_auto_bends_only_skewed_clusters(kind):
    columns = [(SKEWED | GAUSSIAN)[kind](np.random.default_rng(seed)) for seed in range(5)]
    assert [choose_transform(x, np.ones(len(x))) is not None for x in columns] == [kind in SKEWED] * 5


@pytest.mark.parametrize("counted", [False, True])
def test_auto_finds_log_normal_clusters_and_takes_any_later_value(counted):
    generator, labels = np.random.default_rng(2), np.repeat([0, 1], [2000, 1000])
    X = np.exp(generator.normal(1 + 3.5 * labels[:, None], 0.7, (3000, 2)))
    X = np.round(2 * X) if counted else X
    model = dc.fit(X, range(1, 5), transforms="auto")
    assert model.n_components == 2
    assert adjusted_rand_score(labels, model.predict(X)) > 0.97
    assert np.isfinite(model.score_samples([[0, -5], [-1e9, 1e12]])).all()
    assert dc.fit(da.from_array(X, (170, 1)), 1, transforms="auto").transforms_ == model.transforms_


@pytest.mark.parametrize("sizes", [(1400, 700), (700, 1400)])
def test_transformed_counts_get_no_spike_at_zero(sizes):
    generator, labels = np.random.default_rng(2), np.repeat([0, 1], sizes)
    X = generator.poisson(np.exp(generator.normal(1 + 3.5 * labels[:, None], 0.7, (2100, 2))))
    assert adjusted_rand_score(labels, dc.fit(X, 2, transforms="auto").predict(X)) > 0.97
    assert not dc.fit(X, 4, transforms="auto").degenerate_.any()


def test_a_refit_inherits_only_what_auto_chose():
    X = np.random.default_rng(3).lognormal(size=(500, 1))
    first = dc.fit(X, 1, transforms="auto")
    assert dc.fit(50 * X, 1, transforms="auto", previous=first).transforms_ == first.transforms_
    for named in (None, {0: "log"}):
        with expect_warnings("only its ids"):
            refit = dc.fit(X, 1, transforms="auto", previous=dc.fit(X, 1, transforms=named))
        assert refit.transforms_ == first.transforms_
