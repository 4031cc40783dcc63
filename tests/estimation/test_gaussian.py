"""The fused E-step against the naive formula."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, logsumexp, softmax
from scipy.stats import multivariate_normal

from daskcluster.estimation.covariances import Dense, Diagonal
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.mixture import Mixture
from daskcluster.kernels.mixture_kernel import TILE_ROWS
from tests.support.layouts import LAYOUTS

both_shapes = pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diag"])


def case(n, d, k, diagonal, seed=0, offset=0.0):
    generator = np.random.default_rng(seed)
    roots = generator.normal(size=(k, d, d))
    covariances = roots @ roots.swapaxes(1, 2) / d + np.eye(d)
    if diagonal:
        covariances = generator.uniform(0.5, 2, (k, d))
    means = generator.normal(size=(k, d)) / d**0.5 + offset
    mixture = Mixture(
        generator.dirichlet(np.full(k, 5.0)),
        Gaussians(means, (Diagonal if diagonal else Dense).of(covariances)),
    )
    return mixture, generator.normal(size=(n, d)) + offset, generator.uniform(0.1, 3, n)


def log_joints(mixture, block):
    components = zip(mixture.weights, *mixture.components.arrays().values(), strict=True)
    return np.column_stack(
        [np.log(w) + multivariate_normal(0 * mean, cov).logpdf(block - mean) for w, mean, cov in components]
    )


def assert_follows_formula(mixture, block, weights):
    joints = log_joints(mixture, block)
    densities, posteriors = logsumexp(joints, axis=1), softmax(joints, axis=1)
    copies = np.ones(len(block)) if weights is None else weights
    shares = posteriors * copies[:, None]
    counts = shares.sum(axis=0)
    rows = block.astype(np.longdouble) - block[0]
    means = shares.T @ rows / counts[:, None]
    scatter = np.array([(r * (rows - m).T) @ (rows - m) for r, m in zip(shares.T, means, strict=True)])
    if isinstance(mixture.components.covariances, Diagonal):
        scatter = scatter.diagonal(axis1=1, axis2=2)

    step = mixture.summarize(block, weights)
    assert step.log_likelihood == pytest.approx(copies @ densities, rel=1e-12)
    assert step.entropy == pytest.approx(copies @ entr(posteriors).sum(axis=1), rel=1e-10, abs=1e-10)
    assert_allclose(step.statistics.moments.counts, counts, rtol=1e-11)
    assert_allclose(step.statistics.moments.means, means + block[0], rtol=1e-15, atol=1e-11)
    assert_allclose(step.statistics.moments.scatter, scatter, rtol=1e-10, atol=1e-10)
    labels, scores = mixture.classify(block)
    assert_array_equal(labels, joints.argmax(axis=1))
    assert_allclose(scores, densities, rtol=1e-12)
    assert_allclose(mixture.posteriors(block), posteriors, rtol=1e-10, atol=1e-190)


@both_shapes
@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 7, 8, 9, 13, 33, 300])
def test_any_number_of_columns(d, diagonal):
    assert_follows_formula(*case(77, d, 3, diagonal))


@both_shapes
@pytest.mark.parametrize("n", [1, 7, 8, 9, 33, TILE_ROWS - 1, TILE_ROWS, TILE_ROWS + 1, 2 * TILE_ROWS + 3])
def test_rows_around_the_edges_of_vectors_and_tiles(n, diagonal):
    mixture, block, _ = case(n, 3, 4, diagonal)
    assert_follows_formula(mixture, block, None)


@both_shapes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_summed_in_float64(layout, dtype, diagonal):
    mixture, block, weights = case(600, 5, 3, diagonal)
    assert_follows_formula(mixture, LAYOUTS[layout](block.astype(dtype)), LAYOUTS["read-only"](weights))


@both_shapes
@pytest.mark.parametrize("offset", [1e6, -1e12])
def test_an_offset_costs_no_precision(offset, diagonal):
    assert_follows_formula(*case(600, 3, 3, diagonal, offset=offset))


@given(st.integers(1, 1100), st.integers(1, 10), st.integers(1, 9), st.booleans(), st.integers(0, 99))
def test_any_shape(n, d, k, diagonal, seed):
    assert_follows_formula(*case(n, d, k, diagonal, seed))


@both_shapes
def test_scatter_is_exact_when_the_component_starts_far_from_its_rows(diagonal):
    mixture, block, _ = case(600, 3, 1, diagonal)
    block += 1e9
    covariance = np.cov((block - 1e9).T, bias=True)
    found = mixture.summarize(block, None).statistics.moments.covariances[0]
    assert_allclose(found, covariance.diagonal() if diagonal else covariance, rtol=1e-8)


@both_shapes
def test_an_outlier_whose_density_underflows_still_has_a_score_and_a_label(diagonal):
    mixture, block, _ = case(5, 3, 3, diagonal)
    block *= 1e5
    joints = log_joints(mixture, block)
    assert_allclose(mixture.classify(block)[1], joints.max(axis=1), rtol=1e-12)
    assert_array_equal(mixture.posteriors(block), np.eye(3)[joints.argmax(axis=1)])


@both_shapes
def test_q_is_the_likelihood_less_the_entropy(diagonal):
    mixture, block, weights = case(300, 3, 4, diagonal)
    step = mixture.summarize(block, weights)
    expected = step.log_likelihood - step.entropy
    assert mixture.expectation(step.statistics) == pytest.approx(expected, rel=1e-12)


def with_gaps(block, share, seed):
    gaps = np.random.default_rng(seed).random(block.shape) < share
    return np.where(gaps, np.nan, block)


def assert_follows_marginals(mixture, block, weights):
    """Row by row, with SciPy's density of the observed values and the textbook's regression on them."""
    (n, d), k = block.shape, len(mixture)
    means, covariances = mixture.components.means, mixture.components.covariance_matrices(np.arange(d))
    joints, filled, unseen = (
        np.tile(np.log(mixture.weights), (n, 1)),
        np.empty((n, k, d)),
        np.zeros((n, k, d, d)),
    )
    for i, c in np.ndindex(n, k):
        m, cov = np.isnan(block[i]), covariances[c]
        slopes = np.linalg.solve(cov[np.ix_(~m, ~m)], cov[np.ix_(~m, m)]).T
        filled[i, c] = block[i]
        filled[i, c, m] = means[c, m] + slopes @ (block[i, ~m] - means[c, ~m])
        unseen[i, c][np.ix_(m, m)] = cov[np.ix_(m, m)] - slopes @ cov[np.ix_(~m, m)]
        if not m.all():
            joints[i, c] += multivariate_normal(means[c, ~m], cov[np.ix_(~m, ~m)]).logpdf(block[i, ~m])
    posteriors = softmax(joints, axis=1)
    shares = posteriors * weights[:, None]
    centres = np.einsum("ik,ikj->kj", shares, filled) / shares.sum(axis=0)[:, None]
    offsets = filled - centres
    scatter = np.einsum("ik,ikab->kab", shares, offsets[..., None] * offsets[:, :, None] + unseen)

    step = mixture.summarize(block, weights)
    moments = step.statistics.moments
    assert step.log_likelihood == pytest.approx(weights @ logsumexp(joints, axis=1), rel=1e-11, abs=1e-10)
    assert_allclose(moments.means, centres, atol=1e-10)
    assert_allclose(
        moments.scatter, scatter if moments.scatter.ndim == 3 else np.einsum("kjj->kj", scatter), atol=1e-9
    )
    assert_allclose(mixture.log_density(block), logsumexp(joints, axis=1), atol=1e-10)
    assert_array_equal(mixture.classify(block)[0], joints.argmax(axis=1))
    assert_allclose(mixture.posteriors(block), posteriors, atol=1e-11)
    assert_allclose(mixture.components.log_densities(block).T + np.log(mixture.weights), joints, atol=1e-10)
    expected = np.einsum("ik,ikj->ij", posteriors, filled)
    assert_allclose(mixture.components.complete(mixture.log_weights, block), expected, atol=1e-10)


@given(
    st.integers(1, 40),
    st.integers(1, 9),
    st.integers(1, 9),
    st.booleans(),
    st.floats(0.05, 0.9),
    st.integers(0, 99),
)
def test_rows_with_gaps_have_their_marginals(n, d, k, diagonal, share, seed):
    mixture, block, weights = case(n, d, k, diagonal, seed)
    assert_follows_marginals(mixture, with_gaps(block, share, seed), weights)


@both_shapes
def test_gaps_that_begin_after_a_complete_tile_in_float32(diagonal):
    mixture, block, weights = case(TILE_ROWS + 90, 3, 2, diagonal)
    block[TILE_ROWS + 5 :] = with_gaps(block[TILE_ROWS + 5 :], 0.3, 0)
    assert_follows_marginals(mixture, np.asfortranarray(block, np.float32), weights)
