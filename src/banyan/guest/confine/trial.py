"""What the host has a short-lived process do, since entering a namespace cannot be undone."""

import os

from . import mounts, namespaces
from .plan import DEV, HIDE, READ


def main(task: str) -> None:
    """Do "mounts" or "network" and print "ok", or print the error. Then stay until stdin ends."""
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
