"""Write a table of invented customers: python examples/make_customers.py examples/customers.csv"""

import sys

import numpy as np
import pandas as pd

PLANS = ["basic", "family", "premium"]
# Each kind of customer: how many, their typical age, income, orders a year and basket, and their plans.
KINDS = [
    (480, 41, 58_000, 30, 85, [0.15, 0.8, 0.05]),
    (330, 22, 14_000, 14, 22, [0.9, 0.02, 0.08]),
    (240, 69, 31_000, 7, 48, [0.75, 0.1, 0.15]),
    (150, 37, 115_000, 16, 210, [0.1, 0.1, 0.8]),
]


def customers(generator: np.random.Generator) -> pd.DataFrame:
    groups = [
        pd.DataFrame(
            {
                "age": generator.lognormal(np.log(age), 0.11, n).round().clip(18),
                "income": generator.lognormal(np.log(income), 0.25, n).round(-2),
                "orders": 1 + generator.poisson(orders, n),
                "basket": generator.lognormal(np.log(basket), 0.28, n).round(2),
                "plan": generator.choice(PLANS, n, p=plans),
            }
        )
        for n, age, income, orders, basket, plans in KINDS
    ]
    table = pd.concat(groups).sample(frac=1, random_state=generator, ignore_index=True)
    table.loc[generator.random(len(table)) < 0.03, "income"] = np.nan
    # These are mistakes of the kinds that real files have.
    table.loc[211, "age"], table.loc[640, "income"], table.loc[987, "basket"] = 126, 6_666_600, 8450.0
    table.insert(0, "customer_id", 10_001 + table.index)
    return table.astype({"age": "Int64", "income": "Int64"})


if __name__ == "__main__":
    customers(np.random.default_rng(0)).to_csv(sys.argv[1], index=False)
