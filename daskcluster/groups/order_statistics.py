"""The few order statistics of a group's rows from which its baseline and its ranks of oddness are made."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from daskcluster.describe.margins import FEWEST
from daskcluster.features.baseline import Baseline, Marginal, Values
from daskcluster.model.schema import Schema

# Oddness is ranked at even steps, and then at ever finer ones towards the oddest rows.
_SHARES = np.r_[np.arange(36) / 40, 1 - 0.1 * 0.8 ** np.arange(27)]
#: The number of `oddness_levels`.
N_LEVELS = len(_SHARES) + 1
# A level is rounded to this many decimals, so that it shows no row.
_DECIMALS = 3


@lru_cache(64)
def quantile_windows(n_rows: int) -> np.ndarray:
    """Return the places among sorted values over which each of a baseline's quantiles is a mean."""
    return Values(np.empty(n_rows), np.ones(n_rows)).windows()


def baseline_of(schema: Schema, n_rows: int, marginals: np.ndarray) -> dict[str, Any]:
    """Return the stored baseline of a group's `marginals`, which knows nothing of pairs of columns."""
    found = (Marginal(line[:-1], [], round(line[-1], 4)) for line in marginals.tolist())
    return Baseline(n_rows, schema.columns, dict(zip(schema.columns, found, strict=True))).stored()


def oddness_levels(oddness: np.ndarray) -> np.ndarray:
    """Return the oddness of some rows by their rank, which stop short of the oddest few. It sorts them."""
    oddness.sort()
    return oddness[_places(len(oddness))]


def oddness_record(levels: np.ndarray, n_rows: int, usual: np.ndarray) -> dict[str, Any]:
    """Return the stored `FittedOddness` that has these `oddness_levels`."""
    *places, inner = _places(n_rows).tolist()
    rounded, firsts = np.unique(levels[:-1].round(_DECIMALS), return_index=True)
    # The pace of the tail is that with which the oddest rows thinned out just before the last level.
    tail = (levels[-2] - levels[-1]) / max(1.0, math.log((n_rows - inner) / (n_rows - places[-1])))
    ranks = {
        "levels": rounded.tolist(),
        "shares": [round(places[first] / (n_rows + 0.5), 6) for first in firsts],
        "tail": round(float(tail), _DECIMALS) or 1.0,
    }
    return {"ranks": ranks, "usual": usual.tolist()}


@lru_cache(64)
def _places(n_rows: int) -> np.ndarray:
    """Return the place of each level among sorted rows, and last a place from which the tail is measured."""
    places = np.minimum((_SHARES * n_rows).astype(np.intp), n_rows - FEWEST)
    return np.append(places, max(0, n_rows - FEWEST * (n_rows - places[-1])))
