"""A flow of your own, from daskcluster's tasks: python flows/own_flow.py configs/quickstart.yaml

It publishes the best model only if every segment is large enough to act on.
"""

import argparse

from prefect import flow

from daskcluster.flows import JobConfig, dated, load, sweep, write


@flow
def usable_segments(config: JobConfig, least_share: float = 0.05) -> str:
    config = dated(config)
    with config.cluster.open():
        with load(config) as rows:
            mixture = sweep(rows, config)
        if (smallest := mixture.weights_.min()) < least_share:
            raise ValueError(f"A segment has {smallest:.1%} of the rows, under {least_share:.1%}. Lower k.")
        return write(mixture, config)


# A local cluster's workers import this file again, and must not start the job.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="the YAML file of a Gaussian mixture's job")
    print(usable_segments(JobConfig.from_file(parser.parse_args().config)))
