"""Scoring hard partitions of all rows, whichever method and distance made them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import xlogy

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.statistics import Tally
from daskcluster.kernels.column_statistics import column_steps
from daskcluster.kernels.criteria import (
    calinski_harabasz,
    davies_bouldin,
    gaussian_likelihood,
    information_criteria,
    silhouettes,
)
from daskcluster.kernels.distances import Gower, Metric
from daskcluster.kernels.moments import Moments, per_group, share
from daskcluster.methods.sweep import Candidate

#: The rows on which silhouettes are measured. Their cost grows with its square.
AUDIT_ROWS = 3000
# Means of one value differ by less than this share of it.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Outcome:
    """One K's partition of all rows."""

    model: Any  #: the method's own description of it
    centres: np.ndarray  #: (K, d)
    moments: Moments  #: of each cluster's rows, by numeric column and unscaled
    inertia: float  #: the method's objective
    labels: np.ndarray  #: of the audit sample's rows
    converged: bool = True
    history: list[dict[str, float]] = field(default_factory=list)
    sizes: np.ndarray | None = None  #: (K,) each cluster's weight, where `moments` count by column


def score_partitions(
    outcomes: Sequence[Outcome],
    audit: Sample,
    scale: np.ndarray,
    pairwise: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> list[Candidate]:
    """Return a scored candidate for each outcome, whose `model` is the outcome.

    The silhouette measures `audit`'s rows with `pairwise`. The other scores are Euclidean, over the observed
    values of the leading columns that the moments cover, each divided by its `scale`. With no such column
    they are NaN.
    """
    # Where the silhouette chooses nothing, a share of many wide rows is enough for its mean.
    step = 1
    if len(outcomes) == 1 and len(audit) == AUDIT_ROWS:
        step = int(np.clip(audit.values.shape[1] // 32, 1, 24))
    widths = silhouettes(audit.values, audit.weights, [item.labels for item in outcomes], pairwise, step)
    candidates = []
    for outcome, silhouette in zip(outcomes, widths, strict=True):
        raw, (k, d) = outcome.moments, outcome.moments.means.shape
        sizes, unit = raw.counts if outcome.sizes is None else outcome.sizes, scale[:d]
        moments = Moments(raw.counts, raw.means / unit, np.maximum(raw.scatter, 0) / unit**2)
        # A constant column would share in the one variance, and multiply what every further cluster gains.
        varies = _varying(moments)
        counts = moments.counts if moments.counts.ndim == 1 else moments.counts[:, varies]
        telling = Moments(counts, moments.means[:, varies], moments.scatter[:, varies])
        likelihood = gaussian_likelihood(sizes, telling, unit[varies])
        criteria = information_criteria(likelihood, 0.0, k * int(varies.sum()) + k, float(sizes.sum()))
        scores = {
            "k": k,
            "inertia": outcome.inertia,
            "silhouette": silhouette,
            "calinski_harabasz": calinski_harabasz(sizes, moments),
            "davies_bouldin": davies_bouldin(
                moments, audit.values[:, :d] / unit, audit.weights, outcome.labels
            ),
            **{name: criteria[name] for name in ("log_likelihood", "n_parameters", "aic", "bic")},
            "converged": outcome.converged,
        }
        candidates.append(Candidate(outcome, scores, sizes, outcome.history))
    return candidates


def _varying(moments: Moments) -> np.ndarray:
    """Return (d,) whether each column varies by more than rounding error. All count if none does."""
    seen = np.broadcast_to(per_group(moments.counts, moments.means) > 0, moments.means.shape)
    low = moments.means.min(0, where=seen, initial=np.inf)
    high = moments.means.max(0, where=seen, initial=-np.inf)
    spreads = np.maximum(high - low, np.sqrt(moments.covariances.max(axis=0)))
    varies = spreads > _ROUNDING * np.abs(moments.means).max(0, where=seen, initial=0)
    return varies | ~varies.any()


def score_by_metric(outcomes: Sequence[Outcome], audit: Sample, metric: Metric) -> list[Candidate]:
    """Score outcomes whose models have a `tally`, by any metric. Gower's distance has its own likelihood."""
    candidates = score_partitions(outcomes, audit, metric.scale, metric.pairwise)
    if not isinstance(metric, Gower):
        return candidates
    varying = np.flatnonzero(metric.ranges)
    ranges = metric.ranges[varying]
    steps = column_steps(audit.values[:, varying], audit.weights, ranges) if len(ranges) else ranges
    return [
        replace(item, scores=item.scores | _gower_criteria(item.model.model.tally, varying, steps))
        for item in candidates
    ]


def _gower_criteria(tally: Tally, varying: np.ndarray, steps: np.ndarray) -> dict[str, float]:
    """Return the likelihood, AIC and BIC of labels and values, with columns independent within a cluster.

    Levels are multinomial. Each `varying` numeric column is Gaussian, with one variance for all clusters.
    That includes the variance of rounding to its step, or a cluster for each value would gain without bound.
    """
    counts = tally.observed.counts[:, varying].sum(axis=0)
    variances = np.maximum(tally.observed.scatter[:, varying], 0).sum(axis=0) / counts + steps**2 / 12
    likelihood = -counts @ (np.log(2 * np.pi * variances) + 1) / 2
    n_parameters = (len(tally.sizes) + 1) * len(varying)
    for table in (tally.sizes[None], *tally.levels):
        likelihood += xlogy(table, share(table, table.sum(axis=1, keepdims=True))).sum()
        n_parameters += table.size - len(table)
    criteria = information_criteria(float(likelihood), 0.0, n_parameters, float(tally.sizes.sum()))
    return {name: criteria[name] for name in ("log_likelihood", "n_parameters", "aic", "bic")}
