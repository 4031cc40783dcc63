"""Small problems for the mixture search, with partitions whose faults are known."""

import numpy as np

from daskcluster.engine.sampling import Sample
from daskcluster.estimation.family import Calibration
from daskcluster.estimation.gaussian_family import GaussianFamily
from daskcluster.kernels.column_statistics import column_moments
from daskcluster.methods.mixture.em import Problem
from daskcluster.methods.mixture.starts import group


def problem_of(rows, name="full"):
    family = GaussianFamily(name, np.ones(rows.shape[1])).calibrated(
        Calibration(np.full(rows.shape[1], 1e-6), column_moments(rows, None), rows, np.ones(len(rows)))
    )
    return Problem(Sample(rows, np.ones(len(rows)), np.arange(len(rows))), family, 100)


def partitioned(problem, labels):
    return problem.evaluate(
        problem.family.m_step(group(problem.sample, problem.family, labels, labels.max() + 1))
    )


def blobs(places, sizes, d=3):
    labels = np.repeat(np.arange(len(places)), sizes)
    rows = np.random.default_rng(0).normal(size=(len(labels), d))
    rows[:, :2] += np.array(places)[labels]
    return rows, labels
