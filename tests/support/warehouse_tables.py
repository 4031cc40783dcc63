"""The real tables on which SQL is compared with `predict`, and the models that are fitted to each."""

import pandas as pd

import daskcluster as dc
from tests.support.expectations import allow_warnings

METHODS = ("auto", "gmm", "kmeans")
BUSINESS = ("customers_marketing", "taxi_trips", "flights")


def read_table(folder, name):
    if name == "flights":
        return pd.read_parquet(folder / name).astype({"month": int})
    if name in BUSINESS:
        return pd.read_csv(folder / "business" / f"{name}.csv", sep=";" if name == BUSINESS[0] else ",")
    return pd.read_parquet(next(folder.glob(f"*labelled/{name}.parquet"))).drop(columns="label")


def at_most(frame, n_rows, seed):
    return frame if len(frame) <= n_rows else frame.sample(n_rows, random_state=seed, ignore_index=True)


def fitted_models(frame):
    """Yield each method with its model. The others take the columns that the automatic model chose."""
    with allow_warnings(""):
        automatic = dc.fit(frame)
        schema = automatic.get_model().schema
        numeric, categorical = list(schema.numeric), list(schema.expanded(schema.categorical))
        mixed = {"columns": numeric + categorical, "categorical": categorical, "covariance_type": "full"}
        models = [automatic, dc.fit(frame, 4, method="gmm", missing="keep", max_iter=20, **mixed)]
        # K-means takes no categories.
        if numeric:
            models.append(
                dc.fit(frame, 6, method="kmeans", columns=numeric, missing="keep", standardize=True)
            )
    yield from zip(METHODS, models, strict=False)
