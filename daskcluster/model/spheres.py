"""Gaussians of one shared variance, so that scoring embeddings takes one matrix product."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The scores that are worked out at once, which fit a processor's cache.
_SLICE_VALUES = 2**19
# A component this many nats behind the likeliest counts for nothing, which keeps subnormal numbers out.
_NEGLIGIBLE = -80.0


@dataclass(frozen=True)
class Scores:
    """How the components see some rows."""

    offsets: np.ndarray  #: (n, d) the rows less the origin, with zeros in their gaps
    seen: np.ndarray | None  #: (n, d) whether each value is there, or None if all are
    log_odds: np.ndarray  #: (n, M) ln(weight × density), less a term that is the same for all components

    def relative(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's highest log-odds (n,), and its log-odds (n, M) less that."""
        top = self.log_odds.max(axis=1)
        behind = self.log_odds - top[:, None]
        return top, np.maximum(behind, _NEGLIGIBLE, out=behind)


@dataclass(frozen=True)
class Spheres:
    """M components, each of which belongs to a cluster. Rows are scored in their own precision."""

    means: np.ndarray  #: (M, d)
    variance: float  #: of every component in every column
    weights: np.ndarray  #: (M,)
    groups: np.ndarray  #: (M,) the position of each component's cluster

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def origin(self) -> np.ndarray:
        """The point about which products are taken, so that a large offset costs no digits."""
        return self.weights @ self.means

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's likeliest cluster."""
        positions = np.empty(len(rows), np.int64)
        for some, scores in self.scored(rows):
            odds, each = scores.log_odds, np.arange(len(scores.log_odds))
            nearest = odds.argmax(axis=1)
            top, odds[each, nearest] = odds[each, nearest], -np.inf
            # The likeliest component settles it, unless a whole cluster of others could outweigh it.
            close = odds.max(axis=1) > top - math.log(np.bincount(self.groups).max())
            odds[each, nearest], found = top, self.groups[nearest]
            found[close] = self._by_cluster(Scores(rows, None, odds[close])).argmax(axis=1)
            positions[some] = found
        return positions

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, K) probabilities of the clusters."""
        probabilities = np.empty((len(rows), self.groups.max() + 1))
        for some, scores in self.scored(rows):
            sums = self._by_cluster(scores).astype(np.float64)
            probabilities[some] = sums / sums.sum(axis=1, keepdims=True)
        return probabilities

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's log-density over the values that it has."""
        densities = np.empty(len(rows))
        for some, scores in self.scored(rows):
            top, behind = scores.relative()
            densities[some] = self.shared_term(scores) + top + np.log(np.exp(behind).sum(axis=1))
        return densities

    def shared_term(self, scores: Scores) -> np.ndarray:
        """Return the (n,) terms that turn log-odds into the logarithm of weight × density."""
        n_seen = self.means.shape[1] if scores.seen is None else scores.seen.sum(axis=1)
        squares = np.einsum("ij,ij->i", scores.offsets, scores.offsets).astype(np.float64)
        return -(squares / self.variance + n_seen * math.log(2 * math.pi * self.variance)) / 2

    def scored(self, rows: np.ndarray) -> Iterator[tuple[slice, Scores]]:
        """Yield consecutive slices of the rows, each with its scores."""
        dtype = np.result_type(rows.dtype, np.float32)
        origin, slopes, levels = (array.astype(dtype, copy=False) for array in self._terms)
        step = max(256, _SLICE_VALUES // max(self.means.shape))
        for start in range(0, len(rows), step):
            offsets, seen = rows[start : start + step] - origin, None
            with np.errstate(over="ignore", invalid="ignore"):
                odds = offsets @ slopes
                if not np.isfinite(odds[:, 0]).all():
                    seen = ~np.isnan(offsets)
                    offsets = np.where(seen, offsets, 0)
                    odds = np.nan_to_num(offsets @ slopes + ~seen @ (slopes**2 * (self.variance / 2)))
            odds += levels
            yield slice(start, start + step), Scores(offsets, seen, odds)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The origin (d,), and the slopes (d, M) and the levels (M,) of the log-odds."""
        centred = self.means - self.origin
        log_weights = np.log(np.maximum(self.weights, 1e-300))
        levels = log_weights - (centred**2).sum(axis=1) / (2 * self.variance)
        return self.origin, centred.T / self.variance, levels

    def _by_cluster(self, scores: Scores) -> np.ndarray:
        """Return the (n, K) odds of the clusters, relative to those of each row's likeliest component."""
        order = np.argsort(self.groups, kind="stable")
        starts = np.searchsorted(self.groups[order], np.arange(self.groups.max() + 1))
        behind = scores.relative()[1][:, order]
        return np.add.reduceat(np.exp(behind) * (behind > _NEGLIGIBLE), starts, axis=1)
