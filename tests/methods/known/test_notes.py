"""A fit or an update says which classes it has lost."""

import numpy as np

import daskcluster as dc
from tests.support.classes import cells
from tests.support.expectations import expect_warnings


def test_a_class_whose_rows_are_all_dropped_is_named():
    frame = cells([20, 20, 1], ["A", "B", "C"], 1)[0]
    frame.loc[40, "a"] = np.nan
    with expect_warnings("Dropped 1 of 41", "they have no cluster: 'C'"):
        dc.fit(frame, 2, known="type", missing="drop")


def test_an_update_takes_a_word_for_a_gap_only_with_a_warning():
    model = dc.GaussianMixture(3, known="type").partial_fit(cells([40] * 3, ["A", "B", None], 0.5)[0])
    frame = cells([40] * 3, ["A", "B", "None"], 0.5, 1)[0]
    with expect_warnings("Rows with 'None'"):
        model.partial_fit(frame)
    assert model.partial_fit(frame, na_values={"type": []}).cluster_names_ == {0: "A", 1: "B", 2: "None"}
