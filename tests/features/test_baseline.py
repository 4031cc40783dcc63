"""The figures that later data is checked against, beside SciPy's."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, ks_2samp

from daskcluster.features.baseline import SHARES, Baseline, Cells, dependences, unit_changes
from daskcluster.model.schema import Schema


def cells(*columns, weights=None):
    values = np.column_stack(columns)
    schema = Schema(tuple("abc"[: len(columns)]), named=True)
    return Cells.of(schema, values, np.ones(len(values)) if weights is None else weights)


@given(st.integers(0, 99), st.floats(0, 2))
def test_the_distance_is_that_of_kolmogorov_and_smirnov(seed, shift):
    first, second = np.random.default_rng(seed).normal([[0], [shift]], 1, (2, 2000))
    distance = cells(second).column("a").distance(cells(first).column("a").quantiles())
    assert distance == pytest.approx(ks_2samp(first, second).statistic, abs=0.03)


def test_weights_count_as_copies():
    values, copies = np.random.default_rng(0).normal(size=3000), np.arange(3000) % 2 + 1
    copies *= 1 + (values > 0)
    quantiles = cells(values, weights=copies.astype(float)).column("a").quantiles()
    np.testing.assert_allclose(quantiles, np.quantile(values.repeat(copies), SHARES), atol=0.05)


@given(st.integers(0, 99), st.floats(0.5, 3))
def test_the_dependence_is_pearsons_phi_between_quartiles(seed, strength):
    a, noise = np.random.default_rng(seed).normal(size=(2, 2000))
    b = strength * a**2 + noise
    squares = chi2_contingency(pd.crosstab(pd.qcut(a, 4), pd.qcut(b, 4))).statistic
    assert dependences(cells(a, b), ["a", "b"])[0, 1] == pytest.approx(
        ((squares - 9) / 2000) ** 0.5, abs=1e-3
    )


@given(st.integers(20, 300), st.integers(0, 99))
def test_no_stored_figure_is_a_rows_value_or_shows_an_outlier(n_rows, seed):
    values = np.random.default_rng(seed).lognormal(size=n_rows)
    values[:4] = 9_876_543.21
    baseline = Baseline.of(cells(values))
    figures = baseline.marginals["a"].quantiles + baseline.marginals["a"].magnitudes
    assert not np.isin(figures, values).any()
    assert max(figures) < values[4:].max()
    assert Baseline.restore(json.loads(json.dumps(baseline.stored()))) == baseline


@given(st.integers(0, 99), st.sampled_from([0.001, 0.4, 2.54, 100]))
def test_other_units_are_found_and_a_cluster_that_moves_as_far_is_not(seed, factor):
    random = np.random.default_rng(seed)
    group, marginals = np.arange(1500) % 3 == 0, {}

    def changes(values):
        return unit_changes({"a": cells(values).column("a")}, marginals, chance=0.07)

    marginals |= Baseline.of(cells(random.normal(7 * group))).marginals
    assert changes(factor * random.normal(7 * group)) == pytest.approx({"a": factor}, rel=0.1)
    assert changes(random.normal(7 * max(factor, 1 / factor) * group)) == {}
