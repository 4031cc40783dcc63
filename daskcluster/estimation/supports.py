"""The rows of a sample that each Gaussian partly explains, on which nearby mixtures take quick E-steps."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, cast

import numpy as np

from daskcluster.estimation.mixture import Mixture
from daskcluster.estimation.statistics import EStep, Statistics
from daskcluster.estimation.truncated import Truncated, truncated
from daskcluster.kernels import layout_kernel, support_kernel, truncated_kernel
from daskcluster.kernels.mixture_kernel import TILE_ROWS
from daskcluster.kernels.moments import Moments
from daskcluster.kernels.support_kernel import PLACES
from daskcluster.kernels.tiles import workspace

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
class Anchor:
    """The mixture whose supports are taken. Each support's rows are whitened by its component."""

    mixture: Mixture

    @staticmethod
    def of(mixture: Mixture) -> "Anchor | None":
        """Only Gaussians with dense covariances have one, if they are large enough to be truncated."""
        mixture = truncated(mixture, rough=True)
        own = mixture.components
        suits = isinstance(own, Truncated) and own.covariances.values.ndim == 3 and not len(own.degrees)
        return Anchor(mixture) if suits and mixture.noise is None else None

    @cached_property
    def roots(self) -> np.ndarray:
        """(K, d, d) what turns whitened offsets back."""
        return np.linalg.inv(_gaussians(self.mixture).covariances.factors)

    def relative(self, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
        """The means (K, d) and the covariances' factors (K, d, d) of `mixture`, in the whitened units."""
        own, other = _gaussians(self.mixture), _gaussians(mixture)
        shifts = (other.means - own.means)[:, None] @ own.covariances.factors
        return shifts[:, 0], self.roots @ other.covariances.factors

    def reaches(self, mixture: Mixture) -> bool:
        """Whether `mixture` can take its E-step on these supports."""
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
    """The rows of one sample, by the components of an anchor."""

    anchor: Anchor
    unit: float  #: of the blocks' weights, which float32 must hold
    blocks: list[_Block]
    others: list[tuple[np.ndarray, np.ndarray]]  #: the values and weights of rows that meet every component
    #: the summed responsibilities outside the supports, which is what the anchor's likelihood loses by them
    outside: float

    @staticmethod
    def of(
        anchor: Anchor, values: np.ndarray, weights: np.ndarray, least: float, row_bytes: float
    ) -> "Supports":
        """Each has the rows for which its responsibility is over `least`.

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
        """Of a mixture that the anchor reaches."""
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
        layout_kernel.centre(model[1].astype(np.float64), counts, *sums, scatter, shifts, scatter)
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
