"""The parameters that both flows take beside their config, as Prefect's form shows them."""

import datetime
from typing import Annotated

from pydantic import Field

Date = Annotated[
    datetime.date | None,
    Field(
        title="Date",
        description="Fills {date} in the paths, for a backfill. By default, the day of the run's schedule.",
    ),
]
Timezone = Annotated[
    str,
    Field(title="Time zone", description="Where the scheduled time is read as a date, such as Europe/Paris."),
]
Secrets = Annotated[
    dict[str, str] | None,
    Field(
        title="Secrets",
        description="Environment variables to set for the run, each with the name of the Secret block that "
        'holds its value: {"LAKE_KEY": "lake-key"}. Never enter the value itself.',
    ),
]
Retries = Annotated[
    int,
    Field(ge=0, title="Retries", description="How often to resume after a transient I/O or cluster fault."),
]
RetryDelay = Annotated[
    float, Field(ge=0, title="Retry delay", description="The seconds to wait before each retry.")
]
