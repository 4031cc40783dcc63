"""Cutting one component's rows in two."""

import numpy as np

# Wider rows are projected on about this many principal axes, so that the cost is linear in their columns.
_MOST_AXES = 32
_POWER_STEPS = 2


def principal_axes(rows: np.ndarray, weights: np.ndarray, least: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal axes (d, m) of centred rows, the longest last, and the scatter along each.

    Wide rows are sketched (Halko et al., 2011), with room for the `least` number of axes that is wanted.
    """
    scaled, size = rows * np.sqrt(weights)[:, None], max(_MOST_AXES, 2 * least)
    if rows.shape[1] <= size:
        spreads, axes = np.linalg.eigh(scaled.T @ scaled)
        return axes, np.maximum(spreads, 0)
    sketch = np.random.default_rng(0).standard_normal((min(size, len(rows)), rows.shape[1]))
    for _ in range(_POWER_STEPS):
        sketch = np.linalg.qr(scaled @ sketch.T)[0].T @ scaled
    spreads, turns = np.linalg.eigh(sketch @ sketch.T)
    kept = spreads >= 1e-12 * spreads[-1]
    return sketch.T @ turns[:, kept] / np.sqrt(np.maximum(spreads[kept], 1e-300)), spreads[kept]


def principal_scores(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centred rows (n, d) on their leading principal axes, the longest last."""
    return rows @ principal_axes(rows, weights)[0]


def subspace_cut(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A mask that parts rows in two subspaces, by the first principal axis of their squared directions."""
    white = scores / np.sqrt(np.maximum(weights @ scores**2, 1e-300))
    units = white / np.maximum(np.linalg.norm(white, axis=1, keepdims=True), 1e-300)
    left, right = np.triu_indices(scores.shape[1])
    squares = units[:, left] * units[:, right] * np.where(left == right, 1, np.sqrt(2))
    return principal_scores(squares - np.average(squares, 0, weights), weights)[:, -1] > 0


def bisections(white: np.ndarray, scores: np.ndarray, longest: np.ndarray, weights: np.ndarray) -> list:
    """Distinct masks, from whitened rows, the same on fewer axes, and their places on the longest axis."""
    radii = np.einsum("ij,ij->i", white, white)
    stress = weights * radii
    # Two even lumps lower the kurtosis along their axis, and a small distant one raises it and skews.
    flattest, skew = np.linalg.eigh((scores * stress[:, None]).T @ scores)[1][:, 0], stress @ white
    cuts = [
        scores @ flattest > 0,
        white @ skew > 0.8 * np.linalg.norm(skew),
        radii > np.average(radii, weights=weights),
        longest > 0,
    ]
    return distinct_cuts(cuts)


def distinct_cuts(cuts: list[np.ndarray]) -> list[np.ndarray]:
    """Each way to cut once. An axis has no sign, so the first row names the sides."""
    return list({side.tobytes(): side for side in (cut ^ cut[0] for cut in cuts)}.values())
