import numba
import numpy as np
from numpy.testing import assert_allclose

from daskcluster.kernels.simd import exp, load_panel, log, panel_lanes, store

FEW_ULPS = 4 * np.finfo(float).eps


def lanewise(function, values):
    @numba.njit
    def apply(line):
        for t in range(0, line.shape[1], panel_lanes(line)):
            store(line, 0, t, function(load_panel(line, 0, t)))

    line = np.resize(values, (1, len(values) + -len(values) % 64))
    apply(line)
    return line[0, : len(values)]


def test_exp_is_within_a_few_units_in_the_last_place():
    halfway = (np.arange(-1000, 1000) + 0.5) * np.log(2)
    values = np.r_[0.0, np.linspace(-700, 700, 50_001), -np.geomspace(1e-300, 1, 1000), halfway]
    found = lanewise(exp, values)
    assert found[0] == 1
    assert_allclose(found, np.exp(values), rtol=FEW_ULPS)


def test_log_is_within_a_few_units_in_the_last_place():
    small = np.geomspace(1e-16, 0.5, 1000)
    halfway = np.sqrt(2) * 2.0 ** np.arange(-50, 50)
    wide = np.geomspace(1e-307, 1e307, 50_001)
    values = np.r_[1.0, wide, np.linspace(0.5, 64, 50_001), 1 + small, 1 - small, halfway]
    assert_allclose(lanewise(log, values), np.log(values), rtol=FEW_ULPS)
