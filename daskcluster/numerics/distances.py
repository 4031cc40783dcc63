"""Every distance between rows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist


@dataclass(frozen=True)
class Metric:
    """A distance between rows that are given in the input's units."""

    scale: np.ndarray  #: (d,) what each column is divided by

    def pairwise(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The (n, m) float64 distances."""
        return cdist(rows / self.scale, others / self.scale)


def euclidean(scale: np.ndarray) -> Metric:
    """The Euclidean distance after dividing each column by `scale`."""
    return Metric(scale)
