"""Rows that stand in for those of a mixture which was fitted without its rules.

Among thousands of groups, describing each one's rows would take many times as long as fitting them. The
stand-ins are drawn from the mixture, and then moved so that each column has the quantiles of the real rows.
"""

import numpy as np

from daskcluster.engine.threads import one_blas_thread
from daskcluster.features.baseline import SHARES, Baseline
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.registry import method_of
from daskcluster.model.base import Model

_N_ROWS = 4000


def stand_ins(model: Model) -> np.ndarray:
    """Return rows like those of an `undescribed` model. They follow from the model alone."""
    method, generator = method_of(model), np.random.default_rng(model.provenance.seed)
    assert isinstance(method, DensityMethod)
    with one_blas_thread():
        drawn = generator.permutation(method.draw(model, _N_ROWS, generator)[0])
    marginals = Baseline.restore(model.provenance.baseline).marginals
    for name, cells in zip(model.schema.numeric, drawn.T, strict=False):
        if name in marginals:
            # The values keep their order, and those beyond the outermost quantiles their distances too.
            own = np.quantile(cells, SHARES)
            cells += np.interp(cells, own, marginals[name].quantiles) - np.clip(cells, own[0], own[-1])
    return drawn
