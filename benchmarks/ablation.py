"""What each constant of the automatic fit is worth: the kind of table that it serves, with and without it.

A figure is the mean adjusted Rand index. The real tables are among those that the constants were chosen on.
"""

import math
from dataclasses import fields, replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import header, row, timed
from daskcluster.methods.auto import pipeline
from tests.support import clouds
from tests.support.tables import labelled_tables, penguins_with, with_junk

NEEDS = "."


def default(table, labels):
    return adjusted_rand_score(labels, timed(dc.fit, table)[1].predict(table)[: len(labels)])


def rare(table, labels):
    """A rare group hardly moves the index, so it is taken over as many rows of each class."""
    some = pd.Series(labels).groupby(labels).head(np.bincount(labels).min()).index
    return adjusted_rand_score(labels[some], timed(dc.fit, table)[1].predict(table[some]))


def best_resolution(table, labels):
    model = timed(dc.fit, table)[1]
    return max(adjusted_rand_score(labels, model.cut(k).predict(table)) for k in model.resolutions_["k"])


def refit(table, _):
    """The index between a fit of half of the rows, and its refit to the others."""
    first = timed(dc.fit, table[::2])[1]
    second = timed(dc.fit, table[1::2], previous=first)[1]
    return adjusted_rand_score(first.predict(table), second.predict(table))


def trials(real):
    """For each constant: the value that takes it away, the tables and their description, and the measure."""

    def named(*names):
        return [real[name] for name in names], ", ".join(names)

    def generated(generate, n, seeds):
        return [generate(n, seed) for seed in seeds], f"`{generate.__name__}`"

    wine, classes = real["wine"]
    junk = [(with_junk(wine, seed), classes) for seed in range(5)], "wine with 1% junk"
    penguins = [penguins_with(extra) for extra in (1, 5, "category")], "penguins with sex and island"
    return {
        "sample_rows": (250, *named("pendigits", "satellite", "rice"), default),
        "axes": (3, *named("pendigits", "olive", "date_fruit"), default),
        "neighbours": (60, *named("olive", "ecoli", "date_fruit", "wdbc"), default),
        "isolation": (math.inf, *junk, default),
        "ridge": (100.0, *generated(clouds.side_by_side, 800, range(3)), default),
        "blur": (0.0, *penguins, default),
        "explained_spike": (-math.inf, *generated(clouds.with_spikes, 1000, (1, 2, 6, 7)), default),
        "detail": (0.0, *penguins, default),
        "likely_valley": (math.inf, *named("olive", "ecoli", "date_fruit"), default),
        "sure_valley": (0.0, *generated(clouds.one_cloud, 1000, range(4)), default),
        "deep_valley": (1.0, *generated(clouds.winding, 1500, range(4)), default),
        "cloud_cut": (math.inf, *generated(clouds.one_cloud, 1000, range(12, 16)), default),
        "distinct": (2.0, *named("thyroid", "diabetes", "ecoli"), best_resolution),
        "worst_share": (0.0, *generated(clouds.rare_cluster, 2000, range(4)), rare),
        "loyalty": (0.0, *named("date_fruit", "olive", "ecoli", "wdbc"), refit),
    }


def run(folder):
    header("Ablation", "Constant", "Value", "Taken away as", "Tables", "With", "Without")
    planned = trials({name: (frame, classes) for name, frame, classes in labelled_tables(folder)})
    for name in (field.name for field in fields(pipeline.CONSTANTS)):
        value, cases, description, measure = planned[name]
        means = []
        for constants in (pipeline.CONSTANTS, replace(pipeline.CONSTANTS, **{name: value})):
            with patch.object(pipeline, "CONSTANTS", constants):
                means.append(f"{np.mean([measure(*case) for case in cases]):z.2f}")
        row(f"`{name}`", str(getattr(pipeline.CONSTANTS, name)), str(value), description, *means)
