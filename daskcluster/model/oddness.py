"""How odd a row is beside the fitted rows, and each column's part in that.

A fit's own density or distance is a poor judge, since errors get components and centres of their own. So
each model stores a `Yardstick` that only the bulk of its rows has shaped, and the `Ranks` of its rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.records import Floats, Integers, Record
from daskcluster.model.yardstick import Yardstick

# Rows are judged in slices whose arrays hold about this many values, which fit a processor's cache.
_SLICE_VALUES = 2**16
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
    """What `fitted.oddness` holds. Rows whose columns mean nothing one by one have no yardstick."""

    ranks: Ranks
    yardstick: Yardstick | None = None
    usual: Integers | None = None  #: the positions of the centres that such rows are measured from


@dataclass(frozen=True)
class Oddness:
    """The picklable functions that judge a model's encoded rows."""

    model: Model
    fitted: FittedOddness

    @staticmethod
    def of(model: Model) -> Oddness:
        if model.fitted.oddness is None:
            raise DaskclusterError(
                "This model has no record of how odd its rows were: it is from an earlier release, or it was "
                "made by `marginal` or `mixture_`. Use the model that the fit returned, or fit again."
            )
        return Oddness(model, FittedOddness.restore(model.fitted.oddness))

    def scores(self, rows: Any) -> np.ndarray:
        """Return the share of the fitted rows that are less odd than each row."""
        if self.fitted.yardstick is None:
            return self.fitted.ranks.of(remoteness(self.model, rows, self.fitted.usual))
        return self.fitted.ranks.of(np.concatenate([part.sum(axis=1) for part in self._slices(rows)]))

    def parts(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, d) parts of the encoded columns, which add up to each row's oddness."""
        return np.concatenate(list(self._slices(rows)))

    def reasons(self, rows: Any) -> np.ndarray:
        """Return the place of each row's oddest column among the encoded ones, or −1 if there is none."""
        if self.fitted.yardstick is None:
            return np.full(len(rows), -1)
        return np.where(np.isnan(rows), -np.inf, self.parts(rows)).argmax(axis=1)

    def _slices(self, rows: np.ndarray) -> Any:
        assert self.fitted.yardstick is not None
        step = max(256, _SLICE_VALUES // rows.shape[1])
        return (self.fitted.yardstick.parts(rows[at : at + step]) for at in range(0, len(rows), step))


def has_columns(model: Model) -> bool:
    """Return whether a model's columns mean something one by one, so that each can be a reason."""
    return not (model.schema.sparse or model.schema.embedding or model.is_precomputed)


def centre_distances(model: Model, rows: Any) -> np.ndarray:
    """Return the (n, M) distances to the centres of a model whose columns mean nothing one by one."""
    if not (isinstance(model, AutoModel) and model.spheres):
        return model.distances(rows)
    spheres, found = model.spheres, []
    for _, scores in spheres.scored(rows):
        n_seen = rows.shape[1] if scores.seen is None else scores.seen.sum(axis=1, keepdims=True)
        lengths = np.square(scores.offsets, dtype=np.float64).sum(axis=1, keepdims=True)
        odds = scores.log_odds - np.log(np.maximum(spheres.weights, 1e-300))
        found.append(np.maximum(lengths - 2 * spheres.variance * odds, 0) * (rows.shape[1] / n_seen))
    return np.sqrt(np.concatenate(found))


def remoteness(model: Model, rows: Any, usual: np.ndarray | None) -> np.ndarray:
    """Return each row's distance to the nearest of the `usual` centres."""
    return centre_distances(model, rows)[:, usual].min(axis=1)
