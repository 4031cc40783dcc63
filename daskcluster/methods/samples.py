"""The samples on which a search runs before any pass over all rows."""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample

#: The most that a sample holds, unless its rows are so wide that too few would fit.
SAMPLE_BYTES = 64 * 2**20
# An extreme value lies beyond its column's central 95% by this many times their range.
_FENCE = 10


@dataclass(frozen=True)
class Samples:
    """Nested samples, weighted so that a typical row weighs at least one. Equal ones are one object."""

    small: Sample  #: to search
    held_out: Sample  #: to judge what the search finds: `medium` less `small`, unless they are the same
    medium: Sample  #: to search again where `small` is too noisy
    large: Sample  #: to refine the result
    complete: bool  #: whether `large` holds every row

    def trimmed(self, d: int) -> "Samples":
        """Without the rows that are extreme in the first `d` columns, and would lead every start."""
        some = self.small.take(slice(None, None, 1 + len(self.small) // 2048)).values[:, :d]
        last = np.count_nonzero(~np.isnan(some), axis=0) - 1
        low, high = np.take_along_axis(np.sort(some, axis=0), np.array([last // 40, last - last // 40]), 0)
        reach = np.where(high > low, _FENCE * (high - low), np.inf)
        named = {name: getattr(self, name) for name in ("small", "held_out", "medium", "large")}
        kept = {}
        for sample in {id(sample): sample for sample in named.values()}.values():
            extreme = ((sample.values[:, :d] < low - reach) | (sample.values[:, :d] > high + reach)).any(
                axis=1
            )
            # Where they are many, they are the shape of the data.
            kept[id(sample)] = sample.take(~extreme) if 0 < extreme.mean() < 0.05 else sample
        if kept[id(self.large)] is self.large:
            return self
        return replace(self, **{name: kept[id(sample)] for name, sample in named.items()})


def most_rows(rows: Rows) -> int:
    """The size of the largest sample."""
    return max(4096, SAMPLE_BYTES // (8 * len(rows.columns)))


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
