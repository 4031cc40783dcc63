"""Learning the projection that turns sparse rows into a few dense columns.

It is latent semantic analysis (Deerwester et al., 1990, Indexing by latent semantic analysis, JASIS 41(6)) of
a sample. The columns are balanced first, so counts and TF-IDF give nearly the same result.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import diags_array

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.directions import balanced, leading_directions
from daskcluster.io.sparse import as_scipy
from daskcluster.model.schema import Schema
from daskcluster.model.sparse_columns import Projection, damped

#: The rows that a projection is learnt from.
PROJECTION_ROWS = 100_000
#: A column that fewer rows use gets no loadings, since those would show the rows.
LEAST_ROWS = 5
# Together these bound the stored loadings at 13 MB.
_MOST_COLUMNS, _MOST_AXES = 2**15, 200
# The axes that hold this last share of the energy are left out.
_TAIL = 0.01
_POWER_STEPS = 8


def projected(schema: Schema, sample: Sample) -> Schema:
    """Return the schema that projects rows like the sample's, which `schema` has encoded."""
    assert schema.sparse is not None
    projection = _learn(sample)
    names = tuple(f"axis{j}" for j in range(projection.loadings.shape[1]))
    sparse = replace(schema.sparse, projection=projection)
    return replace(schema, columns=names, sparse=sparse, unit=True, embedding=True)


def _learn(sample: Sample) -> Projection:
    rows, weights = damped(sample.values), sample.weights / sample.weights.mean()
    n_rows = np.bincount(rows.indices, minlength=rows.width)
    common = np.argsort(-n_rows, kind="stable")[:_MOST_COLUMNS]
    columns = np.sort(common[n_rows[common] >= LEAST_ROWS]).astype(np.int32)
    if not len(columns):
        return Projection(columns, np.zeros((0, 2), np.float16))
    matrix, scale = balanced(as_scipy(rows)[:, columns], weights, np.median)
    matrix = diags_array(np.sqrt(weights).astype(np.float32)) @ matrix
    # The automatic fit's clusters do not depend on its seed.
    axes, lengths = leading_directions(matrix, _MOST_AXES + 1, _POWER_STEPS, np.random.default_rng(0))
    gains = _gains(lengths)
    loadings = (axes * np.copysign(1, axes.sum(axis=0)))[:, : len(gains)] * gains * scale[:, None]
    loadings = np.pad(loadings, ((0, 0), (0, max(0, 2 - loadings.shape[1]))))
    return Projection(columns, (loadings / np.abs(loadings).max()).astype(np.float16))


def _gains(lengths: np.ndarray) -> np.ndarray:
    """Return the factor on each axis that is worth keeping, given the singular values.

    An axis counts by the squared share of its energy that is above the noise, for which the last one stands.
    """
    shows_noise = len(lengths) > _MOST_AXES and lengths[-1] < 0.99 * lengths[1]
    gains = (1 - (shows_noise * lengths[-1] / lengths) ** 2) ** 2
    # The first axis is what all rows share, and must not outweigh those that part them.
    gains[0] = gains[1] * lengths[1] / lengths[0] if len(lengths) > 1 else 1
    energy = np.cumsum((gains * lengths) ** 2)
    return gains[: 1 + energy.searchsorted((1 - _TAIL) * energy[-1]) if shows_noise else _MOST_AXES]
