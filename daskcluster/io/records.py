"""Rows that carry their own column names."""

from typing import Any


def as_record(row: Any) -> Any:
    """A named tuple or a pandas Series as a dict, and any other row as it is."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return row._asdict()
    return row.to_dict() if hasattr(row, "iloc") and row.ndim == 1 else row
