"""The one description of a model's columns, which encodes rows for the fit, prediction and scoring alike.

An encoded row holds the numeric columns, transformed, and then the code of each categorical column. A gap
that is kept is NaN. Sparse rows are either projected to numeric columns, or stay sparse and have no columns.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.classes import KnownClasses
from daskcluster.model.levels import Level, Levels
from daskcluster.model.sparse import SparseRows
from daskcluster.model.sparse_columns import SparseColumns
from daskcluster.model.spelling import Spelling
from daskcluster.model.steps import (
    BlankMissingCodes,
    CodeLevels,
    FoldIndicators,
    InputRows,
    ScaleToUnitLength,
    Step,
    Transform,
    TransformColumn,
    widened,
)
from daskcluster.wording import abridge

_ELEMENT = re.compile(r"(.*)\[(0|[1-9][0-9]{0,17})\]", re.DOTALL)


def split_element(name: str) -> tuple[str, int] | None:
    """Return the column and the index that a name such as `embedding[3]` would mean."""
    match = _ELEMENT.fullmatch(name)
    return (match[1], int(match[2])) if match else None


@dataclass(frozen=True)
class Schema:
    """The columns' names, kinds, levels, transforms and scales, and what a missing value does."""

    columns: tuple[str, ...]  #: the numeric ones, then the categorical ones
    named: bool  #: whether prediction matches the columns by name
    missing: str = "drop"
    #: the `offset` and `scale` of the numeric columns, if they are standardised
    scaling: Mapping[str, list[float]] | None = None
    levels: tuple[Levels, ...] = ()  #: of each categorical column
    transforms: Mapping[int, Transform] = field(default_factory=dict)  #: by the column's place
    order: tuple[str, ...] = ()  #: the columns as the fitted input had them, where that is another order
    unit: bool = False  #: whether a row counts by its direction alone, and a zero row as missing
    #: whether the columns are the coordinates of one space, and mean nothing one by one
    embedding: bool = False
    #: by a numeric column's place, the numbers and the words that mean a missing value there
    na_values: Mapping[int, tuple[Level, ...]] = field(default_factory=dict)
    #: by a numeric column's place, how the fitted input wrote its numbers, where it had them as text
    spellings: Mapping[int, Spelling] = field(default_factory=dict)
    sparse: SparseColumns | None = None  #: the input's columns, if it is sparse
    known: KnownClasses | None = None  #: the column of classes, which is not among `columns`

    @staticmethod
    def restore(document: Mapping[str, Any]) -> "Schema":
        """Return the schema of a model.json."""
        levels, transforms = document["levels"], document["transforms"]
        categorical = [entry["column"] for entry in levels]
        columns = (*(name for name in document["columns"] if name not in categorical), *categorical)
        return Schema(
            columns,
            document["named"],
            document["missing"],
            document["scaling"],
            tuple(map(Levels.restore, levels)),
            {j: item for j, name in enumerate(columns) if (item := Transform.parse(transforms.get(name)))},
            tuple(document["columns"]) if levels else (),
            document["unit"],
            document.get("embedding", False),
            {columns.index(name): tuple(values) for name, values in document["na_values"].items()},
            {columns.index(name): Spelling(**item) for name, item in document["spellings"].items()},
            SparseColumns.restore(document["sparse"]) if "sparse" in document else None,
            KnownClasses.restore(document["known"]) if "known" in document else None,
        )

    def stored(self) -> dict[str, Any]:
        """Return the schema's keys of model.json."""
        stored = {
            "columns": list(self.input_columns),
            "named": self.named,
            "scaling": self.scaling,
            "levels": [{"column": name, **item.stored()} for name, item in self.categorical.items()],
            "transforms": self.named_transforms,
            "missing": self.missing,
            "unit": self.unit,
            "na_values": {self.columns[place]: list(values) for place, values in self.na_values.items()},
            "spellings": {self.columns[place]: vars(item) for place, item in self.spellings.items()},
        }
        optional = {
            "embedding": self.embedding,
            "sparse": self.sparse and self.sparse.stored(),
            "known": self.known and self.known.stored(),
        }
        return stored | {key: value for key, value in optional.items() if value}

    @property
    def stays_sparse(self) -> bool:
        """Whether the encoded rows are sparse too."""
        return self.sparse is not None and self.sparse.projection is None

    @property
    def n_read(self) -> int:
        """The number of columns that an input must have."""
        return self.sparse.width if self.sparse else len(self.read_columns)

    @property
    def reinterprets_cells(self) -> bool:
        """Whether some cell means something other than it says, which a reader of format 2 would miss."""
        levels = (item.gaps or item.indicators or item.blank is not None for item in self.levels)
        return bool(self.na_values or self.spellings or any(levels))

    @property
    def changes_columns(self) -> bool:
        """Whether encoding does anything to single columns."""
        return bool(self.levels or self.transforms or self.na_values)

    @property
    def steps(self) -> list[Step]:
        """The steps that encode a row, in order. None standardises, as models keep the input's units."""
        steps: list[Step] = [*filter(None, [self.sparse, self.sparse and self.sparse.projection])]
        steps += [BlankMissingCodes(place, codes) for place, codes in self.na_values.items()]
        steps += [TransformColumn(j, self.columns[j], item) for j, item in self.transforms.items()]
        for place, (name, levels) in enumerate(self.categorical.items(), len(self.numeric)):
            steps.append(
                FoldIndicators(place, levels) if levels.indicators else CodeLevels(place, name, levels)
            )
        return [*steps, ScaleToUnitLength()] if self.unit else steps

    def encode(self, rows: InputRows) -> np.ndarray:
        """Return the encoded rows, those with gaps included. Plain numbers are not copied."""
        values = widened(rows.numbers)
        if self.changes_columns:
            dtype = np.float64 if self.transforms else values.dtype
            values = np.empty((len(values), len(self.columns)), dtype, "F")
            values[:, : len(self.numeric)] = rows.numbers
        for step in self.steps:
            values = step.apply(values, rows)
        return values

    def gaps(self, values: np.ndarray, rows: InputRows) -> np.ndarray:
        """Return which of the encoded `values` of `rows` are missing, and refuse those that must not be.

        Sparse rows have one flag each, which says that the row cannot be used.
        """
        if self.sparse:
            return self._sparse_gaps(values, rows)
        if (infinite := np.isinf(values)).any():
            raise DaskclusterError(
                f"Column {self.columns[infinite.any(axis=0).argmax()]!r} of {rows.origin} holds an infinite "
                "value. Replace infinity with a null to make it missing, or leave the column out."
            )
        gaps = np.isnan(values)
        if self.missing == "raise" and gaps.any():
            raise self._gap_error(np.isnan(rows.numbers) if self.unit else gaps, rows)
        return gaps

    def keeps(self, gaps: np.ndarray) -> np.ndarray:
        """Return whether each row stays, given which of its values are missing."""
        return np.logical_not(gaps.all(axis=1) if self.missing == "keep" else gaps.any(axis=1))

    def encode_numbers(self, numbers: np.ndarray, origin: str) -> np.ndarray:
        """Encode rows of the numeric columns alone. `origin` names them in errors."""
        return replace(self, columns=self.numeric, levels=(), unit=False, na_values={}, sparse=None).encode(
            InputRows(numbers, origin)
        )

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return encoded rows, or their numeric part, with the numbers in the input's units."""
        decoded = np.array(values, np.float64)
        for place, transform in self.transforms.items():
            decoded[..., place] = transform.invert(decoded[..., place])
        return decoded

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """Return the term that turns each encoded row's log-density into that of the input's row."""
        terms = (transform.log_derivative(values[:, place]) for place, transform in self.transforms.items())
        return sum(map(np.nan_to_num, terms), np.zeros(len(values)))

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The columns in the order in which the fitted input had them."""
        return self.order or self.columns

    @property
    def read_columns(self) -> tuple[str, ...]:
        """The columns that an input must have, in order. A one-hot category has its indicators there."""
        return self.expanded(self.input_columns)

    def expanded(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the names, with each one-hot category replaced by its indicators."""
        indicators = {name: levels.indicators for name, levels in self.categorical.items()}
        return tuple(each for name in names for each in indicators.get(name) or [name])

    def renamed(self, names: Sequence[str]) -> "Schema":
        """Return the schema of an input that has these names for the `expanded` encoded columns."""
        new = dict(zip(self.expanded(self.columns), names, strict=True))
        levels = [
            replace(item, indicators=tuple(map(new.__getitem__, item.indicators)))
            if item.indicators
            else item
            for item in self.levels
        ]
        columns, order = (tuple(new.get(name, name) for name in old) for old in (self.columns, self.order))
        return replace(self, columns=columns, order=order, levels=tuple(levels))

    def with_na_values(self, stated: Callable[[str], Sequence[Level]]) -> "Schema":
        """Return the schema in which the values that are `stated` for each column's name are missing too."""
        na_values = {
            place: values
            for place, name in enumerate(self.numeric)
            if (values := tuple(dict.fromkeys([*self.na_values.get(place, ()), *stated(name)])))
        }

        def with_gaps(name: str, item: Levels) -> Levels:
            return (
                replace(item, gaps=tuple(dict.fromkeys([*item.gaps, *stated(name)])))
                if stated(name)
                else item
            )

        levels = tuple(with_gaps(name, item) for name, item in self.categorical.items())
        known = self.known and replace(self.known, levels=with_gaps(self.known.column, self.known.levels))
        return replace(self, na_values=na_values, levels=levels, known=known)

    @property
    def numeric(self) -> tuple[str, ...]:
        return self.columns[: len(self.columns) - len(self.levels)]

    @property
    def categorical(self) -> dict[str, Levels]:
        return dict(zip(self.columns[len(self.numeric) :], self.levels, strict=True))

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @property
    def level_names(self) -> list[str]:
        """The name `column=level` for every level of every categorical column."""
        return [f"{name}={label}" for name, levels in self.categorical.items() for label in levels.labels]

    @property
    def missing_code_list(self) -> str:
        """The numeric columns' codes for a missing value, in words."""
        listed = ((self.columns[place], map(str, codes)) for place, codes in self.na_values.items())
        return abridge(f"{' and '.join(codes)} in {name}" for name, codes in listed)

    @property
    def named_transforms(self) -> dict[str, Any]:
        """The transforms in the form of the `transforms` parameter."""
        return {self.columns[place]: transform.stored() for place, transform in self.transforms.items()}

    @property
    def scale(self) -> np.ndarray:
        """What each numeric column is divided by before distances or spherical variances compare them."""
        if self.unit:
            # The squared distance between two directions is then 1 − cos.
            return np.full(len(self.numeric), 2**0.5)
        return np.ones(len(self.numeric)) if self.scaling is None else np.array(self.scaling["scale"])

    def standardized(self, mean: np.ndarray, deviation: np.ndarray) -> "Schema":
        """Return the schema with these means and standard deviations of the columns as its scaling."""
        d, scale = len(self.numeric), np.where(deviation > 0, deviation, 1.0)
        return replace(self, scaling={"offset": mean[:d].tolist(), "scale": scale[:d].tolist()})

    def find(self, keys: str | int | Iterable[str | int]) -> list[int]:
        """Return the places of columns that are given by name, or by position in the input."""
        places = []
        for key in [keys] if isinstance(keys, str | int | np.integer) else keys:
            by_position = isinstance(key, int | np.integer) and 0 <= key < len(self.columns)
            if (name := self.input_columns[int(key)] if by_position else key) not in self.columns:
                raise DaskclusterError(
                    f"The model has no column {key!r}. Its columns are {abridge(self.columns)}."
                )
            places.append(self.columns.index(str(name)))
        if len(set(places)) != max(1, len(places)):
            raise DaskclusterError("Give at least one column, and each only once.")
        return places

    def select(self, places: list[int]) -> "Schema":
        """Return the schema of some of the columns. Numeric ones go first, and `order` follows `places`."""
        d = len(self.numeric)
        numeric, coded = [j for j in places if j < d], [j for j in places if j >= d]
        return replace(
            self,
            columns=tuple(self.columns[j] for j in numeric + coded),
            scaling=self.scaling
            and {key: [values[j] for j in numeric] for key, values in self.scaling.items()},
            levels=tuple(self.levels[j - d] for j in coded),
            transforms={new: self.transforms[j] for new, j in enumerate(numeric) if j in self.transforms},
            na_values={new: self.na_values[j] for new, j in enumerate(numeric) if j in self.na_values},
            spellings={new: self.spellings[j] for new, j in enumerate(numeric) if j in self.spellings},
            order=tuple(self.columns[j] for j in places) if coded else (),
            sparse=None,
        )

    def encodes_like(self, other: "Schema") -> bool:
        """Return whether both have the same columns, kinds and transforms, in any order and any levels."""
        kinds = [(set(side.numeric), set(side.categorical), side.named_transforms) for side in (self, other)]
        # Each fit learns a projection of its own.
        projections = [side.sparse and (side.sparse.projection,) for side in (self, other)]
        if projections[0] != projections[1]:
            return False
        return kinds[0] == kinds[1] and (self.unit, self.embedding) == (other.unit, other.embedding)

    def places_of(self, other: "Schema") -> np.ndarray:
        """Return where each of the other schema's columns stands among these."""
        places = {name: place for place, name in enumerate(self.columns)}
        return np.array([places[name] for name in other.columns], np.intp)

    def codes_of(self, other: "Schema") -> list[np.ndarray]:
        """Return, for each of the other's categorical columns, the code here of each level, or NaN."""
        return [
            np.array([self.categorical[name].code(label) for label in levels.labels], np.float64)
            for name, levels in other.categorical.items()
        ]

    def _sparse_gaps(self, values: Any, rows: InputRows) -> np.ndarray:
        if isinstance(values, SparseRows):
            gaps = values.by_row(np.isnan(values.data), np.logical_or) | (self.unit & (values.counts == 0))
        else:
            gaps = np.isnan(values[:, 0])
        if self.missing == "raise" and gaps.any():
            cause = "has a missing value (NaN)" + ", or is all zeros and so has no direction" * self.unit
            raise DaskclusterError(
                f'A row of {rows.origin} {cause}. Filter such rows out, or drop them with missing="drop".'
            )
        return gaps[:, None]

    def _gap_error(self, gaps: np.ndarray, rows: InputRows) -> DaskclusterError:
        if not gaps.any():
            return DaskclusterError(
                f"A row of {rows.origin} is all zeros, so it has no direction for the cosine. Filter such "
                'rows out, or drop them with missing="drop".'
            )
        place = int(gaps.any(axis=0).argmax())
        name, cause = self.columns[place], "missing values (NaN)"
        if place in self.na_values:
            cause = f"missing values (NaN, or {abridge(map(repr, self.na_values[place]))})"
        if (levels := self.categorical.get(name)) and rows.read_levels and not levels.indicators:
            cells, places = rows.read_levels(name)
            if (cell := levels.cleaned(cells[places[gaps[:, place].argmax()]])) is not None:
                cause = f"the unknown level {cell!r}, which counts as missing"
        return DaskclusterError(
            f"Column {name!r} of {rows.origin} has {cause}. Fill them, leave the column out, drop those "
            'rows with missing="drop", or use what they have with missing="keep".'
        )
