"""Mixtures of real tables with gaps and categories, with K given, beside StepMix's best of ten starts."""

import math

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, peer, row, timed
from tests.support.tables import LATENT_CLASS_TARGETS

NEEDS = "labelled"


def run(folder):
    stepmix = peer("stepmix")
    columns = ("our index", "StepMix's", "our log-likelihood", "StepMix's", "our seconds", "StepMix's")
    header("Real tables, with independent columns", "table, K", *columns)
    for name, target in LATENT_CLASS_TARGETS.items():
        frame = pd.read_parquet(folder / f"{name}.parquet")
        classes = frame.pop("label")
        k = classes.nunique()
        seconds, ours = timed(dc.fit, frame, k, categorical="auto", missing="keep", covariance_type="diag")
        index, likelihood = (
            adjusted_rand_score(classes, ours.predict(frame)),
            ours.sweep_["log_likelihood"].item(),
        )
        peer_seconds = peer_index = bar = math.nan
        if stepmix:
            theirs, codes = stepmix_for(stepmix, frame, k, n_init=10)
            peer_seconds = timed(theirs.fit, codes)[0]
            peer_index, bar = (
                adjusted_rand_score(classes, theirs.predict(codes)),
                theirs.score(codes) * len(frame),
            )
        quality = f"{index:.2f}, {against(target, index >= target)}", f"{peer_index:.2f}"
        fits = f"{likelihood:.3f}, {against('as high', likelihood >= bar - 1e-3)}", f"{bar:.3f}"
        row(f"{name}, {k}", *quality, *fits, seconds, peer_seconds)


def stepmix_for(stepmix, frame, k, **settings):
    """StepMix's model of the frame's numbers and text, and the array that it takes."""
    numbers = frame.select_dtypes("number")
    codes = (
        frame.drop(columns=numbers.columns).apply(lambda column: column.factorize()[0]).replace(-1, np.nan)
    )
    # StepMix gives every column of a group as many levels as the widest has, so groups go by width.
    groups = {
        f"categorical_nan {n}": codes.loc[:, codes.nunique() == n] for n in sorted(set(codes.nunique()))
    }
    groups |= {"gaussian_diag_nan": numbers} if numbers.size else {}
    measurement = {
        name: {"model": name.split()[0], "n_columns": part.shape[1]} for name, part in groups.items()
    }
    model = stepmix.StepMix(k, measurement=measurement, random_state=0, progress_bar=0, **settings)
    return model, np.hstack([part.to_numpy(float) for part in groups.values()])
