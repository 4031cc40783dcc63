"""A Dask collection's tiny partitions become few parts."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskcluster.engine.loading import load


@pytest.mark.parametrize("where", ["threads", "disk", "workers"])
def test_joined_parts_keep_every_row_s_values_weight_and_number(where, request):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.uniform(1, 2, (600, 3)), columns=["a", "b", "w"])
    frame.loc[(generator.random(600) < 0.2) | frame.index.isin(range(100, 140)), "a"] = np.nan
    usable = frame.dropna()
    if where == "workers":
        request.getfixturevalue("client")
    budget = dask.config.set({"daskcluster.memory": "1B" if where == "disk" else None})
    with budget, load(dd.from_pandas(frame, npartitions=60), weights="w") as rows:
        sample = rows.sample(600, generator)
        assert len(rows._parts) == 1
    assert_array_equal(sample.row_numbers, usable.index)
    assert_allclose(np.column_stack([sample.values, sample.weights]), usable)
