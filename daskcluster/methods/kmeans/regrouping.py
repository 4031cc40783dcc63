"""Making room among K-means centres for a new population, by joining the clusters that cost least.

The earlier clusters and those of the batch alone are joined by the rule of Ward (1963), Hierarchical grouping
to optimize an objective function. That is the two-level clustering of Guha, Meyerson, Mishra, Motwani and
O'Callaghan (2003), Clustering data streams: theory and practice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.moments import Moments, grouping, share
from daskcluster.methods.kmeans.cluster_sums import DenseSums, Sums

#: No wing, piece of a batch or added cluster rests on fewer rows, unless the whole batch has fewer.
LEAST_ROWS = 5
# A search may gain this many times what the batch's misfit shows, as new clusters can be tighter than old.
_HOPE = 2.0
# A trade must gain this share of what the cheapest join costs, or noise would keep changing the ids.
_MARGIN = 0.1
# Two clusters are distinct from so many standard deviations. Slices of an even cloud are 3.5 apart.
_DISTINCT = 4.5
# Centres have settled once a step gains less than this share of the batch's inertia.
_SETTLED = 1e-7


@dataclass(frozen=True)
class Wings:
    """A part of each cluster that lies to one side, and may come to deserve a centre.

    A population that arrives in small batches never outweighs a join in any one of them, so it gathers here.
    """

    sizes: np.ndarray  #: (K,)
    means: np.ndarray  #: (K, d)

    def gains(self, sums: DenseSums) -> np.ndarray:
        """Return the (K,) fall in inertia if each wing had a centre of its own."""
        squares = (((self.means - sums.moments.means) / sums.centroids.scale) ** 2).sum(axis=1)
        return share(self.sizes * sums.sizes, sums.sizes - self.sizes) * squares * self._are_parts(sums)

    def split(self, sums: DenseSums) -> DenseSums:
        """Return the sums of the clusters less their wings, and then those of the wings."""
        moments, fractions = sums.moments, share(self.sizes, sums.sizes) * self._are_parts(sums)
        shares = np.r_[1 - fractions, fractions]
        offsets = self.means - moments.means
        offsets = np.r_[-offsets * (fractions / (1 - fractions))[:, None], offsets]
        counts, means = np.tile(moments.counts, (2, 1)) * shares[:, None], np.tile(moments.means, (2, 1))
        within = moments.scatter - (counts * offsets**2).reshape(2, *moments.scatter.shape).sum(axis=0)
        halves = Moments(counts, means + offsets, np.tile(within, (2, 1)) * shares[:, None])
        centroids = sums.centroids.at(np.tile(sums.centroids.centres, (2, 1)) + offsets)
        return DenseSums(centroids, np.tile(sums.sizes, 2) * shares, halves)

    def after(self, sums: DenseSums, batch: Sample) -> Wings:
        """Return the wings of `sums`, which have just taken in the batch.

        Each grows by the rows that are nearer to it than to its cluster's mean, unless all of the cluster's
        new rows make a better one.
        """
        centroids, k = sums.centroids, len(self.sizes)
        labels, rows = centroids.labels(batch.values), centroids.impute(batch.values)
        near, far = (
            (((rows - means[labels]) / centroids.scale) ** 2).sum(axis=1)
            for means in (self.means, sums.moments.means)
        )
        grown = self._plus(rows, batch.weights * (near < far) * (self.sizes > 0)[labels], labels)
        enough = np.bincount(labels, minlength=k) >= LEAST_ROWS
        fresh = Wings(np.zeros(k), sums.moments.means)._plus(rows, batch.weights * enough[labels], labels)
        better = fresh.gains(sums) > grown.gains(sums)
        return Wings(
            np.where(better, fresh.sizes, grown.sizes), np.where(better[:, None], fresh.means, grown.means)
        )

    def _plus(self, rows: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Wings:
        members = grouping(labels, weights, len(self.sizes))
        sizes = self.sizes + members.sum(axis=1)
        return Wings(sizes, self.means + share(members @ (rows - self.means[labels]), sizes[:, None]))

    def _are_parts(self, sums: DenseSums) -> np.ndarray:
        return self.sizes < 0.95 * sums.sizes


@dataclass(frozen=True)
class Arrangement:
    """The clusters that a batch is about to join."""

    past: Sums  #: of the earlier rows alone
    centroids: Any  #: to assign the batch by
    groups: np.ndarray  #: the place here of each earlier cluster's rows

    def settled(self, summarize: Callable[[Any], Any], n_steps: int) -> tuple[Arrangement, Sums, Any]:
        """Take Lloyd's steps on the batch, with the past's sums held. Return all sums, and the batch's."""
        centroids, inertia = self.centroids, np.inf
        for step in range(n_steps):
            whole = self.past.plus(batch := summarize(centroids))
            gain, inertia = inertia - whole.errors.sum(), whole.errors.sum()
            if gain <= _SETTLED * batch.inertia or step == n_steps - 1:
                break
            centroids = whole.centroids
        return replace(self, centroids=centroids), whole, batch


@dataclass(frozen=True)
class Regrouping:
    """The search for the clusters that suit the earlier rows and a batch best."""

    past: Sums
    wings: Wings | None
    batch: Sample  #: at the full weight of the rows that it stands for
    n_steps: int
    generator: np.random.Generator

    def best(self, k: int, may_grow: bool) -> Arrangement:
        """Return `k` clusters, or if they `may_grow`, more where the batch has distinct ones."""
        own = np.arange(len(self.past.sizes))
        plain, whole, batch = Arrangement(self.past, self.past.centroids, own).settled(
            self._summarize, self.n_steps
        )
        cheapest = _join_costs(whole.sizes, _squares(whole)).min()
        misfit = self._misfit(batch)
        promising = k != len(own) or _HOPE * misfit > cheapest or (may_grow and misfit > 0)
        if self.wings and not promising:
            return plain
        # Sparse rows have no wings, and a new topic hardly shows in their misfit, so a batch is tried whole.
        n_pieces = max(k - len(own), min(max(k, 4 * may_grow), len(self.batch) // LEAST_ROWS) * promising, 1)
        pieces = self.past.pieces_of(self.batch, min(n_pieces, len(self.batch)), self.generator)
        if may_grow and self.wings and k == len(own) and (grown := self._grown(pieces)):
            return grown.settled(self._summarize, self.n_steps)[0]
        parts = self.wings.split(self.past) if self.wings else self.past
        # Greedy joins may scatter a population that is better kept whole, so it is offered whole too.
        coarse = _joined(pieces, np.zeros(len(pieces.sizes), np.intp))[0]
        best, least = plain, whole.errors.sum() - _MARGIN * cheapest if k == len(own) else np.inf
        for some in (pieces, coarse)[: 1 + (k <= len(own) + 1 and n_pieces > 1)]:
            *_, groups = ward_joins(pool := parts.beside(some), k)
            offer = self._arranged(parts, pool, groups)
            if not k == len(own) == len(np.unique(offer.groups)):
                offer, sums, _ = offer.settled(self._summarize, max(2, self.n_steps))
                best, least = (offer, sums.errors.sum()) if sums.errors.sum() < least else (best, least)
        return best

    def are_distinct(self, sums: Sums, one: int, other: int) -> bool:
        """Return whether two clusters lie far apart, for their spreads along the line between them."""
        if not isinstance(sums, DenseSums):
            products = sums.products(sums)
            return bool(4 * products[one, other] ** 2 < products[one, one] * products[other, other])
        scale, centres = sums.centroids.scale, sums.centroids.centres
        line = (centres[one] - centres[other]) / scale
        reaches = line * np.sqrt(np.maximum(sums.moments.covariances[[one, other]], 0)) / scale
        # The sums have no covariances, so the columns are taken to go together as they do in the batch.
        labels = sums.centroids.labels(self.batch.values)
        residuals = np.nan_to_num(self.batch.values - centres[labels])
        residuals = share(residuals, np.sqrt((residuals**2).mean(axis=0)))
        variances = np.maximum(((residuals @ reaches.T) ** 2).mean(axis=0), (reaches**2).sum(axis=1))
        return bool(line @ line > _DISTINCT * np.sqrt(variances).mean())

    def _summarize(self, centroids: Any) -> Any:
        return centroids.summarize(self.batch.values, self.batch.weights)

    def _misfit(self, batch: Any) -> float:
        """Return how much more inertia the batch has than as many earlier rows, and what a wing offers."""
        usual = batch.sizes * share(self.past.errors, self.past.sizes)
        if self.wings is None:
            return batch.inertia - usual.sum()
        return np.maximum(batch.errors - usual, 0).sum() + self.wings.gains(self.past).max() / _HOPE

    def _grown(self, pieces: Sums) -> Arrangement | None:
        """Return the earlier clusters with as many of the batch's own as are distinct from all others."""
        pool, k = self.past.beside(pieces), len(self.past.sizes)
        labels = k + pieces.centroids.labels(self.batch.values)
        for groups in ward_joins(pool, k + 1, apart=k):
            joined, groups = _joined(pool, groups)
            counts = np.bincount(groups[labels], minlength=len(joined.sizes))
            added = k + np.flatnonzero(counts[k:] >= 2 * LEAST_ROWS)
            nearest = _squares(joined)[added].argmin(axis=1)
            if len(added) and all(map(partial(self.are_distinct, joined), added.tolist(), nearest)):
                centroids = joined.centres_at(np.r_[:k, added])
                return Arrangement(self.past.regrouped(np.arange(k), centroids), centroids, np.arange(k))
        return None

    def _arranged(self, parts: Sums, pool: Sums, groups: np.ndarray) -> Arrangement:
        joined, groups = _joined(pool, groups)
        past = parts.regrouped(groups[: len(parts.sizes)], joined.centroids)
        return Arrangement(past, joined.centroids, groups[: len(self.past.sizes)])


def _joined(pool: Sums, groups: np.ndarray) -> tuple[Sums, np.ndarray]:
    """Return the sums of groups that are named by their first members, and each member's place among them."""
    firsts, places = np.unique(groups, return_inverse=True)
    return pool.regrouped(places, pool.centres_at(firsts)), places


def _squares(sums: Sums) -> np.ndarray:
    """Return the (K, K) squared distances between the means, with infinity on the diagonal."""
    products = sums.products(sums)
    squares = np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)
    np.fill_diagonal(squares, np.inf)
    return squares


def _join_costs(sizes: np.ndarray, squares: np.ndarray, some: Any = slice(None)) -> np.ndarray:
    """Return the rise in inertia from joining each of `some` clusters with each other one."""
    own = sizes[some, None]
    return (share(own * sizes, own + sizes) + 1e-300) * squares[some]


def ward_joins(pool: Sums, k: int, apart: int = 0) -> Iterator[np.ndarray]:
    """Yield each cluster's group, named by its first member, at first and after each join down to `k`.

    The first `apart` clusters are never joined with one another.
    """
    sizes, squares, groups = pool.sizes.copy(), _squares(pool), np.arange(len(pool.sizes))
    squares[:apart, :apart] = np.inf
    costs = _join_costs(sizes, squares)
    partners = costs.argmin(axis=1)
    yield groups
    for _ in range(len(sizes) - k):
        one = int(costs[np.arange(len(sizes)), partners].argmin())
        one, other = sorted((one, int(partners[one])))
        ours = (sizes[one] + 1e-300) / (sizes[one] + sizes[other] + 2e-300)
        with np.errstate(invalid="ignore"):
            line = ours * squares[one] + (1 - ours) * squares[other] - ours * (1 - ours) * squares[one, other]
        squares[one] = squares[:, one] = np.where(np.isnan(line), np.inf, np.maximum(line, 0))
        squares[other] = squares[:, other] = costs[other] = costs[:, other] = np.inf
        sizes[one] += sizes[other]
        costs[one] = costs[:, one] = _join_costs(sizes, squares, [one])[0]
        stale = (partners == one) | (partners == other)
        stale[one] = True
        partners[stale] = costs[stale].argmin(axis=1)
        yield (groups := np.where(groups == other, one, groups))
