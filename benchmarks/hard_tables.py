"""`dc.fit(table)` on tables that are wide, noisy, crowded, lopsided or without gaps."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import daskcluster as dc
from benchmarks.harness import against, header, peak_megabytes, row, timed
from tests.support import clouds
from tests.support.tables import penguins_with, with_junk

NEEDS = "."
FLIGHT_COLUMNS = ["dep_delay", "arr_delay", "distance", "hour", "carrier", "origin"]


def counted():
    """Each case's name, table and labels."""
    for on_axes in (False, True):
        place = ", on the axes" * on_axes
        for d in (50, 64, 128):
            yield f"4 clusters in 1,200 × {d}{place}", *clouds.round_clusters(1200, 4, d, 8, d, on_axes)
        for d in (500, 2000):
            yield f"5 in 10,000 × {d:,}{place}", *clouds.round_clusters(10_000, 5, d, 10, d, on_axes)
    for k in (30, 50, 200):
        yield f"{k} in 20,000 × 10", *clouds.round_clusters(20_000, k, 10, 8, k)
    for extra in (5, 20, 100):
        yield f"Penguins with {extra} columns of noise", *penguins_with(extra)
    yield "Penguins with an unrelated category", *penguins_with("category")
    for d in (4, 6, 10):
        yield f"3 groups of counts with extra zeros in 3,000 × {d}", *clouds.counts_with_zeros(3000, d, d)


def thinned(frame, name, share, n, seed):
    """`n` rows in which the class `name` has this `share`, and which rows are its.

    The table has fewer rows than that, so each of the others takes half of its values from a near row.
    """
    generator, own = np.random.default_rng(seed), frame["label"] == name
    rare, rest = (frame[side].drop(columns="label").to_numpy(float) for side in (own, ~own))
    near = NearestNeighbors(n_neighbors=30).fit(rest / rest.std(axis=0)).kneighbors(return_distance=False)
    places = generator.integers(len(rest), size=n - round(share * n))
    others = rest[near[places, generator.integers(30, size=len(places))]]
    rest = np.where(generator.random(others.shape) < 0.5, others, rest[places])
    return np.r_[generator.permutation(rare)[: n - len(rest)], rest], np.arange(n) < n - len(rest)


def best_jaccard(members, labels):
    return max((members & (labels == k)).sum() / (members | (labels == k)).sum() for k in np.unique(labels))


def _wide():
    table, labels = clouds.round_clusters(20_000, 5, 2000, 10, 0)
    seconds, model = timed(dc.fit, table)
    return seconds, peak_megabytes(), adjusted_rand_score(labels, model.predict(table))


def run(folder):
    header("Hard tables", "Table", "Clusters", "Index", "Seconds")
    for name, table, labels in counted():
        seconds, model = timed(dc.fit, table)
        k, index = len(set(labels)), adjusted_rand_score(labels, model.predict(table))
        row(name, f"{model.n_clusters_}, {against(k, model.n_clusters_ == k)}", index, seconds)

    header("One answer", "Case", "Result", "Target")
    wine = pd.read_parquet(folder / "more-labelled/wine.parquet").drop(columns="label")
    fits = [timed(dc.fit, table)[1] for table in (wine, *(with_junk(wine, seed) for seed in range(5)))]
    least = min(adjusted_rand_score(fits[0].predict(wine), model.predict(wine)) for model in fits)
    counts = [model.n_clusters_ for model in fits]
    row(
        "Wine, then with 1% junk",
        f"{counts} clusters, least index {least:.2f}",
        against(3, set(counts) == {3}),
    )

    cells = pd.read_parquet(folder / "more-labelled/mouse_flow.parquet")
    for name in ("B cells", "NK cells", "gd T cells"):
        for share in (0.005, 0.001):
            draws = [thinned(cells, name, share, 60_000, seed) for seed in range(2)]
            found = [best_jaccard(own, timed(dc.fit, rows)[1].predict(rows)) for rows, own in draws]
            row(f"{name} at {share:.1%} of 60,000 cells", f"Jaccard {np.round(found, 2)}", "")

    flights = pd.read_parquet(folder / "flights", columns=FLIGHT_COLUMNS)
    changes = {
        "other seeds": [(flights, seed) for seed in range(2)],
        "other orders of the rows": [(flights.sample(frac=1, random_state=seed), 0) for seed in range(3)],
    }
    for name, runs in changes.items():
        fits = [timed(dc.fit, table, 6, method="auto", random_state=seed)[1] for table, seed in runs]
        labels, shares = [model.predict(flights) for model in fits], [model.weights_ for model in fits]
        agreement = np.mean([adjusted_rand_score(*pair) for pair in combinations(labels, 2)])
        result = f"shares of {np.min(shares):.1%} to {np.max(shares):.0%}, which agree to {agreement:.2f}"
        row(f"Flights, k=6, {name}", result, against(0.9, agreement >= 0.9))

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes, index = pool.submit(_wide).result()
    result = f"{seconds:.0f} s, {megabytes:,} MB, index {index:.2f}"
    row("20,000 × 2,000", result, against("60 s and 2 GB", seconds < 60 and megabytes < 2000))
