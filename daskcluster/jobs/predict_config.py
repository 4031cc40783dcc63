"""The description of a prediction, and of the labels that it or a fit writes."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from daskcluster.jobs.job import Job, Names, Path, Paths
from daskcluster.jobs.validation import Section


class LabelOptions(Section):
    """What is written beside each row's label."""

    keep: Names | None = Field(default=None, description="Columns of the input to copy, for joining.")
    probabilities: bool = Field(default=False, description="Mixtures: write each cluster's probability.")
    log_density: bool = Field(default=False, description="Mixtures: write each row's log-density.")


class _Places(Section):
    """A class of its own only so that these keys come first in Prefect's form."""

    model: Path = Field(description="A job's output folder (its latest run), a run folder or a model.json.")
    data: Paths
    output: Path = Field(description="The folder or URL that receives the labels, in place of earlier ones.")
    incremental: bool = Field(
        default=False,
        description="Label only the files that are new or changed since the output was written.",
    )
    format: Literal["parquet", "delta"] = Field(
        default="parquet", description="A folder of Parquet files, or a Delta Lake table."
    )
    gate: bool = Field(
        default=True, description="Refuse input that is empty, or has a column unlike what the fit saw."
    )


class PredictConfig(Job, LabelOptions, _Places):
    """Which rows to label, with which model, and where. Relative paths start at the working directory.

    A config cannot be changed, and refuses unknown keys. Each parameter is also an attribute.

    Examples:
        >>> from daskcluster.flows import PredictConfig
        >>> config = PredictConfig(model="out/model", data="events/", output="out/labels", keep="id,day")
        >>> config.keep
        ['id', 'day']
    """
