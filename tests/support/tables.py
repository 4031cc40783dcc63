"""Tables with known classes: real ones, real ones made harder, and generated ones with useless columns."""

from functools import cache

import numpy as np
import pandas as pd


def penguins_with(extra):
    """The penguins beside so many columns of noise, or beside an unrelated category, and their species."""
    frame, generator = pd.read_csv("examples/penguins.csv"), np.random.default_rng(0)
    if extra == "category":
        added = pd.DataFrame({"tag": generator.integers(30, size=len(frame))}).map("t{}".format)
    else:
        added = pd.DataFrame(generator.standard_normal((len(frame), extra))).add_prefix("noise")
    return frame.drop(columns=["species", "year"]).join(added), frame["species"]


def with_junk(frame, seed):
    """The table with 1% more rows, drawn evenly from three times each column's range."""
    low, high, n = frame.min(), frame.max(), int(np.ceil(len(frame) / 100))
    junk = np.random.default_rng(seed).uniform(2 * low - high, 2 * high - low, (n, frame.shape[1]))
    return pd.concat([frame, pd.DataFrame(junk, columns=frame.columns)], ignore_index=True)


def labelled_tables(folder):
    """Yield the name, columns and classes of each labelled table of the reference data, by name."""
    for path in sorted(folder.glob("*labelled/*.parquet"), key=lambda path: path.stem):
        frame = pd.read_parquet(path)
        yield path.stem, frame.drop(columns="label"), frame["label"]


#: The least adjusted Rand index against the published classes.
LATENT_CLASS_TARGETS = {"votes": 0.5, "soybean": 0.4, "heart": 0.3}


@cache
def messy(seed=0):
    """Three clusters in a skewed column, two others and a category, beside columns of no use."""
    generator, n = np.random.default_rng(seed), 900
    groups = generator.choice(3, n, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "amount": generator.lognormal(2.0 * groups, 0.7),
            "age": generator.normal(np.array([30, 50, 30])[groups], 2),
            "visits": generator.normal(np.array([10, 10, 30])[groups], 2),
            "plan": np.where(generator.random(n) < 0.2 + 0.3 * groups, "free", "paid"),
        }
    )
    frame = frame.mask(generator.random(frame.shape) < 0.03)
    useless = {
        "customer_id": np.arange(n),
        "country": "NO",
        "seen": pd.Timestamp("2026-01-01") + pd.to_timedelta(generator.integers(10**7, size=n), "s"),
        "months": 12 * frame["age"],
    }
    return frame.assign(**useless), groups


ANIMALS = pd.DataFrame(
    {
        "mass": [1.5, 4, None, 9.5, 2, None, 7],
        "colour": ["red", "blue", "red", None, "green", "blue", "blue"],
        "age": [30, None, 45, 60, 20, None, 55],
        "tame": [True, False, None, False, True, None, False],
        "legs": [4, 4, 4, None, 4, None, 4],
    }
).astype({"tame": "boolean"})
