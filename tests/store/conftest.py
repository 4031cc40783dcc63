import pandas as pd
import pytest

from daskcluster.model.base import Provenance
from daskcluster.model.mixtures import EllipticalModel, FittedElliptical
from daskcluster.model.schema import Schema


@pytest.fixture(scope="session")
def make_record():
    def make(value=1.5, **changes):
        """Every file of the model holds `value`, so that a mix of two models shows."""
        arrays = {"weights": [1], "means": [[value, 0.1]], "covariances": [[1, 1]], "degenerate": [False]}
        counts = {"n_rows": 10, "n_dropped": 0, "total_weight": 10, "n_passes": 2}
        content = {
            "method": "gmm",
            "schema": Schema(("größe", "b"), named=True),
            "parameters": {"n_components": 1},
            "fitted": FittedElliptical(label_ids=[0], next_id=1, converged=True, n_iter=1, **arrays),
            "scores": {"bic": 3.0, "criterion": "bic"},
            "provenance": Provenance(seed=0, files=[], versions={}, created="2026-01-31", **counts),
            "tables": {
                "components": pd.DataFrame({"cluster": [0], "covariance": [[[value, 0.0], [0.0, 1.0]]]}),
                "sweep": pd.DataFrame({"k": [1], "bic": [value], "best": [True]}),
            },
        }
        return EllipticalModel(**content | changes)

    return make
