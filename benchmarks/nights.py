"""Nightly tables: a population that drifts in ordinary ways, and the faults that a pipeline puts into one."""

import numpy as np
import pandas as pd

PLANS = np.array(["basic", "plus", "pro", "trial"])
#: What each fault makes of a table, given two of its numeric columns.
FAULTS = {
    "three rows": lambda table, a, b: table.sample(3, random_state=0),
    "swapped": lambda table, a, b: table.assign(**{a: table[b], b: table[a]}),
    "copied": lambda table, a, b: table.assign(**{a: table[b]}),
    "times 2.54": lambda table, a, b: table.assign(**{a: table[a] * 2.54}),
    "times 1/1.61": lambda table, a, b: table.assign(**{a: table[a] / 1.61}),
    "times 100": lambda table, a, b: table.assign(**{a: table[a] * 100}),
    "times 1/1000": lambda table, a, b: table.assign(**{a: table[a] / 1000}),
    "misjoined": lambda table, a, b: table.assign(**{a: table[a].sample(frac=1, random_state=0).to_numpy()}),
    "half zeros": lambda table, a, b: table.assign(
        **{
            name: table[name].where(np.arange(len(table)) % 2 > 0, 0)
            for name in table.select_dtypes("number")
        }
    ),
}


def drifting(n_nights, seed):
    """Yield tables of 500 to 3,000 rows, with an id, three measurements, a skewed amount and a category.

    Each night, every centre moves by a fifth of a deviation in each column, and the clusters' shares and
    spreads vary by about 15% and 5%. Up to 3% of one column is missing. On one night in ten, one of the four
    clusters is absent, and on one in twenty, one is replaced by a new one elsewhere.
    """
    random = np.random.default_rng(seed)
    centres, plans = random.normal(0, 4, (4, 4)), random.dirichlet(np.ones(4), 4)
    for night in range(n_nights):
        centres += random.normal(0, 0.2, centres.shape)
        shares = np.array([4, 3, 2, 1.5]) * random.lognormal(0, 0.15, 4)
        if night and random.random() < 0.1:
            shares[random.integers(4)] = 0
        if night and random.random() < 0.05:
            centres[random.integers(4)] = random.normal(0, 4, 4)
        groups = random.choice(4, random.integers(500, 3001), p=shares / shares.sum())
        rows = random.normal(centres[groups], random.lognormal(0, 0.05, 4)[groups, None])
        levels = (random.random((len(groups), 1)) > plans[groups].cumsum(axis=1)[:, :-1]).sum(axis=1)
        yield pd.DataFrame(
            {
                "id": 10_000 * night + np.arange(len(groups)),
                "length": 30 + rows[:, 0],
                "balance": rows[:, 1],
                "rate": np.where(random.random(len(groups)) < random.uniform(0, 0.03), np.nan, rows[:, 2]),
                "amount": np.exp(3 + rows[:, 3] / 5).round(2),
                "plan": PLANS[levels],
            }
        )
