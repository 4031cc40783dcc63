"""The thresholds of a job's gate."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from daskcluster.jobs.validation import Section, explain


class GateOptions(Section):
    """When a run is held back. A threshold of null is not checked."""

    min_rows: int | None = Field(default=None, ge=0, description="The least number of usable rows.")
    min_row_ratio: float | None = Field(
        default=0.1, ge=0, description="The least number of rows, as a share of the previous model's."
    )
    max_missing_rise: float | None = Field(
        default=0.25,
        ge=0,
        le=1,
        description="The most by which the share of missing values may rise, in rows or in any column.",
    )
    max_repeat_rise: float | None = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The most by which the share of one repeated row, or one value of a column, may rise.",
    )
    max_vanished_weight: float | None = Field(
        default=0.75, ge=0, le=1, description="The most weight that the vanished clusters may have had."
    )
    max_shift: float | None = Field(
        default=5, ge=0, description="The most by which the median cluster may move, in its deviations."
    )
    max_spread_ratio: float | None = Field(
        default=5, ge=1, description="The greatest factor by which a column may widen or narrow."
    )
    max_unit_ratio: float | None = Field(
        default=1.5,
        ge=1,
        description="The greatest factor by which all values of a column may be multiplied.",
    )
    mixed_up_columns: bool | None = Field(
        default=True, description="Whether to look for columns that were swapped, copied or misjoined."
    )
    max_score_drop: float | None = Field(
        default=None,
        ge=0,
        description="How much worse the previous model may score on the new data than on its own: in nats "
        "a row for a mixture, and otherwise as the logarithm of the ratio of inertias.",
    )


def _section(given: Any) -> Any:
    """A fault in a threshold is named as that, and not as a failure to be true or false."""
    try:
        return GateOptions.model_validate(given) if isinstance(given, dict) else given
    except ValidationError as error:
        raise ValueError(explain(error)) from None


Gate = Annotated[bool | GateOptions | None, BeforeValidator(_section)]
