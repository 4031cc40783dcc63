"""Outlier scores on real errors, and on the half of the real tables that their rules were not chosen on."""

import pandas as pd

import daskcluster as dc
from tests.support.expectations import allow_warnings
from tests.support.odd_rows import ERRORS, areas, known_errors
from tests.support.tables import labelled_tables

FAULTS = ("Dropped", "Left out", "constant column", "collinear", "no more rows", "Degenerate", "unlike those")


def test_real_errors_are_at_the_top_with_their_reasons(data_folder):
    counts = []
    for path, reasons, least in known_errors(data_folder):
        with allow_warnings(*FAULTS):
            model = dc.fit(path)
        scores = model.outlier_score(path)
        assert scores.compute()[reasons.index].min() >= least
        found = model.explain(path)["oddness"].compute().iloc[reasons.index].idxmax(axis=1)
        assert all(name in names for name, names in zip(found, reasons, strict=True))
        unusual = (model.score_samples(path) < model.outlier_threshold(0.01)) | (scores > 0.99)
        assert unusual.compute()[reasons.index].all()
        counts.append(len(reasons))
    assert counts == [4, 10]


def test_known_odd_rows_are_found_better_than_by_scikit_learn(data_folder):
    def fit(table):
        """The score does not rest on the clusters, so one will do."""
        return dc.fit(table, 1, covariance_type="diag", categorical="auto")

    with allow_warnings(*FAULTS):
        tables = [
            areas(frame, classes, fit) for _, frame, classes in list(labelled_tables(data_folder))[1::2]
        ]
    means = pd.concat(tables).groupby(level=0).mean()
    assert means.loc["rare class"].idxmax() == "daskcluster"
    assert means.loc[list(ERRORS)].mean().idxmax() == "daskcluster"
