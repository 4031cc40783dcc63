"""Changing a source's choice of columns once its rows have been seen."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import dask
import pyarrow as pa
from dask.delayed import Delayed

from daskcluster.io.source import Batch, Part, Source


@dataclass(frozen=True, eq=False)
class NarrowedPart:
    """Some of a part's numeric columns, and others of them as levels."""

    part: Part
    numbers: list[int]
    codes: dict[str, int]

    @property
    def in_memory(self) -> bool:
        return self.part.in_memory

    def batches(self) -> Iterator[Batch]:
        for batch in self.part.batches():
            cells = {} if batch.kept is None else dict(zip(batch.kept.column_names, batch.kept, strict=True))
            cells |= {name: pa.array(batch.values[:, place]) for name, place in self.codes.items()}
            yield replace(
                batch, values=batch.values[:, self.numbers], kept=pa.table(cells) if cells else None
            )


def narrowed(source: Source, left_out: Mapping[str, str], coded: Collection[str] = ()) -> Source:
    """Without the columns that have a reason to be `left_out`, and with the `coded` numbers as levels."""
    codes = {name: place for place, name in enumerate(source.columns) if name in coded}
    numbers = [j for j, name in enumerate(source.columns) if name not in left_out and name not in codes]
    if len(numbers) < len(source.columns):
        wrappers = (
            dask.delayed(NarrowedPart) if isinstance(p, Delayed) else NarrowedPart for p in source.parts
        )
        parts = (wrap(part, numbers, codes) for wrap, part in zip(wrappers, source.parts, strict=True))
        source = replace(source, parts=tuple(parts), picked=True)
    order, levels = (
        tuple(name for name in source.order if name not in left_out),
        {*source.categorical, *codes},
    )
    return replace(
        source,
        columns=tuple(source.columns[j] for j in numbers),
        categorical=tuple(name for name in order if name in levels),
        order=order,
        left_out=(*source.left_out, *left_out.items()),
    )
