"""How many rows a mixture gives each label, and how many of those with little certainty."""

from collections.abc import Callable

import numpy as np

from daskcluster.describe.subject import CERTAIN
from daskcluster.engine.sampling import Sample
from daskcluster.estimation.components import slices


def tally(probabilities: Callable[[np.ndarray], np.ndarray], k: int, sample: Sample) -> np.ndarray:
    """(2, k + 1) the weight of the certain and of the uncertain rows, by label and then for noise."""
    sums = np.zeros(2 * k + 2)
    for some in slices(sample.values, k):
        posteriors = probabilities(sample.values[some])
        labels = posteriors.argmax(axis=1)
        unsure = posteriors[np.arange(len(labels)), labels] < CERTAIN
        sums += np.bincount(labels + unsure * (k + 1), sample.weights[some], len(sums))
    return sums.reshape(2, -1)


def columns(sums: np.ndarray, total_weight: float) -> dict[str, np.ndarray]:
    """Those of the components table, from a tally of rows that stand for `total_weight`."""
    sizes = sums.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return {"rows": sizes[:-1] * (total_weight / sizes.sum()), "uncertain": (sums[1] / sizes)[:-1]}
