"""Refusing a sample whose distances would not fit in this process."""

import math

from daskcluster.errors import DaskclusterError

#: For each pair of rows: a distance, and the copy of it or the finiteness flag that SciPy makes.
_PAIR_BYTES = {"single": 9, "complete": 16, "average": 8, "ward": 8}
#: The rest is left for the interpreter and for the rows themselves.
_USABLE_SHARE = 0.75


def check_sample_fits(n_rows: int, linkage: str) -> None:
    """The limit is the least of the machine's memory, the container's and the process's."""
    # Importing distributed is slow, and a fit on threads has no other use for it.
    from distributed.system import MEMORY_LIMIT

    usable = int(_USABLE_SHARE * MEMORY_LIMIT)
    most = (1 + math.isqrt(1 + 8 * (usable // _PAIR_BYTES[linkage]))) // 2
    if n_rows > most:
        needed = _PAIR_BYTES[linkage] * math.comb(n_rows, 2)
        raise DaskclusterError(
            f"A sample of {n_rows:,} rows needs {needed / 1e9:,.2f} GB of memory for {linkage} linkage, and "
            f"{usable / 1e9:,.2f} GB of this process's {MEMORY_LIMIT / 1e9:,.2f} GB is usable. "
            f"Set sample_size={most} or less; all other rows still get labels."
        )
