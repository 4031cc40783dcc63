"""Columns without a single value, whose type is only their writer's guess."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

#: Reads the given columns from their start, in pieces, for as long as it is asked to.
Scan = Callable[[Sequence[str]], Iterator[pa.Table]]


def is_blank(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether every cell is null, a list of nulls, or text of nothing but spaces."""
    if cells.null_count == len(cells) or getattr(cells.type, "value_type", None) == pa.null():
        return True
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        return False
    # Text mostly shows itself in its first cells, which spares a copy of the rest.
    pieces = (
        piece.cast(pa.dictionary(cells.type.index_type, pa.large_string())) if kind != cells.type else piece
        for piece in (cells[:100], cells)
    )
    return not any(
        pc.any(pc.not_equal(pc.utf8_trim_whitespace(piece.cast(pa.large_string())), "")).as_py()
        for piece in pieces
    )
