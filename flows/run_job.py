"""Run a job's YAML file as a Prefect flow: python flows/run_job.py configs/quickstart.yaml"""

import argparse

from daskcluster.flows import JobConfig, fit_flow

# A local cluster's workers import this file again, and must not start the job.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="the job's YAML file")
    print(fit_flow(JobConfig.from_file(parser.parse_args().config)))
