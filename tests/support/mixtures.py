"""Generated data: Gaussian mixtures with unequal weights and rotated, uneven covariances, and round blobs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.estimation.covariances import Dense
from daskcluster.estimation.gaussian import Gaussians
from daskcluster.estimation.mixture import Mixture

#: Columns and K.
SHAPES = ((2, 6), (4, 8), (8, 12), (16, 16))
#: How far a typical centre lies from its nearest neighbour, by the seed.
SEPARATIONS = (2, 3, 4.5, 6, 8)


@dataclass(frozen=True)
class Truth:
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def rows(self, n, seed):
        generator = np.random.default_rng([seed, 1])
        labels = generator.choice(len(self.weights), n, p=self.weights)
        rows = generator.standard_normal((n, self.means.shape[1]))
        for k, root in enumerate(np.linalg.cholesky(self.covariances)):
            own = labels == k
            rows[own] = rows[own] @ root.T + self.means[k]
        return rows

    def mixture(self):
        return Mixture(self.weights, Gaussians(self.means, Dense.of(self.covariances)))

    def start(self):
        """As arguments of either library's GaussianMixture."""
        precisions = np.linalg.inv(self.covariances)
        return {"weights_init": self.weights, "means_init": self.means, "precisions_init": precisions}


def generate(d, k, seed):
    """Weights span up to 20:1 and standard deviations 0.3 to 3.

    The seed also picks the separation: a typical centre's nearest neighbour lies 2 to 8 units away, which
    runs from heavy overlap to separate clusters.
    """
    generator = np.random.default_rng([seed, d, k])
    weights = np.exp(generator.uniform(0, 3, k))
    rotations = np.linalg.qr(generator.standard_normal((k, d, d)))[0]
    deviations = np.exp(generator.uniform(-0.7, 0.7, (k, 1, d)) + generator.uniform(-0.4, 0.4, (k, 1, 1)))
    means = generator.standard_normal((k, d))
    gaps = np.linalg.norm(means[:, None] - means, axis=2) + np.diag(np.full(k, np.inf))
    means *= SEPARATIONS[seed % 5] / np.median(gaps.min(axis=1))
    return Truth(weights / weights.sum(), means, (rotations * deviations**2) @ rotations.swapaxes(1, 2))


def sweep_around(k):
    """Nine values of K, with the generating one in the middle."""
    return range(k - 4, k + 5)


def blobs(n, d, k, dtype=np.float64):
    """Round clusters of uneven size and spread, some touching, built in slices to spare memory."""
    generator = np.random.default_rng([n, d, k])
    centres, spreads = generator.normal(0, 2, (k, d)), generator.uniform(0.6, 1.4, (k, 1))
    weights, rows = np.exp(generator.uniform(0, 2, k)), np.empty((n, d), dtype)
    for part in np.array_split(rows, 1 + n // 500_000):
        labels = generator.choice(k, len(part), p=weights / weights.sum())
        part[:] = centres[labels] + spreads[labels] * generator.standard_normal(part.shape)
    return rows


def write_parquet(rows, folder, n_files, first=0):
    """Write the rows as `part-<number>.parquet`, numbered from `first`."""
    for number, part in enumerate(np.array_split(rows, n_files), first):
        table = pa.table({f"x{j}": column for j, column in enumerate(part.T)})
        pq.write_table(table, f"{folder}/part-{number}.parquet", use_dictionary=False)


def with_outliers(rows, seed):
    """The rows, and then 1 to 10 more that lie 1e2 to 1e9 deviations out, with the number added.

    The seed also picks whether they are out in one column or in all, and whether together or scattered.
    """
    generator = np.random.default_rng([seed, 2])
    n, d = generator.choice([1, 3, 10]), rows.shape[1]
    far = rows[generator.choice(len(rows), n)]
    shape = (n if seed % 2 else 1, d if seed // 2 % 2 else 1)
    reach = 10.0 ** generator.uniform(2, 9, (shape[0], 1)) * generator.uniform(1, 2, shape)
    columns = generator.permutation(d)[: shape[1]]
    far[:, columns] += generator.choice([-1, 1], shape) * reach * rows.std(axis=0)[columns]
    return np.concatenate([rows, far]), n


def with_gaps(rows, share, seed):
    """The rows with this share of their cells missing at random."""
    return np.where(np.random.default_rng([seed, 3]).random(rows.shape) < share, np.nan, rows)


def mixed_table(n, n_numbers, n_categories, k, share, seed):
    """A frame of independent numbers and text of 2 to 6 levels, with this share of gaps, and the classes."""
    generator = np.random.default_rng([seed, 4])
    labels, columns = generator.integers(k, size=n), {}
    for j in range(n_numbers):
        columns[f"x{j}"] = generator.normal(generator.normal(0, 2, k)[labels])
    for j in range(n_categories):
        edges = generator.dirichlet(np.full(2 + j % 5, 0.6), k).cumsum(axis=1)
        columns[f"c{j}"] = np.array(list("abcdef"))[
            (generator.random((n, 1)) > edges[labels, :-1]).sum(axis=1)
        ]
    frame = pd.DataFrame(columns)
    return frame.mask(generator.random(frame.shape) < share), labels


def student_rows(truth, degrees, n, seed):
    """Rows of Student-t components, whose scale matrices are the truth's covariances."""
    generator = np.random.default_rng([seed, 5])
    labels = generator.choice(len(truth.weights), n, p=truth.weights)
    rows = generator.standard_normal((n, truth.means.shape[1]))
    rows *= np.sqrt(degrees[labels] / generator.chisquare(degrees[labels]))[:, None]
    for k, root in enumerate(np.linalg.cholesky(truth.covariances)):
        rows[labels == k] = rows[labels == k] @ root.T + truth.means[k]
    return rows


def with_background(rows, share, seed):
    """The rows, and after them this share of the whole that is uniform over a box a tenth wider."""
    low, high, n = rows.min(axis=0), rows.max(axis=0), round(len(rows) * share / (1 - share))
    margin = (high - low) / 20
    return np.r_[rows, np.random.default_rng([seed, 6]).uniform(low - margin, high + margin, (n, len(low)))]


def factor_rows(n, d, k, rank, seed, strength=1.0, apart=0.05):
    """Rows of factor analysers whose centres nearly coincide, their labels, and the generating parameters."""
    generator = np.random.default_rng([seed, 7])
    weights, means = generator.dirichlet(np.full(k, 8.0)), generator.normal(0, apart, (k, d))
    loadings = generator.normal(0, strength, (k, d, rank))
    unique = np.tile(generator.uniform(0.5, 1.5, d), (k, 1))
    labels, rows = generator.choice(k, n, p=weights), generator.standard_normal((n, d)) * np.sqrt(unique[0])
    for label in range(k):
        own = labels == label
        rows[own] += means[label] + generator.standard_normal((own.sum(), rank)) @ loadings[label].T
    return rows, labels, (weights, means, loadings, unique)
