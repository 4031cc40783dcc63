"""Which rows may be medoids or leaves. A row with few values is close to most rows, yet describes none."""

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.distances import Metric
from daskcluster.kernels.pam_kernel import TIE

_N_NEIGHBOURS = 20
_FEW_GAPS_SHARE = 0.25
# Gaps are usual if over this share of the neighbours have them. A mere majority comes about by chance.
_USUAL = 0.85
_SLICE = 128


def eligible(sample: Sample, metric: Metric, k: int, fullest: float = 0.5) -> np.ndarray:
    """Return (n,) whether each row has few gaps, or those that are usual around it. K do, if n allows.

    A row with few gaps is among the `fullest` share of the rows.
    """
    gaps = np.isnan(sample.values)
    counts = gaps.sum(axis=1)
    few = np.searchsorted(np.bincount(counts, sample.weights).cumsum(), sample.total_weight * (fullest - TIE))
    allowed = counts <= min(few, _FEW_GAPS_SHARE * gaps.shape[1])
    doubtful = np.flatnonzero(~allowed)
    # Neighbours count by weight, since a cluster may be many copies of one row.
    enough = min(_N_NEIGHBOURS * np.median(sample.weights), sample.total_weight / k) * (1 - TIE)
    for start in range(0, len(doubtful), _SLICE):
        some = doubtful[start : start + _SLICE]
        # Rows that have all of a row's columns are compared on just those, so gaps make none of them nearer.
        covers = (~gaps[some]).astype(np.float32) @ gaps.T.astype(np.float32) == 0
        distances = np.where(covers, metric.pairwise(sample.values[some], sample.values), np.inf)
        order = distances.argsort(axis=1)
        last = (sample.weights[order].cumsum(axis=1) >= enough).argmax(axis=1, keepdims=True)
        reach = np.take_along_axis(distances, np.take_along_axis(order, last, axis=1), axis=1)
        near = covers & (distances <= reach * (1 + TIE))
        alike = near & (counts == counts[some, None])
        allowed[some] = alike @ sample.weights > (_USUAL + TIE) * (near @ sample.weights)
    if (n_short := min(k, len(sample)) - allowed.sum()) > 0:
        allowed |= counts <= np.sort(counts[~allowed])[n_short - 1]
    return np.asarray(allowed)
