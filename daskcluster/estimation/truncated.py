"""Two quicker E-steps for large Gaussian mixtures, after Forster and Lücke (2018).

`Truncated` components compute every density, but leave a row out of the moments of a component whose
responsibility for it is tiny. The component's own mean and covariance stand in for that row, so counts stay
exact and a component without rows stays as it is.

`Supports` also skip most densities. They list the rows of a sample that each component of one mixture, the
anchor, partly explains. Mixtures near the anchor then evaluate each component on its own rows only.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, cast

import numpy as np

from daskcluster.estimation import tails
from daskcluster.estimation.gaussian import NO_LINES, Gaussians
from daskcluster.estimation.mixture import NONE, Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.kernels import mixture_kernel, support_kernel, truncated_kernel
from daskcluster.kernels.mixture_kernel import TILE_ROWS
from daskcluster.kernels.moments import Moments, as_lines, per_group
from daskcluster.kernels.support_kernel import PLACES
from daskcluster.kernels.tiles import workspace

# float32 keeps four digits of a distance while a centre lies within this many of its widths of the others.
_SINGLE_REACH = 500
# The lists of rows pay from this many components, and from this many numbers in all their covariances. In
# float64 they pay only for dense covariances of this many columns.
_LEAST_K, _LEAST_VALUES, _LEAST_COLUMNS = 6, 200, 12
# A block of this many rows stays in the cache from its densities to its moments.
_BLOCK_ROWS = 8192
# Supports pay while a row is in at most this share of them, which so many rows show beforehand.
_MOST_SHARED, _PROBED_ROWS = 0.4, 256
# float32 keeps four digits of a scatter while a component's widths and centre stay within this many of the
# anchor's widths.
_REACH = 30
# Marking needs few digits, so a centre may lie this many of its widths from the others.
_MARKING_REACH = 1e6
# The share of the weight that keeps a component without rows as it is.
_FAINT = 1e-20


@dataclass(frozen=True)
class Truncated(Gaussians):
    """Gaussians with truncated moments. The likelihood is exact unless `rough`, which allows float32."""

    rough: bool = False

    def e_step(
        self,
        log_weights: np.ndarray,
        block: np.ndarray,
        weights: np.ndarray | None,
        densities: np.ndarray,
        others: tuple[np.ndarray, np.ndarray] = (NO_LINES, NO_LINES),
    ) -> EStep:
        (k, d), values, stride = self.means.shape, self.covariances.values, truncated_kernel.STRIDE
        origin, peak, model = self.centred(log_weights)
        centres = np.zeros((k, d + -d % stride))
        centres[:, :d] = self.means
        sums = centres, np.zeros(centres.shape), np.zeros((k, model[2].shape[1], centres.shape[1]))
        totals, kept = np.zeros((3 if len(self.degrees) else 1, k)), np.zeros(k)
        likelihood, entropy = truncated_kernel.ACCUMULATE[model[0].dtype.type](
            block,
            NONE if weights is None else weights,
            origin,
            model,
            truncated_kernel.scratch(model, centres.shape[1]),
            totals,
            sums,
            (kept, densities),
        )
        if not math.isfinite(likelihood):
            return super().e_step(log_weights, block, weights, densities)
        if len(densities):
            densities += peak
        scatter = per_group(np.maximum(totals[0] - kept, 0), values) * values
        moments = Moments(totals[len(totals) // 2], np.empty((k, d)), scatter)
        mixture_kernel.centre(
            centres, moments.counts, *sums[1:], as_lines(values), moments.means, as_lines(scatter)
        )
        statistics = Statistics.of(moments, **tails.summarize(self.degrees, totals, d, None))
        weight = len(block) if weights is None else float(weights.sum())
        return EStep(statistics, likelihood + peak * weight, entropy, model[0].dtype == np.float32)

    def centred(
        self, log_weights: np.ndarray, reach: float = _SINGLE_REACH
    ) -> tuple[np.ndarray, float, tuple]:
        """Return the origin taken from the means, the peak taken from the log-densities, and the model."""
        log_scales, means, factors, degrees = model = self.kernel_model(log_weights)
        if self.rough:
            origin, peak = np.exp(log_weights) @ means / np.exp(log_weights).sum(), float(log_scales.max())
            if (np.abs(factors).max(axis=1) * np.abs(means - origin)).max() < reach:
                arrays = log_scales - peak, means - origin, factors, degrees
                with np.errstate(over="ignore", under="ignore"):
                    return origin, peak, tuple(array.astype(np.float32) for array in arrays)
        return np.zeros(means.shape[1]), 0.0, model


def truncated(mixture: Mixture, rough: bool) -> Mixture:
    """Return the mixture with a truncated E-step, if its components allow one and are large enough."""
    own = mixture.components
    if type(own) not in (Gaussians, Truncated):
        return mixture
    assert isinstance(own, Gaussians)
    values = own.covariances.values
    if len(mixture) < _LEAST_K or values.size < _LEAST_VALUES:
        return mixture
    if not rough and (values.ndim < 3 or values.shape[1] < _LEAST_COLUMNS):
        return mixture
    return replace(mixture, components=Truncated(own.means, own.covariances, own.degrees, rough))


@dataclass(frozen=True)
class Anchor:
    """The mixture whose supports are taken. Each support's rows are whitened by its component."""

    mixture: Mixture

    @staticmethod
    def of(mixture: Mixture) -> "Anchor | None":
        """Return the mixture as an anchor, or None unless it has large, dense Gaussians and no noise."""
        mixture = truncated(mixture, rough=True)
        own = mixture.components
        suits = isinstance(own, Truncated) and own.covariances.values.ndim == 3 and not len(own.degrees)
        return Anchor(mixture) if suits and mixture.noise is None else None

    @cached_property
    def roots(self) -> np.ndarray:
        """Return the (K, d, d) matrices that turn whitened offsets back into the data's units."""
        return np.linalg.inv(_gaussians(self.mixture).covariances.factors)

    def relative(self, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
        """Return the means (K, d) and the factors (K, d, d) of `mixture`, in the whitened units."""
        own, other = _gaussians(self.mixture), _gaussians(mixture)
        shifts = (other.means - own.means)[:, None] @ own.covariances.factors
        return shifts[:, 0], self.roots @ other.covariances.factors

    def reaches(self, mixture: Mixture) -> bool:
        """Return whether `mixture` is near enough to take its E-step on the anchor's supports."""
        shifts, factors = self.relative(mixture)
        narrowing = np.diagonal(factors, axis1=1, axis2=2)
        return bool(max(np.abs(shifts).max(), np.abs(factors).max(), 1 / narrowing.min()) < _REACH)


class _Block(NamedTuple):
    """The first arguments of `support_kernel.accumulate`."""

    weights: np.ndarray
    offsets: np.ndarray
    supports: tuple[np.ndarray, np.ndarray, np.ndarray]  #: starts, sizes and rows


@dataclass(frozen=True)
class Supports:
    """The rows of one sample, listed under each of the anchor's components that partly explains them."""

    anchor: Anchor
    unit: float  #: what the blocks' weights are divided by, so that float32 can hold them
    blocks: list[_Block]
    others: list[tuple[np.ndarray, np.ndarray]]  #: the values and weights of rows that meet every component
    #: the summed responsibilities outside the supports, which is what the anchor's likelihood loses by them
    outside: float

    @staticmethod
    def of(
        anchor: Anchor, values: np.ndarray, weights: np.ndarray, least: float, row_bytes: float
    ) -> "Supports":
        """List under each component the rows for which its responsibility is over `least`.

        They take about `row_bytes` for each row at most. Blocks that do not fit, or that overlap too much,
        are left as they are.
        """
        own, unit = _gaussians(anchor.mixture), float(weights.mean())
        origin, _, model = own.centred(anchor.mixture.log_weights, _MARKING_REACH)
        (k, width), work = model[1].shape, truncated_kernel.density_scratch(model)
        room, outside = row_bytes * len(values) / (4 * width + 4), 0.0

        def marked(block: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray, float] | None:
            marks, sizes = np.zeros((k, math.ceil(len(block) / 64)), np.uint64), np.zeros(k, np.int64)
            lost = support_kernel.mark(block, copies, (origin, model), least, work, marks, sizes)
            pays = not math.isnan(lost) and sizes.sum() <= min(room, _MOST_SHARED * k * len(block))
            return (marks, sizes, lost) if pays else None

        some = slice(None, None, 1 + len(values) // _PROBED_ROWS)
        if model[0].dtype != np.float32 or not marked(values[some], weights[some].copy()):
            return Supports(anchor, unit, [], [(values, weights)], 0.0)
        whitening = own.kernel_model(anchor.mixture.log_weights)[1:3]
        blocks: list[_Block] = []
        others: list[tuple[np.ndarray, np.ndarray]] = []
        pieces = (np.array_split(item, math.ceil(len(values) / _BLOCK_ROWS)) for item in (values, weights))
        for block, copies in zip(*pieces, strict=True):
            if not (found := marked(block, copies)):
                others.append((block, copies))
                continue
            marks, sizes, lost = found
            starts = np.r_[0, (sizes + -sizes % PLACES).cumsum()]
            room, outside = room - starts[-1], outside + lost
            # An odd number of cache lines keeps the columns out of each other's cache sets.
            offsets = workspace(width, int(starts[-1]), np.float32)
            rows, tile = np.full(starts[-1], len(block), np.uint32), workspace(width, PLACES, np.float64)
            support_kernel.gather(block, marks, whitening, starts, tile, rows, offsets)
            blocks.append(_Block(copies[:, None] / unit, offsets, (starts, sizes, rows)))
        return Supports(anchor, unit, blocks, others, outside)

    def e_step(self, mixture: Mixture) -> EStep:
        """Return the E-step of a mixture that the anchor reaches."""
        quick = truncated(mixture, rough=True)
        steps = [self._on_blocks(quick)] if self.blocks else []
        return reduce(EStep.merge, steps + [quick.summarize(*block) for block in self.others])

    def _on_blocks(self, mixture: Mixture) -> EStep:
        own, roots = _gaussians(mixture), self.anchor.roots
        log_scales, means, factors, degrees = own.kernel_model(mixture.log_weights)
        (k, d), peak = own.means.shape, float(log_scales.max())
        model = tuple(
            np.array(item, np.float32) for item in (log_scales - peak, means * 0, factors * 0, degrees)
        )
        model[1][:, :d], model[2].swapaxes(1, 2)[:, :d, :d] = self.anchor.relative(mixture)
        n_places = max(len(block.supports[2]) for block in self.blocks)
        lines = (
            workspace(support_kernel.N_ROW_LINES, _BLOCK_ROWS + PLACES, np.float32),
            workspace(support_kernel.N_PLACE_LINES, n_places, np.float32),
            workspace(means.shape[1], TILE_ROWS, np.float32),
        )
        counts, sums = np.zeros(k), (np.zeros(means.shape), np.zeros(factors.shape))
        scores = [support_kernel.accumulate(*block, model, lines, counts, sums) for block in self.blocks]
        likelihood, entropy = (self.unit * sum(each) for each in zip(*scores, strict=True))
        weight = sum(float(block.weights.sum()) for block in self.blocks)
        # The counts must add up to the weight, which float32 does not quite see to.
        factor = self.unit * weight / counts.sum()
        counts += _FAINT * weight
        shifts, scatter = np.empty((k, d)), np.zeros((k, d, d))
        mixture_kernel.centre(model[1].astype(np.float64), counts, *sums, scatter, shifts, scatter)
        scatter = roots.swapaxes(1, 2) @ scatter @ roots + _FAINT * weight * own.covariances.values
        centres = _gaussians(self.anchor.mixture).means + (shifts[:, None] @ roots)[:, 0]
        statistics = Statistics.of(Moments(counts, centres, (scatter + scatter.swapaxes(1, 2)) / 2))
        return EStep(
            statistics.times(factor), likelihood + peak * weight * self.unit + self.outside, entropy, True
        )

    def __sizeof__(self) -> int:
        """Dask counts this as the worker's memory."""
        return sum(block.offsets.nbytes + block.supports[2].nbytes for block in self.blocks)


def _gaussians(mixture: Mixture) -> Truncated:
    return cast(Truncated, mixture.components)
