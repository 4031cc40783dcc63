"""Prefect flows that run a whole fit or prediction, and the fit's tasks, for flows of your own."""

import os

# Prefect reads these when it is first imported. The user's own values win.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
# A temporary server's first start can take longer than Prefect's limit of 20 seconds.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from daskcluster.flows.definitions import fit_flow, predict_flow
from daskcluster.flows.run_context import dated
from daskcluster.flows.tasks import fit, load, sweep, write
from daskcluster.jobs.config import JobConfig, PredictConfig

__all__ = ["JobConfig", "PredictConfig", "dated", "fit", "fit_flow", "load", "predict_flow", "sweep", "write"]
