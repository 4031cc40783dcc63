"""The one description of a model's columns, which encodes rows for the fit, prediction and labels alike.

An encoded row holds the numeric columns, transformed, and then the code of each categorical column. A gap
that is kept is NaN.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import Chunk, ColumnStatistics
from daskcluster.features.levels import Levels, distinct
from daskcluster.features.transforms import Transform
from daskcluster.io.columns import abridge
from daskcluster.io.source import Batch
from daskcluster.kernels.column_statistics import column_moments, column_steps
from daskcluster.kernels.distances import unit_rows
from daskcluster.kernels.moments import Moments

# A value is common if it fills this share of its column.
_COMMON = 0.02


@dataclass(frozen=True)
class Schema:
    """The columns' names, kinds, levels, transforms and scales, and what a missing value does."""

    columns: tuple[str, ...]  #: the numeric ones, then the categorical ones
    named: bool  #: whether prediction matches the columns by name
    missing: str = "drop"
    scaling: dict[str, list[float]] | None = (
        None  #: `offset` and `scale` of the numeric ones, if standardised
    )
    levels: tuple[Levels, ...] = ()  #: of each categorical column
    transforms: Mapping[int, Transform] = field(default_factory=dict)  #: by the column's place
    order: tuple[str, ...] = ()  #: the columns as the fitted input had them, where that is another order
    unit: bool = False  #: whether a row counts by its direction alone, and a zero row as missing

    @staticmethod
    def restore(document: dict[str, Any]) -> "Schema":
        """From model.json."""
        levels, transforms = document.get("levels", {}), document.get("transforms", {})
        categorical = [entry["column"] for entry in levels]
        columns = (*(name for name in document["columns"] if name not in categorical), *categorical)
        return Schema(
            columns,
            document["named"],
            document.get("missing") or document["parameters"].get("missing") or "drop",
            document["scaling"],
            tuple(Levels(tuple(entry["values"]), entry["pooled"]) for entry in levels),
            {j: item for j, name in enumerate(columns) if (item := Transform.parse(transforms.get(name)))},
            tuple(document["columns"]) if levels else (),
            document.get("unit", False),
        )

    def stored(self) -> dict[str, Any]:
        """The schema's keys of model.json. Format 1 has no `levels`, `transforms` or `missing`."""
        stored = {"columns": list(self.input_columns), "named": self.named, "scaling": self.scaling}
        if not (self.levels or self.transforms or self.missing == "keep" or self.unit):
            return stored
        levels = [
            {"column": name, "values": list(item.values), "pooled": item.pooled}
            for name, item in self.categorical.items()
        ]
        return (
            stored
            | {"levels": levels, "transforms": self.named_transforms, "missing": self.missing}
            | ({"unit": True} if self.unit else {})
        )

    @property
    def input_columns(self) -> tuple[str, ...]:
        """In the order in which an input without names must have them."""
        return self.order or self.columns

    @property
    def numeric(self) -> tuple[str, ...]:
        return self.columns[: len(self.columns) - len(self.levels)]

    @property
    def categorical(self) -> dict[str, Levels]:
        return dict(zip(self.columns[len(self.numeric) :], self.levels, strict=True))

    @property
    def level_names(self) -> list[str]:
        """`column=level` for every level of every categorical column."""
        return [f"{name}={label}" for name, levels in self.categorical.items() for label in levels.labels]

    @property
    def named_transforms(self) -> dict[str, Any]:
        """In the form of the `transforms` parameter."""
        return {self.columns[place]: transform.stored() for place, transform in self.transforms.items()}

    @property
    def scale(self) -> np.ndarray:
        """What each numeric column is divided by before distances or spherical variances compare them."""
        if self.unit:
            # The squared distance between two directions is then 1 − cos.
            return np.full(len(self.numeric), 2**0.5)
        return np.ones(len(self.numeric)) if self.scaling is None else np.array(self.scaling["scale"])

    def standardized(self, statistics: ColumnStatistics) -> "Schema":
        """With the numeric columns' means and standard deviations as their scaling."""
        mean, deviation = statistics.mean[: len(self.numeric)], statistics.deviation[: len(self.numeric)]
        return replace(
            self, scaling={"offset": mean.tolist(), "scale": np.where(deviation > 0, deviation, 1.0).tolist()}
        )

    def find(self, keys: str | int | Iterable[str | int]) -> list[int]:
        """The places of columns that are given by name, or by position in the input."""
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
        """Of some of the columns. The numeric ones go first, and `order` follows `places`."""
        d = len(self.numeric)
        numeric, coded = [j for j in places if j < d], [j for j in places if j >= d]
        return replace(
            self,
            columns=tuple(self.columns[j] for j in numeric + coded),
            scaling=self.scaling
            and {key: [values[j] for j in numeric] for key, values in self.scaling.items()},
            levels=tuple(self.levels[j - d] for j in coded),
            transforms={new: self.transforms[j] for new, j in enumerate(numeric) if j in self.transforms},
            order=tuple(self.columns[j] for j in places) if coded else (),
        )

    def encodes_like(self, other: "Schema") -> bool:
        """Whether both have the same columns, kinds and transforms, in any order and with any levels."""
        kinds = [(set(side.numeric), set(side.categorical), side.named_transforms) for side in (self, other)]
        return kinds[0] == kinds[1] and self.unit == other.unit

    def places_of(self, other: "Schema") -> np.ndarray:
        """Where each of the other's columns stands among these."""
        places = {name: place for place, name in enumerate(self.columns)}
        return np.array([places[name] for name in other.columns], np.intp)

    def codes_of(self, other: "Schema") -> list[np.ndarray]:
        """For each of the other's categorical columns, the code here of each of its levels, or NaN."""
        return [
            np.array([self.categorical[name].code(label) for label in levels.labels], np.float64)
            for name, levels in other.categorical.items()
        ]

    def transformed(self, values: np.ndarray, origin: str) -> np.ndarray:
        """Rows of the numeric columns, from the input's units. `origin` names them in errors."""
        return replace(self, columns=self.numeric, levels=())._numbers(Batch(values, None, origin))

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Encoded rows, or their numeric part, with the numbers in the input's units."""
        decoded = np.array(values, np.float64)
        for place, transform in self.transforms.items():
            decoded[..., place] = transform.invert(decoded[..., place])
        return decoded

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """(n,) what turns the log-density of encoded rows into that of the input's."""
        terms = (transform.log_derivative(values[:, place]) for place, transform in self.transforms.items())
        return sum(map(np.nan_to_num, terms), np.zeros(len(values)))

    def steps(self, values: np.ndarray, weights: np.ndarray, statistics: ColumnStatistics) -> np.ndarray:
        """The resolution of each numeric column, from a sample of encoded rows.

        A transform stretches the input's steps unevenly. That of a typical row is taken, or the wider one
        of a value so common that a component could collapse onto it, as small counts are.
        """
        d = len(self.numeric)
        steps = column_steps(self.decode(values[:, :d]), weights, statistics.deviation[:d])
        for place, transform in self.transforms.items():
            if (seen := ~np.isnan(values[:, place])).any() and statistics.deviation[place] > 0:
                points, places = np.unique(values[seen, place], return_inverse=True)
                slopes, counts = transform.log_derivative(points), np.bincount(places, weights[seen])
                typical = np.quantile(slopes, 0.5, weights=counts, method="inverted_cdf")
                common = counts > max(_COMMON * counts.sum(), 2 * weights[seen].min())
                steps[place] *= np.exp(slopes[common].max(initial=typical))
        return steps

    def encode(self, batch: Batch, weights_column: str | None = None) -> tuple[Chunk, ColumnStatistics]:
        """The batch's usable rows, and their statistics. This alone decides what a missing value does."""
        values, weights = self._numbers(batch), batch.weights
        if weights is not None:
            self._check_weights(weights, batch.origin, weights_column)
        moments = column_moments(values, weights)
        # Finite moments vouch for every value, which spares clean data a second scan.
        gaps = None if np.isfinite(moments.scatter).all() else self._gaps(values, batch)
        usable = kept = None if gaps is None else self.keeps(gaps)
        if weights is not None and not (weights > 0).all():
            kept = ~np.isnan(weights) & (True if kept is None else kept)
            usable = kept & (weights > 0)
        skipped = None
        if usable is not None and not usable.all():
            left_out = np.flatnonzero(~usable)
            skipped = left_out - np.arange(len(left_out))
            values = np.compress(usable, values.T, axis=1).T if values.flags.f_contiguous else values[usable]
            weights = None if weights is None else weights[usable]
            moments = column_moments(values, weights)
        total = float(moments.counts[0])
        if gaps is not None and self.missing == "keep" and len(values):
            with np.errstate(over="ignore", invalid="ignore"):
                moments = Moments.observed(values, weights, np.zeros(len(values), np.intp), 1)
        jacobians = self.log_jacobian(values) if self.transforms else np.zeros(0)
        statistics = ColumnStatistics(
            n_input=len(batch.values),
            n_rows=len(values),
            n_dropped=0 if kept is None else int((~kept).sum()),
            total_weight=total,
            log_jacobian=float(
                jacobians @ weights if weights is not None and self.transforms else jacobians.sum()
            ),
            gaps=np.zeros(len(self.columns), np.int64) if gaps is None else gaps.sum(axis=0),
            n_incomplete=0 if gaps is None else int(gaps[usable].any(axis=1).sum()),
            moments=replace(moments, counts=moments.counts * np.ones(moments.means.shape)),
        )
        return Chunk(
            values, None if weights is None else np.ascontiguousarray(weights), 0, skipped
        ), statistics

    def keeps(self, gaps: np.ndarray) -> np.ndarray:
        """(n,) whether each row stays, given which of its values are missing."""
        return np.logical_not(gaps.all(axis=1) if self.missing == "keep" else gaps.any(axis=1))

    def _numbers(self, batch: Batch) -> np.ndarray:
        if not (self.levels or self.transforms):
            return unit_rows(batch.values) if self.unit else batch.values
        d, dtype = len(self.numeric), np.float64 if self.transforms else batch.values.dtype
        values = np.empty((len(batch.values), len(self.columns)), dtype, "F")
        values[:, :d] = batch.values
        # A row of weight 0 is absent, so it has no unknown level and no value outside a domain.
        absent = np.zeros(0, np.intp) if batch.weights is None else np.flatnonzero(batch.weights == 0)
        values[np.ix_(absent, np.array(list(self.transforms), np.intp))] = 1
        for place, transform in self.transforms.items():
            if transform.cofactor is None and (outside := values[:, place] <= 0).any():
                raise DaskclusterError(
                    f"Column {self.columns[place]!r} of {batch.origin} holds "
                    f"{values[outside.argmax(), place]:.10g}, "
                    'which has no logarithm. Use the transform "asinh", which takes any number, or '
                    "filter such rows out."
                )
            values[:, place] = transform.apply(values[:, place])
        for place, (name, levels) in enumerate(self.categorical.items(), d):
            values[:, place] = levels.codes(batch, name)
            values[absent, place] = 0
        return values

    def _gaps(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        if (infinite := np.isinf(values)).any():
            raise DaskclusterError(
                f"Column {self.columns[infinite.any(axis=0).argmax()]!r} of {batch.origin} holds an infinite "
                "value. Replace infinity with a null to make it missing, or leave the column out."
            )
        if (gaps := np.isnan(values)).any() and self.missing == "raise":
            name, cause = self.columns[place := int(gaps.any(axis=0).argmax())], "missing values (NaN)"
            if self.unit and not (holes := np.isnan(batch.values)).any():
                raise DaskclusterError(
                    f"A row of {batch.origin} is all zeros, so it has no direction for the cosine. Filter "
                    'such rows out, or drop them with missing="drop".'
                )
            name = self.columns[holes.any(axis=0).argmax()] if self.unit else name
            if name in self.categorical:
                cells, places = distinct(batch, name)
                if (cell := cells[places[gaps[:, place].argmax()]]) is not None:
                    cause = f"the unknown level {cell!r}, which counts as missing"
            raise DaskclusterError(
                f"Column {name!r} of {batch.origin} has {cause}. Fill them, leave the column out, drop those "
                'rows with missing="drop", or use what they have with missing="keep".'
            )
        return gaps

    def _check_weights(self, weights: np.ndarray, origin: str, column: str | None) -> None:
        origin = origin if column is None else f"column {column!r} of {origin}"
        if (wrong := (weights < 0) | np.isinf(weights)).any():
            kind = "A negative" if weights[wrong][0] < 0 else "An infinite"
            raise DaskclusterError(
                f"{kind} weight, {weights[wrong][0]:g}, is among the weights of {origin}. "
                "A weight counts copies of its row: make each finite, and zero or more."
            )
        if self.missing == "raise" and np.isnan(weights).any():
            raise DaskclusterError(
                f'A weight of {origin} is missing. Fill it, or drop its row with missing="drop".'
            )
