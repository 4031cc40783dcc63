"""Create the automation that reports drift and held-back runs: python deploy/alerts.py slack-webhook/on-call

The argument is a notification block of your Prefect server, as its type and name. Run it again to change it.
"""

import argparse

from prefect.automations import Automation
from prefect.blocks.core import Block
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import EventTrigger

NAME = "daskcluster-alerts"
BODY = """{{ event.payload.reason }}
The run {{ event.payload.run }} has {{ event.payload.k }} clusters, from {{ event.payload.n_rows }} rows."""


def create_alerts(block: str) -> None:
    notify = SendNotification(
        block_document_id=Block.load(block)._block_document_id,
        subject="{{ event.event }} in {{ event.payload.output }}",
        body=BODY,
    )
    trigger = EventTrigger(expect={"daskcluster.run.drift", "daskcluster.run.held-back"})
    try:
        automation = Automation.read(name=NAME)
    except ValueError:
        Automation(name=NAME, trigger=trigger, actions=[notify]).create()
    else:
        automation.trigger, automation.actions = trigger, [notify]
        automation.update()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("block", help="such as slack-webhook/on-call")
    create_alerts(parser.parse_args().block)
