"""Scoring the partitions of the methods that take any distance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.statistics import Tally
from daskcluster.kernels.criteria import information_criteria
from daskcluster.kernels.distances import Gower, Metric
from daskcluster.kernels.moments import share
from daskcluster.kernels.resolution import column_steps
from daskcluster.methods.partitions import Outcome, score_partitions
from daskcluster.methods.sweep import Candidate


def score_by_metric(outcomes: Sequence[Outcome], audit: Sample, metric: Metric) -> list[Candidate]:
    """A candidate for each outcome, whose model has a `tally`. Gower's distance has its own likelihood."""
    candidates = score_partitions(outcomes, audit, metric.scale, metric.pairwise)
    if not isinstance(metric, Gower):
        return candidates
    varying = np.flatnonzero(metric.ranges)
    ranges = metric.ranges[varying]
    steps = column_steps(audit.values[:, varying], audit.weights, ranges) if len(ranges) else ranges
    return [
        replace(item, scores=item.scores | _criteria(item.model.model.tally, varying, steps))
        for item in candidates
    ]


def _criteria(tally: Tally, varying: np.ndarray, steps: np.ndarray) -> dict[str, float]:
    """Of labels and observed values, if the columns are independent within a cluster.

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
