"""What the host has a short-lived process do, since entering a namespace cannot be undone."""

import json
import os
from contextlib import suppress

from . import confine, mounts, namespaces
from .plan import DEV, HIDE, READ, Plan


def main(task: str) -> None:
    """Do "mounts", "network", "both" or a plan in a folder. Print "ok" or the error, and stay until stdin ends."""
    try:
        if task in ("network", "both"):
            namespaces.new_network()
        if task in ("mounts", "both"):
            namespaces.new_mounts()
            mounts.arrange({"/": READ, DEV: HIDE, "/etc": HIDE}, pins=[])
        if task.startswith("{"):
            _work_in(**json.loads(task))
    except OSError as error:
        said = error.strerror or str(error)
    else:
        said = "ok"
    with suppress(BrokenPipeError):  # The host has been killed.
        os.write(1, os.fsencode(f"{said}\n"))
    os.read(0, 1)


def _work_in(folder: str, plan: Plan) -> None:
    """What can be done in `folder` without the sandbox must be possible within it. The folder is left as it was."""
    possible = []
    for action in (os.listdir, _write_and_read):
        with suppress(OSError):
            action(folder)
            possible.append(action)
    confine(plan, ())
    for action in possible:
        action(folder)


def _write_and_read(folder: str) -> None:
    import tempfile

    with tempfile.TemporaryFile(dir=folder, prefix=".banyan-trial-", buffering=0) as file:
        file.read()
