"""A prediction's stages as plain functions. The `predict` command chains them, and so does the flow."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskcluster.data.listing import is_visible
from daskcluster.data.source import Source
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.base import Clusterer
from daskcluster.estimators.methods import restore
from daskcluster.jobs.job import from_environment
from daskcluster.jobs.labelling import check_options, write_labels
from daskcluster.store.labels import check_folder
from daskcluster.store.location import Location
from daskcluster.store.model_files import open_model

if TYPE_CHECKING:
    from daskcluster.engine.progress import Listener
    from daskcluster.jobs.predict_config import PredictConfig


@dataclass(frozen=True)
class Prediction:
    """A prediction whose model is read, so that a fit which publishes meanwhile cannot change it."""

    config: PredictConfig
    model: Clusterer
    origin: dict[str, str]

    def write(self, listener: Listener | None = None) -> dict[str, Any]:
        """Label the rows on the current Dask cluster, and return what was written."""
        config, options = self.config, from_environment(self.config.storage_options)
        folder = Location.of(config.output, options)
        source = self.model._open(
            config.data, Scheduler(), keep=config.keep or (), options=config._read_options()
        )
        _refuse_input_files(source, folder)
        return write_labels(self.model, self.origin, source, config, folder, listener)


def prepare(config: PredictConfig) -> Prediction:
    """Find the faults in the model, the settings and the output before a cluster starts."""
    options = from_environment(config.storage_options)
    record, origin = open_model(Location.of(config.model, options))
    model = restore(record)
    check_options(config, model, model.cluster_ids_)
    folder = Location.of(config.output, options)
    for place in config.data:
        inner, outer = (_resolved(str(location)) for location in (folder, Location.of(place, options)))
        if inner.startswith(outer) and is_visible(inner.removeprefix(outer).split("/")):
            raise DaskclusterError(
                f"The output {folder} is the input or lies inside it, so the labels would be read as data. "
                "Choose a folder outside the input."
            )
    check_folder(folder)
    return Prediction(config, model, origin)


def run_prediction(config: PredictConfig, listener: Listener | None = None) -> dict[str, Any]:
    """Run every stage, and return what was written."""
    prediction = prepare(config)
    with config.cluster.open():
        return prediction.write(listener)


def _refuse_input_files(source: Source, folder: Location) -> None:
    """Earlier labels with kept columns are valid input, and a glob or a link may lead to them."""
    inside = _resolved(str(folder))
    for stamp in source.files:
        if _resolved(stamp.path).startswith(inside):
            raise DaskclusterError(
                f"The output {folder} holds the input {stamp.path}, which the labels would replace. "
                "Choose another output."
            )


def _resolved(name: str) -> str:
    return (name if "://" in name else os.path.realpath(name)).rstrip("/") + "/"
