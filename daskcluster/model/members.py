"""The stored models of many groups, of which each is opened only when it is asked for.

A member is divided into sections, so that labelling rows reads no more of it than it needs. Each section of
each member is one line of JSON, compressed alone. End to end, a section's members make a valid gzip file.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.base import Model
from daskcluster.model.classes import KnownClasses
from daskcluster.model.document import MODEL, from_document
from daskcluster.model.keys import Key
from daskcluster.model.levels import Levels
from daskcluster.model.schema import Schema

#: What labels a row, what gives its outlier score, what the report compares, and all else.
MEMBERS, ODDNESS, OUTLINES, DETAILS = SECTIONS = ("members", "oddness", "outlines", "details")
#: The value of zlib's `wbits` for the format of gzip.
GZIP = 31
# A column's range reaches so many of its widest cluster's deviations beyond the outermost centres.
_DEVIATIONS = 3


class Content(Protocol):
    """Bytes, in memory or on disk."""

    def __getitem__(self, span: slice, /) -> bytes: ...


@dataclass(frozen=True, eq=False, repr=False)
class Section:
    """One section of all members."""

    content: Content
    starts: np.ndarray
    sizes: np.ndarray

    @staticmethod
    def end_to_end(content: Content, sizes: Sequence[int]) -> Section:
        return Section(content, np.cumsum([0, *sizes])[:-1], np.array(sizes, np.int64))

    def take(self, places: Any) -> Section:
        """Return the section of the members at some positions."""
        return Section(self.content, self.starts[places], self.sizes[places])

    def __getitem__(self, place: int) -> bytes:
        return self.content[(start := int(self.starts[place])) : start + int(self.sizes[place])]

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self.sizes)))


@dataclass(frozen=True)
class Common:
    """What must be known of all members together, in order to label rows without opening any of them."""

    #: The columns that an input must have. Its levels are placeholders, and it has no transforms or scales.
    schema: Schema
    cluster_ids: tuple[int, ...]  #: those that any member has, in ascending order
    noise: bool  #: whether any member has noise
    longest_name: int  #: the most characters in a cluster's name, or 0 if none has a name
    encoded: tuple[str, ...]  #: the columns that any member has once its rows are encoded
    #: For each column that all members take as numbers, the range of their clusters in the input's units.
    ranges: Mapping[str, tuple[float, float]]
    missing: Mapping[str, float]  #: the largest share of gaps that any member saw in each column

    @staticmethod
    def of(model: Model, outline: Mapping[str, Any]) -> Common:
        """Return the facts of one member, which has this `outline_of`."""
        schema, ranges = model.schema, {}
        if outline["centre"] and not schema.unit and not schema.sparse:
            centres = np.array(outline["centre"], float)
            reach = _DEVIATIONS * np.sqrt(np.array(outline["variance"], float).max(axis=0))
            ends = np.array([centres.min(axis=0) - reach, centres.max(axis=0) + reach]).T
            pairs = zip(schema.numeric, ends.tolist(), np.isfinite(ends).all(axis=1), strict=True)
            ranges = {name: (low, high) for name, (low, high), finite in pairs if finite}
        return Common(
            _joint_schema(model.prediction_schema),
            tuple(model.cluster_ids.tolist()),
            model.noise_weight is not None,
            max(map(len, model.given_names.values()), default=0),
            schema.columns,
            ranges,
            dict(model.provenance.missing_shares),
        )

    @staticmethod
    def of_all(each: Iterable[Common]) -> Common:
        if (first := next(each := iter(each), None)) is None:
            raise DaskclusterError("No group has a model. Group by fewer columns, or fit fewer clusters.")
        return reduce(Common.merge, each, first)

    def merge(self, other: Common) -> Common:
        """Return the facts of both sets of members."""
        shared = (
            (name, own, other.ranges[name]) for name, own in self.ranges.items() if name in other.ranges
        )
        return Common(
            self.schema if self.schema == other.schema else _joint_schema(self.schema, other.schema),
            tuple(sorted({*self.cluster_ids, *other.cluster_ids})),
            self.noise or other.noise,
            max(self.longest_name, other.longest_name),
            tuple(dict.fromkeys(self.encoded + other.encoded)),
            {name: (min(a[0], b[0]), max(a[1], b[1])) for name, a, b in shared},
            {**self.missing, **{n: max(share, self.missing.get(n, 0)) for n, share in other.missing.items()}},
        )

    @staticmethod
    def restore(document: Mapping[str, Any]) -> Common:
        """Return the facts in a grouped model's model.json."""
        fitted = document["fitted"]
        return Common(
            Schema.restore(document),
            tuple(fitted["cluster_ids"]),
            fitted["noise"],
            fitted["longest_name"],
            tuple(fitted["encoded"]),
            {name: (low, high) for name, (low, high) in fitted["ranges"].items()},
            fitted["missing"],
        )

    def stored(self) -> dict[str, Any]:
        """Return the keys of `fitted` in model.json. The schema has keys of its own."""
        return {name: value for name, value in vars(self).items() if name != "schema"}


def _joint_schema(*schemas: Schema) -> Schema:
    """Return the columns that any of the schemas reads. One that some take as levels is read as numbers."""
    first = schemas[0]
    known = next((KnownClasses(schema.known.column, Levels(())) for schema in schemas if schema.known), None)
    if first.sparse:
        return Schema(
            (), first.named, first.missing, sparse=replace(first.sparse, projection=None), known=known
        )
    order = tuple(dict.fromkeys(name for schema in schemas for name in schema.read_columns))
    numbers = {name for schema in schemas for name in schema.numeric}
    columns = (*(name for name in order if name in numbers), *(name for name in order if name not in numbers))
    places = {name: place for place, name in enumerate(columns)}
    na_values: dict[int, tuple[Any, ...]] = {}
    for schema in schemas:
        for own, values in schema.na_values.items():
            place = places[schema.columns[own]]
            na_values[place] = tuple(dict.fromkeys(na_values.get(place, ()) + values))
    levels = (Levels(()),) * (len(columns) - len(numbers))
    return replace(
        first,
        columns=columns,
        missing="keep" if any(schema.missing == "keep" for schema in schemas) else first.missing,
        scaling=None,
        levels=levels,
        transforms={},
        order=order if levels else (),
        unit=False,
        known=known,
        na_values=na_values,
        spellings={places[s.columns[own]]: item for s in schemas for own, item in s.spellings.items()},
    )


def outline_of(model: Model, components: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Return what the report compares: the clusters' sizes, centres, variances and shares of levels."""
    schema, ids, names = model.schema, model.cluster_ids.tolist(), model.cluster_names
    located = "centre" in components and bool(schema.numeric) and not model.is_precomputed
    return {
        "total_weight": model.provenance.total_weight,
        "cluster": ids,
        "name": list(map(names.get, ids)),
        "rows": components.get("rows") or components.get("size") or [],
        "columns": list(schema.numeric) if located else [],
        "centre": components["centre"] if located else [],
        "variance": components["variance"] if located else [],
        "levels": {name: list(map(str, levels.labels)) for name, levels in schema.categorical.items()},
        "shares": components.get("shares", []) if schema.levels else [],
        "warnings": list(model.warnings),
    }


class Members(Mapping[Key, Model]):
    """Each look-up opens a model anew, from whichever of the sections are there."""

    def __init__(self, keys: Sequence[Key], sections: Mapping[str, Section], common: Common) -> None:
        self._keys, self.sections, self.common = keys, sections, common

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self._keys)}

    def __getitem__(self, key: Key) -> Model:
        return opened(self.blobs(key, (MEMBERS, ODDNESS, DETAILS)))[0]

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def blobs(self, key: Key, names: Iterable[str] = SECTIONS) -> dict[str, bytes]:
        """Return these sections of one member, as they are stored."""
        return {name: self.sections[name][self._places[key]] for name in names if name in self.sections}

    def only(self, *names: str) -> Members:
        """Return the members with no more than these sections."""
        return Members(self._keys, {name: self.sections[name] for name in names}, self.common)


def record(blob: bytes) -> Any:
    """Return the content of one section of one member."""
    return json.loads(zlib.decompress(blob, GZIP))


def opened(blobs: Mapping[str, bytes]) -> tuple[Model, dict[str, Any]]:
    """Return the model in some of a member's sections, and apart from it any tables in their stored form."""
    document = record(blobs[MEMBERS])
    details = record(blobs[DETAILS]) if DETAILS in blobs else {"provenance": {}, "tables": {}}
    document["provenance"] |= details["provenance"]
    if ODDNESS in blobs and (oddness := record(blobs[ODDNESS])):
        document["fitted"]["oddness"] = oddness
    return from_document(document, {}), details["tables"]


def widened_probabilities(own: np.ndarray, ids: np.ndarray, noise: bool, shares: np.ndarray) -> np.ndarray:
    """Return the probabilities of a member with the ids `own`, in the columns of all members' `ids`."""
    wide = np.zeros((len(shares), len(ids) + noise))
    wide[:, np.append(np.searchsorted(ids, own), -1)[: shares.shape[1]]] = shares
    wide[np.isnan(shares[:, 0])] = np.nan
    return wide


def digest_of(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def check_digest(found: str, listed: str, origin: str) -> None:
    if found != listed:
        raise DaskclusterError(
            f"{origin} is missing, is damaged or belongs to another model: its checksum is not the one in "
            f"{MODEL}. A grouped model needs its whole folder, so restore the file or fit again."
        )
