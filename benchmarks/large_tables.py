"""`dc.fit(table)` on flights and Tycho-2, beside a K=1..12 sweep of their numeric columns."""

from itertools import combinations

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.harness import against, header, row, timed

NEEDS = "."


def run(folder):
    header("Large real tables", "Table", "Clusters", "Passes", "Seconds", "Sweep", "Ratio", "Orders agree")
    timed(dc.fit, "examples/penguins")
    for name in ("flights", "tycho2"):
        # The fit takes no seed, but another order of so many rows gives it another sample.
        frame = pd.read_parquet(folder / name)
        inputs = [folder / name, *(frame.sample(frac=1, random_state=seed) for seed in range(2))]
        times, models = zip(*(timed(dc.fit, data) for data in inputs), strict=True)
        sweep = timed(dc.fit, folder / name, range(1, 13))[0]
        labels = [model.predict(folder / name).compute() for model in models]
        agreement = min(adjusted_rand_score(*pair) for pair in combinations(labels, 2))
        passes, ratio = max(model.n_passes_ for model in models), max(times) / sweep
        row(
            name,
            ", ".join(str(model.n_clusters_) for model in models),
            f"{passes}, {against(8, passes <= 8)}",
            max(times),
            sweep,
            f"{ratio:.2f}, {against(5, ratio <= 5)}",
            f"{agreement:.2f}, {against(0.9, agreement >= 0.9)}",
        )
