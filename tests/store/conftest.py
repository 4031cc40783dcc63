import pandas as pd
import pytest

from daskcluster.model.schema import Schema
from daskcluster.model.base import Model


@pytest.fixture(scope="session")
def make_record():
    def make(value=1.5, **changes):
        """Every file of the record holds `value`, so that a mix of two records shows."""
        content = {
            "method": "gmm",
            "schema": Schema(("größe", "b"), named=True),
            "parameters": {"n_components": 1},
            "fitted": {"means": [[value, 0.1]]},
            "scores": {"bic": 3.0, "criterion": "bic"},
            "provenance": {"n_rows": 10},
            "warnings": [],
            "tables": {
                "components": pd.DataFrame({"cluster": [0], "covariance": [[[value, 0.0], [0.0, 1.0]]]}),
                "sweep": pd.DataFrame({"k": [1], "bic": [value], "best": [True]}),
            },
        }
        return Model(**content | changes)

    return make
