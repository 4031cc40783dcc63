"""Tables with a few rows that are known to be odd, and scikit-learn's scores of them."""

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

MOST_ROWS, ODD_SHARE = 3000, 0.01
#: Each kind of error hits `ODD_SHARE` of the rows.
ERRORS = ("decimal point", "shared code", "swapped columns", "mixed rows")


def segments(n=600, seed=0, gaps=0.0):
    """Return three clusters in three numbers of unlike scales and a category."""
    generator = np.random.default_rng(seed)
    group = generator.integers(3, size=n)
    mixing = np.array([[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]])
    x, y, z = (generator.normal(size=(n, 3)) @ mixing + 6 * np.eye(3)[group]).T
    levels = np.where(generator.random(n) < 0.8, group, generator.integers(3, size=n))
    plan = np.array(["basic", "plus", "pro"])[levels]
    frame = pd.DataFrame({"age": 40 + 3 * x, "plan": plan, "income": 5e4 + 4e3 * y, "spend": np.exp(z / 4)})
    return frame.mask(generator.random(frame.shape) < gaps)


def thinned(frame, classes, generator):
    """Return the table with its rarest class thinned to `ODD_SHARE`, and which rows have that class."""
    rare = (classes == classes.value_counts().sort_index().idxmin()).to_numpy()
    usual = generator.permutation(np.flatnonzero(~rare))[:MOST_ROWS]
    few = generator.permutation(np.flatnonzero(rare))[: max(1, round(ODD_SHARE * len(usual)))]
    rows = np.sort(np.r_[usual, few])
    return frame.iloc[rows].reset_index(drop=True), rare[rows]


def spoilt(frame, generator):
    """Return the table with errors in it, and the kind of each row's error, or an empty text for none."""
    clean = frame.iloc[np.sort(generator.permutation(len(frame))[:MOST_ROWS])].reset_index(drop=True)
    numeric = [name for name in clean.select_dtypes("number") if clean[name].nunique() > 2]
    clean = clean.astype(dict.fromkeys(numeric, float))
    table, kinds, n = clean.copy(), np.full(len(clean), "", object), max(1, round(ODD_SHARE * len(clean)))
    for kind, rows in zip(ERRORS, generator.permutation(len(clean))[: 4 * n].reshape(4, n), strict=True):
        shared = generator.choice(numeric) if numeric else None
        for row in rows:
            if kind == "mixed rows":
                for name in clean.columns[generator.random(clean.shape[1]) < 0.5]:
                    table.loc[row, name] = clean.loc[generator.integers(len(clean)), name]
            elif len(numeric) < 2:
                continue
            elif kind == "decimal point":
                table.loc[row, generator.choice(numeric)] *= generator.choice([0.1, 10])
            elif kind == "shared code":
                table.loc[row, shared] = clean[shared].max() + np.ptp(clean[shared].dropna())
            else:
                pair = list(generator.choice(numeric, 2, replace=False))
                table.loc[row, pair] = clean.loc[row, pair[::-1]].to_numpy()
            kinds[row] = "" if table.loc[row].equals(clean.loc[row]) else kind
    return table, kinds


def peer_scores(frame):
    """Return the oddness by IsolationForest and LocalOutlierFactor, on standardised numbers and dummies."""
    numbers = frame.select_dtypes("number").astype(float)
    points = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    if len(others := frame.columns.difference(numbers.columns)):
        points = points.join(pd.get_dummies(frame[others].astype("category"), dtype=float))
    matrix = points.to_numpy()
    local = LocalOutlierFactor().fit(matrix)
    return {
        "IsolationForest": -IsolationForest(random_state=0).fit(matrix).score_samples(matrix),
        "LocalOutlierFactor": -local.negative_outlier_factor_,
    }


def areas(frame, classes, fit):
    """Return the area under the ROC curve, by kind of odd row, for the model of `fit` and for the peers."""
    generator, found = np.random.default_rng(0), {}
    few, rare = thinned(frame, classes, generator)
    for table, kinds in ((few, np.where(rare, "rare class", "")), spoilt(frame, generator)):
        # A row that a model drops gets the middle score.
        scores = {"daskcluster": np.nan_to_num(fit(table).outlier_score(table), nan=0.5)} | peer_scores(table)
        for kind in ("rare class", *ERRORS):
            if kind in kinds:
                rows = (kinds == kind) | (kinds == "")
                found[kind] = {
                    name: roc_auc_score(kinds[rows] == kind, own[rows]) for name, own in scores.items()
                }
    return pd.DataFrame(found).T


def known_errors(folder):
    """Yield each business file, the columns at fault by the number of the row, and the least score due."""
    path = folder / "business" / "customers_marketing.csv"
    frame = pd.read_csv(path, sep=";")
    faults = pd.DataFrame({"Income": frame["Income"] == 666_666, "Year_Birth": frame["Year_Birth"] <= 1900})
    yield path, faults[faults.any(axis=1)].idxmax(axis=1).map(lambda name: [name]), 0.99
    frame = pd.read_csv(path := folder / "business" / "taxi_trips.csv")
    refunds = frame[frame["fare_amount"] < 0].select_dtypes("number")
    yield path, refunds.apply(lambda cells: list(cells.index[cells < 0]), axis=1), 0.98
