"""The few distinct rows with the least keys in each group, however the rows are chunked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types

from daskcluster.kernels.compiling import kernel, reads, routine, writes


@dataclass(frozen=True)
class Shortlists:
    """A list for each of G groups, by rising key. Among equal keys the input's earlier rows come first."""

    keys: np.ndarray  #: (G, length), infinite in places that no row has taken
    rows: np.ndarray  #: (G, length, d) float64

    @staticmethod
    def of(block: np.ndarray, keys: np.ndarray, groups: np.ndarray, shape: tuple[int, int]) -> "Shortlists":
        """Select from rows (n, d) by their keys (n,) and groups (n,). `shape` is (G, length)."""
        lists = Shortlists(np.full(shape, np.inf), np.zeros((*shape, block.shape[1])))
        _admit(block, keys, groups, lists.keys, lists.rows)
        return lists

    def merge(self, other: "Shortlists") -> "Shortlists":
        lists, (n_groups, length, d) = Shortlists(self.keys.copy(), self.rows.copy()), self.rows.shape
        groups = np.arange(n_groups).repeat(length)
        _admit(other.rows.reshape(-1, d), other.keys.ravel(), groups, lists.keys, lists.rows)
        return lists

    def padded(self, fillers: np.ndarray) -> np.ndarray:
        """Return the rows, with each group's filler (G, d) in the places that no row has taken."""
        return np.where(np.isfinite(self.keys)[:, :, None], self.rows, fillers[:, None])


@routine
def _is_listed(row: Any, key: float, keys: Any, rows: Any) -> bool:
    for place in range(len(keys)):
        if keys[place] == key:
            same = True
            for j in range(len(row)):
                same &= rows[place, j] == row[j] or (np.isnan(rows[place, j]) and np.isnan(row[j]))
            if same:
                return True
    return False


@kernel(lambda _: (reads(1), reads(1, types.int64), writes(2), writes(3)))
def _admit(block: Any, block_keys: Any, groups: Any, keys: Any, rows: Any) -> None:
    last = keys.shape[1] - 1
    for i in range(len(block)):
        group, key, place = groups[i], block_keys[i], last
        if not key < keys[group, last] or _is_listed(block[i], key, keys[group], rows[group]):
            continue
        while place > 0 and key < keys[group, place - 1]:
            keys[group, place] = keys[group, place - 1]
            for j in range(block.shape[1]):
                rows[group, place, j] = rows[group, place - 1, j]
            place -= 1
        keys[group, place] = key
        for j in range(block.shape[1]):
            rows[group, place, j] = block[i, j]
