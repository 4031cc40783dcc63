"""The columns that an input offers, and those that are taken from it."""

from __future__ import annotations

import difflib
import heapq
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.options import NaValues
from daskcluster.limits import MAX_COLUMNS
from daskcluster.model.spelling import Spelling
from daskcluster.wording import abridge

logger = logging.getLogger("daskcluster")

_NAMES_COMPARED = 200
_ID_NAME = re.compile(r"(^|[_ .])(?i:id|key|index)$|[a-z]I[dD]$")
#: Reads the given columns from their start, in pieces, for as long as it is asked to.
Scan = Callable[[Sequence[str]], Iterator[pa.Table]]


class Kind(Enum):
    """What a column's type means for clustering.

    Where files disagree the earlier kind wins, so that the file with text among numbers is reported.
    """

    VECTOR = auto()  #: a list of NUMBER
    VECTOR32 = auto()  #: a list of FLOAT32, or of bytes
    NUMBER = auto()
    FLOAT32 = auto()  #: float32, a narrower float, or the bytes of an array
    BOOLEAN = auto()
    OTHER = auto()
    EMPTY = auto()  #: no value was seen, so the type is unknown


#: A vector, or rows of unit length, may be an embedding from this width on.
LEAST_WIDTH = 16
#: So many rows are read to tell whether text holds numbers.
SAMPLED_ROWS = 1000
#: Where it is not known, a sparse row is taken to have so many values.
SPARSE_FILL = 32
TEXTS = (pa.string(), pa.large_string(), pa.string_view())
NUMERIC = (Kind.FLOAT32, Kind.NUMBER)
VECTORS = (Kind.VECTOR32, Kind.VECTOR)


#: The type name of text such as "39.1 mm", which may be a measurement or a label.
QUANTITIES = "numbers with units"
#: The type name of text such as "007", which is read as numbers unless labels are wanted.
PADDED = "zero-padded numbers"
#: The type name of text such as "$944.00", which is read as numbers by a spelling of its own.
WRITTEN = "numbers as text"
#: The role of a column whose values are in the names of folders, or in a table's log.
PARTITION_KEY = "partition key"
#: The type name of JSON's objects, and of its arrays that are no vectors.
NESTED = "nested values"
#: The role of Spark's struct of a dense or sparse vector, which is read when it is named, or long and sparse.
SPARK_VECTOR = "Spark vector"
#: Reasons why a column is left out.
NO_VALUES, TIMES = "no values", "dates or times"


@dataclass(frozen=True)
class Field:
    """A column that an input offers."""

    name: str
    kind: Kind
    type_name: str  #: for messages
    role: str | None = None  #: why it is not a measurement whatever its type, such as "partition key"
    kept_type: pa.DataType | None = None  #: the type in which a file's reader hands it over to be kept
    blank: bool = False  #: whether the file has only nulls in it, so that its type is a writer's guess


@dataclass(frozen=True)
class Described:
    """Columns to read beside a model's, each as numbers or as levels by its type. None means all."""

    columns: Any = None
    categorical: Any = ()  #: those that hold levels, whatever their types


@dataclass(frozen=True)
class Request:
    """The columns that the caller asked for. Integers are positions in an input without names."""

    columns: tuple[str | int, ...] | None = None
    weights: str | None = None
    keep: tuple[str | int, ...] = ()
    #: `columns` are a model's, so they are literal, cannot be excluded, and apply only to an input with names
    if_named: bool = False
    exclude: tuple[str | int, ...] = ()
    filters: tuple[tuple[str, str, Any], ...] = ()
    categorical: tuple[str | int, ...] | None = ()  #: None for all text, boolean and dictionary columns
    everything: bool = False  #: whether those join any that `categorical` names, and vectors join numbers
    described: Described | None = None
    #: the length of each of a model's vectors, for a column in which every one is missing
    vector_lengths: Mapping[str, int] | None = None
    n_columns: int | None = None  #: of a model that finds them by position
    decimal: str | None = None  #: the mark that the caller stated for numbers in text
    na_values: NaValues = field(default_factory=NaValues)
    spellings: Mapping[str, Spelling] = field(default_factory=dict)  #: that a model's columns had at its fit
    #: the number of a model's sparse columns, which is 0 for a model of dense rows
    sparse_width: int | None = None
    feature_names: tuple[str, ...] | None = None
    keep_all: bool = False  #: whether every column is kept, less those of `exclude`
    known: str | None = None  #: a column of classes to keep, which the input of a model may lack

    def gap_words(self, name: str) -> list[str]:
        """Return the further words that mean a missing value in a column."""
        return [value for value in self.na_values.of(name) if isinstance(value, str)]


@dataclass(frozen=True)
class Everything:
    """A value for `categorical` that asks for every column which could be clustered."""

    categorical: Any = None  #: those that hold levels, whatever their types


@dataclass(frozen=True)
class Vector:
    """The elements that are taken from a column of vectors."""

    name: str
    width: int
    elements: tuple[int, ...]
    positions: tuple[int, ...]  #: of each of the elements, among the selection's columns


@dataclass(frozen=True)
class SparseVector:
    """A column whose vectors are the rows, and stay sparse."""

    name: str
    width: int
    fill: int  #: the usual number of values in one


@dataclass(frozen=True)
class Selection:
    """A request resolved against an input."""

    columns: tuple[str, ...]
    weights: str | None
    keep: tuple[str, ...]
    dtype: np.dtype
    named: bool
    vectors: tuple[Vector, ...] = ()
    filters: tuple[tuple[str, str, Any], ...] = ()
    notes: tuple[str, ...] = ()  #: what the user should be warned of
    categorical: tuple[str, ...] = ()  #: they are among `keep`, and not among `columns`
    order: tuple[str, ...] = ()  #: those and `columns`, as the input or the caller has them
    optional: tuple[str, ...] = ()  #: those that were taken though nobody named them
    left_out: tuple[tuple[str, str], ...] = ()  #: the columns that were then not taken, each with the reason
    #: the numeric and the categorical columns to describe, which may go beyond those of `order`
    described: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    #: Those of `columns` that are read from text, each with its spelling and its further words for a gap.
    #: They are among `keep`.
    written: Mapping[str, tuple[Spelling, list[str]]] = field(default_factory=dict)
    durations: tuple[str, ...] = ()  #: those of `columns` that have the type of a duration
    sparse: SparseVector | None = None  #: in place of any `columns`
    known: str | None = None  #: the column of classes, which is among `keep`

    @cached_property
    def scalars(self) -> dict[str, int]:
        """The position of each chosen column that is stored as plain numbers."""
        elements = {position for vector in self.vectors for position in vector.positions}
        return {
            name: position
            for position, name in enumerate(self.columns)
            if position not in elements and name not in self.written
        }

    @cached_property
    def whole_vector(self) -> Vector | None:
        """The vector whose elements, in their order, are all of the columns, if there is one."""
        places = tuple(range(len(self.columns)))
        whole = (v for v in self.vectors if v.width == len(places) and v.elements == v.positions == places)
        return next(whole, None)

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The stored columns to read as numbers: the chosen ones, then the weights."""
        weights = () if self.weights is None else (self.weights,)
        return (*self.scalars, *self.vector_names, *weights)

    @property
    def vector_names(self) -> list[str]:
        return [self.sparse.name] if self.sparse else [vector.name for vector in self.vectors]

    @property
    def needed(self) -> list[str]:
        """The stored columns to read for any purpose, each once."""
        return list(dict.fromkeys((*self.numeric, *self.keep, *(column for column, _, _ in self.filters))))

    @property
    def n_read(self) -> int:
        """The number of values that are decoded for each row. A vector is decoded whole."""
        elements = self._sparse_values + sum(vector.width - 1 for vector in self.vectors)
        return len(self.numeric) + len(self.keep) + elements

    @property
    def row_bytes(self) -> int:
        return (len(self.columns) + len(self.categorical) + self._sparse_values) * self.dtype.itemsize

    @property
    def _sparse_values(self) -> int:
        """The values and indices to allow for in a sparse row. The first rows may be unusually empty."""
        return 2 * max(self.sparse.fill, SPARSE_FILL) if self.sparse else 0


def check_width(count: int, origin: str) -> None:
    """Refuse too many columns, before anything is built for each."""
    if count > MAX_COLUMNS:
        raise DaskclusterError(
            f"There are {count:,} columns in {origin}, and the limit is {MAX_COLUMNS:,}. "
            "Transpose it if its rows and columns are swapped, or reduce it to fewer columns first."
        )


def default_names(count: int, origin: str = "the input") -> tuple[str, ...]:
    """Name the columns of an input that has no names."""
    check_width(count, origin)
    return tuple(f"x{position}" for position in range(count))


def is_named_as_id(name: str) -> bool:
    """Return whether a column's name ends in id, key or index."""
    return bool(_ID_NAME.search(name))


def has_no_values(column: Field, scan: Scan) -> bool:
    """Return whether a column is blank. It is read only as far as its first value."""
    if column.blank or column.kind is Kind.EMPTY:
        return True
    # A partition key is in no file, so a scan would find nothing.
    return column.role != PARTITION_KEY and all(is_blank(rows[column.name]) for rows in scan([column.name]))


def check_fields(fields: Sequence[Field], selection: Selection, origin: str, scan: Scan) -> None:
    """Refuse an input, or one file of it, that cannot supply the selected columns."""
    counts = Counter(column.name for column in fields)
    for name in (*selection.numeric, *selection.keep):
        if not counts[name] and name != selection.known:
            raise DaskclusterError(
                f"{origin} lacks the column {name!r}, which other files have. "
                "Leave out the file, or name shared columns in `columns`."
            )
        if counts[name] > 1:
            raise DaskclusterError(
                f"{origin} has {counts[name]} columns called {name!r}. Rename all but one."
            )
    numeric, vectors = set(selection.numeric), set(selection.vector_names)
    for column in fields:
        if column.name not in numeric:
            continue
        unfit = column.kind is Kind.OTHER or (column.kind in VECTORS) != (column.name in vectors)
        if unfit and not has_no_values(column, scan):
            wanted = "vectors of numbers" if column.name in vectors else "numbers"
            raise DaskclusterError(
                f"Column {column.name!r} of {origin} holds {column.type_name}, not {wanted}. "
                f"Convert it to {wanted}, name it in `categorical`, or choose other columns."
            )


def no_such_column(name: str, names: Collection[str], origin: str) -> str:
    """Say that a name or pattern matches none of `names`, and what may have been meant."""
    if not names:
        return f"There is no column {name!r} in {origin}, which is empty. Check the input and `columns`."
    folded = {other.casefold(): other for other in names}
    wanted = name.casefold()
    # difflib takes seconds on the widest inputs, so shared pairs of letters make a shortlist for it.
    pairs = set(pairwise(wanted))
    likely = heapq.nsmallest(_NAMES_COMPARED, folded, key=lambda other: len(pairs ^ set(pairwise(other))))
    near = [repr(folded[match]) for match in difflib.get_close_matches(wanted, likely)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    return f"There is no column {name!r} in {origin}.{hint} Its columns are {abridge(names)}."


def is_blank(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether every cell is null, a list of nulls, or text of nothing but spaces."""
    if cells.null_count == len(cells) or getattr(cells.type, "value_type", None) == pa.null():
        return True
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind not in TEXTS:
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
