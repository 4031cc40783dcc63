"""The samples on which a search runs before any pass over all rows."""

from dataclasses import dataclass

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample

#: No more than this of the rows ever reaches the client.
SAMPLE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Samples:
    """The sample to search, and a larger one to refine on; they are one object if that would not pay."""

    small: Sample  #: collapsed, and weighted so that a typical row weighs at least one
    large: Sample
    complete: bool  #: whether `small` holds every row


def draw_samples(rows: Rows, size: int, generator: np.random.Generator, growth: int) -> Samples:
    """Draw `size` rows, within a sample up to `growth` times as large."""
    most = max(4096, SAMPLE_BYTES // (8 * len(rows.columns)))
    size = min(most, size)
    large_size = min(most, growth * size, rows.n_rows // 4)
    if large_size >= 3 * size:
        large = rows.sample(large_size, generator)
        return Samples(large.thin(size, generator).collapse(), large, complete=False)
    drawn = rows.sample(size, generator)
    small = drawn.times(max(1.0, len(drawn) / drawn.total_weight)).collapse()
    return Samples(small, small, complete=rows.n_rows <= size)
