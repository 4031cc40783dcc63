"""A map of rows in two dimensions, on which neighbours stay together.

This is t-SNE (van der Maaten and Hinton, 2008). Each row is drawn to its nearest neighbours, and the
repulsion between all rows is a convolution on a grid (Linderman et al., 2019). The layout starts from the
principal coordinates (Kobak and Berens, 2019), so the same rows always give the same map.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft, sparse

_PERPLEXITY, _N_NEIGHBOURS = 15, 40
# Fewer rows have no neighbourhoods to keep, so their principal coordinates are the map.
_LEAST_ROWS = 12
# The factor on attraction, the momentum and the number of steps. The first phase gathers the groups.
_PHASES = ((8.0, 0.5, 80), (1.0, 0.8, 260))
_LONGEST_STEP = 3.0
# The grid has cells of this width, in units of the kernel's, until that would take more than so many a side.
_CELL, _MOST_CELLS = 0.5, 192


def neighbour_map(rows: Any) -> np.ndarray:
    """Return the (n, 2) places of a few thousand rows, which may be a sparse matrix, by their distances."""
    products = _inner_products(rows)
    start = _principal_coordinates(products)
    if len(start) < _LEAST_ROWS or not start.any():
        return start
    pairs = _affinities(products)
    first, second = pairs.row.astype(np.intp), pairs.col.astype(np.intp)
    # Each pair pulls its two rows in opposite directions.
    ends = sparse.csr_array(
        (np.r_[pairs.data, -pairs.data], (np.r_[first, second], np.tile(np.arange(len(first)), 2))),
        (len(start), len(first)),
    )
    start = (0.01 * start / start[:, 0].std()).astype(np.float32)
    places = np.zeros_like(start)
    for exaggeration, momentum, n_steps in _PHASES:
        # The first phase may draw a group into one point, from which its rows would never part.
        places = places - places.mean(axis=0) + start
        velocity, gains = np.zeros_like(places), np.ones_like(places)
        for _ in range(n_steps):
            x, y = (along.take(first) - along.take(second) for along in places.T.copy())
            closeness = 1 / (1 + x * x + y * y)
            pull = np.column_stack([ends @ (x * closeness), ends @ (y * closeness)])
            gradient = exaggeration * pull - _repulsion(places)
            gains = np.where(gradient * velocity < 0, gains + 0.2, np.maximum(0.8 * gains, 0.01))
            velocity = momentum * velocity - len(places) / exaggeration * gains * gradient
            velocity = velocity.clip(-_LONGEST_STEP, _LONGEST_STEP)
            places = places + velocity
    return places.astype(np.float64)


def _inner_products(rows: Any) -> np.ndarray:
    """Return the (n, n) inner products of the centred rows, up to a factor. Sparse rows stay sparse."""
    if sparse.issparse(rows):
        rows = sparse.csr_array(rows, dtype=np.float64)
        rows = (rows / (abs(rows).max() or 1.0)).astype(np.float32)
        products = (rows @ rows.T).toarray()
        means = products.mean(axis=0)
        products -= means
        products -= (means - means.mean())[:, None]
        return products
    rows = rows - rows.mean(axis=0, dtype=np.float64)
    rows = (rows / (np.abs(rows).max() or 1.0)).astype(np.float32)
    return rows @ rows.T


def _principal_coordinates(products: np.ndarray) -> np.ndarray:
    """Return the rows' (n, 2) places on their two leading axes, by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((len(products), 10), np.float32)
    for _ in range(6):
        basis = np.linalg.qr(products @ basis)[0]
    values, vectors = np.linalg.eigh(basis.T @ (products @ basis))
    found = (basis @ vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]
    found = np.c_[found, np.zeros(len(found))][:, :2]
    return found * np.sign(found[np.abs(found).argmax(axis=0), [0, 1]])


def _affinities(products: np.ndarray) -> sparse.coo_array:
    """Return the probability of each pair of neighbours, above the diagonal. They sum to a half."""
    n = len(products)
    k = min(_N_NEIGHBOURS, n - 1)
    # A row's own length adds the same to all its squared distances, so it is left out.
    distances = products.diagonal() - 2 * products
    np.fill_diagonal(distances, np.inf)
    neighbours = np.concatenate(
        [np.argpartition(distances[j : j + 256], k - 1)[:, :k].copy() for j in range(0, n, 256)]
    )
    gaps = np.take_along_axis(distances, neighbours, axis=1).astype(np.float64)
    gaps -= gaps.min(axis=1, keepdims=True)
    gaps /= np.maximum(gaps.mean(axis=1, keepdims=True), 1e-300)
    # Bisection finds the precision at which each row has as many effective neighbours as the perplexity.
    wanted, log_precision = np.log(min(_PERPLEXITY, n / 4)), np.zeros((n, 1))
    for step in 5 / 2.0 ** np.arange(12):
        exponents = gaps * np.exp(log_precision)
        shares = np.exp(-exponents)
        shares /= (total := shares.sum(axis=1, keepdims=True))
        entropy = np.log(total) + (shares * exponents).sum(axis=1, keepdims=True)
        log_precision += np.where(entropy > wanted, step, -step)
    graph = sparse.csr_array((shares.ravel(), neighbours.ravel(), k * np.arange(n + 1)), (n, n))
    return sparse.coo_array(sparse.triu(graph + graph.T, 1) / (2 * n), dtype=np.float32)


def _repulsion(places: np.ndarray) -> np.ndarray:
    """Return the (n, 2) push on each row from all the others."""
    low = places.min(axis=0)
    span = max(float((places - low).max()), 1e-6)
    # Widths come in steps, so that most iterations find their kernels in the cache.
    width = 2 ** (np.ceil(4 * np.log2(np.clip(_CELL, span / (_MOST_CELLS - 2), span / 30))) / 4)
    size = 2 * 16 * int(np.ceil((span / width + 2) / 16))
    within, corner = np.modf((places - low) / np.float32(width))
    cells = corner.astype(np.intp) @ [size, 1] + np.array([[0], [1], [size], [size + 1]])
    x, y = within.T
    shares = np.array([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y])
    density = np.bincount(cells.ravel(), shares.ravel(), size * size).astype(np.float32)
    fields = fft.irfft2(_kernels(size, float(width)) * fft.rfft2(density.reshape(size, size)))
    closeness, *push = ((field.ravel().take(cells) * shares).sum(axis=0) for field in fields)
    # The grid also holds each row's closeness to itself, which is nearly one.
    return np.column_stack(push) / max(float(closeness.sum()) - len(places), 0.1 * len(places))


@lru_cache(maxsize=2)
def _kernels(size: int, width: float) -> np.ndarray:
    """Return the Fourier transforms of the Cauchy kernel, and of its force along each axis."""
    offsets = (fft.fftfreq(size, 1 / size) * width).astype(np.float32)
    x, y = offsets[:, None], offsets[None, :]
    closeness = 1 / (1 + x * x + y * y)
    return fft.rfft2(np.array([closeness, x * closeness**2, y * closeness**2]))
