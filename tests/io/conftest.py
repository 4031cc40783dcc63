"""Reading a whole source back, as the engine would."""

from types import SimpleNamespace

import dask
import numpy as np
import pyarrow as pa
import pytest

from daskcluster.io.opening import open_source
from daskcluster.io.wrapped_parts import as_delayed
from daskcluster.model.steps import widened


@pytest.fixture(scope="session")
def load():
    """Open an input, check what every source promises, and return its rows joined up."""

    def load(data, **arguments):
        source = open_source(data, **arguments)
        parts = dask.compute(*map(as_delayed, source.parts), scheduler="sync")
        by_part = [list(part.batches()) for part in parts]
        assert parts
        for batches, length in zip(by_part, source.lengths, strict=True):
            assert length in (None, sum(len(batch.values) for batch in batches))
        batches = [batch for batches in by_part for batch in batches]
        assert all(widened(batch.values).dtype == source.dtype for batch in batches)
        weights = [batch.weights for batch in batches if batch.weights is not None]
        kept = [batch.kept for batch in batches if batch.kept is not None]
        return SimpleNamespace(
            source=source,
            batches=batches,
            values=np.concatenate([np.empty((0, len(source.columns))), *(b.values for b in batches)]),
            weights=np.concatenate(weights) if weights else None,
            kept=pa.concat_tables(kept).to_pydict() if kept else None,
        )

    return load
