"""What the models of all methods have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, Self, TypedDict

import numpy as np

from daskcluster.errors import DaskclusterError
from daskcluster.model.records import Integers, Record
from daskcluster.model.schema import Schema

if TYPE_CHECKING:
    from pandas import DataFrame


class Refit(TypedDict):
    """How a refit compares with the model before it. The lists hold cluster ids."""

    previous_created: str
    new: list[int]
    vanished: list[int]
    moved: list[int]
    returned: NotRequired[list[int]]
    measure: str
    score: float
    previous_score: float | None
    worse: bool


class Updates(TypedDict):
    """What a model records of the batches that it has taken in since its fit."""

    count: int
    last_rows: int  #: of the latest batch
    given_weight: float  #: of all rows, as the inputs gave it and with none forgotten
    undescribed: float  #: the share of the weight that has come since rules were last sought
    n_notes: int  #: how many of the first `warnings` are about the latest batch alone


@dataclass(frozen=True, kw_only=True, eq=False)
class Provenance(Record):
    """What a model records of its rows, its fit and its job. docs/model-format.md describes each field."""

    n_rows: int
    n_dropped: int
    n_incomplete: int | None = None
    missing_shares: dict[str, float] = field(default_factory=dict)
    total_weight: float
    weight_scale: float = 1.0  #: the factor that brought relative weights to a mean of one
    constant_columns: list[str] = field(default_factory=list)
    n_passes: int
    seed: int
    files: list[dict[str, Any]]
    table: dict[str, Any] | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str]
    created: str
    k: list[int] | None = None
    refit: Refit | None = None
    updates: Updates | None = None
    left_out: dict[str, str] | None = None  #: None where the columns were not screened
    roles: dict[str, dict[str, str]] = field(default_factory=dict)  #: each column's `role` and its `reason`
    counted_all: bool = False
    figures: dict[str, Any] = field(default_factory=dict)
    separation: dict[str, Any] | None = None
    baseline: dict[str, Any] = field(default_factory=dict)
    identity: str | None = None
    labels: dict[str, Any] | None = None
    column_choice: dict[str, Any] | None = None
    intake: dict[str, Any] | None = None  #: of a job with `update`, beside its table of seen files
    gate: dict[str, Any] | None = None
    held_back: str | None = None
    in_ledger: bool = False
    #: whether it is one of many groups' models, which has no stored rules and measures oddness by itself
    undescribed: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted(Record):
    """The learnt values of a model. Each method adds its own to these, which follow the clusters' ids."""

    label_ids: Integers  #: (K,) the id of each position that `Model.positions` gives
    next_id: int  #: the first id that has never been used
    retired: dict[str, Any] | None = None  #: the clusters that have vanished, so that they can return
    names: dict[str, str] | None = None  #: the user's name for a cluster, by its id in decimal
    oddness: dict[str, Any] | None = None  #: what `outlier_score` compares a row with


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(ABC):
    """A fitted model. Its methods score encoded rows in plain NumPy, and the kernels are tested on them."""

    fitted_type: ClassVar[type[Fitted]]

    method: str
    schema: Schema
    parameters: Mapping[str, Any]  #: the estimator's constructor arguments
    fitted: Fitted
    scores: Mapping[str, Any]  #: the model's row of the sweep table, and the `criterion` that chose it
    provenance: Provenance
    warnings: tuple[str, ...] = ()
    #: `components`, `sweep`, `history`, `drift` and others. A model.json that stands alone has none.
    tables: Mapping[str, DataFrame] = field(default_factory=dict)
    sample: Any = None  #: a `Sample` of the fitted rows for pictures, which is never stored

    @abstractmethod
    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return the position in `fitted.label_ids` of each row's cluster, or −1 for noise."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of values that scoring one row goes through."""

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's probability of each cluster, and that of any noise in a last column."""
        raise self._lacks("probabilities", "auto, gmm or student")

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's log-density, in the encoded units."""
        raise self._lacks("density", "auto, gmm or student")

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, K) distances from the rows to the centres."""
        raise self._lacks("distances to centres", "kmeans, minibatch or kmedoids")

    @property
    def cluster_ids(self) -> np.ndarray:
        """The clusters' ids in ascending order, which is that of the fitted arrays."""
        return np.sort(self.fitted.label_ids)

    @property
    def cluster_names(self) -> dict[int, str]:
        """The name of each cluster that has one, by id."""
        names = self.given_names
        return {one: names[one] for one in self.cluster_ids.tolist() if one in names}

    @property
    def given_names(self) -> dict[int, str]:
        """The names by id, with those of the clusters that have vanished and may return."""
        return {int(one): name for one, name in (self.fitted.names or {}).items()}

    @property
    def noise_weight(self) -> float | None:
        """The share of the rows that is noise, or None for a model without noise."""
        return None

    @property
    def left_out(self) -> Mapping[str, str] | None:
        """The reason for each column that the fit left out, or None if it did not screen them."""
        return self.provenance.left_out

    @property
    def choices(self) -> Mapping[str, list[str]]:
        """The columns of the table of what the fit chose by itself, if it chose anything."""
        return {}

    @property
    def is_precomputed(self) -> bool:
        """Whether the rows are distances to other rows, so that there are no coordinates."""
        return self.parameters.get("metric") == "precomputed"

    @property
    def prediction_schema(self) -> Schema:
        """The schema for new rows, in which `missing` may have been set anew since the fit."""
        return replace(self.schema, missing=self.parameters.get("missing") or self.schema.missing)

    def amended(self, *warnings: str, **provenance: Any) -> Self:
        """Return a copy with more warnings, and with these fields of its provenance changed."""
        warnings = (*self.warnings, *warnings)
        return replace(self, warnings=warnings, provenance=self.provenance.changed(**provenance))

    def with_fitted(self, **changes: Any) -> Self:
        return replace(self, fitted=self.fitted.changed(**changes))

    def with_tables(self, **tables: DataFrame) -> Self:
        return replace(self, tables={**self.tables, **tables})

    def with_description(self, description: Mapping[str, Any]) -> Self:
        """Return a copy with figures of its rows: `columns` of the components table, and `provenance`."""
        components = self.tables["components"].assign(**description["columns"])
        return self.amended(**description["provenance"]).with_tables(components=components)

    def _lacks(self, what: str, methods: str) -> DaskclusterError:
        return DaskclusterError(f"A {self.method} model has no {what}. Use predict, or the method {methods}.")
