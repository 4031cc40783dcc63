"""The samples on which a search runs before any pass over all rows, and bootstrap samples."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.io.columns import SPARSE_FILL

#: The most that a sample holds, unless its rows are so wide that too few would fit.
SAMPLE_BYTES = 64 * 2**20
# An extreme value lies beyond its column's central 95% by this many times their range.
_FENCE = 10
# The share of the rows that a bootstrap sample holds.
_DRAWN = 1 - np.exp(-1)


@dataclass(frozen=True)
class Samples:
    """Nested samples, weighted so that a typical row weighs at least one. Equal ones are one object."""

    small: Sample  #: to search
    held_out: Sample  #: to judge what the search finds: `medium` less `small`, unless they are the same
    medium: Sample  #: to search again where `small` is too noisy
    large: Sample  #: to refine the result
    complete: bool  #: whether `large` holds every row

    def trimmed(self, d: int) -> "Samples":
        """Drop the rows that are extreme in the first `d` columns, since they would lead every start."""
        some = self.small.take(slice(None, None, 1 + len(self.small) // 2048)).values[:, :d]
        low, high = central_range(some, 40)
        reach = np.where(high > low, _FENCE * (high - low), np.inf)
        named = {name: getattr(self, name) for name in ("small", "held_out", "medium", "large")}
        kept = {}
        for sample in {id(sample): sample for sample in named.values()}.values():
            numbers = sample.values[:, :d]
            extreme = ((numbers < low - reach) | (numbers > high + reach)).any(axis=1)
            # Where they are many, they are the shape of the data.
            kept[id(sample)] = sample.take(~extreme) if 0 < extreme.mean() < 0.05 else sample
        if kept[id(self.large)] is self.large:
            return self
        return replace(self, **{name: kept[id(sample)] for name, sample in named.items()})


def central_range(numbers: np.ndarray, tail: int) -> np.ndarray:
    """Return the ends (2, d) of each column, without its gaps and one value in `tail` at each end."""
    last = np.count_nonzero(~np.isnan(numbers), axis=0) - 1
    return np.take_along_axis(np.sort(numbers, axis=0), np.array([last // tail, last - last // tail]), 0)


def most_rows(rows: Rows) -> int:
    """Return the most rows that a sample of these columns may hold."""
    return max(4096, SAMPLE_BYTES // (8 * (len(rows.columns) or 2 * SPARSE_FILL)))


def draw_samples(
    rows: Rows, sizes: tuple[int, int, int], generator: np.random.Generator, least: int = 0
) -> Samples:
    """Draw samples of up to `sizes` rows. The large one shrinks until it is much cheaper than a pass.

    However wide the rows are, there is room for `least` of them.
    """
    most = max(least, most_rows(rows))
    n_small, n_medium, n_large = (min(most, size) for size in sizes)
    drawn = rows.sample(max(n_medium, min(n_large, rows.n_rows // 4)), generator)
    if len(drawn) <= 1.5 * n_medium:
        large = medium = drawn.collapse()
    else:
        large, medium = drawn, drawn.thin(n_medium, generator).collapse()
    small, held_out = medium.split(n_small, generator) if len(medium) > 1.5 * n_small else (medium, medium)
    return Samples(small, held_out, medium, large, complete=large is medium and len(drawn) == rows.n_rows)


def resample(pool: Sample, most: int, generator: np.random.Generator) -> Sample:
    """Draw the rows of a bootstrap sample, or fewer if those would be over `most`.

    A row that is drawn twice counts once, as in Hennig's `clusterboot`, since repeated rows look like small
    clusters. A weight counts copies, of which each is drawn or not.
    """
    chance, copies = min(_DRAWN, most / len(pool)), np.clip(pool.weights.round(), 1, 2**53)
    weights = pool.weights * generator.binomial(copies.astype(np.int64), chance) / copies
    return replace(pool, weights=weights).take(weights > 0)
