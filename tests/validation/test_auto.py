"""A fit with nothing to choose, on the half of the real tables that its rules were not chosen on."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from tests.support.expectations import allow_warnings
from tests.support.tables import labelled_tables


def test_the_clusters_are_near_the_published_classes(data_folder):
    tables = list(labelled_tables(data_folder))[1::2]
    faults = (
        "Dropped",
        "Left out",
        "constant column",
        "collinear",
        "no more rows",
        "Degenerate",
        "form one cl",
    )
    with allow_warnings(*faults):
        indices = [adjusted_rand_score(classes, dc.fit(frame).predict(frame)) for _, frame, classes in tables]
    assert len(indices) == 20
    assert np.mean(indices) >= 0.62
