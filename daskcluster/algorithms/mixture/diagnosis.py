"""Properties of the columns that make covariances singular."""

import numpy as np

from daskcluster.algorithms.mixture.starts import group_moments
from daskcluster.data.columns import abridge
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample


def singular_note(rows: Rows, sample: Sample) -> str | None:
    """Name the cause when the data spans fewer directions than it has varying columns."""
    d = len(rows.columns)
    if rows.n_rows <= d:
        return (
            f"There are no more rows ({rows.n_rows}) than columns ({d}), so covariances cannot be estimated "
            'and rest on the variance floor. Use fewer columns, or covariance_type="diag".'
        )
    if len(sample) <= 2 * d:
        return None
    sample = sample.take(slice(None, None, max(1, len(sample) // max(4096, 4 * d))))
    scatter = group_moments(sample, np.zeros(len(sample), int), 1, diagonal=False).scatter[0]
    varying = np.flatnonzero(scatter.diagonal() > 0)
    sizes = np.sqrt(scatter.diagonal()[varying])
    spreads, axes = np.linalg.eigh(scatter[np.ix_(varying, varying)] / np.outer(sizes, sizes))
    involved = varying[(np.abs(axes[:, spreads < 1e-13]) > 1e-4).any(axis=1)]
    if len(involved) == 0:
        return None
    return (
        f"The columns {abridge(rows.columns[j] for j in involved)} are collinear: one duplicates or follows "
        "exactly from the others, which inflates the likelihood. Leave one out with `exclude`."
    )
