"""What the host has a short-lived process do, since entering a namespace cannot be undone."""

import os
from contextlib import suppress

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
        said = error.strerror or str(error)
    else:
        said = "ok"
    with suppress(BrokenPipeError):  # The host has been killed.
        os.write(1, os.fsencode(f"{said}\n"))
    os.read(0, 1)
