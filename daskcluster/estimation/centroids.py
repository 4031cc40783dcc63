"""K-means centres, and the assignment of a block of rows to them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskcluster.kernels import centroid_kernel
from daskcluster.kernels.centroid_kernel import TILE_ROWS, padded
from daskcluster.kernels.criteria import nan_euclidean
from daskcluster.kernels.distances import euclidean
from daskcluster.kernels.moments import Moments, per_group
from daskcluster.kernels.tiles import workspace
from daskcluster.model.steps import unit_rows

_NO_WEIGHTS = np.empty(0)
_NO_OUTPUTS = (np.empty(0, np.int64), np.empty(0))
# The centres' median and the distances between neighbours are estimated from this many centres.
_N_PROBES = 64
# float64 rows are ranked in float32 beyond so many centres and products, if that ranking's error is at most
# this share of the squared distance between neighbouring centres.
_FEW, _MANY_PRODUCTS, _DOUBT = 4, 1e7, 2e-3


@dataclass(frozen=True)
class Partition:
    """The sums over each centre's rows from which a Lloyd step follows."""

    sizes: np.ndarray  #: (K,) the weight of each centre's rows
    #: the rows' unscaled moments by column. Where no row has a value, the mean is the centre's.
    moments: Moments
    errors: np.ndarray  #: (K,) weighted squared distances to the centre
    utilities: np.ndarray  #: (K,) the rise in inertia if the centre alone were removed

    def merge(self, other: "Partition") -> "Partition":
        ours, theirs = self.moments, other.moments
        if ours.counts.ndim != theirs.counts.ndim:
            ours, theirs = replace(ours, counts=self.observed), replace(theirs, counts=other.observed)
        sizes, errors = self.sizes + other.sizes, self.errors + other.errors
        return Partition(sizes, ours.merge(theirs), errors, self.utilities + other.utilities)

    @property
    def observed(self) -> np.ndarray:
        """Return the (K, d) weight of each centre's rows that have each column, or (K, 1) without gaps."""
        return per_group(self.moments.counts, self.moments.means)

    @property
    def inertia(self) -> float:
        """Return the weighted sum of squared distances to the nearest centre."""
        return float(self.errors.sum())


@dataclass(frozen=True)
class Centroids:
    """K centres. Distances are Euclidean after dividing each column by its scale, and skip a row's NaNs."""

    centres: np.ndarray  #: (K, d) float64
    scale: np.ndarray  #: (d,)
    dtype: str = "float64"  #: the precision to which `at` rounds centres, which is that of the data
    spherical: bool = False  #: whether `at` gives centres unit length, as the rows then have

    def __len__(self) -> int:
        return len(self.centres)

    def at(self, centres: np.ndarray) -> "Centroids":
        """Return centroids with these centres, rounded and normalised as the data requires."""
        if self.spherical:
            # Rows that cancel out are served as well by any direction.
            centres = unit_rows(np.where(centres.any(axis=1, keepdims=True), centres, 1.0))
        return replace(self, centres=centres.astype(self.dtype).astype(np.float64))

    def gain(self, partition: Partition) -> float:
        """Return the least fall in the inertia of `partition` when the centres move to its means."""
        means = partition.moments.means
        before, after = (((item.centres - means) / self.scale) ** 2 for item in (self, self.at(means)))
        return float((partition.observed * (before - after)).sum())

    def summarize(self, block: np.ndarray, weights: np.ndarray | None) -> Partition:
        """Assign the rows of `block` (n, d) and sum them up by centre."""
        return self._assign(block, weights, _NO_OUTPUTS)

    def classify(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest centre (n,) and squared distance to it (n,). Ties go to the first."""
        outputs = (np.empty(len(block), np.int64), np.empty(len(block)))
        self._assign(block, None, outputs)
        return outputs

    def labels(self, block: np.ndarray) -> np.ndarray:
        """Return each row's nearest centre (n,)."""
        self._assign(block, None, (labels := np.empty(len(block), np.int64), np.empty(0)))
        return labels

    def distances(self, block: np.ndarray) -> np.ndarray:
        """Return the (n, K) distances from rows to centres, which for spherical centres are 1 − cos."""
        distances = euclidean(self.scale).pairwise(block, self.centres)
        if (incomplete := np.isnan(distances[:, 0])).any():
            distances[incomplete] = (
                centroid_kernel.partial_squares(block[incomplete], self.centres, self.scale) ** 0.5
            )
        return distances**2 if self.spherical else distances

    def pairwise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the (n, m) distances between two sets of rows, for silhouettes."""
        distances = nan_euclidean(self.scale, rows, others)
        return distances**2 if self.spherical else distances

    def impute(self, block: np.ndarray) -> np.ndarray:
        """Return the rows with their nearest centres' values in their gaps."""
        return np.where(np.isnan(block), self.centres[self.labels(block)], block)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _prepared(self) -> dict[type, tuple]:
        """Cache the kernel's forms of the centres by precision, for all chunks of a pass to share."""
        return {}

    @cached_property
    def _framed(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres' median, where rounding harms least, and the scaled centres about it."""
        some = self.centres[:: 1 + len(self) // _N_PROBES]
        origin = np.sort(some, axis=0)[len(some) // 2].astype(np.float64)
        return origin, (self.centres - origin) / self.scale

    @cached_property
    def _is_coarse(self) -> bool:
        """Return whether the centres lie so far apart that float32 leaves few labels in doubt."""
        framed, step = self._framed[1], 1 + len(self) // _N_PROBES
        norms = (framed * framed).sum(axis=1)
        squares = norms[::step, None] + norms - 2 * framed[::step] @ framed.T
        np.fill_diagonal(squares[:, ::step], np.inf)
        doubts = _rounding(np.float32, len(self.scale)) * norms[::step] > _DOUBT * squares.min(axis=1)
        sizes = np.r_[norms.max(), self.scale]
        return not doubts.any() and sizes.min() > 1e-20 and sizes.max() < 1e20

    def _assign(self, block: np.ndarray, weights: np.ndarray | None, outputs: tuple) -> Partition:
        large = len(self) > _FEW and block.size * len(self) > _MANY_PRODUCTS
        real = np.float32 if large and block.dtype != np.float32 and self._is_coarse else block.dtype.type
        if (prepared := self._prepared.get(real)) is None:
            exact = padded(self.centres), padded(1 / self.scale[None])
            prepared = self._prepared[real] = exact, self._ranking(real)
        exact, ranking = prepared
        (k, width), d = exact[0].shape, len(self.scale)
        weights = _NO_WEIGHTS if weights is None else weights
        sums = np.zeros((k, 2 * width + 4))
        work = workspace(centroid_kernel.N_ROW_LINES + d, TILE_ROWS, real)
        # The faster kernel meets any gap anyway, so complete rows need no scan for one.
        if centroid_kernel.ASSIGN[real](block, weights, ranking, exact, work, sums, outputs):
            counts = sums[:, -4]
        else:
            sums = np.zeros((k, 3 * width + 4))
            work = workspace(centroid_kernel.N_GAP_LINES + 2 * d, TILE_ROWS, np.float64)
            outputs = outputs[0], outputs[1] if len(outputs[1]) else np.empty(len(outputs[0]))
            centroid_kernel.assign_with_gaps(block, weights, exact, work, sums, outputs)
            counts = sums[:, 2 * width : 2 * width + d]
        first, second = sums[:, :d], sums[:, width : width + d]
        moments = Moments.about(self.centres, counts, first, second)
        return Partition(sums[:, -4], moments, second @ self.scale**-2.0, sums[:, -3])

    def _ranking(self, real: type) -> tuple:
        k, d = self.centres.shape
        framed = np.zeros((k + -k % 4, d))
        origin, framed[:k] = self._framed
        half_norms = 0.5 * (framed * framed).sum(axis=1)
        half_norms[k:] = np.inf
        # Data whose squares leave float32's range gives no usable ranking, and is settled exactly.
        with np.errstate(over="ignore"):
            return (
                origin,
                (1 / self.scale).astype(real),
                np.ascontiguousarray(framed.reshape(-1, 4, d).swapaxes(1, 2), real),
                half_norms.reshape(-1, 4).astype(real),
                _rounding(real, d),
            )


def _rounding(real: type, d: int) -> float:
    """Return the relative rounding error of ranking the centres in `d` columns."""
    return 4 * (2 + d**0.5) * float(np.finfo(real).eps)
