"""K-means on a stream: each batch joins the running sums of all rows before it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.centroids import Centroids, Partition
from daskcluster.kernels.moments import Moments, grouping, share
from daskcluster.methods.kmeans.breathing import breathe
from daskcluster.methods.kmeans.fitting import DEPTH
from daskcluster.methods.kmeans.minibatch import Learner, error_per_row, smoothed
from daskcluster.methods.loop import Summarize
from daskcluster.methods.partitions import Outcome, score_partitions
from daskcluster.methods.sweep import Candidate

# A batch that fits this many times worse than those before it comes from somewhere new.
_SURPRISE = 2.0


@dataclass(frozen=True)
class Stream:
    """Centres, and the sums of the rows that each has been given."""

    centroids: Centroids
    sizes: np.ndarray  #: (K,)
    moments: Moments  #: with a count for each cluster and column
    error: float = math.inf  #: the smoothed `error_per_row`

    @staticmethod
    def of(learner: Learner, variances: np.ndarray) -> "Stream":
        """Return the stream of a learner whose clusters' rows have these (K, d) variances."""
        means, counts = learner.centroids.centres, learner.counts[:, None] * learner.coverage
        if learner.centroids.spherical:
            # The mean of directions falls short of unit length by their variance.
            means = means * np.sqrt(np.maximum(1 - variances.sum(axis=1, keepdims=True), 0))
        moments = Moments(counts * np.ones(means.shape), means, counts * variances)
        return Stream(learner.centroids, learner.counts, moments, learner.error)

    def after(
        self, rows: Rows, sample: Sample, ratio: float | None, generator: np.random.Generator
    ) -> "Stream":
        """Return the stream with one more batch, the `rows`, for which `sample` stands at their full weight.

        Unless `ratio` is None, centres with at most that share of the largest size then move to far rows.
        """
        stream, [batch] = self, rows.aggregate([Summarize(self.centroids)])
        if error_per_row(batch) > _SURPRISE * self.error:
            stream = self._making_room(sample, generator)
            [batch] = rows.aggregate([Summarize(stream.centroids)])
        stream = stream._absorb(batch)
        return stream if ratio is None else stream._revive(sample, ratio, generator)

    def candidate(self, audit: Sample) -> Candidate:
        """Score all rows of the stream, each in the cluster that it was given. `audit` holds some of them."""
        centroids, moments = self.centroids, self.moments
        squares = np.maximum(moments.scatter, 0) + moments.counts * (moments.means - centroids.centres) ** 2
        learner = Learner(centroids, self.sizes, self.error, share(moments.counts, self.sizes[:, None]))
        inertia, labels = float((squares / centroids.scale**2).sum()), centroids.labels(audit.values)
        outcome = Outcome(learner, centroids.centres, moments, inertia, labels, sizes=self.sizes)
        return score_partitions([outcome], audit, centroids.scale, centroids.pairwise)[0]

    def _absorb(self, batch: Partition) -> "Stream":
        counts = np.broadcast_to(batch.observed, batch.moments.means.shape)
        moments = self.moments.merge(replace(batch.moments, counts=counts))
        error = smoothed(self.error, error_per_row(batch))
        return Stream(self.centroids, self.sizes + batch.sizes, moments, error)._centred()

    def _centred(self) -> "Stream":
        """Move each centre to its rows' means, in the columns in which they have values."""
        centres = np.where(self.moments.counts > 0, self.moments.means, self.centroids.centres)
        return replace(self, centroids=self.centroids.at(centres))

    def _making_room(self, batch: Sample, generator: np.random.Generator) -> "Stream":
        """Cluster a batch together with the centres, which stand for all earlier rows.

        Running means cannot follow a stream that moves to a new region; this can merge old centres to
        free some for it.
        """
        used = np.flatnonzero(self.sizes > 0)
        points = np.where(self.moments.counts > 0, self.centroids.centres, np.nan)
        earlier = Sample(points[used], self.sizes[used], used)
        found = breathe(Sample.join([earlier, batch]), self.centroids, DEPTH, 100, generator).centroids
        return replace(self._regrouped(found, found.labels(points)), error=math.inf)

    def _revive(self, batch: Sample, ratio: float, generator: np.random.Generator) -> "Stream":
        """The rows of a centre that moves away go to the nearest one that stays."""
        moved = Learner(self.centroids, self.sizes).revive(batch, ratio, generator)
        staying, labels = np.flatnonzero(moved.counts > 0), np.arange(len(self.sizes))
        if not len(leaving := np.flatnonzero(moved.counts == 0)):
            return self
        centres = self.centroids.centres
        labels[leaving] = staying[self.centroids.at(centres[staying]).labels(centres[leaving])]
        return self._regrouped(moved.centroids, labels)._centred()

    def _regrouped(self, centroids: Centroids, labels: np.ndarray) -> "Stream":
        """Return the stream with other centres, of which `labels` names the one that takes each cluster."""
        members, old = grouping(labels, np.ones(len(labels)), len(labels)), self.moments
        offsets = old.means - centroids.centres[labels]
        first, second = members @ (old.counts * offsets), members @ (old.scatter + old.counts * offsets**2)
        moments = Moments.about(centroids.centres, members @ old.counts, first, second)
        return Stream(centroids, members @ self.sizes, moments, self.error)
