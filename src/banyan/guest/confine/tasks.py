"""What the host has another process do, since confinement cannot be undone."""

import json
import os
import sys

from . import confine, mounts, namespaces
from .plan import DEV, HIDE, READ


def main(task: str, *arguments: str) -> None:
    """The task `run` confines a command. The others print "ok" or an error, and stay until stdin ends."""
    if task == "run":
        _run(*arguments)
    try:
        if task == "network":
            namespaces.new_network()
        else:
            namespaces.new_mounts()
            mounts.arrange({"/": READ, DEV: HIDE, "/etc": HIDE}, pins=[])
    except OSError as error:
        print(error.strerror or error, flush=True)
    else:
        print("ok", flush=True)
    os.read(0, 1)


def _run(plan: str, network: str, *command: str) -> None:
    try:
        cwd = os.getcwd()
        if network == "private":
            namespaces.new_network()
        confine(json.loads(plan), [])
        os.chdir(cwd)
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]} in the sandbox: {error}")
