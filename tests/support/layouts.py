"""The memory layouts in which a block can reach a kernel."""

import numpy as np


def _read_only(block):
    block = block.copy()
    block.flags.writeable = False
    return block


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda block: block.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda block: block[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": _read_only,
}
