"""An event hook. `env` is of the command that started the run; `os.environ` would be the daemon's."""

import json
from collections.abc import Mapping

from banyan.events import Event, Settled


def record_ending(tree: str, event: Event, env: Mapping[str, str]) -> None:
    """Append a line to the file that $ENDINGS_FILE names whenever a run ends."""
    if isinstance(event, Settled) and event.session == tree and (path := env.get("ENDINGS_FILE")):
        with open(path, "a", encoding="utf-8") as file:
            print(json.dumps({"tree": tree, "status": event.status, "answer": event.answer}), file=file)
