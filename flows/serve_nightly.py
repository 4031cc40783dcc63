"""Refit a job on a schedule, with no work pool: python flows/serve_nightly.py job.yaml"""

import argparse

from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from daskcluster.flows import JobConfig, fit_flow
from daskcluster.jobs.config_file import read_settings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="the job's YAML file")
    parser.add_argument("--cron", default="0 2 * * *", help="when to run (default: %(default)s)")
    parser.add_argument("--timezone", default="UTC", help="of the schedule, and of {date} in paths")
    arguments = parser.parse_args()

    # Refuse a bad file now, rather than at night.
    JobConfig.from_file(arguments.config)
    # Prefect stores the settings as they are written, so give each credential as ${NAME}.
    config = read_settings(arguments.config)
    fit_flow.serve(
        name="served-nightly",
        schedule=Cron(arguments.cron, timezone=arguments.timezone),
        parameters={"config": config, "timezone": arguments.timezone},
        global_limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
