"""What makes two runs the same job: the same input files, and the same settings for the model."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from daskcluster.jobs.job import from_environment
from daskcluster.store.checkpoints import Checkpoint
from daskcluster.store.location import Location
from daskcluster.store.packing import fingerprint

if TYPE_CHECKING:
    from daskcluster.data.source import FileStamp
    from daskcluster.jobs.config import JobConfig

# They say where the work is done and kept. The files stand for `data`.
_NOT_OF_THE_MODEL = {"data", "output", "checkpoint", "cluster", "labels", "storage_options"}


def job_identity(config: JobConfig, files: Sequence[FileStamp]) -> str:
    """A digest. Defaults are left out, so that a key which a later release adds does not change it."""
    settings = config.model_dump(mode="json", exclude=_NOT_OF_THE_MODEL, exclude_defaults=True)
    return fingerprint([json.dumps(settings, sort_keys=True), [astuple(stamp) for stamp in files]])


def open_checkpoint(config: JobConfig, files: Sequence[FileStamp]) -> Checkpoint:
    """The checkpoint of this job, and of no other."""
    chosen, options = config.checkpoint, from_environment(config.storage_options)
    root = (
        Location.of(chosen, options)
        if isinstance(chosen, str)
        else Location.of(config.output, options) / "checkpoints"
    )
    return Checkpoint(root, job_identity(config, files))
