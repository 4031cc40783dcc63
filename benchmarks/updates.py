"""`partial_fit` beside one fit to all rows: the likelihood, the labels that change, the cost and the size."""

import pickle

import numpy as np
import pandas as pd

import daskcluster as dc
from benchmarks.harness import against, header, row, timed
from tests.support.mixtures import generate
from tests.support.tables import labelled_tables

NEEDS = "."
GAP = 0.02
DELAYS = ["dep_delay", "arr_delay", "air_time", "distance"]
TIMES = ["dep_time", "arr_time", *DELAYS]
MIXED = ["dep_delay", "arr_delay", "distance", "hour", "carrier", "origin"]
FLIGHT_FITS = (
    ("gmm", 4, DELAYS),
    ("gmm", 8, DELAYS),
    ("gmm", 5, TIMES),
    ("auto", None, DELAYS),
    ("auto", None, MIXED),
)
STREAM_FITS = {"gmm, K stated": ("gmm", True), "gmm, K found": ("gmm", False), "auto": ("auto", False)}
SHAPES = ((2, 4), (4, 6), (8, 5), (16, 4))
COLUMNS = ("nats a row beside one fit", "target", "K", "one fit's K", "past labels changed a batch")


def run(folder):
    flights = pd.read_parquet(folder / "flights").astype({"month": int})
    _months(flights)
    _days(flights)
    _sorted_streams()
    _other_data(folder)


def compare(batches, k, method):
    """Return the updated model's lead in likelihood, both K, and the share of past labels that change."""
    batches, changed = [pd.DataFrame(batch) for batch in batches], []
    model = timed(dc.fit, batches[0], k, method=method)[1]
    for place, batch in enumerate(batches[1:], 1):
        past = pd.concat(batches[:place])
        past = past.sample(min(len(past), 5000), random_state=0)
        labels = model.predict(past)
        timed(model.partial_fit, batch)
        changed.append(np.mean(model.predict(past) != labels))
    everything = pd.concat(batches)
    whole = timed(dc.fit, everything, k, method=method)[1]
    lead = model.score(everything) - whole.score(everything)
    return lead, len(model.weights_), len(whole.weights_), np.mean(changed)


def _report(name, lead, k, whole_k, changed):
    row(name, f"{lead:+.4f}", against(-GAP, lead > -GAP), k, whole_k, f"{changed:.1%}")


def _months(flights):
    header("Flights, month by month", "method, K, columns", *COLUMNS)
    for method, k, columns in FLIGHT_FITS:
        months = [table[columns] for _, table in flights.groupby("month")]
        _report(f"{method}, {k or 'found'}, {len(columns)}", *compare(months, k, method))


def _days(flights):
    title = "Flights: each day of December added to the year so far"
    sizes = "kB after the fit, 1 day and 31 days"
    header(title, "method, K, columns", "refit, s", "median day, s", "mean day, s", "refit / mean day", sizes)
    for method, k, columns in FLIGHT_FITS:
        model = timed(dc.fit, flights.loc[flights["month"] < 12, columns], k, method=method)[1]
        seconds, sizes = [], [len(pickle.dumps(model))]
        for _, day in flights[flights["month"] == 12].groupby("day"):
            seconds.append(timed(model.partial_fit, day[columns])[0])
            sizes.append(len(pickle.dumps(model)))
        refit = timed(dc.fit, flights[columns], k, method=method)[0]
        ratio, sizes = refit / np.mean(seconds), ", ".join(str(sizes[day] // 1000) for day in (0, 1, -1))
        name = f"{method}, {k or 'found'}, {len(columns)}"
        row(
            name,
            refit,
            np.median(seconds),
            np.mean(seconds),
            f"{ratio:.0f}, {against(20, ratio >= 20)}",
            sizes,
        )


def sorted_stream(d, k, seed, n_batches=12):
    """Return batches of 24,000 rows that are sorted by cluster. The first holds one cluster alone."""
    truth, generator = generate(d, k, seed), np.random.default_rng(seed)
    sizes, order = generator.multinomial(24_000, truth.weights), np.argsort(-truth.weights)
    clusters = [generator.multivariate_normal(truth.means[j], truth.covariances[j], sizes[j]) for j in order]
    return np.array_split(np.concatenate(clusters), n_batches)


def _sorted_streams(n_seeds=5):
    title = (
        f"{len(SHAPES) * n_seeds} generated streams that are sorted by cluster, from overlapping to separate"
    )
    header(
        title,
        "method",
        "mean nats a row beside one fit",
        "worst",
        f"within {GAP}",
        "past labels changed a batch",
    )
    for name, (method, stated) in STREAM_FITS.items():
        results = [
            compare(
                sorted_stream(d, k, seed),
                k if stated else range(1, k + 3) if method == "gmm" else None,
                method,
            )
            for d, k in SHAPES
            for seed in range(n_seeds)
        ]
        leads, changed = np.array(results)[:, [0, 3]].T
        within = f"{(leads > -GAP).sum()} of {len(leads)}"
        row(name, f"{leads.mean():+.4f}", f"{leads.min():+.4f}", within, f"{changed.mean():.1%}")


def _other_data(folder):
    header("Other real data, on which nothing was tuned", "data, method, K", *COLUMNS)
    columns = ["pm_ra", "pm_dec", "bt_mag", "vt_mag"]
    files = [pd.read_parquet(file, columns=columns) for file in sorted((folder / "tycho2").glob("*.parquet"))]
    for method, k in (("gmm", 6), ("student", 4), ("auto", None)):
        _report(f"Tycho-2 file by file, {method}, {k or 'found'}", *compare(files, k, method))
    tables = {name: rest for name, *rest in labelled_tables(folder)}
    for name in ("pulsars", "rice", "satellite", "textures", "wifi_rooms"):
        frame, classes = tables[name]
        by_class = [table for _, table in frame.groupby(classes)]
        _report(f"{name} class by class, gmm, {len(by_class)}", *compare(by_class, len(by_class), "gmm"))
