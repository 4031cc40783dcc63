"""The terms that a sparse input's columns stand for, and those that describe each cluster."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from daskcluster.engine.projecting import LEAST_ROWS
from daskcluster.engine.sampling import Sample
from daskcluster.io.sparse import ScipyRows, as_scipy
from daskcluster.model.base import Model
from daskcluster.model.sparse import SparseRows

#: The table of a model that holds the names of its sparse columns.
FEATURES = "features"
#: Terms are found, and a refit's clusters matched, on so many rows, or this many for each cluster.
TERM_ROWS, TERM_ROWS_EACH = 30_000, 200
_N_TERMS = 10


def names_of(model: Model) -> tuple[str, ...] | None:
    """Return the names of a model's sparse columns, if its fit was given any."""
    return tuple(model.tables[FEATURES]["name"].tolist()) if FEATURES in model.tables else None


def in_columns_of(
    rows: SparseRows, own: Sequence[str] | None, names: Sequence[str] | None, width: int
) -> SparseRows | None:
    """Return rows in another vocabulary: by name if both have names, or else by position if that can be."""
    if own is None or names is None or own == names:
        return rows if rows.width == width else None
    position = {name: place for place, name in enumerate(names)}
    columns = np.array([position.get(name, -1) for name in own])[rows.indices]
    known = columns >= 0
    return ScipyRows.of_cells(rows.owners[known], columns[known], rows.data[known], (len(rows), width))


def leading_terms(sample: Sample, places: np.ndarray, k: int, names: Sequence[str] | None) -> list[list[str]]:
    """Return each cluster's terms, best first, given the place of each row's cluster, or −1.

    A term scores p ln(p / q), where p is its mean size in the cluster's rows at unit length, and q that in
    all rows. It must be in at least five of the cluster's rows.
    """
    rows, inside = sample.values.unit(), np.flatnonzero(places >= 0)
    sizes, marks = abs(as_scipy(rows)), as_scipy(rows).astype(bool).astype(np.int32)
    members = csr_array((sample.weights[inside], (places[inside], inside)), (k, len(rows)))
    common = members.astype(bool).astype(np.int32) @ marks >= LEAST_ROWS
    sums, totals = (members @ sizes).multiply(common).tocsr(), members.sum(axis=1)
    overall, terms = sample.weights @ sizes / sample.total_weight, []
    for place in range(k):
        cells = slice(*sums.indptr[place : place + 2])
        columns, means = sums.indices[cells], sums.data[cells] / totals[place]
        # A cluster that has all rows differs in nothing, so its commonest terms describe it.
        scores = means * np.log(means / overall[columns]) if np.count_nonzero(totals) > 1 else means
        best = np.lexsort((columns, -scores))[:_N_TERMS]
        terms.append([names[j] if names else f"x{j}" for j in columns[best[scores[best] > 0]]])
    return terms


def with_terms(model: Model, sample: Sample, places: np.ndarray, names: Sequence[str] | None) -> Model:
    """Return the model with its clusters' terms, and with any names of its columns."""
    terms = leading_terms(sample, places, len(model.cluster_ids), names)
    model = model.with_tables(components=model.tables["components"].assign(terms=terms))
    return model.with_tables(**{FEATURES: pd.DataFrame({"name": names})}) if names else model
