"""From the options `metric` and `metric_params` to a stored distance, and from that to its kernels."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import Chunk
from daskcluster.kernels.column_statistics import Extremes
from daskcluster.kernels.distances import Gower, Metric, matrix_power_factor
from daskcluster.kernels.moments import Moments
from daskcluster.methods.arguments import shaped
from daskcluster.model.distances import Distance

_ALIASES = {"cityblock": "manhattan", "l1": "manhattan", "l2": "euclidean"}
_PARAMETERS = {"minkowski": ("a", "b", "p"), "mahalanobis": ("VI",)}
_SLICE_ROWS = 8192


def check_metric(name: str, params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Refuse what is wrong whatever the data. Return the distance's usual `name`, and any exponents."""
    name, params = _ALIASES.get(name, name), params or {}
    known = _PARAMETERS.get(name, ())
    for key in (key for key in params if key not in known):
        owner = next((metric for metric, keys in _PARAMETERS.items() if key in keys), None)
        remedy = f"Use metric={owner!r}, or leave it out." if owner else "Leave it out."
        raise DaskclusterError(
            f"metric_params has {key!r}, but metric={name!r} takes {', '.join(known) or 'none'}. {remedy}"
        )
    return {"name": name} | (_exponents(params) if name == "minkowski" else {})


def learn_distance(
    name: str, params: Mapping[str, Any] | None, rows: Rows, scaling: Mapping[str, Any] | None
) -> Distance:
    """Return the distance between these rows, standardised if there is a `scaling`.

    Gower's is the same either way, and costs a pass for the ranges. Mahalanobis's costs one unless `VI` is
    given.
    """
    form, d = check_metric(name, params), len(rows.schema.numeric)
    if form["name"] == "gower":
        ranges = rows.aggregate([_extremes])[0].ranges[:d] if d else np.empty(0)
        return Distance(**form, ranges=ranges, n_levels=list(rows.schema.n_levels))
    distance = Distance(**form, **(scaling or {"scale": np.ones(d)}))
    if distance.name != "mahalanobis":
        return distance
    if (given := (params or {}).get("VI")) is None:
        moments = rows.aggregate([_scatter])[0]
        # Weights count copies, so this is SciPy's unbiased covariance wherever that is defined.
        n, scale = rows.total_weight, np.asarray(distance.scale)
        whitening = matrix_power_factor(
            moments.scatter[0] / (n - 1 if n >= 2 else n) / scale / scale[:, None], -1
        )
    else:
        try:
            whitening = matrix_power_factor(
                shaped("metric_params['VI']", given, (d, d), rows.schema, square=True), 1
            )
        except np.linalg.LinAlgError as error:
            raise DaskclusterError(
                "metric_params['VI'] must be symmetric and positive semi-definite, as an inverse covariance "
                "is. Leave it out to use the covariance of the data."
            ) from error
    # Whitening about the mean keeps a large offset out of the differences.
    return replace(distance, offset=rows.statistics.mean, whitening=whitening)


def compiled_metric(distance: Distance) -> Metric:
    """Return the kernels' form of a stored distance."""
    if distance.name == "gower":
        return Gower.of(np.asarray(distance.ranges), tuple(distance.n_levels or ()))
    a, b = distance.exponents
    angular = distance.name == "cosine"
    return Metric(
        np.asarray(distance.scale),
        None if distance.name == "canberra" else a,
        1.0 if angular else b,
        distance.offset,
        distance.whitening,
        angular,
    )


def _exponents(params: Mapping[str, Any]) -> dict[str, float]:
    for key, value in params.items():
        numeric = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
        if numeric and value == math.inf:
            raise DaskclusterError(
                f'metric_params[{key!r}] is infinite. Use metric="chebyshev", which is that limit.'
            )
        if not (numeric and value > 0):
            raise DaskclusterError(f"metric_params[{key!r}] must be a number above 0, not {value!r}.")
    if "p" in params and len(params) > 1:
        raise DaskclusterError("metric_params has 'p', which sets both 'a' and 'b'. Give either it or them.")
    a = float(params.get("a", params.get("p", 2)))
    return {"a": a, "b": float(params.get("b", a))}


def _extremes(chunk: Chunk) -> Extremes:
    return Extremes.of(chunk.values)


def _scatter(chunk: Chunk) -> Moments:
    """Return the chunk's moments as one group, with the whole scatter matrix."""
    parts = []
    for start in range(0, len(chunk.values), _SLICE_ROWS):
        values = chunk.values[start : start + _SLICE_ROWS].astype(np.float64)
        weights = np.ones(len(values)) if chunk.weights is None else chunk.weights[start:][: len(values)]
        # A step from one of the rows leaves a constant column's offsets exactly zero.
        centre = values[:1] + weights @ (values - values[:1]) / weights.sum()
        offsets = values - centre
        first, second = weights @ offsets, (offsets.T * weights) @ offsets
        parts.append(Moments.about(centre, weights.sum(keepdims=True), first[None], second[None]))
    return reduce(Moments.merge, parts)
