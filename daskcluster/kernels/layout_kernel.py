"""A mixture's parameters into the layout of `mixture_kernel`, and its sums back into moments.

On a small table this would take longer in NumPy than the E-step itself. Matrices are (K, d, d), and diagonal
ones (K, 1, d).
"""

import math
from typing import Any

import numpy as np

from daskcluster.kernels.compiling import kernel, reads, writes

# Scatter about a centre that lies this many variances from the rows' mean has lost six digits.
_FAR = 1e6


@kernel(lambda _: (reads(3), writes(1), writes(2), writes(3)))
def pack(means: Any, factors: Any, log_roots: Any, padded: Any, transposed: Any) -> None:
    """Fill three arrays of zeros: with −½ ln |Σ|, the means, and the transposed `factors`."""
    dense = factors.shape[1] > 1
    for k in range(len(means)):
        for i in range(means.shape[1]):
            padded[k, i] = means[k, i]
            log_roots[k] += math.log(factors[k, i * dense, i])
            if dense:
                for j in range(i + 1):
                    transposed[k, i, j] = factors[k, j, i]
            else:
                transposed[k, 0, i] = factors[k, 0, i]


@kernel(lambda _: (reads(1), reads(2), reads(3), reads(3), writes(2), writes(3)))
def centre(
    centres: Any, counts: Any, first: Any, second: Any, spreads: Any, means: Any, scatter: Any
) -> bool:
    """Fill the means, and add the scatter about them, from the sums about `centres`.

    It returns False if the centres were too far from the rows, for components with the covariances `spreads`.
    """
    dense, total, sharp = scatter.shape[1] > 1, 0.0, True
    for k in range(len(counts)):
        total += counts[k]
    for k in range(len(counts)):
        count = counts[k] if counts[k] else 1.0
        for i in range(means.shape[1]):
            shift, line = first[k, i] / count, np.intp(i * dense)
            means[k, i] = centres[k, i] + shift
            scatter[k, line, i] += second[k, line, i] - shift * first[k, i]
            for j in range(line):
                product = second[k, i, j] - shift * first[k, j]
                scatter[k, i, j] += product
                scatter[k, j, i] += product
            blurred = shift * first[k, i] > _FAR * scatter[k, line, i]
            if blurred and shift * shift * _FAR > spreads[k, line, i] and counts[k] * _FAR * _FAR > total:
                sharp = False
    return sharp
