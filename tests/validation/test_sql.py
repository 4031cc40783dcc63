"""SQL on real tables. The benchmark has every labelled table, and more of the rows."""

from functools import cache

import numpy as np
import pytest

from tests.support.expectations import allow_warnings
from tests.support.warehouse_tables import BUSINESS, at_most, fitted_models, read_table


@cache
def cases(folder, name):
    table = read_table(folder, name)
    frame = at_most(table, 7000, seed=1)
    with allow_warnings(""):
        models = fitted_models(at_most(table, 2000, seed=0))
        return frame, [(method, model, np.asarray(model.predict(frame))) for method, model in models]


@pytest.mark.parametrize("name", [*BUSINESS, "biopsy", "digits", "heart", "penguins", "soybean", "vehicle"])
def test_the_query_agrees_with_predict(name, data_folder, database):
    frame, models = cases(data_folder, name)
    for method, model, expected in models:
        with allow_warnings("gets the label NULL", "differ only in case"):
            assert np.mean(database.labels(model, frame) == expected) >= 0.999, method
