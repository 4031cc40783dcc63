"""The leading singular directions of sparse rows."""

from typing import Any

import numpy as np

# The spectrum of sparse rows falls slowly, so the subspace needs spare directions and several steps.
_SPARE = 16
# A direction with less than this share of the first one's energy is rounding error in float32.
_NEGLIGIBLE = 1e-14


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
