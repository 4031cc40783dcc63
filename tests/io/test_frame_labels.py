"""Frames whose labels are numbers, or whose numbers are text."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskcluster as dc

PIVOTED = pd.DataFrame(np.tile([100.0, 200.0, 300.0], (4, 1)), columns=[1, 2, 3])


@pytest.mark.parametrize("frame", [PIVOTED, dd.from_pandas(PIVOTED, npartitions=2)])
def test_numbers_as_labels_are_names_and_not_positions(frame):
    assert dc.read(frame, columns=[1, 2]).compute()[0].tolist() == [100, 200]
    assert dc.read(frame, exclude=[1]).compute()[0].tolist() == [200, 300]
    with pytest.raises(dc.DaskclusterError, match="by name, not as 0"):
        dc.read(frame, columns=[0])


@pytest.mark.parametrize("dtype", [object, "string"])
def test_a_column_that_a_stray_word_made_text_is_not_left_out_quietly(dtype):
    frame = pd.DataFrame({"x": [1.5, "?", 2, 4], "name": list("abcd")}).astype(dtype).assign(y=1.0)
    with pytest.warns(dc.DaskclusterWarning, match="among text or objects: x. "):
        assert dc.read(frame).shape[1] == 1
    assert dc.read(frame, exclude="x").shape[1] == 1


@pytest.mark.parametrize("fitted_order", [[0, 1, 2], [1, 2, 0]])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_numbered_columns_are_matched_in_any_order(fitted_order, order):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)) + np.repeat(9 * np.eye(3), 20, axis=0))
    model = dc.KMeans(3, random_state=0).fit(frame[fitted_order])
    assert model.predict(frame[order]).tolist() == model.labels_.tolist()
