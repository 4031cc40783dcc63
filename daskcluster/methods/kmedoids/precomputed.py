"""K-medoids on a square matrix of dissimilarities, whose entry (i, j) is row i's cost under medoid j."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from daskcluster.engine.memory import process_limit
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.statistics import Tally
from daskcluster.methods.kmedoids.pam import largest_matrix, search
from daskcluster.methods.kmedoids.refinement import ChosenMedoids
from daskcluster.methods.partitions import AUDIT_ROWS, Outcome, score_partitions
from daskcluster.methods.sweep import Candidate
from daskcluster.model.partitions import check_dissimilarities

#: The scores that need coordinates, which a matrix does not give.
UNDEFINED = ("calinski_harabasz", "davies_bouldin", "log_likelihood", "aic", "bic")
# The rows as read, the rows gathered, and the matrix by medoid.
_N_COPIES = 3


def check_matrix(rows: Rows) -> None:
    """Refuse what the first pass shows to be no matrix of dissimilarities, or too large a one."""
    n, n_columns = rows.statistics.n_input, len(rows.columns)
    if n_gaps := int(rows.statistics.gaps.sum()):
        raise DaskclusterError(
            f'metric="precomputed" needs every dissimilarity, but has {n_gaps:,} missing (NaN). Fill them, '
            "or remove those objects' rows and columns."
        )
    if n != n_columns:
        raise DaskclusterError(
            f'metric="precomputed" needs a square matrix of dissimilarities, not one of shape ({n}, '
            f"{n_columns}). For rows of coordinates, name a distance instead."
        )
    if n > (most := largest_matrix(process_limit() / _N_COPIES)):
        raise DaskclusterError(
            f"A precomputed matrix of {n:,} rows needs {_N_COPIES * 8 * n**2 / 1e9:,.2f} GB of memory. "
            f"At most {most:,} rows fit: give fewer, or give coordinates and name a distance."
        )


def fit_precomputed(rows: Rows, ks: Sequence[int], seed: int) -> list[Candidate]:
    """Return a candidate for each K. An object of weight zero is not among the rows, so it is no medoid."""
    generator = np.random.default_rng(seed)
    objects = rows.sample(rows.n_rows, generator)
    check_dissimilarities(objects.values)
    matrix = np.ascontiguousarray(objects.values.T[objects.row_numbers])
    # The margin leaves room for distances that were computed from products in float32.
    if (worst := matrix.diagonal().max()) > 1e-2 * matrix.max():
        raise DaskclusterError(
            f"The diagonal of a precomputed matrix must be zero, but it holds {worst:g}. "
            "If these are similarities, turn them into dissimilarities."
        )
    shared = rows.share(matrix)
    found = rows.map(_search, [(shared, objects.weights, k, seed) for k in ks])
    # An object's position stands in for its coordinates.
    positions = np.arange(len(objects))
    everyone = Sample(positions[:, None].astype(np.float64), objects.weights, positions)
    audit = everyone.thin(AUDIT_ROWS, generator)
    outcomes = []
    for medoids in found:
        labels, inertia = matrix[medoids].argmin(axis=0), float(matrix[medoids].min(axis=0) @ objects.weights)
        tally = Tally.of(everyone.values, everyone.weights, labels, len(medoids), ())
        chosen = ChosenMedoids(objects.values[medoids], objects.row_numbers[medoids], tally)
        history = [{"iteration": 0, "inertia": inertia}]
        audited = labels[audit.row_numbers]
        outcomes.append(
            Outcome(chosen, chosen.rows, tally.observed, inertia, audited, history=history, sizes=tally.sizes)
        )
    candidates = score_partitions(outcomes, audit, np.ones(1), partial(_look_up, matrix))
    blank = dict.fromkeys((*UNDEFINED, "n_parameters"), math.nan)
    return [replace(item, scores=item.scores | blank) for item in candidates]


def _search(matrix: np.ndarray, weights: np.ndarray, k: int, seed: int) -> np.ndarray:
    return search(matrix, weights, k, np.random.default_rng([seed, k]))


def _look_up(matrix: np.ndarray, positions: np.ndarray, others: np.ndarray) -> np.ndarray:
    return matrix[positions.astype(np.intp), others.T.astype(np.intp)]
