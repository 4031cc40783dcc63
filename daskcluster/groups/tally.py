"""The first pass of a grouped fit, which counts each group's rows and checks every value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import encode_for_fit
from daskcluster.features.transform_choice import resolve_transforms
from daskcluster.io.joined_batches import naming_the_file
from daskcluster.io.keys import key_codes
from daskcluster.io.options import NaValues
from daskcluster.io.source import Part, Source
from daskcluster.limits import MAX_GROUPS
from daskcluster.model.keys import Key
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge


@dataclass(frozen=True)
class GroupTally:
    """The number of rows that have each key, in some consecutive parts of an input."""

    sizes: Counter[Key]
    lengths: tuple[int, ...]  #: of the parts, with the rows that have a gap in their key
    n_bytes: int  #: that the rows take in memory
    gaps: np.ndarray  #: (d,) in each numeric column

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)


@dataclass(frozen=True)
class Tallying:
    """How the parts of one input are counted and checked."""

    by: tuple[str, ...]
    na_values: NaValues
    schema: Schema  #: of the numbers alone
    weights_column: str | None

    @staticmethod
    def of(source: Source, by: tuple[str, ...], features: Features) -> Tallying:
        """Prepare to refuse the values that any fit of the input would, whichever group they are in."""
        schema = Schema(source.columns, source.named, "keep", sparse=source.sparse)
        if isinstance(stated := features.transforms, Mapping) and not source.sparse:
            schema = replace(schema, transforms=resolve_transforms(stated, source.columns, source.named))
        na_values = source.options.na_values
        return Tallying(by, na_values, schema.with_na_values(na_values.of), source.weights_column)

    def __call__(self, part: Part) -> GroupTally:
        sizes: Counter[Key] = Counter()
        length, n_bytes, gaps = 0, 0, np.zeros(len(self.schema.columns), np.int64)
        encode = partial(encode_for_fit, self.schema, weights_column=self.weights_column)
        for batch in part.batches():
            keys, codes = key_codes(batch, self.by, self.na_values)
            sizes.update(dict(zip(keys, np.bincount(codes + 1)[1:].tolist(), strict=True)))
            _check_count(sizes, self.by)
            gaps += naming_the_file(encode, batch)[1].gaps
            assert batch.kept is not None
            length, n_bytes = length + len(codes), n_bytes + batch.values.nbytes + batch.kept.nbytes
        return GroupTally(sizes, (length,), n_bytes, gaps)

    def merge(self, *tallies: GroupTally) -> GroupTally:
        """Return the tally of consecutive parts."""
        sizes: Counter[Key] = Counter()
        for tally in tallies:
            sizes.update(tally.sizes)
            _check_count(sizes, self.by)
        return GroupTally(
            sizes,
            tuple(length for tally in tallies for length in tally.lengths),
            sum(tally.n_bytes for tally in tallies),
            reduce(np.add, (tally.gaps for tally in tallies)),
        )


def check_tally(tally: GroupTally, source: Source, by: Sequence[str]) -> None:
    """Refuse an input without groups, and a column that was asked for and has no value in any of them."""
    if not tally.n_rows:
        raise DaskclusterError("The input has no rows (0 samples). Check the path and any filters.")
    if not tally.sizes:
        raise DaskclusterError(
            f"No row is in a group: all {tally.n_rows:,} have a gap in {abridge(by)}. Group by other columns."
        )
    empty = (name for name, n in zip(source.columns, tally.gaps, strict=True) if n == tally.n_rows)
    if named := [name for name in empty if name not in source.optional]:
        raise DaskclusterError(
            f"There is no value at all in {abridge(named)}. Leave such columns out with `exclude`."
        )


def _check_count(sizes: Counter[Key], by: Sequence[str]) -> None:
    if len(sizes) > MAX_GROUPS:
        raise DaskclusterError(
            f"Grouping by {abridge(by)} gives more than {MAX_GROUPS:,} groups, which is the limit. If that "
            "is an id, group by a coarser column. Otherwise fit some of the groups at a time, with `filters`."
        )
