"""A model together with the sample of rows from which its tables and pictures are made."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from daskcluster.describe.clusters import Clusters
from daskcluster.describe.figures import COLUMNS
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.errors import DaskclusterError
from daskcluster.estimation.mixture import Mixture
from daskcluster.io.sparse import as_scipy
from daskcluster.kernels.moments import share
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.registry import METHODS, compiled_predictor, method_of
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.model.schema import Schema, split_element
from daskcluster.model.sparse_centres import SparseCentreModel
from daskcluster.wording import with_name

#: A row whose top probability is lower is uncertain.
CERTAIN = 0.8
_MOST_ROWS, _MOST_BYTES = 4000, 4 * 2**20
# A map needs rows from each of many clusters, and its cost grows with their square.
_MOST_MAPPED_ROWS, _MOST_MAPPED_BYTES = 3000, 16 * 2**20
_MANY_COLUMNS = 32


def sample_to_show(rows: Rows, seed: int) -> Sample:
    """Draw enough rows for a picture, and fewer where they have many columns."""
    generator = np.random.default_rng(seed)
    if rows.schema.stays_sparse:
        sample = rows.sparse_sample(_MOST_MAPPED_ROWS, generator)
        return sample.thin(max(1, len(sample) * _MOST_MAPPED_BYTES // sample.values.nbytes), generator)
    mapped = _are_coordinates(rows.schema, rows.schema.unit)
    most, n_bytes = (_MOST_MAPPED_ROWS, _MOST_MAPPED_BYTES) if mapped else (_MOST_ROWS, _MOST_BYTES)
    return rows.sample(max(1, min(most, n_bytes // (8 * len(rows.columns)))), generator)


def _are_coordinates(schema: Schema, cosine: bool) -> bool:
    """Return whether the columns mean nothing one by one.

    Unless the schema says so, two of three signs must: they are many, they have no names of their own, and
    the rows are compared by their direction.
    """
    if schema.levels or len(schema.columns) <= 2:
        return False
    nameless = not schema.named or all(map(split_element, schema.columns))
    return schema.embedding or (len(schema.columns) >= _MANY_COLUMNS) + nameless + cosine >= 2


@dataclass(frozen=True)
class Subject:
    """A model, and the rows to draw it on. There may be none."""

    model: Model

    @property
    def title(self) -> str:
        return METHODS[self.model.method].title

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def sample(self) -> Sample | None:
        return self.model.sample

    @cached_property
    def mixture(self) -> Mixture | None:
        method = method_of(self.model)
        return method.mixture(self.model) if isinstance(method, DensityMethod) else None

    @property
    def groups(self) -> np.ndarray | None:
        """Each component's position in `clusters`, where components are joined."""
        return self.model.groups if isinstance(self.model, AutoModel) else None

    @property
    def values(self) -> np.ndarray:
        """The encoded rows (n, d), with NaN in their gaps."""
        return np.empty((0, len(self.schema.columns))) if self.sample is None else self.sample.values

    @property
    def weights(self) -> np.ndarray:
        return np.empty(0) if self.sample is None else self.sample.weights

    def label(self, values: np.ndarray) -> np.ndarray:
        """Return the cluster id of each encoded row."""
        return compiled_predictor(self.model).labeller().function(values)

    @cached_property
    def names(self) -> dict[int, str]:
        """The name of each cluster that has one, by id."""
        return self.model.cluster_names

    def captions(self, ids: Iterable[int], width: int = 32) -> list[str]:
        """Return what a picture calls these clusters: the id, and any name in at most `width` characters."""
        return [with_name(cluster, self.names.get(cluster), width) for cluster in ids]

    def table(self, name: str) -> pd.DataFrame:
        """Return one of the model's tables, or an empty frame if it has no such table."""
        return self.model.tables.get(name, pd.DataFrame())

    @property
    def has_coordinates(self) -> bool:
        """Whether the clusters have centres and spreads."""
        columnless = self.model.is_precomputed or self.schema.stays_sparse
        return "components" in self.model.tables and not columnless

    @cached_property
    def is_wide(self) -> bool:
        """Whether the rows are described whole, by a map and by distances, and not column by column."""
        model, schema = self.model, self.schema
        if schema.sparse:
            return "components" in model.tables
        if not self.has_coordinates or (isinstance(model, AutoModel) and not schema.embedding):
            return False
        return _are_coordinates(schema, self._by_direction)

    @cached_property
    def terms(self) -> list[list[str]]:
        """Each cluster's distinctive words or leading columns, best first. They may be none."""
        table = self.table("components")
        return [[] if own is None else list(map(str, own)) for own in table.get("terms", [None] * len(table))]

    @cached_property
    def points(self) -> np.ndarray | csr_array:
        """The rows (n, d) of a wide model, in the space in which they were clustered."""
        if self.sample is not None and self.schema.stays_sparse:
            return as_scipy(self.sample.values)
        return self._as_clustered(self.numbers)

    @cached_property
    def centres(self) -> np.ndarray | csr_array:
        """The centres (K, d) in the space of the `points`."""
        if isinstance(self.model, SparseCentreModel):
            return as_scipy(self.model.fitted.cluster_centers)
        return self._as_clustered(self.clusters.centres)

    @cached_property
    def radii(self) -> np.ndarray:
        """The root mean square distance (K,) from each cluster's rows to their mean, or zero if unknown."""
        return np.sqrt((self.clusters.variances / self._scale**2).sum(axis=1))

    @property
    def _by_direction(self) -> bool:
        return self.schema.unit or self.model.parameters.get("metric") == "cosine"

    @property
    def _scale(self) -> np.ndarray:
        return np.array(self.schema.scaling["scale"] if self.schema.scaling else 1.0)

    def _as_clustered(self, rows: np.ndarray) -> np.ndarray:
        if self.schema.scaling:
            rows = (rows - self.schema.scaling["offset"]) / self._scale
        return share(rows, np.linalg.norm(rows, axis=1, keepdims=True)) if self._by_direction else rows

    @property
    def counted(self) -> bool:
        """Whether the clusters' `counts` are those of their labels in all rows."""
        if "rows" in self.table("components") or self.model.provenance.updates:
            return self.model.provenance.counted_all
        # A mixture's sizes are summed probabilities, and a stream's count rows as they were first labelled.
        streamed = (
            self.model.method == "minibatch" and not self.table("components").columns.isin(COLUMNS).any()
        )
        return not (isinstance(method_of(self.model), DensityMethod) or streamed)

    @cached_property
    def clusters(self) -> Clusters:
        if "components" not in self.model.tables:
            raise DaskclusterError(
                "The model was loaded without components.parquet, which describes its clusters. "
                "Load its whole folder."
            )
        return Clusters.of(self.model)

    @property
    def owners(self) -> np.ndarray:
        """The position in `clusters` of each of a mixture's components."""
        return np.arange(len(self.clusters)) if self.groups is None else self.groups

    @cached_property
    def numbers(self) -> np.ndarray:
        """The rows' numeric columns. A gap holds what a mixture expects, or else its cluster's centre."""
        d = len(self.schema.numeric)
        if not (gaps := np.isnan(self.values[:, :d])).any():
            return self.values[:, :d]
        if self.mixture is not None:
            return self.mixture.complete(self.values)[:, :d]
        return np.where(gaps, self.clusters.centres[self.places, :d], self.values[:, :d])

    @cached_property
    def ids(self) -> np.ndarray:
        """Each row's cluster id, or −1 for noise."""
        return self.label(self.values) if len(self.values) else np.empty(0, int)

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's position in `clusters`, or −1 for noise."""
        return np.where(self.ids < 0, -1, np.searchsorted(self.clusters.ids, self.ids))

    @cached_property
    def certainties(self) -> np.ndarray:
        """Each row's top probability, in a mixture."""
        return compiled_predictor(self.model).probabilities(self.values).max(axis=1)

    def select(self, places: list[int]) -> Selected:
        """Return the model and its rows in some of the columns."""
        schema = self.schema.select(places)
        kept = self.schema.places_of(schema)
        sample = self.sample and replace(self.sample, values=self.sample.values[:, kept])
        return Selected(replace(self.model, schema=schema, sample=sample), self, kept.tolist())


@dataclass(frozen=True)
class Selected(Subject):
    """A subject in some of its columns, whose rows keep the labels and filled gaps that all columns gave."""

    whole: Subject
    kept: list[int]

    def label(self, values: np.ndarray) -> np.ndarray:
        return self.whole.label(values)

    @cached_property
    def is_wide(self) -> bool:
        return False

    @cached_property
    def mixture(self) -> Mixture | None:
        return self.whole.mixture and self.whole.mixture.marginal(np.array(self.kept, np.intp))

    @cached_property
    def clusters(self) -> Clusters:
        return self.whole.clusters.select(self.kept)

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.whole.numbers[:, self.kept[: len(self.schema.numeric)]]

    @cached_property
    def ids(self) -> np.ndarray:
        return self.whole.ids

    @cached_property
    def certainties(self) -> np.ndarray:
        return self.whole.certainties
