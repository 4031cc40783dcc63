"""From an input to its rows, which are read as a table, an embedding or sparse rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from daskcluster.engine.embedded_rows import embedding_of, read_embedding
from daskcluster.engine.progress import Listener
from daskcluster.engine.projecting import PROJECTION_ROWS, projected
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.schema_learner import Features, SchemaLearner
from daskcluster.engine.threads import one_blas_thread
from daskcluster.errors import DaskclusterError
from daskcluster.features.roles import Role
from daskcluster.features.transform_choice import resolve_transforms
from daskcluster.io.columns import Everything
from daskcluster.io.opening import Columns, open_source
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Source
from daskcluster.io.wrapped_parts import start_of
from daskcluster.model.classes import KnownClasses
from daskcluster.model.schema import Schema


def load(
    data: Any,
    *,
    columns: Columns | None = None,
    weights: Any = None,
    features: Features | None = None,
    options: ReadOptions | None = None,
    listener: Listener | None = None,
    admit: Callable[[Source, Scheduler], None] | None = None,
) -> Rows:
    """Read `data` onto the current Dask client, or else for Dask's threads.

    `admit` may refuse the job once the columns are known, before any row is read.
    """
    scheduler, features = Scheduler(), features or Features()
    choice = {"columns": columns, "categorical": features.categorical, "weights": weights}
    source = open_source(data, options=options or ReadOptions(), parallelism=scheduler.parallelism, **choice)
    if admit:
        admit(source, scheduler)
    return read(source, scheduler, features, listener)


def read(source: Source, scheduler: Scheduler, features: Features, listener: Listener | None) -> Rows:
    """Learn the schema, and encode the rows with it."""
    if source.known is None:
        return _read_features(source, scheduler, features, listener, None)
    known, notes = SchemaLearner(source, scheduler, features, listener).classes()
    rows = _read_features(source, scheduler, features, listener, known)
    rows.notes, rows.n_passes = rows.notes + notes, rows.n_passes + 1
    return rows


def _read_features(
    source: Source,
    scheduler: Scheduler,
    features: Features,
    listener: Listener | None,
    known: KnownClasses | None,
) -> Rows:
    if source.sparse:
        return _read_sparse(source, scheduler, features, listener, known)
    plain = Schema((), source.named, features.missing, known=known)
    if found := embedding_of(source, scheduler, features.embedding_metric, features.previous):
        return read_embedding(source, scheduler, found, plain, listener)
    places = {name: place for place, name in enumerate(source.columns)}
    spellings = {places[name]: spelling for name, spelling in source.spellings.items()}
    schema = replace(plain, columns=source.columns, unit=features.unit, spellings=spellings)
    if isinstance(features.transforms, Mapping):
        schema = replace(
            schema, transforms=resolve_transforms(features.transforms, source.columns, source.named)
        )
    learner = SchemaLearner(source, scheduler, features, listener)
    return learner.read(schema.with_na_values(source.options.na_values.of))


def _read_sparse(
    source: Source,
    scheduler: Scheduler,
    features: Features,
    listener: Listener | None,
    known: KnownClasses | None,
) -> Rows:
    """Keep sparse rows as they are, or for the automatic fit, project them. That takes one more pass."""
    projects = isinstance(features.categorical, Everything)
    if not (projects or features.takes_sparse):
        raise DaskclusterError(
            'This method cannot take sparse rows. Use method="kmeans" or "minibatch", or the automatic fit '
            '(no k, or method="auto"). Or make a few columns dense with `.toarray()` or TruncatedSVD.'
        )
    if features.embedding_metric == "euclidean":
        raise DaskclusterError(
            'The automatic fit compares sparse rows by direction, and cannot take metric="euclidean". '
            'Leave `metric` out, or use method="kmeans".'
        )
    stated = {
        "categorical": features.categorical.categorical if projects else features.categorical,
        "transforms": features.transforms if not projects or features.transforms != "auto" else None,
        "na_values": source.options.na_values.everywhere
        or source.options.na_values.by_column.keys() - {source.known},
    }
    if given := [name for name, value in stated.items() if value]:
        raise DaskclusterError(f"`{given[0]}` does not apply to sparse rows. Leave it out.")
    missing = "raise" if features.missing == "raise" else "drop"
    schema = Schema((), False, missing, unit=features.unit or projects, sparse=source.sparse, known=known)
    if not projects:
        return Rows(source, scheduler, schema, listener)
    with Rows(source, scheduler, schema, listener, reused=False) as raw:
        sample = raw.sparse_sample(PROJECTION_ROWS, np.random.default_rng(0))
    with one_blas_thread():
        schema = projected(schema, sample)
    rows = Rows(source, scheduler, schema, listener, n_passes=raw.n_passes)
    rows.unprojected = sample
    return rows


def preview(source: Source, features: Features) -> tuple[dict[str, Role], int]:
    """Return the roles of the columns, as the first rows of a few parts show them, and their number."""
    if source.sparse:
        return {}, 0
    with _read_features(
        start_of(source), Scheduler(), replace(features, transforms=None), None, None
    ) as rows:
        return rows.roles, rows.statistics.n_input
