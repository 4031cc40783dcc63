"""Finding an embedding in an input's first rows, and reading it alone."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskcluster.engine.mapping import reduce_parts
from daskcluster.engine.progress import Listener
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.features.embeddings import BESIDE, EmbeddingColumns, find_embedding
from daskcluster.features.interpretation import role_of_unused
from daskcluster.io.columns import LEAST_WIDTH
from daskcluster.io.source import Part, Source
from daskcluster.io.wrapped_parts import narrowed, start_of
from daskcluster.model.schema import Schema
from daskcluster.wording import abridge

# An embedding is recognised from about so many values of each previewed part, and at least so many rows.
_PREVIEWED_VALUES, _LEAST_PREVIEWED = 2**18, 100


def embedding_of(
    source: Source, scheduler: Scheduler, metric: str | None, previous: Schema | None
) -> EmbeddingColumns | None:
    """Look for an embedding in the first rows of a few parts, which spares a pass over wide rows."""
    if metric == "auto" and previous and _has_embedding_of(previous, source):
        metric = "cosine" if previous.unit else "euclidean"
    if metric is None or (metric == "auto" and len(source.columns) < LEAST_WIDTH):
        return None
    n_rows = max(_LEAST_PREVIEWED, _PREVIEWED_VALUES // max(1, len(source.columns)))
    values = reduce_parts(
        partial(_some_numbers, n_rows), start_of(source), scheduler, _stacked, lambda _: None
    )
    found = find_embedding(source, values.reshape(len(values), len(source.columns)), metric)
    if found and (stated := [name for name in source.categorical if name not in source.optional]):
        raise DaskclusterError(
            f"metric={metric!r} compares numbers, and cannot take the categories in {abridge(stated)}. "
            "Leave those columns out, or leave `metric` out."
        )
    if found and not found.names:
        raise DaskclusterError(f"metric={metric!r} needs numeric columns or vectors. Leave `metric` out.")
    return found


def _has_embedding_of(previous: Schema, source: Source) -> bool:
    """Return whether an earlier model's embedding is still among the columns, if in another width."""
    shared = set(previous.columns).intersection(source.columns)
    return previous.embedding and len(shared) >= min(LEAST_WIDTH, len(previous.columns))


def _some_numbers(n_rows: int, part: Part) -> np.ndarray:
    blocks = [batch.values[:: 1 + len(batch.values) // n_rows] for batch in part.batches()]
    return _stacked(*blocks)


def _stacked(*blocks: np.ndarray) -> np.ndarray:
    filled = [block for block in blocks if len(block)] or blocks or [np.empty((0, 0))]
    return np.concatenate(filled, dtype=np.float64)


def read_embedding(
    source: Source, scheduler: Scheduler, found: EmbeddingColumns, plain: Schema, listener: Listener | None
) -> Rows:
    """Read the embedding's columns as they are, and no others. The `plain` schema has no columns yet."""
    names = set(found.names)
    source = narrowed(source, {name: BESIDE for name in source.order if name not in names})
    spellings = {
        j: source.spellings[name] for j, name in enumerate(source.columns) if name in source.spellings
    }
    schema = replace(plain, columns=source.columns, unit=found.unit, embedding=True, spellings=spellings)
    rows = Rows(source, scheduler, schema.with_na_values(source.options.na_values.of), listener)
    rows.roles = {name: role_of_unused(why) for name, why in source.left_out}
    return rows
