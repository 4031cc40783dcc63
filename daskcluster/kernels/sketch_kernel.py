"""What a small group's sketch holds of its rows: the columns' steps and marginals, and labels' counts."""

import math
from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.column_statistics import SAME
from daskcluster.kernels.compiling import DOUBLES, kernel, reads, routine, writes

# Squares of values and of steps within this range neither overflow nor vanish.
_LEAST_STEP, _MOST_VALUE = 1e-100, 1e100


@routine
def _select(values: Any, n: int, rank: int) -> float:
    """Return the value of this rank among the first `n`, which are overwritten (Hoare, 1961)."""
    while True:
        pivot, n_below, n_above = values[(2654435761 * (rank + n)) % n], 0, 0
        for t in range(np.uintp(n)):
            n_below += values[t] < pivot
            n_above += values[t] > pivot
        if n_below <= rank < n - n_above:
            return pivot
        side, kept = 1.0 if rank < n_below else -1.0, np.uintp(0)
        for t in range(np.uintp(n)):
            values[kept] = value = values[t]
            kept += np.uintp(side * value < side * pivot)
        n, rank = int(np.intp(kept)), rank if rank < n_below else rank - (n - n_above)


@kernel(
    lambda _: (reads(2, types.int64), writes(1), writes(2), writes(1, types.boolean)), DOUBLES, allocates=True
)
def survey(columns: Any, windows: Any, steps: Any, marginals: Any, suspect: Any) -> float:
    """Fill the `column_steps` of sorted columns (d, n), where a constant one gets zero.

    A column's line of `marginals` gets its mean over each of the `windows` of places, and then the share of
    its commonest value if any repeats. It is `suspect` if it holds whole numbers, or an extreme thrice.

    Returns the fewest steps that any column's middle half spans, or zero if any has a gap or a wild scale.
    """
    n = columns.shape[1]
    gaps, span = np.empty(n), np.inf
    for j in range(len(columns)):
        if not -_MOST_VALUE < columns[j, 0] <= columns[j, n - 1] < _MOST_VALUE:
            return 0.0
        n_whole = 0
        while n_whole < n and columns[j, n_whole] == np.floor(columns[j, n_whole]):
            n_whole += 1
        suspect[j] = n_whole == n or columns[j, 0] == columns[j, 2] or columns[j, n - 1] == columns[j, n - 3]
        n_gaps, run, longest = np.uintp(0), 0, 0
        for t in range(np.uintp(1), np.uintp(n)):
            gaps[n_gaps] = gap = columns[j, t] - columns[j, t - np.uintp(1)]
            n_gaps += np.uintp(gap > SAME * abs(columns[j, t]))
            run = (run + 1) * (gap == 0)
            longest = max(longest, run)
        count = np.intp(n_gaps)
        steps[j] = _select(gaps, count, (count - 1) // (2 if 2 * count < n else 20)) if count else 0.0
        marginals[j, len(windows)] = (longest + 1) / n if longest else 0.0
        for w in range(len(windows)):
            first, offsets = columns[j, windows[w, 0]], 0.0
            for at in range(windows.shape[1]):
                offsets += columns[j, windows[w, at]] - first
            marginals[j, w] = first + offsets / windows.shape[1]
        middle = columns[j, 3 * n // 4] - columns[j, n // 4]
        span = min(span, middle / steps[j] if steps[j] > _LEAST_STEP else 0.0)
    return span


@kernel(lambda _: (reads(1), reads(1, types.int64), types.float64, writes(2), writes(1)), DOUBLES)
def tally(shares: Any, densities: Any, usual: Any, certain: float, counts: Any, costs: Any) -> None:
    """Add each row of (K, n) responsibilities to its label's count: in the first line if it is `certain`.

    `costs` get each row's −ln(weight × density) in the likeliest of the `usual` components.
    """
    for t in range(shares.shape[1]):
        label, top, usual_top = 0, shares[0, t], 0.0
        for c in range(1, len(shares)):
            label += (c - label) * (shares[c, t] > top)
            top = max(top, shares[c, t])
        for at in range(len(usual)):
            usual_top = max(usual_top, shares[usual[at], t])
        counts[np.intp(top < certain), label] += 1
        costs[t] = -densities[t] - math.log(usual_top)
