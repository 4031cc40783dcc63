"""The leading singular directions of sparse rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from daskcluster.io.sparse import as_scipy, from_scipy

# The spectrum of sparse rows falls slowly, so the subspace needs spare directions and several steps.
_SPARE = 16
# A direction with less than this share of the first one's energy is rounding error in float32.
_NEGLIGIBLE = 1e-14


def balanced(matrix: Any, weights: np.ndarray, usual: Callable[..., Any]) -> tuple[Any, np.ndarray]:
    """Return a CSR matrix with like energy in its columns and with unit rows, and the columns' factors.

    Adding the `usual` energy to each column's keeps the rarest from being inflated. See Qin and Rohe (2013),
    Regularized spectral clustering under the degree-corrected stochastic blockmodel, NeurIPS.
    """
    energies = weights @ matrix.power(2)
    factors = (energies + usual(energies)) ** -0.5
    return as_scipy(from_scipy(matrix @ diags_array(factors)).unit().astype(np.float32)), factors


def leading_directions(
    matrix: Any, rank: int, n_steps: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `rank` right singular vectors (d, r) of a float32 CSR matrix, and their values (r,).

    This is the subspace iteration of Halko, Martinsson and Tropp (2011), Finding structure with randomness,
    SIAM Review 53(2).
    """
    # Both products then write their rows in order, which is faster than scattering them.
    transposed = matrix.T.tocsr()
    basis = generator.standard_normal((matrix.shape[1], min(rank + _SPARE, matrix.shape[1])), np.float32)
    for _ in range(n_steps):
        basis = transposed @ (matrix @ basis)
        rotation, lengths = _axes(basis)
        basis = basis @ (rotation / lengths)
    rotation, lengths = _axes(matrix @ basis)
    return basis @ rotation[:, :rank], lengths[:rank]


def _axes(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the right singular vectors and the values of a tall block, largest first."""
    exact = block.astype(np.float64)
    energies, vectors = np.linalg.eigh(exact.T @ exact)
    kept = np.flatnonzero(energies > _NEGLIGIBLE * energies.max(initial=0))[::-1]
    return vectors[:, kept].astype(np.float32), np.sqrt(energies[kept]).astype(np.float32)
