"""The members of a fit that has just ended, of which some are still sketches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from daskcluster.groups.sketches import Sketcher
from daskcluster.model.base import Model
from daskcluster.model.keys import Key
from daskcluster.model.members import Common, Members, Section
from daskcluster.store.member_files import PackedMember, PackedMembers, Spool, pack_member

#: A group's model in its stored form, or its sketch.
Member = PackedMember | np.ndarray


def gathered(
    members: Iterable[tuple[Key, Member]], order: list[Key], sketcher: Sketcher | None
) -> PackedMembers:
    """Return members that come one at a time, in the `order` of their keys. Many are kept on disk."""
    spool, spans, end = Spool(), dict[Key, slice](), 0

    def set_sketches_aside() -> Iterator[tuple[Key, PackedMember]]:
        nonlocal end
        for key, member in members:
            if isinstance(member, PackedMember):
                yield key, member
            else:
                spans[key] = slice(end, end := end + len(spool.append(member.tobytes())))

    pairs = set_sketches_aside()
    first = next(pairs, None)
    packed = first and PackedMembers.of(pair for some in ([first], pairs) for pair in some)
    if not (spans and sketcher):
        assert packed is not None
        return packed
    keys = [key for key in order if key in spans or (packed and key in packed)]
    return SketchedMembers(keys, packed, sketcher, spool, spans)


class SketchedMembers(PackedMembers):
    """Packing a sketch takes longer than fitting it, so that waits until the members are stored."""

    def __init__(
        self, keys: list[Key], packed: PackedMembers | None, sketcher: Sketcher, spool: Spool, spans: dict
    ) -> None:
        self._keys, self._others = keys, packed
        self._sketcher, self._spool, self._spans = sketcher, spool, spans

    def __getitem__(self, key: Key) -> Model:
        if self._others is not None and key in self._others:
            return self._others[key]
        return self._sketcher.model(self._sketch(key))

    def only(self, *names: str) -> Members:
        """Return the members themselves, as a sketch is smaller than any section."""
        return self

    @property
    def sections(self) -> dict[str, Section]:  # type: ignore[override]
        return dict(self._all_packed.sections)

    @cached_property
    def common(self) -> Common:  # type: ignore[override]
        """Sketches differ only in their numbers, so one of them stands for all, with the clusters of all."""
        clusters = np.concatenate([self._sketcher.clusters(self._sketch(key)) for key in self._spans], axis=1)
        outline = {"centre": clusters[0].tolist(), "variance": clusters[1].tolist()}
        own = Common.of(self[next(iter(self._spans))], outline)
        return own.merge(self._others.common) if self._others else own

    def _sketch(self, key: Key) -> np.ndarray:
        return np.frombuffer(self._spool[self._spans[key]])

    @cached_property
    def _all_packed(self) -> PackedMembers:
        return PackedMembers.of(
            (
                key,
                pack_member(self[key])
                if key in self._spans or not self._others
                else self._others.packed(key),
            )
            for key in self._keys
        )
