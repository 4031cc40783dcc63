"""The label of a row by its nearest centre, medoid or leaf."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.distances import Distance
from daskcluster.model.partitions import CentreModel, Leaves, MedoidModel, TreeModel
from daskcluster.sql.choice import Choice, best_of
from daskcluster.sql.encoding import Row
from daskcluster.sql.stages import EXACT_REMEDY, MOST_TERMS, Stages, check_terms
from daskcluster.sql.terms import (
    TINY,
    all_of,
    below,
    call,
    case,
    dot,
    double,
    equals,
    extreme,
    is_null,
    minus,
    over,
    square,
    times,
    total,
    when,
)

#: A linkage's query holds at most so many of its rows.
MOST_LEAVES = 1000
# Engines round logarithms differently, so a value this close to a leaf's, relatively, equals it.
_ROUNDING = 1e-14
# An approximation is measured on every fifth leaf, and takes its points from the others in small rounds.
_HELD_OUT, _ROUND = 5, 20
_SLICE_VALUES = 2**21

#: Given an encoded point, it returns a number that grows with the row's distance from it.
_Measure = Callable[[np.ndarray], Any]


def centre_choice(stages: Stages, model: CentreModel, row: Row) -> Choice:
    if model.schema.unit:
        # All rows have one length, so the rest of the squared distance is linear in them.
        centres = model.fitted.cluster_centers.astype(np.float64)
        parts = zip(stages.products(-2 * centres, row.numbers), (centres**2).sum(axis=1), strict=True)
        excesses = [stages.define(total(pair), "d") for pair in parts]
        return Choice(best_of(stages, "LEAST", excesses, model.fitted.label_ids.tolist()))

    def measure(centre: np.ndarray) -> Any:
        squares = map(square, _differences(row.numbers, centre, model.schema.scale))
        return total(call("COALESCE", item, 0) if row.keeps_gaps else item for item in squares)

    return Choice(_nearest(stages, measure, model.fitted.cluster_centers, model.fitted.label_ids))


def medoid_choice(stages: Stages, model: MedoidModel, row: Row) -> Choice:
    assert model.fitted.metric is not None
    return Choice(
        _nearest(stages, _measure(stages, model.fitted.metric, row), model.medoids, model.fitted.label_ids)
    )


def tree_choice(stages: Stages, model: TreeModel, row: Row, approximate: bool) -> Choice:
    fitted, (guides, positions) = model.fitted, model.guides
    leaves = Leaves.of(fitted.sample_rows, fitted.sample_weights)
    rows, own = leaves.rows, leaves.labels(model.tree, fitted.n_clusters)
    most = max(1, min(MOST_LEAVES, MOST_TERMS // rows.shape[1]))
    # A leaf keeps its cluster, even where another mean is nearer, or under Gower's distance another leaf.
    strays = np.zeros(0, np.intp)
    if fitted.by_mean or len(rows) <= most:
        strays = np.flatnonzero(positions[_closest(fitted.metric, rows, guides)[0]] != own)
    caveat = None
    if (n_rows := len(strays) if fitted.by_mean else len(rows)) > most:
        if not approximate:
            raise DaskclusterError(
                f"Exact SQL for this linkage would hold {n_rows:,} of its rows, and the limit is {most:,}. "
                f"Fit it with sample_size={most}, or pass approximate=True (--approximate) for a smaller "
                f"query and its measured agreement. {EXACT_REMEDY}"
            )
        if fitted.by_mean:
            agreement = 1 - leaves.weights[strays].sum() / leaves.weights.sum()
            caveat = (
                f"Every row joins the nearest mean, even a row of the tree. That gives {agreement:.1%} of "
                f"the tree's {len(rows):,} rows their label, and other rows are labelled exactly."
            )
        else:
            chosen, agreement, n_tried = _condensed(fitted.metric, rows, own, most)
            guides, positions = rows[chosen], own[chosen]
            caveat = (
                f"A row joins the nearest of {len(chosen):,} of the tree's {len(rows):,} rows. That gives "
                f"{agreement:.1%} of {n_tried:,} rows that had no part in choosing them their label."
            )
        strays = strays[:0]
    nearest = _nearest(stages, _measure(stages, fitted.metric, row), guides, fitted.label_ids[positions])
    known = [(_is_leaf([*row.numbers, *row.codes], rows[i]), int(fitted.label_ids[own[i]])) for i in strays]
    return Choice(case(known, nearest), caveat=caveat)


def _nearest(stages: Stages, measure: _Measure, points: np.ndarray, labels: np.ndarray) -> Any:
    check_terms(points.size)
    distances = [stages.define(measure(point), "d") for point in points.astype(np.float64)]
    return best_of(stages, "LEAST", distances, labels.tolist())


def _is_leaf(values: Sequence[str], leaf: np.ndarray) -> Any:
    return all_of(
        is_null(x) if np.isnan(v) else below(call("ABS", minus(x, v)), _ROUNDING * abs(v) + TINY)
        for x, v in zip(values, leaf.astype(np.float64), strict=True)
    )


def _closest(metric: Distance, rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest point, and its distance."""
    step = max(1, _SLICE_VALUES // points.size)
    slices = (metric.pairwise(rows[start : start + step], points) for start in range(0, len(rows), step))
    places, distances = zip(*((item.argmin(axis=1), item.min(axis=1)) for item in slices), strict=True)
    return np.concatenate(places), np.concatenate(distances)


def _condensed(
    metric: Distance, rows: np.ndarray, labels: np.ndarray, most: int
) -> tuple[np.ndarray, float, int]:
    """Choose rows whose nearest gives the others their labels, and measure that on rows that are held out.

    It is the condensed nearest neighbour rule (Hart, 1968), after a start of random rows.
    """
    order = np.random.default_rng(0).permutation(len(rows))
    held, offered = np.split(order, [max(1, len(rows) // _HELD_OUT)])
    new = np.union1d(np.unique(labels, return_index=True)[1], offered[: most // 4])
    held, chosen = np.setdiff1d(held, new), np.zeros(0, np.intp)
    given, least = np.full(len(rows), -1), np.full(len(rows), np.inf)
    while len(new):
        chosen = np.union1d(chosen, new)
        places, distances = _closest(metric, rows, rows[new])
        given, least = np.where(distances < least, labels[new[places]], given), np.minimum(distances, least)
        wrong = offered[(given != labels)[offered] & ~np.isin(offered, chosen)]
        new = wrong[: max(0, min(_ROUND, most - len(chosen)))]
    return chosen, float(np.mean(given[held] == labels[held])), len(held)


def _differences(values: Sequence[str], point: np.ndarray, scale: Any) -> list[Any]:
    factors = np.broadcast_to(1 / np.asarray(scale, np.float64), len(point))
    return [
        minus(x, v) if factor == 1 else times(minus(x, v), factor)
        for x, v, factor in zip(values, point, factors, strict=True)
    ]


def _measure(stages: Stages, metric: Distance, row: Row) -> _Measure:
    """Return the counterpart of `Distance.pairwise`."""
    if metric.name == "gower":
        return lambda point: _gower(np.asarray(metric.ranges), row, point)
    if metric.name not in ("cosine", "canberra") and metric.whitening is None:
        return lambda point: _minkowski(_differences(row.numbers, point, metric.scale), metric.exponents[0])
    d = len(row.numbers)
    offset = np.zeros(d) if metric.offset is None else metric.offset
    scale = np.broadcast_to(np.asarray(metric.scale, np.float64), d)
    z = [stages.define(over(minus(x, c), s), "z") for x, c, s in zip(row.numbers, offset, scale, strict=True)]
    if (whitening := metric.whitening) is not None:
        check_terms(whitening.size)
        white = [stages.define(dot(axis, z), "w") for axis in whitening.T]
        return lambda point: _minkowski(_differences(white, (point - offset) / scale @ whitening, 1.0), 2)
    if metric.name == "canberra":
        return lambda point: total(map(_canberra, z, (point - offset) / scale))
    length = stages.define(call("NULLIF", call("SQRT", total(times(x, x) for x in z)), 0))

    def cosine(point: np.ndarray) -> Any:
        # A zero row is at a right angle to all others.
        if not (size := np.linalg.norm(scaled := (point - offset) / scale)):
            return double(when(is_null(length), 0, 1))
        return minus(1.0, call("COALESCE", over(dot(scaled / size, z), length), 0))

    return cosine


def _minkowski(differences: list[Any], power: float) -> Any:
    if power == 2:
        return total(map(square, differences))
    sizes = [call("ABS", item) for item in differences]
    if power == math.inf:
        return extreme("GREATEST", sizes)
    if power == 1:
        return total(sizes)
    # Outside these bounds a power would underflow or overflow, and its row is beyond telling apart anyway.
    least, most = 10 ** (-300 / max(power, 1)), 10 ** (300 / max(power, 1))
    return total(
        call("POWER", call("LEAST", call("GREATEST", size, least), most), float(power)) for size in sizes
    )


def _canberra(x: str, value: float) -> Any:
    if abs(value) < TINY:
        return double(when(equals(x, 0), 0, 1))
    return over(call("ABS", minus(x, value)), total([call("ABS", x), abs(value)]))


def _gower(ranges: np.ndarray, row: Row, point: np.ndarray) -> Any:
    values, parts = [*row.numbers, *row.codes], []
    shared = np.flatnonzero(~np.isnan(point))
    for j in shared:
        gap = call("ABS", minus(values[j], point[j]))
        part = times(gap, 1 / ranges[j] if ranges[j] > 0 else 0.0) if j < len(ranges) else call("SIGN", gap)
        parts.append(call("COALESCE", part, 0))
    n_shared = call("NULLIF", total(when(is_null(values[j]), 0, 1) for j in shared), 0)
    return call("COALESCE", over(double(total(parts)), n_shared), 1)
