"""Resolving names, patterns and exclusions against the columns that an input offers."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from glob import has_magic

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.io.arrow import IN_MEMORY, first_width
from daskcluster.io.columns import (
    LEAST_WIDTH,
    NUMERIC,
    PARTITION_KEY,
    SPARK_VECTOR,
    VECTORS,
    Described,
    Field,
    Kind,
    Request,
    Scan,
    Selection,
    Vector,
    check_fields,
    check_width,
    has_no_values,
    is_named_as_id,
    logger,
    no_such_column,
)
from daskcluster.io.filters import parse_filters
from daskcluster.io.sparse_selection import sparse_vector
from daskcluster.io.unused_columns import holds_levels, reason_left_out, unused_feature_warnings
from daskcluster.io.written_numbers import as_numbers, find_spellings
from daskcluster.model.schema import split_element
from daskcluster.wording import abridge


def select(
    fields: Sequence[Field],
    request: Request,
    scan: Scan = lambda names: iter(()),
    named: bool = True,
    origin: str = IN_MEMORY,
    is_empty: Callable[[], bool] = lambda: False,
) -> Selection:
    """Resolve `request` against the columns of `origin`, or say why that cannot be done.

    Without rows the columns have no true types, and perhaps no names, so then that is given as the cause.
    """
    resolve = partial(_resolve, fields, scan=scan, named=named, origin=origin)
    try:
        return _with_described(request, request.described, resolve) if request.described else resolve(request)
    except DaskclusterError:
        if not is_empty():
            raise
    raise DaskclusterError(
        f"There are no rows in {origin}. Check that it is the right one, and was written whole."
    )


def _resolve(fields: Sequence[Field], request: Request, scan: Scan, named: bool, origin: str) -> Selection:
    check_width(len(fields), origin)
    lengths = request.vector_lengths or {}
    fields = [
        replace(f, kind=Kind.VECTOR)
        if f.name in lengths and f.kind not in VECTORS and has_no_values(f, scan)
        else f
        for f in fields
    ]
    available = _InputColumns(fields, named, origin, scan, lengths)
    weights = None if request.weights is None else available.stored(request.weights)
    known, keep = available.class_column(request), tuple(map(available.stored, request.keep))
    if request.keep_all:
        unwanted = available.excluded(request.exclude)
        keep = tuple(field.name for field in fields if field.name not in unwanted)
    keep = tuple(dict.fromkeys(keep if known is None else (*keep, known)))
    if sparse := sparse_vector(fields, request, scan, named, origin):
        dtype = np.dtype(np.float32 if available.by_name[sparse.name].kind is Kind.VECTOR32 else np.float64)
        selection = Selection(
            (), weights, keep, dtype, named, (), request.filters, sparse=sparse, known=known
        )
        _check_input(fields, selection, origin, scan)
        return replace(selection, order=(sparse.name,))
    matching = request.if_named and named and request.columns is not None
    excluded = set() if matching else available.excluded(request.exclude)
    # A model's names mean nothing in an input without any, where its labels are found by their types.
    wanted = None if request.if_named and not named and request.categorical else request.categorical
    asked = None if request.if_named and not named else request.columns
    numbers_only = asked is not None and wanted is not None and not request.everything
    offered = available.may_be_features(
        asked, {*excluded, weights, *available.categories(wanted or (), None, weights)}
    )
    if spellings := find_spellings(offered, numbers_only, request, scan, origin):
        fields = [as_numbers(field) if field.name in spellings else field for field in fields]
        available = _InputColumns(fields, named, origin, scan, lengths)
    stated = available.categories(wanted, request.columns, weights)
    labels = available.level_columns(request.columns, weights) if request.everything else []
    categorical = [name for name in dict.fromkeys(stated + labels) if name not in excluded]
    if request.columns is None or (request.if_named and not named):
        chosen = available.default_choice(
            weights, excluded, categorical, request.everything, request.n_columns
        )
    else:
        chosen = available.requested(request.columns, weights, not matching, categorical)
    order = [
        name
        for name in available.expand(name for name in chosen if name not in excluded)
        if name not in excluded
    ]
    columns = [name for name in order if name not in categorical]
    if not order:
        raise DaskclusterError(
            "`exclude` leaves none of the chosen columns. Exclude fewer, or choose more."
            if chosen
            else "`columns` is empty. Name at least one, or leave it out to take all numeric ones."
        )
    check_width(len(columns), f"the choice from {origin}")

    vectors = available.vectors(columns)
    stored = {*(name for name in columns if name in available.by_name), *(vector.name for vector in vectors)}
    narrow = all(available.by_name[name].kind in (Kind.FLOAT32, Kind.VECTOR32) for name in stored)
    dtype = np.dtype(np.float32 if narrow else np.float64)
    written = {name: (spellings[name], request.gap_words(name)) for name in columns if name in spellings}
    selection = Selection(
        tuple(columns),
        weights,
        tuple(dict.fromkeys((*keep, *categorical, *written))),
        dtype,
        named,
        vectors,
        request.filters,
        written=written,
        durations=tuple(f.name for f in fields if f.name in stored and f.type_name.startswith("duration")),
        known=known,
    )
    _check_input(fields, selection, origin, scan)
    if unknown := [
        name for name in request.na_values.by_column if name not in available.by_name and not request.if_named
    ]:
        raise DaskclusterError(f"In `na_values`: {no_such_column(unknown[0], available.by_name, origin)}")
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise DaskclusterError(f"`columns` names {repeated[0]!r} more than once. Name each column once.")
    if request.columns is None:
        taken = {*chosen, *excluded, weights}
        # Where only numbers are wanted, it goes without saying that text is left out.
        unused = (
            f for f in fields if f.name not in taken and (request.everything or f.role or not holds_levels(f))
        )
        selection = replace(
            selection,
            optional=tuple(name for name in order if name not in stated),
            left_out=tuple((field.name, reason_left_out(field)) for field in unused),
        )
    return replace(
        selection, notes=tuple(available.notes), categorical=tuple(categorical), order=tuple(order)
    )


def _check_input(fields: Sequence[Field], selection: Selection, origin: str, scan: Scan) -> None:
    check_fields(fields, selection, origin, scan)
    for condition in parse_filters(selection.filters):
        condition.check_column([field.name for field in fields], origin)


class _InputColumns:
    """The columns of one input. A vector's length is found only when it is needed."""

    def __init__(
        self, fields: Sequence[Field], named: bool, origin: str, scan: Scan, lengths: Mapping[str, int]
    ) -> None:
        self.fields, self.named, self.origin, self._scan = fields, named, origin, scan
        self._model_lengths = lengths
        self.notes: list[str] = []
        self.by_name = {field.name: field for field in fields}
        self._widths: dict[str, int] = {}
        self._n_keys = sum(field.role == PARTITION_KEY for field in fields)

    def stored(self, key: str | int) -> str:
        """Return the name of the stored column that a name or a position means."""
        if not isinstance(key, str):
            return self._name_at(key)
        if key not in self.by_name:
            raise DaskclusterError(no_such_column(key, list(self.by_name), self.origin))
        return key

    def class_column(self, request: Request) -> str | None:
        """Return the name of the request's column of classes, unless a model's input lacks it."""
        if (name := request.known) is None or (
            request.if_named and not (self.named and name in self.by_name)
        ):
            return None
        if name not in self.by_name:
            unnamed = " Put the classes in a further column of the array, and give its name."
            fault = no_such_column(name, list(self.by_name), self.origin)
            raise DaskclusterError(f"In `known`: {fault}{'' if self.named else unnamed}")
        if self._is_vector(name) or name == request.weights:
            held = "the weights" if name == request.weights else "vectors"
            raise DaskclusterError(
                f"known={name!r} names a column of {held}. Name one with the class of some rows."
            )
        return name

    def excluded(self, keys: Iterable[str | int]) -> set[str]:
        names: set[str] = set()
        for key in keys:
            if not self._is_pattern(key):
                names.add(self._checked_name(key))
            elif matches := self._matches(str(key)):
                names.update(field.name for field in matches)
            else:
                raise DaskclusterError(f"In `exclude`: {no_such_column(str(key), self.by_name, self.origin)}")
        return names

    def categories(
        self, keys: Sequence[str | int] | None, columns: Sequence[str | int] | None, weights: str | None
    ) -> list[str]:
        """Resolve `categorical`. None means the level columns among `columns`, or else all of them."""
        if keys is None:
            return self.level_columns(columns, weights) or self.level_columns(None, weights)
        found = []
        for key in keys:
            names = [name for name in self._names(key) if name != weights or not self._is_pattern(key)]
            if not names or names[0] not in self.by_name:
                raise DaskclusterError(
                    f"In `categorical`: {no_such_column(str(key), self.by_name, self.origin)}"
                )
            found += names
        if vectors := list(filter(self._is_vector, found)):
            raise DaskclusterError(
                f"Column {vectors[0]!r} of {self.origin} holds vectors, which cannot be levels. "
                "Leave it out of `categorical`."
            )
        if weights in found:
            raise DaskclusterError(f"Column {weights!r} holds the weights. Leave it out of `categorical`.")
        return list(dict.fromkeys(found))

    def may_be_features(self, columns: Sequence[str | int] | None, others: set[str | None]) -> list[Field]:
        """Return the fields of unique names that `columns` asks for, or else all, less the `others`."""
        asked = {name for key in columns or () for name in self._names(key)}
        counts = Counter(field.name for field in self.fields)
        unique = (field for field in self.fields if counts[field.name] == 1 and field.name not in others)
        return [field for field in unique if columns is None or field.name in asked]

    def level_columns(self, columns: Sequence[str | int] | None, weights: str | None) -> list[str]:
        """Return the text, boolean and dictionary columns, among `columns` if those are given."""
        labels = [f for f in self.fields if holds_levels(f) and f.name != weights]
        asked = {name for key in columns or () for name in self._names(key)}
        # A partition key is clustered only if it is named.
        return [f.name for f in labels if (f.role is None if columns is None else f.name in asked)]

    def _names(self, key: str | int) -> list[str]:
        if self._is_pattern(key):
            return [field.name for field in self._matches(str(key)) if field.role != "stored index"]
        return [key if isinstance(key, str) else self._name_at(key)]

    def requested(
        self, keys: Sequence[str | int], weights: str | None, patterns: bool, categorical: list[str]
    ) -> list[str]:
        literal = [None if patterns and self._is_pattern(key) else self._checked_name(key) for key in keys]
        seen, chosen = set(literal), []
        for key, name in zip(keys, literal, strict=True):
            # Patterns may overlap each other and the names, and each column is taken once.
            new = [name] if name is not None else self._numeric_matches(str(key), weights, categorical)
            new = [each for each in new if name is not None or each not in seen]
            seen.update(new)
            chosen += new
        return chosen + [name for name in categorical if name not in seen]

    def default_choice(
        self,
        weights: str | None,
        excluded: set[str],
        categorical: list[str],
        everything: bool,
        n_model_columns: int | None,
    ) -> list[str]:
        """Return the numeric columns, and the blank ones if those make up the model's number."""
        roles = {
            field.name: "weights" if field.name == weights else field.role for field in self.fields
        } | dict.fromkeys(excluded, "excluded")
        free = [field for field in self.fields if roles[field.name] is None and field.name not in categorical]
        vectors = [field.name for field in free if field.kind in VECTORS]
        scalars = [field.name for field in free if field.kind in NUMERIC]
        if (
            scalars
            and not everything
            and all(map(is_named_as_id, scalars))
            and any(map(self._is_long, vectors))
        ):
            roles, scalars = roles | dict.fromkeys(scalars, "an id"), []
        kept = {*scalars, *(vectors if everything or not scalars else ()), *categorical}
        if n_model_columns and len(kept) < n_model_columns and not vectors:
            blank = {f.name for f in free if f.name not in kept and has_no_values(f, self._scan)}
            kept |= blank if len(kept) + len(blank) == n_model_columns else set()
        taken = [field.name for field in self.fields if field.name in kept]
        left_out = [f"{f.name} ({roles[f.name] or f.type_name})" for f in self.fields if f.name not in kept]
        if not taken:
            raise DaskclusterError(
                f"There is no numeric column in {self.origin}, "
                f"which has {abridge(left_out) or 'no columns'}. "
                "Convert a column to numbers, name booleans, Spark vectors or partition keys in `columns`, "
                "or name text columns in `categorical`."
            )
        if self.named or left_out:
            rest = f" Left out: {abridge(left_out)}." if left_out else ""
            logger.info("Columns taken from %s: %s.%s", self.origin, abridge(taken), rest)
        offered = (f for f in self.fields if roles[f.name] in (None, SPARK_VECTOR))
        counts = Counter(field.name for field in self.fields)
        unused = [field for field in offered if field.name not in kept]
        readable = {field.name for field in unused if counts[field.name] == 1}
        self.notes += unused_feature_warnings(unused, readable, taken, self._scan, self.origin)
        return taken

    def expand(self, names: Iterable[str]) -> list[str]:
        """Replace each vector with its elements."""
        columns: list[str] = []
        for name in names:
            if not self._is_vector(name):
                columns.append(name)
                continue
            elements = [f"{name}[{index}]" for index in range(self._width(name))]
            if clash := [element for element in elements if element in self.by_name]:
                raise DaskclusterError(
                    f"{self.origin} has both the vectors {name!r} and a column {clash[0]!r}. Rename one."
                )
            columns += elements
        return columns

    def vectors(self, columns: Sequence[str]) -> tuple[Vector, ...]:
        """Return the vectors of which some of `columns` are elements."""
        places = defaultdict(list)
        for position, name in enumerate(columns):
            if element := self._element(name):
                places[element[0]].append((element[1], position))
        return tuple(
            Vector(name, self._width(name), *zip(*pairs, strict=True)) for name, pairs in places.items()
        )

    def _is_vector(self, name: str) -> bool:
        return name in self.by_name and self.by_name[name].kind in VECTORS

    def _element(self, name: str) -> tuple[str, int] | None:
        element = None if name in self.by_name else split_element(name)
        return element if element and self._is_vector(element[0]) else None

    def _is_pattern(self, key: str | int) -> bool:
        return isinstance(key, str) and key not in self.by_name and has_magic(key) and not self._element(key)

    def _checked_name(self, key: str | int) -> str:
        if not isinstance(key, str) or (element := self._element(key)) is None:
            return self.stored(key)
        if element[1] >= (width := self._width(element[0])):
            raise DaskclusterError(
                f"There is no column {key!r} in {self.origin}, as the vectors in {element[0]!r} have "
                f"{width:,} values. Give longer vectors, or choose elements from 0 to {width - 1}."
            )
        return key

    def _matches(self, pattern: str) -> list[Field]:
        match = re.compile(fnmatch.translate(pattern)).match
        return [field for field in self.fields if match(field.name)]

    def _numeric_matches(self, pattern: str, weights: str | None, categorical: list[str]) -> list[str]:
        matches = self._matches(pattern)
        if not matches:
            raise DaskclusterError(no_such_column(pattern, self.by_name, self.origin))
        usable = (*NUMERIC, *VECTORS)
        if taken := [
            f.name
            for f in matches
            if f.name in categorical or (f.kind in usable and f.role is None and f.name != weights)
        ]:
            return taken
        found = (f"{f.name} ({'weights' if f.name == weights else f.role or f.type_name})" for f in matches)
        raise DaskclusterError(
            f"The pattern {pattern!r} matches no numeric column of {self.origin}, only {abridge(found)}. "
            "Change it, give booleans and partition keys by their full names, or put text in `categorical`."
        )

    def _first_width(self, name: str) -> int | None:
        return first_width(chunk for table in self._scan([name]) for chunk in table[name].chunks)

    def _is_long(self, name: str) -> bool:
        return (self._first_width(name) or 0) >= LEAST_WIDTH

    def _width(self, name: str) -> int:
        if name not in self._widths:
            width = self._first_width(name)
            if not (width := self._model_lengths.get(name) if width is None else width):
                found = "holds no vector" if width is None else "starts with an empty vector"
                raise DaskclusterError(
                    f"Column {name!r} of {self.origin} {found}. "
                    "Fill it with vectors of one length, or choose other columns."
                )
            check_width(width, f"column {name!r} of {self.origin}")
            self._widths[name] = width
        return self._widths[name]

    def _name_at(self, position: int) -> str:
        if self.named and str(position) in self.by_name:
            # A frame's labels may be numbers, as after a pivot.
            return str(position)
        if self.named:
            raise DaskclusterError(
                f"Choose the columns of {self.origin} by name, not as {position!r}. "
                f"It has {abridge(self.by_name)}."
            )
        if not isinstance(position, int | np.integer) or isinstance(position, bool):
            raise DaskclusterError(f"A column is a name or a position, not {position!r}.")
        # Partition keys follow an array's own columns, and have no positions.
        if not -(count := len(self.fields) - self._n_keys) <= position < count:
            raise DaskclusterError(
                f"There is no column {position} in {self.origin}. Positions run from 0 to {count - 1}."
            )
        return self.fields[position % count].name


def _with_described(
    request: Request, described: Described, resolve: Callable[[Request], Selection]
) -> Selection:
    """Resolve a request together with the columns to profile. Its own come first and keep their kinds."""
    own = resolve(request := replace(request, described=None))
    asked = resolve(
        replace(
            request,
            columns=described.columns,
            categorical=described.categorical,
            if_named=False,
            everything=True,
            known=None,
        )
    )
    names = asked.order
    if described.columns is None:
        names = tuple(dict.fromkeys(names + tuple(name for name in own.order if name not in request.exclude)))
    coded, fitted = {*own.categorical, *asked.categorical}, set(own.order)
    extra, levels = [name for name in names if name not in fitted], tuple(filter(coded.__contains__, names))
    categorical = (*own.categorical, *filter(coded.__contains__, extra))
    both = resolve(
        Request(
            (*own.order, *extra),
            request.weights,
            levels,
            filters=request.filters,
            categorical=categorical,
            vector_lengths=request.vector_lengths,
            decimal=request.decimal,
            na_values=request.na_values,
            spellings=request.spellings,
            known=own.known,
        )
    )
    numeric = tuple(name for name in names if name not in coded)
    return replace(both, order=own.order, notes=own.notes, described=(numeric, levels))
