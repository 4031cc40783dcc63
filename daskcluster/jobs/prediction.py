"""A prediction's stages as plain functions. The `predict` command chains them, and so does the flow."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from daskcluster.errors import DaskclusterWarning
from daskcluster.io.source import FileStamp
from daskcluster.jobs import increments
from daskcluster.jobs.config_values import from_environment
from daskcluster.jobs.increments import Group
from daskcluster.jobs.labelling import (
    check_model,
    kept_fields,
    outline,
    recipe,
    refuse_input_in_output,
    refuse_output_in_input,
    write_labels,
)
from daskcluster.methods.routing import AnyInput, open_matched
from daskcluster.model.groups import AnyModel
from daskcluster.store.label_table import LabelTable
from daskcluster.store.labels import LabelFolder, Labels
from daskcluster.store.location import Location
from daskcluster.store.model_files import open_model

if TYPE_CHECKING:
    from daskcluster.engine.progress import Listener
    from daskcluster.jobs.config import PredictConfig

logger = logging.getLogger("daskcluster")


@dataclass(frozen=True)
class Prediction:
    """A prediction whose model is read, so that a fit which publishes meanwhile cannot change it."""

    config: PredictConfig
    model: AnyModel
    origin: dict[str, str]

    def write(self, listener: Listener | None = None) -> dict[str, Any]:
        """Label the rows on the current Dask cluster, and return what was written."""
        config, target = self.config, _target(self.config)
        if not config.incremental:
            return self._write(self._open(target), target, listener)
        manifest = target.manifest() or {}
        reused: list[Group] = []
        if manifest.get("recipe") != recipe(self.model, self.origin, config, config.read_options()):
            manifest = {}

        def unlabelled(files: tuple[FileStamp, ...]) -> set[FileStamp]:
            reused[:] = increments.reusable_groups(manifest, files, target.folder.names()) if manifest else []
            return set(files).difference(*(group.files for group in reused))

        matched = self._open(target, unlabelled)
        source = matched.source
        if reused and (
            joined := increments.in_earlier_types(source, kept_fields(matched, config), manifest, reused)
        ):
            matched = replace(matched, source=joined)
        elif reused:
            manifest = {}
            matched = self._open(target, unlabelled)
        source, counts = matched.source, {"n_reused": sum(len(group.files) for group in reused)}
        listing = [vars(stamp) for stamp in source.files], source.table
        same = listing == (manifest.get("files"), manifest.get("table"))
        if same and counts["n_reused"] == len(source.files) and target.is_tidy():
            return outline(target, manifest) | counts
        return self._write(matched, target, listener, reused) | counts

    def _open(self, target: Labels, choose: Any = None) -> AnyInput:
        config, options = self.config, replace(self.config.read_options(), choose=choose)
        # A fit's warnings are kept in its model. A prediction has only its log.
        with warnings.catch_warnings(record=True, action="always", category=DaskclusterWarning) as caught:
            matched = open_matched(self.model, config.data, keep=config.keep or (), options=options)
        for warning in caught:
            logger.warning("%s", warning.message)
        refuse_input_in_output(matched.source, target.folder)
        return matched

    def _write(
        self, matched: AnyInput, target: Labels, listener: Listener | None, reused: Sequence[Group] = ()
    ) -> dict[str, Any]:
        config = self.config
        return write_labels(matched, self.origin, config, target, listener, reused, config.gate)


def _target(config: PredictConfig) -> Labels:
    folder = Location.of(config.output, from_environment(config.storage_options))
    return LabelTable(folder) if config.format == "delta" else LabelFolder(folder)


def prepare(config: PredictConfig) -> Prediction:
    """Find the faults in the model, the settings and the output before a cluster starts."""
    options = from_environment(config.storage_options)
    model, origin = open_model(Location.of(config.model, options))
    check_model(config, model)
    folder = Location.of(config.output, options)
    refuse_output_in_input(folder, config.data, options)
    _target(config)
    return Prediction(config, model, origin)


def run_prediction(config: PredictConfig, listener: Listener | None = None) -> dict[str, Any]:
    """Run every stage, and return what was written."""
    prediction = prepare(config)
    with config.cluster.open():
        return prediction.write(listener)
