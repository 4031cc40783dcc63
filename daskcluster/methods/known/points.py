"""A sample's rows as plain points, and the metric that the known ones teach."""

from dataclasses import dataclass

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.components import principal_axes
from daskcluster.estimation.mixture import Mixture
from daskcluster.kernels.moments import grouping, share
from daskcluster.model.schema import Schema

# The principal axes that are kept, and the commonest levels of a column that get an indicator.
_AXES, _LEVELS = 100, 32
# More features than this are kept only as principal axes.
_MOST_FEATURES = 512
# Outliers are pulled in to so many standard deviations.
_REACH = 6
# About so many distances are held at a time.
_SLICE_VALUES = 2**22


@dataclass(frozen=True)
class Points:
    """Complete rows in comparable units."""

    features: (
        np.ndarray
    )  #: (n, p) the standardised numbers and the indicators of levels, unless they are very many
    places: np.ndarray  #: (n, m) those, or their leading principal axes

    @staticmethod
    def of(sample: Sample, schema: Schema, mixture: Mixture) -> "Points":
        """Place the rows. The `mixture` fills their gaps, and an embedding keeps its own scale."""
        values, d = sample.values.copy(), len(schema.numeric)
        if (incomplete := np.isnan(values[:, :d]).any(axis=1)).any():
            values[incomplete, :d] = mixture.complete(values[incomplete])[:, :d]
        numbers = values[:, :d]
        low, high = np.quantile(numbers, [0.01, 0.99], axis=0) if d else np.empty((2, 0))
        # A few wild values must not set a column's scale.
        reach = np.where(high > low, high - low, np.inf)
        usual = np.clip(numbers, low - reach, high + reach)
        deviations = np.sqrt(usual.var(axis=0).mean()) if schema.embedding else usual.std(axis=0)
        scores = share(numbers - usual.mean(axis=0), deviations)
        scores = np.clip(scores, *np.multiply([-1, 1], _REACH * (d**0.5 if schema.embedding else 1)))
        features = np.hstack([scores, *map(_indicators, values[:, d:].T)])
        features -= features.mean(axis=0)
        if features.shape[1] <= _AXES or not features.any():
            return Points(features, features[:, :_AXES])
        places = features @ principal_axes(features, np.ones(len(features)), _AXES // 2)[0]
        return Points(features if features.shape[1] <= _MOST_FEATURES else places, places)

    def whitened(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return all places in units of the spread that some `rows` show within their `classes`."""
        counts, known = np.bincount(classes), self.places[rows]
        residuals = known - (grouping(classes, 1 / counts[classes], len(counts)) @ known)[classes]
        d, n_free = known.shape[1], len(known) - np.count_nonzero(counts)
        covariance = towards_sphere(residuals.T @ residuals / len(known), d / max(n_free, 1))
        return self.places @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def towards_sphere(covariance: np.ndarray, amount: float) -> np.ndarray:
    """Return a covariance that is mixed with the sphere of its mean variance, so that it can be inverted."""
    amount, variance = np.clip(amount, 1e-4, 1), np.trace(covariance) / len(covariance) + 1e-6
    return (1 - amount) * covariance + amount * variance * np.eye(len(covariance))


def nearest(points: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    """Return the places (n, k) of each point's nearest `others`, in no order, or of all if they are fewer."""
    points, others = points.astype(np.float32), others.astype(np.float32)
    halves, step, k = (others**2).sum(axis=1) / 2, max(1, _SLICE_VALUES // len(others)), min(k, len(others))
    found = np.empty((len(points), k), np.intp)
    for start in range(0, len(points), step):
        distances = halves - points[start : start + step] @ others.T
        best = distances.argmin(axis=1)[:, None] if k == 1 else np.argpartition(distances, k - 1)[:, :k]
        found[start : start + step] = best
    return found


def _indicators(codes: np.ndarray) -> np.ndarray:
    """Return a column for each common level. A gap has the levels' shares."""
    gaps = np.isnan(codes)
    levels, counts = np.unique(codes[~gaps], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_LEVELS]
    return np.where(gaps[:, None], counts[common] / max(counts.sum(), 1), codes[:, None] == levels[common])
