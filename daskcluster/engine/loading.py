"""From an input to its rows, by way of whatever its schema must learn first."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from daskcluster.engine.learning import Features, Learner
from daskcluster.engine.progress import Listener
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.usable import UsableLearner
from daskcluster.features import transforms
from daskcluster.features.schema import Schema
from daskcluster.io.columns import Everything
from daskcluster.io.opening import Columns, open_source
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Source

_DEFAULTS = Features()


def load(
    data: Any,
    *,
    columns: Columns | None = None,
    weights: Any = None,
    features: Features = _DEFAULTS,
    options: ReadOptions | None = None,
    listener: Listener | None = None,
    admit: Callable[[Source, Scheduler], None] | None = None,
) -> Rows:
    """Read `data` onto the current Dask client, or else for Dask's threads.

    `admit` may refuse the job once the columns are known, before any row is read.
    """
    scheduler = Scheduler()
    choice = {"columns": columns, "categorical": features.categorical, "weights": weights}
    source = open_source(data, options=options or ReadOptions(), parallelism=scheduler.parallelism, **choice)
    if admit:
        admit(source, scheduler)
    return read(source, scheduler, features, listener)


def read(source: Source, scheduler: Scheduler, features: Features, listener: Listener | None) -> Rows:
    """Learn the schema, and encode the rows with it."""
    everything = isinstance(features.categorical, Everything)
    learner = (UsableLearner if everything else Learner)(source, scheduler, features, listener)
    schema = Schema(source.columns, source.named, features.missing, unit=features.unit)
    if isinstance(features.transforms, Mapping):
        schema = replace(
            schema, transforms=transforms.resolve(features.transforms, source.columns, source.named)
        )
    return learner.read(schema)
