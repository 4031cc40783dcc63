"""Refusing a sample whose distances would not fit in this process."""

import math

from daskcluster.engine.memory import USABLE_SHARE, process_limit
from daskcluster.errors import DaskclusterError

#: For each pair of rows: a distance, and the copy of it or the finiteness flag that SciPy makes.
_PAIR_BYTES = {"single": 9, "complete": 16, "average": 8, "ward": 8}


def check_sample_fits(n_rows: int, linkage: str) -> None:
    """Raise an error that gives the largest sample that would fit."""
    limit = process_limit()
    usable = int(USABLE_SHARE * limit)
    most = (1 + math.isqrt(1 + 8 * (usable // _PAIR_BYTES[linkage]))) // 2
    if n_rows > most:
        needed = _PAIR_BYTES[linkage] * math.comb(n_rows, 2)
        raise DaskclusterError(
            f"A sample of {n_rows:,} rows needs {needed / 1e9:,.2f} GB of memory for {linkage} linkage, and "
            f"{usable / 1e9:,.2f} GB of this process's {limit / 1e9:,.2f} GB is usable. "
            f"Set sample_size={most} or less; all other rows still get labels."
        )
