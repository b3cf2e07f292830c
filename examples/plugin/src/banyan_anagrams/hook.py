"""An event hook. It runs in the process that hosts the runs, so `os.environ` is the daemon's."""

import json
import os

from banyan.events import Event, Settled


def record_ending(tree: str, event: Event) -> None:
    """Append a line to the file that $ENDINGS_FILE names whenever a run ends."""
    if isinstance(event, Settled) and event.session == tree and (path := os.environ.get("ENDINGS_FILE")):
        with open(path, "a", encoding="utf-8") as file:
            print(json.dumps({"tree": tree, "status": event.status, "answer": event.answer}), file=file)
