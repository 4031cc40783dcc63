"""The algebra of a stack of covariance matrices, and SQUAREM's extrapolation of a mixture's moments.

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
# Jacobi's method needs far fewer sweeps than this.
_MOST_SWEEPS = 30


@inlined
def _subtract(target: Any, i: int, source: Any, k: int, start: int, factor: float) -> None:
    for j in range(np.uintp(start), np.uintp(target.shape[1])):
        target[i, j] -= factor * source[k, j]


@routine
def cholesky(stack: Any, k: int, less: Any, root: Any) -> bool:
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
        if not cholesky(stack, k, zeros, root):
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
        if not cholesky(stack, k, less, root):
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


@routine
def diagonalise(matrix: Any, axes: Any, negligible: float) -> None:
    """Leave a symmetric matrix's eigenvalues on its diagonal, and its eigenvectors in the rows of `axes`.

    This is Jacobi's method (Golub and Van Loan, 2013, section 8.5), which suits small matrices. It ends
    when no correlation is above `negligible`.
    """
    d = len(matrix)
    for i in range(d):
        for j in range(d):
            axes[i, j] = i == j
    for _ in range(_MOST_SWEEPS):
        turned = False
        for i in range(d):
            for j in range(i):
                across = matrix[i, j]
                if across * across <= negligible * negligible * abs(matrix[i, i] * matrix[j, j]):
                    continue
                turned, ratio = True, (matrix[i, i] - matrix[j, j]) / (2 * across)
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
                cos = 1 / math.sqrt(1 + tangent * tangent)
                first, second = matrix[i, i] + tangent * across, matrix[j, j] - tangent * across
                _turn(axes, i, j, cos, tangent * cos)
                _turn(matrix, i, j, cos, tangent * cos)
                for line in range(d):
                    matrix[line, i], matrix[line, j] = matrix[i, line], matrix[j, line]
                matrix[i, i], matrix[j, j], matrix[i, j], matrix[j, i] = first, second, 0.0, 0.0
        if not turned:
            break


@inlined
def _point(a: float, b: float, c: float, stride: float) -> float:
    return a + 2 * stride * (b - a) + stride * stride * (c - 2 * b + a)


_PATH = types.UniTuple(types.Tuple((reads(1), reads(2), reads(3))), 3)
_NUMBER = types.float64


def _leap(
    variances: Any, path: Any, slope: float, bend: float, reach: float, counts: Any, means: Any, scatter: Any
) -> float:
    """Fill the moments at the longest stride that is safe, and return that. A stride of one fills nothing.

    The step follows the parabola through the three moments of `path` (Varadhan and Roland, 2008). Each is
    (counts, means, scatter), with the scatter as (K, d, d) or, where it is diagonal, (K, 1, d).

    `slope` and `bend` are the squared lengths of the path's first and second differences in other statistics.
    Lengths are measured by each parameter's information, under `variances` (K, d), so that no unit matters.
    """
    (n0, m0, s0), (n1, m1, s1), (n2, m2, s2) = path
    (n_components, height, d), tiny = s0.shape, 1e-100
    for k in range(n_components):
        a, b, c = max(n0[k], tiny), max(n1[k], tiny), max(n2[k], tiny)
        slope, bend = slope + (b - a) ** 2 / c, bend + (c - 2 * b + a) ** 2 / c
        for j in range(d):
            weight = c / variances[k, j]
            slope += weight * (m1[k, j] - m0[k, j]) ** 2
            bend += weight * (m2[k, j] - 2 * m1[k, j] + m0[k, j]) ** 2
        for i in range(height):
            for j in range(d):
                unit = math.sqrt(variances[k, j]) * math.sqrt(variances[k, i if height > 1 else j])
                x, y, z = s0[k, i, j] / (a * unit), s1[k, i, j] / (b * unit), s2[k, i, j] / (c * unit)
                slope, bend = slope + c / 2 * (y - x) ** 2, bend + c / 2 * (z - 2 * y + x) ** 2
    stride = min(reach, math.sqrt(slope / bend)) if bend > 0 else 1.0
    while stride > 1.1:
        safe = True
        for k in range(n_components):
            counts[k] = _point(n0[k], n1[k], n2[k], stride)
            a, b, c = (
                counts[k] / max(n0[k], 1e-300),
                counts[k] / max(n1[k], 1e-300),
                counts[k] / max(n2[k], 1e-300),
            )
            safe &= counts[k] > 0
            for i in range(height):
                for j in range(d):
                    scatter[k, i, j] = _point(a * s0[k, i, j], b * s1[k, i, j], c * s2[k, i, j], stride)
            for j in range(d):
                means[k, j], i = _point(m0[k, j], m1[k, j], m2[k, j], stride), j * (height > 1)
                safe &= scatter[k, i, j] >= c * s2[k, i, j] / 4 - 1e-9 * counts[k] * variances[k, j]
        if safe:
            return stride
        stride = (stride + 1) / 2
    return 1.0


#: The extrapolation as a kernel, and as a routine for other kernels.
leap = kernel(lambda _: (_PATH, _NUMBER, _NUMBER, _NUMBER, writes(1), writes(2), writes(3)), DOUBLES)(_leap)
extrapolated = routine(_leap)
