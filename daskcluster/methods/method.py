"""What all methods share in fitting: from rows to candidates, and from the best of them to a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from daskcluster.engine.mapping import RowFunction
from daskcluster.engine.memory import SMALL_BYTES, USABLE_SHARE
from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.schema_learner import Features
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.features.chunk import Chunk
from daskcluster.features.classes import note_on_lost_classes
from daskcluster.io.source import Source
from daskcluster.methods import lineage
from daskcluster.methods.context import FitContext, Grid, check_rows, constant_columns, notes_on, seed_from
from daskcluster.methods.known.identities import pinned, with_classes
from daskcluster.methods.lineage import Numbering
from daskcluster.methods.names import with_names
from daskcluster.methods.options import ARRAY, check, rules_of
from daskcluster.methods.overlap import inherit_by_overlap
from daskcluster.methods.parameters import PARAMETERS, Parameters
from daskcluster.methods.sweep import Candidate, choose, sweep_note
from daskcluster.methods.terms import TERM_ROWS, TERM_ROWS_EACH, with_terms
from daskcluster.model.base import Fitted, Model
from daskcluster.model.classes import ClassRule
from daskcluster.model.document import MODELS
from daskcluster.model.schema import Schema, split_element
from daskcluster.model.sparse_centres import SparseCentreModel
from daskcluster.model.steps import InputRows
from daskcluster.wording import abridge

UNCONVERGED = "The fit did not converge"
#: The options that give a fit its start, with a value for each column.
STARTS = ("init", "weights_init", "means_init", "precisions_init")
# Parameters in three forms, a chunk's sums, the part's, and the inputs of a merge in the tree.
_STATISTICS_COPIES = 24

_RowMap = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Predictor:
    """The picklable functions that score a model's encoded rows. They mean what the model's own do."""

    model: Model
    positions: _RowMap
    probabilities: _RowMap
    log_densities: _RowMap
    distances: _RowMap

    @staticmethod
    def of(model: Model, **compiled: _RowMap) -> Predictor:
        """Return the model's plain NumPy functions, with any `compiled` ones in their place."""
        plain = Predictor(model, model.positions, model.probabilities, model.log_densities, model.distances)
        return replace(plain, **compiled)  # type: ignore[arg-type]

    def places(self, rows: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
        """Return each row's place in the model's `cluster_ids`, or −1 for noise, given any `classes`."""
        labeller = self.labeller()
        ids = (
            labeller.function(rows)
            if classes is None
            else labeller.apply(Chunk(rows, None, known=classes), len(rows))
        )
        return np.where(ids < 0, -1, np.searchsorted(self.model.cluster_ids, ids))

    def labeller(self) -> RowFunction:
        return RowFunction(
            partial(_identified, self.positions, self.model.fitted.label_ids),
            np.int64,
            rule=ClassRule.of(self.model),
        )

    def probability_function(self) -> RowFunction:
        width = len(self.model.cluster_ids) + (self.model.noise_weight is not None)
        return RowFunction(
            self.probabilities,
            shape=(width,),
            rule=ClassRule.of(self.model),
            of_known=ClassRule.probabilities,
        )

    def density_function(self) -> RowFunction:
        """Return the function of log-densities in the input's units."""
        return RowFunction(partial(_input_densities, self.log_densities, self.model.schema))

    def distance_function(self, dtype: type = np.float64) -> RowFunction:
        return RowFunction(self.distances, dtype, (len(self.model.cluster_ids),))


def _identified(positions: _RowMap, ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows' cluster ids. Noise has the position −1, and keeps that."""
    return np.append(ids, -1)[positions(rows)]


def _input_densities(log_densities: _RowMap, schema: Schema, rows: np.ndarray) -> np.ndarray:
    return log_densities(rows) + schema.log_jacobian(rows)


class Method(ABC):
    """A clustering method with its options. A single fit is a sweep with one candidate."""

    name: ClassVar[str]
    title: ClassVar[str]
    k_name: ClassVar[str] = "n_clusters"
    variant: ClassVar[str | None] = None  #: the option, beside K, that a sweep may vary
    all_variants: ClassVar[tuple[str, ...]] = ()  #: what its value "all" stands for
    criteria: ClassVar[tuple[str, ...]]
    knee_of: ClassVar[str]  #: the score in which the criterion "knee" looks for a bend
    objective: ClassVar[str]  #: the score in which a refit is compared with the previous model
    finds_k: ClassVar[bool] = False
    needs_variances: ClassVar[bool] = False  #: whether the method divides by each column's spread
    n_refits: ClassVar[int] = 20  #: that measure stability
    least_described: ClassVar[int] = 1  #: the fewest rows whose mean, median or share a model may store

    def __init__(self, options: Parameters) -> None:
        self.options = options

    @classmethod
    def of_model(cls, model: Model) -> Self:
        """Return the method with the options that one of its models has."""
        return cls(PARAMETERS[cls.name](**model.parameters))

    @abstractmethod
    def candidates(self, context: FitContext) -> list[Candidate]:
        """Fit every candidate of the grid."""

    @abstractmethod
    def describe_clusters(self, best: Candidate) -> dict[str, Any]:
        """Return the components table's encoded `centre` and `variance`, and any columns of its own."""

    @abstractmethod
    def fitted(self, context: FitContext, best: Candidate, numbering: Numbering) -> Fitted:
        """Return the learnt values of the best candidate, with its clusters in the order of their ids."""

    @abstractmethod
    def previous_score(self, context: FitContext, best: Candidate) -> float:
        """Return the `objective` of the context's previous model, on these rows and in this fit's units."""

    @abstractmethod
    def remarks(self, context: FitContext, best: Candidate, ids: np.ndarray) -> list[str]:
        """Return what the user should know about the clusters, once they have their ids."""

    @abstractmethod
    def predictor(self, model: Any) -> Predictor:
        """Return the compiled functions of one of this method's models."""

    @abstractmethod
    def row_distances(self, model: Any, sample: Sample) -> Callable[[slice], np.ndarray]:
        """Return the function that gives the (n, m) distances from all rows of the sample to some of them."""

    def other_tables(self, context: FitContext, best: Candidate, others: list[Candidate]) -> dict[str, Any]:
        """Return any tables that the method stores beside the usual ones."""
        return {}

    def as_input(self, model: Model, sample: Sample) -> tuple[np.ndarray, Schema]:
        """Return the encoded rows that a fit of the sample alone takes, and their schema."""
        sparse = model.schema.sparse if model.schema.stays_sparse else None
        return sample.values, replace(model.schema, scaling=None, sparse=sparse)

    @property
    def parameters(self) -> dict[str, Any]:
        """The options by name, in alphabetical order as scikit-learn lists them."""
        return dict(sorted(vars(self.options).items()))

    @property
    def takes_gaps(self) -> bool:
        """Whether the method can fit and label a row from some of its values."""
        return True

    @property
    def missing(self) -> str:
        """What a missing value does. Unless that is stated, its row is kept wherever the method can."""
        return self.options.missing or ("keep" if self.takes_gaps else "drop")

    @property
    def fixes_columns(self) -> bool:
        """Whether an option has a value for each column, so that none may be left out."""
        return any(ARRAY.accepts(self.parameters.get(name)) for name in set(STARTS) - {"weights_init"})

    @classmethod
    def variants(cls, names: Iterable[str]) -> tuple[str, ...]:
        """Return the distinct variants, with "all" spelt out."""
        spelt = (each for name in names for each in (cls.all_variants if name == "all" else [name]))
        return tuple(dict.fromkeys(spelt))

    def grid(self) -> Grid:
        """Return the grid that the options describe by themselves."""
        k, variants = self.parameters[self.k_name], [self.parameters[self.variant]] if self.variant else []
        return Grid(() if k is None else (k,), self.variants(variants))

    def check_options(self) -> None:
        """Refuse an option that breaks its rule, and options that do not go together."""
        check(self.parameters, rules_of(type(self.options)))

    def check_grid(self, grid: Grid) -> None:  # noqa: B027
        """Refuse options that do not go with the candidates."""

    def n_statistics(self, grid: Grid, n_columns: int) -> int:
        """Return how many numbers one part yields in a pass, over all candidates."""
        return 2 * sum(grid.ks) * n_columns

    def admit(self, grid: Grid, source: Source, scheduler: Scheduler) -> None:
        """Refuse a job that cannot fit in memory, before its rows are read."""
        size = 8 * self.n_statistics(grid, len(source.columns))
        needed = _STATISTICS_COPIES * size
        if needed > SMALL_BYTES and needed > (spare := USABLE_SHARE * scheduler.task_memory()):
            raise DaskclusterError(
                f"With {len(source.columns):,} columns and K={abridge(map(str, grid.ks))}, the statistics "
                f"take {size / 1e9:,.2f} GB, and a task needs {needed / 1e9:,.2f} GB of memory for its "
                f"copies of them; it has {spare / 1e9:,.2f} GB. Use fewer columns, fewer or smaller K"
                f"""{', covariance_type="diag"' if self.variant else ""}, or more memory for each thread."""
            )

    def features(self, grid: Grid) -> Features:
        """Return what decides the schema of the fit."""
        options, earlier = self.options, grid.warm or grid.previous
        features = Features(self.missing, options.categorical, options.transforms, not self.fixes_columns)
        if earlier is None:
            return features
        # Columns that an earlier model took as they came have yet to get a role. A vector's never get one.
        settled = earlier.provenance.roles or all(map(split_element, earlier.schema.columns))
        return replace(
            features,
            previous=earlier.schema if earlier.parameters.get("transforms") == "auto" else None,
            used=earlier.schema if settled and earlier.left_out is not None else None,
            left_out=tuple((earlier.left_out or {}).items()),
        )

    def starts_from(self, previous: Model) -> bool:
        """Return whether a fit can start from this model, if it has the same columns."""
        return previous.method == self.name and previous.parameters.get("known") == self.parameters.get(
            "known"
        )

    def context(self, rows: Rows, grid: Grid) -> FitContext:
        """Check the rows, and learn what all candidates share."""
        if self.options.standardize and rows.schema.sparse:
            raise DaskclusterError(
                "`standardize` does not apply to sparse rows, as it would inflate their rarest columns. "
                "Leave it out, and weight the columns beforehand if need be, as TF-IDF does."
            )
        check_rows(rows, grid, self.options.standardize or self.needs_variances)
        schema, previous = rows.schema, grid.previous
        if self.options.standardize:
            schema = schema.standardized(rows.statistics.mean, rows.statistics.deviation)
        if previous and not (self.starts_from(previous) and previous.schema.encodes_like(schema)):
            previous = None
        return FitContext(rows, grid, schema, seed_from(self.options.random_state), notes_on(rows), previous)

    def fit(self, rows: Rows, grid: Grid) -> Model:
        """Fit every candidate, and return the model of the best."""
        with one_blas_thread():
            context = self.context(rows, grid)
            candidates = self.candidates(context)
        return self.best_model(context, candidates)

    def best_model(self, context: FitContext, candidates: list[Candidate]) -> Model:
        """Return the model of the candidate that the grid's criterion picks."""
        grid, rows = context.grid, context.rows
        candidates = [item.with_jacobian(rows.statistics.log_jacobian) for item in candidates]
        best = candidates[choose(candidates, grid.criterion, self.knee_of)]
        components = components_table(best.sizes, best.noise, self.describe_clusters(best), context.schema)
        numbering, drift, refit = Numbering.fresh(len(best.sizes)), pd.DataFrame(), None
        if context.schema.sparse:
            sample, places = self._labelled_sparse_rows(context, best)
        if grid.previous is not None:
            pin = partial(pinned, grid.previous, context.schema, best.classes)
            if context.schema.sparse and grid.previous.schema.sparse:
                numbering, drift = inherit_by_overlap(context, grid.previous, sample, places, components, pin)
            else:
                numbering, drift = lineage.inherit_ids(
                    grid.previous, context.schema, constant_columns(rows), components, grid.least_id, pin
                )
            components = components.assign(cluster=numbering.ids).take(numbering.order).reset_index(drop=True)
            theirs = None if context.previous is None else self.previous_score(context, best)
            peer = self._peer_of(grid.previous, candidates) if context.previous else None
            refit = lineage.compare(context, drift, self.objective, best, peer or best, theirs)
        notes = [
            *self.remarks(context, best, numbering.ids),
            sweep_note(candidates, best, grid.criterion),
            self._convergence_note(candidates),
        ]
        tables = {
            "components": components,
            "sweep": pd.DataFrame([item.scores | {"best": item is best} for item in candidates]),
            "history": pd.DataFrame(best.history),
            "drift": drift,
            **self.other_tables(context, best, [item for item in candidates if item is not best]),
        }
        model = self._bare_model(context, best, numbering)
        if grid.previous is not None:
            model = with_names(model, grid.previous.given_names)
        model = with_classes(model, best.classes, numbering.ids, grid.previous)
        notes.append(note_on_lost_classes(model.schema.known))
        model = replace(
            model,
            provenance=model.provenance.changed(refit=refit),
            warnings=(*rows.source.notes, *context.notes, *filter(None, notes)),
            tables={name: table for name, table in tables.items() if len(table.columns)},
        )
        if not context.schema.sparse:
            return model
        places = np.append(np.argsort(numbering.order), -1)[places]
        return with_terms(model, sample, places, rows.source.feature_names)

    def _labelled_sparse_rows(self, context: FitContext, best: Candidate) -> tuple[Sample, np.ndarray]:
        """Return some sparse rows, and each one's cluster in the order in which the fit found them."""
        k, schema = len(best.sizes), context.schema
        sample = context.rows.sparse_sample(max(TERM_ROWS, TERM_ROWS_EACH * k), np.random.default_rng(0))
        predictor = self.predictor(self._bare_model(context, best, Numbering.fresh(k)))
        with one_blas_thread():
            return sample, predictor.places(schema.encode(InputRows(sample.values, "the input")))

    def _bare_model(self, context: FitContext, best: Candidate, numbering: Numbering) -> Model:
        """Return the model of a candidate, without tables or warnings."""
        grid = context.grid
        return (SparseCentreModel if context.schema.stays_sparse else MODELS[self.name])(
            method=self.name,
            schema=context.schema,
            parameters=self.stored_parameters(context) | (self.winner(best.scores) if grid.is_sweep else {}),
            fitted=self.fitted(context, best, numbering),
            scores=best.scores | {"criterion": grid.criterion},
            provenance=context.provenance(),
        )

    def stored_parameters(self, context: FitContext) -> dict[str, Any]:
        """Return the options that repeat the fit, whatever the default for missing values becomes."""
        return self.parameters | {"missing": context.schema.missing}

    def winner(self, scores: dict[str, Any]) -> dict[str, Any]:
        """Return the options in which a sweep's best candidate differs from the method's own."""
        return {self.k_name: scores["k"]} | ({self.variant: scores[self.variant]} if self.variant else {})

    def _peer_of(self, previous: Model, candidates: list[Candidate]) -> Candidate | None:
        """Return the candidate that has the previous model's K and variant, if the sweep had one."""
        keys = ["k", *filter(None, [self.variant])]
        alike = (item for item in candidates if all(item.scores[key] == previous.scores[key] for key in keys))
        return next(alike, None)

    def _convergence_note(self, candidates: list[Candidate]) -> str | None:
        late = sorted({item.scores["k"] for item in candidates if not item.scores["converged"]})
        if not (late and (max_iter := self.parameters.get("max_iter"))):
            return None
        return f"{UNCONVERGED} within max_iter={max_iter} for K={abridge(map(str, late))}. Raise max_iter."


def components_table(
    sizes: np.ndarray, noise: float, described: dict[str, Any], schema: Schema
) -> pd.DataFrame:
    """Return a table with a row for each cluster, numbered from zero. `noise` is the weight in none."""
    shares = {"cluster": np.arange(len(sizes)), "weight": sizes / (sizes.sum() + noise), "size": sizes}
    return pd.DataFrame(shares | in_input_units(described, schema))


def in_input_units(described: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the clusters' centres and variances in the input's units, beside the transformed ones.

    Under a transform, the spread is half the width of the centre ± one deviation, transformed back.
    """
    if not schema.transforms:
        return described
    centres, variances = np.array(described["centre"]), np.array(described["variance"])
    low, high = (schema.decode(centres + sign * np.sqrt(variances)) for sign in (-1, 1))
    places = list(schema.transforms)
    with np.errstate(over="ignore"):
        variances[:, places] = np.minimum((high - low)[:, places] / 2, 1e150) ** 2
    encoded = {"transformed_centre": described["centre"], "transformed_variance": described["variance"]}
    return described | {"centre": schema.decode(centres).tolist(), "variance": variances.tolist()} | encoded
