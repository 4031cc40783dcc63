"""Factor analysers of wide rows with gaps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from daskcluster.estimation.covariances import Diagonal
from daskcluster.estimation.factors import FactorAnalysers


@pytest.mark.parametrize("missing", [0.03, 0.4])
def test_a_row_with_gaps_has_the_density_of_its_other_columns(missing):
    generator, d = np.random.default_rng(0), 60
    units = 10 ** generator.uniform(-1, 1, d)
    means, unique = generator.normal(size=(2, d)) * units, generator.uniform(0.5, 2, (2, d)) * units**2
    loadings = generator.normal(size=(2, d, 3)) * units[:, None]
    rows = np.where(generator.random((600, d)) < missing, np.nan, generator.normal(size=(600, d)) * units)
    components = FactorAnalysers(means, Diagonal.of(unique), loadings=loadings)
    densities = components.evaluate(np.log([0.3, 0.7]), rows, np.empty((0, 0)))[1]
    for row, density in zip(rows[::60], densities[::60], strict=True):
        seen = ~np.isnan(row)
        each = [
            multivariate_normal.logpdf(row[seen], mean[seen], w[seen] @ w[seen].T + np.diag(rest[seen]))
            for mean, w, rest in zip(means, loadings, unique, strict=True)
        ]
        assert_allclose(density, np.logaddexp(*(np.log([0.3, 0.7]) + each)))
