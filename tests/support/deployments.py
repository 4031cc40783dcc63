"""The deployments' names, and what their runs leave on the server."""

from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter

FIT, SWEEP = "daskcluster-fit/nightly", "daskcluster-fit/weekly-sweep"
UPDATE, PREDICT = "daskcluster-fit/nightly-update", "daskcluster-predict/nightly-labels"


def ended(deployed, run):
    def final():
        state = deployed.client.read_flow_run(run.id).state
        return state.is_final() and state

    return deployed.wait_for(final, "the run to end")


def artifacts_of(deployed, run):
    found = deployed.client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run.id]}))
    return {artifact.key: artifact for artifact in found}


def logs_of(deployed, run):
    """Logs arrive in batches, so this waits for the last."""

    def complete():
        logs = deployed.client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
        last = any(log.message.startswith("Finished in state") and not log.task_run_id for log in logs)
        return last and "\n".join(log.message for log in logs)

    return deployed.wait_for(complete, "the run's last log")


def runs_of(deployed, deployment):
    return deployed.client.read_flow_runs(
        flow_run_filter=FlowRunFilter(deployment_id={"any_": [deployment.id]})
    )
