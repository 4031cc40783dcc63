"""The sums of each cluster's rows, dense or sparse, from which K-means goes on without those rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import diags_array, vstack

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids, Partition
from daskcluster.estimation.sparse_centroids import SparseCentroids, SparsePartition, as_rows
from daskcluster.io.sparse import as_scipy
from daskcluster.kernels.moments import Moments, grouping, share
from daskcluster.methods.kmeans.centre_search import breathe
from daskcluster.methods.kmeans.minibatch import Learner
from daskcluster.methods.kmeans.seeding import kmeans_plus_plus
from daskcluster.methods.kmeans.sparse_methods import SparseClustering, score_sparse
from daskcluster.methods.kmeans.sparse_search import SparseSearch, distinct_rows
from daskcluster.methods.partitions import Outcome, score_partitions
from daskcluster.methods.sweep import Candidate
from daskcluster.model.sparse import stacked

# A batch's own clusters are only pieces to build with, so their search is short.
_PIECE_STEPS, _PIECE_EFFORT = 20, 0.3


@dataclass(frozen=True)
class DenseSums:
    """K centres, each at the mean of its rows in the columns in which those have values."""

    centroids: Centroids
    sizes: np.ndarray  #: (K,)
    moments: Moments  #: with a count for each cluster and column

    @staticmethod
    def empty(centroids: Centroids) -> DenseSums:
        zeros = np.zeros(centroids.centres.shape)
        return DenseSums(centroids, np.zeros(len(centroids)), Moments(zeros, centroids.centres, zeros))

    def plus(self, batch: Partition) -> DenseSums:
        """Return the sums with those of some more rows."""
        counts = np.broadcast_to(batch.observed, batch.moments.means.shape)
        moments = self.moments.merge(replace(batch.moments, counts=counts))
        return DenseSums(self.centroids, self.sizes + batch.sizes, moments)._centred()

    def beside(self, other: DenseSums) -> DenseSums:
        """Return the clusters of both, side by side."""
        centres = np.r_[self.centroids.centres, other.centroids.centres]
        moments = Moments.join([self.moments, other.moments])
        return DenseSums(replace(self.centroids, centres=centres), np.r_[self.sizes, other.sizes], moments)

    def regrouped(self, groups: np.ndarray, centroids: Centroids) -> DenseSums:
        """Return the sums of groups of these clusters. A group that has no rows stays at the `centroids`."""
        members, old = grouping(groups, np.ones(len(groups)), len(centroids)), self.moments
        offsets = old.means - centroids.centres[groups]
        first, second = members @ (old.counts * offsets), members @ (old.scatter + old.counts * offsets**2)
        moments = Moments.about(centroids.centres, members @ old.counts, first, second)
        return DenseSums(centroids, members @ self.sizes, moments)._centred()

    def centres_at(self, places: np.ndarray) -> Centroids:
        return replace(self.centroids, centres=self.centroids.centres[places])

    @cached_property
    def errors(self) -> np.ndarray:
        """The (K,) weighted squared distances from each cluster's rows to its centre."""
        moments, centroids = self.moments, self.centroids
        squares = np.maximum(moments.scatter, 0) + moments.counts * (moments.means - centroids.centres) ** 2
        return squares @ centroids.scale**-2.0

    def products(self, other: DenseSums) -> np.ndarray:
        """Return the inner products of these means with the other's, in the units of the `errors`."""
        origin = self.centroids.centres[0]
        ours, theirs = ((side._means - origin) / self.centroids.scale for side in (self, other))
        return ours @ theirs.T

    def pieces_of(self, sample: Sample, k: int, generator: np.random.Generator) -> DenseSums:
        """Return the sums of `k` clusters of a sample alone, whose centres are of the same kind as these."""
        seeds = self.centroids.at(kmeans_plus_plus(sample, k, self.centroids.scale, generator).centres)
        found = breathe(sample, seeds, 1, _PIECE_STEPS, generator)
        return DenseSums.empty(found.centroids).plus(found.partition)

    def candidate(self, audit: Sample) -> Candidate:
        """Score all rows, each in the cluster that it was given. `audit` holds some of them."""
        centroids, moments, inertia = self.centroids, self.moments, float(self.errors.sum())
        learner = Learner(centroids, self.sizes, inertia / moments.counts.sum(axis=0).mean())
        labels = centroids.labels(audit.values)
        outcome = Outcome(learner, centroids.centres, moments, inertia, labels, sizes=self.sizes)
        return score_partitions([outcome], audit, centroids.scale, centroids.pairwise)[0]

    @property
    def _means(self) -> np.ndarray:
        return np.where(self.moments.counts > 0, self.moments.means, self.centroids.centres)

    def _centred(self) -> DenseSums:
        return replace(self, centroids=self.centroids.at(self._means))


@dataclass(frozen=True)
class SparseSums:
    """The same for sparse rows. Its methods mean what those of `DenseSums` do."""

    centroids: SparseCentroids
    partition: SparsePartition
    dtype: str

    @staticmethod
    def of(centroids: SparseCentroids, sizes: np.ndarray, errors: np.ndarray, dtype: str) -> SparseSums:
        """Return the sums of clusters whose rows have these weights and errors."""
        # A mean of directions is shorter than its centre.
        lengths = np.maximum(sizes - errors, 0) if centroids.spherical else sizes
        squares = sizes if centroids.spherical else sizes * centroids.squares + errors
        totals = as_rows(diags_array(lengths) @ as_scipy(centroids.centres))
        return SparseSums(centroids, SparsePartition(sizes, totals, squares, 0.0), dtype)

    @property
    def sizes(self) -> np.ndarray:
        return self.partition.sizes

    def plus(self, batch: SparsePartition) -> SparseSums:
        return self._at(self.centroids, self.partition.merge(batch))

    def beside(self, other: SparseSums) -> SparseSums:
        ours, theirs = self.partition, other.partition
        totals = as_rows(vstack([ours.sums, theirs.sums], format="csr"))
        both = SparsePartition(np.r_[ours.sizes, theirs.sizes], totals, np.r_[ours.squares, theirs.squares])
        centres = stacked([self.centroids.centres, other.centroids.centres])
        return replace(self, centroids=replace(self.centroids, centres=centres), partition=both)

    def regrouped(self, groups: np.ndarray, centroids: SparseCentroids) -> SparseSums:
        members, old = grouping(groups, np.ones(len(groups)), len(centroids)).tocsr(), self.partition
        sums = SparsePartition(members @ old.sizes, as_rows(members @ old.sums), members @ old.squares)
        return self._at(centroids, sums)

    def centres_at(self, places: np.ndarray) -> SparseCentroids:
        return replace(self.centroids, centres=self.centroids.centres[places])

    @cached_property
    def errors(self) -> np.ndarray:
        return self.partition.least_errors(self.centroids.spherical)

    def products(self, other: SparseSums) -> np.ndarray:
        ours, theirs = (as_scipy(side.centroids.centres).astype(np.float64) for side in (self, other))
        products = (ours @ theirs.T).toarray()
        if not self.centroids.spherical:
            return products
        # Two means of directions cost less to join, the shorter they are.
        lengths = [1 - share(side.errors, side.sizes) for side in (self, other)]
        return products * np.sqrt(np.outer(*lengths)) / 2

    def pieces_of(self, sample: Sample, k: int, generator: np.random.Generator) -> SparseSums:
        rows, unit, seed = distinct_rows(sample), self.centroids.spherical, int(generator.integers(2**31))
        search = SparseSearch(rows, rows, unit, k, seed, _PIECE_EFFORT, _PIECE_STEPS)
        found = search.centres(k, "k-means++", 1, None)
        return self._at(found, found.summarize(sample.values, sample.weights))

    def candidate(self, audit: Sample) -> Candidate:
        partition = replace(self.partition, inertia=float(self.errors.sum()))
        return score_sparse([SparseClustering(self.centroids, partition, [partition.inertia])], audit)[0]

    def _at(self, centroids: SparseCentroids, partition: SparsePartition) -> SparseSums:
        return SparseSums(centroids.at(partition, self.dtype), partition, self.dtype)


#: Either kind of sums. Two that meet are always of the same kind.
Sums = Any
