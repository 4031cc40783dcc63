"""An automatic model's resolutions, and how they nest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def resolutions(fitted: Mapping[str, Any], k: int) -> pd.DataFrame:
    """Return `resolutions_` from a model's fitted values. One stored before version 0.3 has only its own `k`."""
    table = pd.DataFrame(fitted.get("resolutions", {"k": [k], "agreement": [np.nan]}))
    return table.assign(chosen=table["k"] == k)
