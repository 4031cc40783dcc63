"""What a model records about the rows that it was fitted to."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import dask
import numpy as np

from daskcluster._version import __version__
from daskcluster.data.columns import abridge
from daskcluster.engine.rows import Rows


def notes_on(rows: Rows) -> list[str]:
    """Remarks on the data, for the user."""
    notes = [rows.describe_dropped()] if rows.n_dropped else []
    constant = [
        name for name, deviation in zip(rows.columns, rows.survey.deviation, strict=True) if deviation == 0
    ]
    if constant and rows.n_rows > 1:
        notes.append(
            f"A constant column cannot separate clusters: {abridge(constant)}. Leave it out with `columns`."
        )
    return notes


def provenance(rows: Rows, seed: int) -> dict[str, Any]:
    """The `provenance` of model.json."""
    return {
        "n_rows": rows.n_rows,
        "n_dropped": rows.n_dropped,
        "total_weight": rows.total_weight,
        "n_passes": rows.n_passes,
        "seed": seed,
        "files": [asdict(stamp) for stamp in rows.source.files],
        "versions": {"daskcluster": __version__, "dask": dask.__version__, "numpy": np.__version__},
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
