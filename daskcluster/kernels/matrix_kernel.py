"""The algebra of a stack of covariance matrices.

NumPy spends far longer on calling LAPACK than LAPACK spends on a small matrix, which is what makes EM on a
small table slow. A stack is (K, d × d), as a kernel's first argument has two axes.
"""

import math
from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, reads, routine, writes

#: A matrix stays this far from singular, relative to its own diagonal, to remain factorable.
CONDITION = 1e-9


@inlined
def _subtract(target: Any, i: int, source: Any, k: int, start: int, factor: float) -> None:
    for j in range(np.uintp(start), np.uintp(target.shape[1])):
        target[i, j] -= factor * source[k, j]


@routine
def _cholesky(stack: Any, k: int, less: Any, root: Any) -> bool:
    """Return whether matrix `k`, `less` a diagonal, is positive definite. If so, it is rootᵀ root."""
    d = len(root)
    for i in range(d):
        for j in range(i, d):
            root[i, j] = stack[k, i * d + j]
        root[i, i] -= less[i]
        for above in range(i):
            _subtract(root, i, root, above, i, root[above, i])
        if not 0 < root[i, i] < np.inf:
            return False
        scale = 1 / math.sqrt(root[i, i])
        for j in range(i, d):
            root[i, j] *= scale
    return True


@kernel(lambda _: (writes(3),), DOUBLES, allocates=True)
def factorise(stack: Any, factors: Any) -> bool:
    """Fill the zeros `factors` with upper-triangular U, where U Uᵀ = Σ⁻¹, or return False."""
    d = factors.shape[1]
    root, zeros = np.empty((d, d)), np.zeros(d)
    for k in range(len(stack)):
        if not _cholesky(stack, k, zeros, root):
            return False
        inverse = factors[k]
        for i in range(d - 1, -1, -1):
            inverse[i, i] = 1.0
            for below in range(i + 1, d):
                _subtract(inverse, i, inverse, below, below, root[i, below])
            for j in range(i, d):
                inverse[i, j] /= root[i, i]
    return True


@kernel(lambda _: (reads(1), writes(1, types.int64)), DOUBLES, allocates=True)
def find_narrow(stack: Any, floor: Any, found: Any) -> int:
    """List the matrices that are narrower in some direction than the variances `floor`, and count them."""
    d, n_found = len(floor), 0
    root, less = np.empty((d, d)), np.zeros(d)
    for k in range(len(stack)):
        for j in range(d):
            less[j] = max(floor[j], CONDITION * stack[k, j * d + j])
        if not _cholesky(stack, k, less, root):
            found[n_found] = k
            n_found += 1
    return n_found


@kernel(lambda _: (writes(2), writes(2)), DOUBLES)
def rotate_pairs(precisions: Any, scatter: Any, axes: Any) -> None:
    """Make one sweep of plane rotations towards the axes that K matrices have most in common.

    Each lowers Σ scatter[j, j, k] × precisions[j, k] as far as it can (Flury and Gautschi, 1986). `scatter`
    is (d, d × K) on the `axes`, which are the rows of a (d, d) array. Both turn in place.
    """
    d, n = precisions.shape
    for i in range(d):
        for j in range(i):
            along = across = 0.0
            for k in range(n):
                contrast = precisions[j, k] - precisions[i, k]
                along += contrast * (scatter[i, i * n + k] - scatter[j, j * n + k]) / 2
                across += contrast * scatter[i, j * n + k]
            angle = math.atan2(across, along) / 2 if across else 0.0
            cos, sin = math.cos(angle), math.sin(angle)
            _turn(axes, i, j, cos, sin)
            _turn(scatter, i, j, cos, sin)
            for line in range(d):
                for k in range(n):
                    left, right = np.uintp(i * n + k), np.uintp(j * n + k)
                    a, b = scatter[line, left], scatter[line, right]
                    scatter[line, left], scatter[line, right] = cos * a + sin * b, cos * b - sin * a


@routine
def _turn(lines: Any, i: int, j: int, cos: float, sin: float) -> None:
    for at in range(lines.shape[1]):
        a, b = lines[i, at], lines[j, at]
        lines[i, at], lines[j, at] = cos * a + sin * b, cos * b - sin * a
