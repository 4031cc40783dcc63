"""mclust's families, their prior, and factor analysers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.spatial.transform import Rotation
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import expect_warnings
from tests.support.families import CODES
from tests.support.mixtures import factor_rows, generate
from tests.support.references import from_truth

GROUPS = np.repeat([0, 1, 2], [40, 60, 90])
APART = (
    np.einsum(
        "ni,nij->nj",
        *(
            np.random.default_rng(0).normal(size=(190, 3)),
            (np.random.default_rng(1).normal(size=(3, 3, 3)) + np.diag([3, 2, 1]))[GROUPS],
        ),
    )
    + 60 * np.eye(3)[GROUPS]
)


def covariances_of(code, free):
    """Three matrices under the constraint, from 18 free numbers."""
    parts = np.split(free.reshape(3, 6), [1, 3], axis=1)
    volumes, shapes, turns = (
        {"I": 0 * part, "E": part[[0, 0, 0]], "V": part}[c] for c, part in zip(code, parts, strict=True)
    )
    axes = Rotation.from_rotvec(turns).as_matrix()
    return axes * np.exp(volumes + np.c_[shapes, -shapes.sum(axis=1)])[:, None] @ axes.swapaxes(1, 2)


@pytest.mark.parametrize("code", CODES)
def test_no_optimiser_finds_likelier_covariances_within_the_family(code):
    with expect_warnings("did not converge"):
        model = dc.GaussianMixture(
            3, covariance_type=code, means_init=60 * np.eye(3), tol=0, max_iter=60
        ).fit(APART)
    counts, sample = (
        np.bincount(GROUPS),
        np.array([np.cov(APART[k == GROUPS].T, bias=True) for k in range(3)]),
    )

    def loss(matrices):
        return counts @ (
            np.linalg.slogdet(matrices)[1] + np.trace(np.linalg.solve(matrices, sample), 0, 1, 2)
        )

    best = optimize.minimize(
        lambda free: loss(covariances_of(code, free)), np.random.default_rng(0).normal(0, 0.3, 18)
    )
    assert loss(model.covariances_) <= best.fun + 1e-6
    point = np.random.default_rng(1).normal(size=18)
    jacobian = optimize.approx_fprime(point, lambda free: covariances_of(code, free).ravel())
    assert model.sweep_["n_parameters"].item() == 2 + 9 + np.linalg.matrix_rank(jacobian, 1e-4)


@pytest.mark.parametrize(
    ("name", "code"), [("full", "VVV"), ("tied", "EEE"), ("diag", "VVI"), ("spherical", "VII")]
)
def test_scikit_learns_names_are_four_of_the_codes(name, code):
    named, coded = (dc.fit(APART, 3, covariance_type=family) for family in (name, code))
    assert coded.covariances_.shape == coded.precisions_.shape == (3, 3, 3)
    assert_allclose(coded.to_sklearn().score_samples(APART), named.score_samples(APART))


@pytest.mark.parametrize(("code", "n"), [("EEV", 600), ("VEI", 600), ("VVE", 80_000)])
@pytest.mark.system
def test_a_sweep_of_all_families_finds_the_one_that_made_the_rows(code, n, tmp_path):
    generator = np.random.default_rng(3)
    roots, labels = (
        np.linalg.cholesky(covariances_of(code, generator.normal(size=18))),
        generator.integers(3, size=n),
    )
    rows = np.einsum("nij,nj->ni", roots[labels], generator.normal(size=(n, 3))) + 9 * np.eye(3)[labels]
    model = dc.fit(rows, range(2, 5), covariance_type="all")
    assert (model.covariance_type, model.n_components, len(model.sweep_)) == (code, 3, 42)
    assert model.n_passes_ <= 6
    model.save(tmp_path, report=False)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 2
    again = dc.fit(rows[::-1], range(2, 5), covariance_type="all", previous=tmp_path)
    assert (again.covariance_type, set(again.drift_["status"])) == (code, {"kept"})


def test_an_estimator_of_all_families_keeps_its_parameter(tmp_path):
    dc.GaussianMixture(3, covariance_type="all").fit(APART).save(tmp_path, report=False)
    model = dc.load(tmp_path)
    assert model.covariance_type == "all"
    assert model.covariance_type_ == model.sweep_.set_index("covariance_type")["bic"].idxmin()
    assert model.bic(APART) == pytest.approx(model.sweep_["bic"].min())


@pytest.mark.parametrize("code", ["EEV", "VVE", "EII"])
def test_standardising_frees_a_family_that_compares_columns_from_units(code):
    units = np.array([1e-4, 1, 1e6])
    plain, scaled = (
        dc.fit(rows, 3, covariance_type=code, standardize=True) for rows in (APART, APART * units)
    )
    assert scaled.lower_bound_ + np.log(units).sum() == pytest.approx(plain.lower_bound_, abs=1e-5)


@pytest.mark.parametrize("family", ["full", "tied"])
def test_the_prior_gives_fraley_and_rafterys_posterior_mode(family):
    model = dc.GaussianMixture(3, covariance_type=family, prior=True, means_init=60 * np.eye(3)).fit(APART)
    counts, centres = np.bincount(GROUPS), np.array([APART[k == GROUPS].mean(axis=0) for k in range(3)])
    shifts, scale, dof = centres - APART.mean(axis=0), np.cov(APART.T) / 3 ** (2 / 3), 3 + 2
    scatter = np.array([n * np.cov(APART[k == GROUPS].T, bias=True) for k, n in enumerate(counts)])
    scatter += np.einsum("k,ki,kj->kij", 0.01 * counts / (0.01 + counts), shifts, shifts)
    expected = {
        "full": (scale + scatter) / (dof + counts + 3 + 2)[:, None, None],
        "tied": (scale + scatter.sum(axis=0)) / (dof + counts.sum() + 3 + 3 + 1),
    }
    assert_allclose(model.covariances_, expected[family], rtol=1e-6)
    assert_allclose(model.means_, centres - shifts * (0.01 / (0.01 + counts))[:, None], atol=1e-6)


@pytest.mark.parametrize("family", ["full", "VEV", "EVV", "VVE", "lowrank"])
def test_the_prior_gives_usable_covariances_to_more_columns_than_rows(family):
    labels = np.arange(60) % 2
    rows = np.random.default_rng(0).normal(size=(60, 40)) + 4 * labels[:, None]
    with expect_warnings("no more rows"):
        model = dc.fit(rows[:30], 2, covariance_type=family, prior=True, reg_covar=0)
    assert not model.degenerate_.any()
    assert np.linalg.cond(model.covariances_).max() < 1e3
    assert adjusted_rand_score(labels[30:], model.predict(rows[30:])) == 1


def test_the_prior_fades_on_many_rows():
    rows = generate(3, 3, 3).rows(100_000, 0)
    assert dc.fit(rows, 3, prior=True).lower_bound_ == pytest.approx(dc.fit(rows, 3).lower_bound_, abs=1e-5)


def test_one_factor_analyser_is_scikit_learns():
    rows = factor_rows(1500, 12, 1, 3, 0)[0] + 1e7
    model, peer = (
        dc.fit(rows, 1, covariance_type="lowrank", rank=3),
        FactorAnalysis(3, tol=1e-9, svd_method="lapack").fit(rows),
    )
    assert_allclose(model.covariances_[0], peer.get_covariance(), atol=2e-3)
    assert_allclose(model.unique_variances_[0], peer.noise_variance_, atol=2e-3)
    assert model.sweep_["n_parameters"].item() == 12 + 12 * 3 - 3 + 12
    assert_allclose(np.cov(model.sample(100_000)[0].T), model.covariances_[0], atol=0.1)
    assert_allclose(model.marginal([4, 1]).covariances_[0], model.covariances_[0][np.ix_([4, 1], [4, 1])])
    assert_allclose(model.to_sklearn().score_samples(rows), model.score_samples(rows), atol=1e-6)


@pytest.mark.parametrize("n", [1500, 90_000])
def test_clusters_that_differ_only_in_their_subspaces_are_found(n):
    rows, labels, truth = factor_rows(n, 24, 3, 2, 1, apart=0)
    model = dc.fit(rows, 3, covariance_type="lowrank", rank=2)
    assert model.lower_bound_ > from_truth(rows, truth, 5) - 1e-3
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.75


@pytest.mark.system
def test_a_wide_low_rank_model_never_holds_a_matrix(tmp_path):
    rows, labels, _ = factor_rows(120, 20_000, 2, 2, 0, apart=1)
    with pytest.warns(dc.DaskclusterWarning, match="no more rows"):
        dc.fit(rows, 2, covariance_type="lowrank", rank=2).save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3e7
    assert adjusted_rand_score(labels, dc.load(tmp_path).predict(rows)) == 1


def test_low_rank_joins_a_sweep_of_other_families_and_its_refit(tmp_path):
    rows, options = (
        factor_rows(600, 16, 2, 2, 0)[0],
        {"covariance_type": ["diag", "lowrank", "full"], "rank": 2},
    )
    dc.fit(rows, [1, 2, 3], **options).save(tmp_path, report=False)
    model = dc.fit(rows[10:], [1, 2, 3], previous=tmp_path, **options)
    assert (model.covariance_type, model.n_components, model.loadings_.shape) == ("lowrank", 2, (2, 16, 2))
    with pytest.warns(dc.DaskclusterWarning, match="only its ids"):
        assert dc.fit(rows, 2, previous=tmp_path, covariance_type="lowrank", rank=3).loadings_.shape[2] == 3
