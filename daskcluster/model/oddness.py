"""How odd a row is beside the fitted rows, and each column's part in that.

A fit's own density or distance is a poor judge, since errors get components and centres of their own. So
each model stores a `Yardstick` that only the bulk of its rows has shaped, and the `Ranks` of its rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.mixtures import EllipticalModel
from daskcluster.model.records import Floats, Integers, Record
from daskcluster.model.yardstick import Yardstick

# Rows are judged in slices of about this many values, which bounds the memory.
_SLICE_VALUES = 2**18
# Beyond the last level, the share of odder rows falls with this power of the excess. An exponential would
# soon round to zero, and far rows would tie.
_TAIL_POWER = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranks(Record):
    """The distribution of the fitted rows' oddness."""

    levels: Floats  #: ascending
    shares: Floats  #: of the fitted rows that are less odd than each level
    tail: float  #: the mean excess of the oddest rows, which sets the pace beyond the last level

    def of(self, oddness: np.ndarray) -> np.ndarray:
        """Return the share of the fitted rows that are less odd than each value."""
        excess = np.maximum(oddness - self.levels[-1], 0) / (self.tail * _TAIL_POWER)
        beyond = (1 - self.shares[-1]) * (1 - (1 + excess) ** -_TAIL_POWER)
        return np.interp(oddness, self.levels, self.shares) + beyond


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedOddness(Record):
    """What `fitted.oddness` holds.

    A model that `goes_by_centres`, or that is `undescribed`, has `usual` in place of a yardstick.
    """

    ranks: Ranks
    yardstick: Yardstick | None = None
    usual: Integers | None = None  #: the positions of the centres that have rows enough to be measured from
    #: how much odder than the earlier rows those of the updates since have been, by their share of the weight
    staleness: float = 0.0


@dataclass(frozen=True)
class Oddness:
    """The picklable functions that judge a model's encoded rows."""

    model: Model
    fitted: FittedOddness
    distances: Callable[[Any], np.ndarray]  #: what `centre_distances` takes

    @staticmethod
    def of(model: Model, distances: Callable[[Any], np.ndarray] | None = None) -> Oddness:
        """Return the functions of a model. `distances` may be a compiled form of the model's own."""
        if model.fitted.oddness is None:
            raise DaskclusterError(
                "This model has no record of how odd its rows were: it is from an earlier release, or it was "
                "made by `marginal` or `mixture_`. Use the model that the fit returned, or fit again."
            )
        return Oddness(model, FittedOddness.restore(model.fitted.oddness), distances or model.distances)

    def scores(self, rows: Any) -> np.ndarray:
        """Return the share of the fitted rows that are less odd than each row."""
        return self.fitted.ranks.of(self.values(rows))

    def values(self, rows: Any) -> np.ndarray:
        """Return each row's oddness."""
        if has_columns(self.model) or self.fitted.yardstick:
            return _by_slice(lambda some: self.parts(some).sum(axis=1), rows)
        return centre_distances(self.model, self.distances, rows)[:, self.fitted.usual].min(axis=1)

    def parts(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, d) parts of the encoded columns, which add up to each row's oddness."""
        if self.fitted.yardstick:
            return self.fitted.yardstick.parts(rows)
        if isinstance(self.model, EllipticalModel):
            return parts_by_components(self.model, np.asarray(self.fitted.usual), rows)
        usual, spheres = np.asarray(self.fitted.usual), cast(AutoModel, self.model).spheres
        assert spheres is not None
        nearest = usual[centre_distances(self.model, self.distances, rows)[:, usual].argmin(axis=1)]
        return (rows - spheres.means[nearest]) ** 2 / spheres.variance

    def reasons(self, rows: Any) -> np.ndarray:
        """Return the place of each row's oddest column among the encoded ones, or −1 if there is none."""
        if not has_columns(self.model):
            return np.full(len(rows), -1)
        return _by_slice(
            lambda some: np.where(np.isnan(some), -np.inf, self.parts(some)).argmax(axis=1), rows
        )


def has_columns(model: Model) -> bool:
    """Return whether the model's encoded columns are the input's, so that each can be a reason."""
    return not (model.schema.sparse or model.is_precomputed)


def goes_by_centres(model: Model) -> bool:
    """Return whether a row is as odd as it is far from the model's centres, for want of a table's cells."""
    directions = isinstance(model, AutoModel) and model.schema.embedding and model.schema.unit
    return directions or model.schema.stays_sparse or model.is_precomputed


def centre_distances(model: Model, distances: Callable[[Any], np.ndarray], rows: Any) -> np.ndarray:
    """Return the (n, M) distances to the centres of a model that `goes_by_centres`.

    Those of an automatic model are squared, and in units of its components' variance.
    """
    if not (isinstance(model, AutoModel) and (spheres := model.spheres)):
        return distances(rows)
    rows, means = np.asarray(rows, np.float64), spheres.means
    squares = np.einsum("ij,ij->i", rows, rows)[:, None] - 2 * rows @ means.T + (means**2).sum(axis=1)
    return squares / spheres.variance


def parts_by_components(model: EllipticalModel, usual: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each column's part in the nats by which a row lies below the peak of the usual Gaussians.

    A gap counts as the half nat that a value has on average, which the row's other columns share.
    """
    means, covariances = model.fitted.means[usual], model.full_covariances[usual]
    covariances = covariances if covariances.ndim == 3 else covariances[:, :, None] * np.eye(rows.shape[1])
    costs = np.linalg.slogdet(covariances)[1] / 2 - np.log(model.fitted.weights[usual])
    parts, (patterns, kinds) = np.zeros(rows.shape), np.unique(~np.isnan(rows), axis=0, return_inverse=True)
    for kind in np.flatnonzero(patterns.any(axis=1)):
        seen, own = patterns[kind], np.flatnonzero(kinds.ravel() == kind)
        offsets = np.clip(rows[own][:, seen] - means[:, None, seen], -1e140, 1e140)
        each = offsets @ np.linalg.inv(covariances[:, seen][:, :, seen]) * offsets / 2
        each += (costs - costs.min() + (~seen).sum() / 2)[:, None, None] / seen.sum()
        parts[np.ix_(own, seen)] = each[each.sum(axis=2).argmin(axis=0), np.arange(len(own))]
    return parts


def _by_slice(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    step = max(64, _SLICE_VALUES // rows.shape[1])
    return np.concatenate([function(rows[at : at + step]) for at in range(0, max(1, len(rows)), step)])
