"""The terms of a model's clusters and cuts: the words of a column of text, or leading sparse columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain

import dask
import numpy as np

from daskcluster.describe.words import LEAST_ROWS, WordCounts, beginning
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.components import slices
from daskcluster.io.source import Part
from daskcluster.io.text_column import text_batches
from daskcluster.io.wrapped_parts import as_delayed
from daskcluster.kernels.moments import grouping
from daskcluster.methods.auto.auto_method import AutoMethod, groups_at
from daskcluster.methods.registry import compiled_predictor
from daskcluster.methods.terms import TERM_ROWS, TERM_ROWS_EACH, leading_terms
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.steps import InputRows

# So many texts are read for each cluster, within these bounds on them all.
_ROWS_EACH, _LEAST_TEXTS, _MOST_TEXTS = 100, 20_000, 100_000
# They are chosen from this many times as many labelled rows, so that small clusters get their share.
_POOL = 3
# The texts share this many characters, and a longer one counts by its beginning.
_MOST_CHARACTERS = 2**24
# Beside its resolutions, an automatic model has words for the nearest cuts, up to so many clusters in all.
_MOST_CUT_CLUSTERS = 500


def with_words(model: Model, rows: Rows, column: str) -> Model:
    """Return a model that has just been fitted to `rows`, with `terms` in its components table and its cuts.

    It takes one pass, over the column of text alone.
    """
    own, ks = len(model.cluster_ids), _described_cuts(model) if isinstance(model, AutoModel) else []
    size = int(np.clip(_ROWS_EACH * max([own, *ks]), _LEAST_TEXTS, _MOST_TEXTS))
    generator = np.random.default_rng(model.provenance.seed)
    pieces = rows.on_sample(_POOL * size, generator, partial(_label, _places_function(model, ks), len(ks)))
    numbers, weights, places = map(np.concatenate, zip(*pieces, strict=True))
    chances = _chances(places[:, 0], size)
    drawn = generator.random(len(chances)) < chances
    numbers, weights, places = numbers[drawn], (weights / chances)[drawn], places[drawn]
    counts = WordCounts.of(_read_texts(rows, column, numbers))
    terms, *of_cuts = (counts.distinctive(places[:, j], weights, k) for j, k in enumerate([own, *ks]))
    rows.n_passes += 1
    passes = {"n_passes": model.provenance.n_passes + 1}
    model = model.with_description({"columns": {"terms": terms}, "provenance": passes})
    if isinstance(model, AutoModel):
        model = _with_cut_terms(model, dict(zip(ks, of_cuts, strict=True)))
    if any(terms):
        return model
    return model.amended(
        f"No word of {column!r} sets a cluster apart in {LEAST_ROWS} rows or more, so the clusters have no "
        "terms. Check that `describe_by` names a column of words."
    )


def with_leading_columns(model: AutoModel, rows: Rows) -> AutoModel:
    """Return an automatic model of sparse rows whose cuts have their leading columns as terms, as it has."""
    ks, names = _described_cuts(model), rows.source.feature_names
    sample = rows.sparse_sample(max(TERM_ROWS, TERM_ROWS_EACH * ks[-1]), np.random.default_rng(0))
    with one_blas_thread():
        places = _places_function(model, ks)(model.schema.encode(InputRows(sample.values, "the input")))
    return _with_cut_terms(
        model, {k: leading_terms(sample, places[:, j], k, names) for j, k in enumerate(ks, 1)}
    )


def _with_cut_terms(model: AutoModel, terms: dict[int, list[list[str]]]) -> AutoModel:
    cuts = dict(model.fitted.cuts)
    for k, found in terms.items():
        known = cuts.get(str(k), {"columns": {}, "provenance": {}})
        cuts[str(k)] = known | {"columns": known["columns"] | {"terms": found}}
    return model.with_fitted(cuts=cuts)


def _described_cuts(model: AutoModel) -> list[int]:
    own, offered = len(model.cluster_ids), model.resolutions["k"]
    others = np.array(sorted(range(1, len(model.groups) + 1), key=lambda k: abs(k - own)))
    return sorted({own, *offered, *others[others.cumsum() <= _MOST_CUT_CLUSTERS].tolist()})


def _places_function(model: Model, ks: list[int]) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that gives rows their places in the model's clusters, and then in each cut."""
    if not isinstance(model, AutoModel):
        # The function travels to the rows, which the model's tables and sample need not.
        return compiled_predictor(replace(model, tables={}, sample=None)).places
    groupings = np.array([model.groups, *(groups_at(model, k) for k in ks)])
    posteriors: Callable[[np.ndarray], np.ndarray]
    if spheres := model.spheres:
        posteriors = replace(spheres, groups=np.arange(len(model.groups))).probabilities
    else:
        posteriors = AutoMethod.of_model(model).mixture(model).posteriors
    return partial(_places_in_cuts, posteriors, groupings)


def _places_in_cuts(
    posteriors_of: Callable[[np.ndarray], np.ndarray], groupings: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return each row's likeliest group, or −1 for noise, in each of the (cuts, M) groupings."""
    places, n_components = np.empty((len(values), len(groupings)), np.int32), groupings.shape[1]
    for some in slices(values, n_components):
        posteriors = posteriors_of(values[some])
        # A component that holds most of a row's probability decides its group in every cut.
        likeliest, split = posteriors.argmax(axis=1), posteriors.max(axis=1) <= 0.5
        shared, noise = posteriors[split, :n_components], posteriors[split, n_components:].sum(axis=1)
        for j, groups in enumerate(groupings):
            found = np.append(groups, -1)[likeliest]
            sums = grouping(groups, np.ones(n_components), groups.max() + 1) @ shared.T
            found[split] = np.where(noise > sums.max(axis=0), -1, sums.argmax(axis=0))
            places[some, j] = found
    return places


def _label(
    places_of: Callable[[np.ndarray], np.ndarray], n_cuts: int, sample: Sample
) -> tuple[np.ndarray, ...]:
    """Return the rows' numbers, their weights, and their (n, 1 + cuts) places."""
    with one_blas_thread():
        places = places_of(sample.values) if len(sample) else np.empty(0, np.int32)
    return sample.row_numbers, sample.weights, places.reshape(-1, 1 + n_cuts)


def _chances(places: np.ndarray, size: int) -> np.ndarray:
    """Return each row's chance to be one of about `size`, for which only the largest clusters are thinned."""
    counts = np.bincount(places + 1)
    ordered = np.sort(counts)
    # If all clusters from some place in that order on are thinned to one size, this is the size.
    levels = (size - (ordered.cumsum() - ordered)) / np.arange(len(counts), 0, -1)
    return np.minimum(1, levels.max() / counts[places + 1])


def _read_texts(rows: Rows, column: str, numbers: np.ndarray) -> list[str]:
    """Return the texts of the input's rows that have these ascending numbers."""
    starts, length = list(accumulate(rows.part_lengths, initial=0)), _MOST_CHARACTERS // len(numbers)
    shares = np.split(numbers, np.searchsorted(numbers, starts[1:-1]))
    tasks = [
        dask.delayed(partial(_texts_of, column, share - start, length), pure=False)(as_delayed(part))
        for part, start, share in zip(rows.source.parts, starts, shares, strict=False)
        if len(share)
    ]
    scheduler = Scheduler().for_source(rows.source)
    held = scheduler.hold(tasks, lambda done: rows.report("reading the texts", done, len(tasks)))
    try:
        return list(chain.from_iterable(scheduler.map(list, [(item,) for item in held])))
    finally:
        scheduler.release(held)


def _texts_of(column: str, numbers: np.ndarray, length: int, part: Part) -> list[str]:
    texts: list[str] = []
    start = 0
    for cells in text_batches(part, column):
        wanted = numbers[len(texts) : np.searchsorted(numbers, start + len(cells))] - start
        texts += [beginning(str(cells[place].as_py() or ""), length) for place in wanted.tolist()]
        start += len(cells)
        if len(texts) == len(numbers):
            return texts
    raise DaskclusterError(
        f"The input changed during the fit: it had fewer rows when {column!r} was read. Write it to files "
        "that stay as they are, and fit those."
    )
