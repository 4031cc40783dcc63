"""SQUAREM's step along the parabola through three successive moments (Varadhan and Roland, 2008).

Moments are (counts, means, scatter), with the scatter as (K, d, d) or, where it is diagonal, (K, 1, d).
"""

import math
from typing import Any

from numba import types

from daskcluster.kernels.compiling import DOUBLES, inlined, kernel, reads, writes


@inlined
def _point(a: float, b: float, c: float, stride: float) -> float:
    return a + 2 * stride * (b - a) + stride * stride * (c - 2 * b + a)


_PATH = types.UniTuple(types.Tuple((reads(1), reads(2), reads(3))), 3)
_NUMBER = types.float64


@kernel(lambda _: (_PATH, _NUMBER, _NUMBER, _NUMBER, writes(1), writes(2), writes(3)), DOUBLES)
def leap(
    variances: Any, path: Any, slope: float, bend: float, reach: float, counts: Any, means: Any, scatter: Any
) -> float:
    """Fill the moments at the longest stride that is safe, and return that. A stride of one fills nothing.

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
