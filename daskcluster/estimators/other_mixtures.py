"""A sweep's losing mixtures as a table, from which the next sweep can start."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from daskcluster.algorithms.sweep import Candidate
from daskcluster.numerics.families import FAMILIES
from daskcluster.numerics.mixture import Mixture

# They only save time, which is not worth a large model.
_MAX_BYTES = 16 * 2**20


def tabulate(candidates: Sequence[Candidate]) -> pd.DataFrame:
    """A row for each candidate, with its arrays flattened."""
    mixtures = [candidate.model[0] for candidate in candidates]
    if sum(mixture.covariances.nbytes for mixture in mixtures) > _MAX_BYTES:
        return pd.DataFrame()
    return pd.DataFrame(
        {"k": len(mixture), "covariance_type": candidate.scores["covariance_type"]}
        | {name: getattr(mixture, name).ravel() for name in ("weights", "means", "covariances")}
        for candidate, mixture in zip(candidates, mixtures, strict=True)
    )


def mixtures_in(table: pd.DataFrame) -> dict[tuple[str, int], Mixture]:
    """The inverse of `tabulate`, by family and K."""
    mixtures = {}
    for row in table.itertuples():
        means = np.reshape(row.means, (row.k, -1))
        shape = means.shape if FAMILIES[row.covariance_type].diagonal else (*means.shape, -1)
        mixtures[row.covariance_type, row.k] = Mixture.of(
            row.weights, means, np.reshape(row.covariances, shape)
        )
    return mixtures
