"""Private networks, each with only a loopback interface, shared by the kernels and jobs of one key.

A network lasts while a kernel's handle or a job's supervisor holds it. A supervisor names it in its
arguments, so that a later host finds it again and a service stays within reach.
"""

import asyncio
import hashlib
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path

from banyan.core.errors import KernelError
from banyan.kernel.grant import Grant
from banyan.kernel.sandbox.system import trial_command
from banyan.kernel.spec import clean_environment

_known: "weakref.WeakValueDictionary[str, Network]" = weakref.WeakValueDictionary()


class Network:
    def __init__(self, name: str, paths: list[str]) -> None:
        self.fds: list[int] = []
        """The namespaces to enter, in order."""
        weakref.finalize(self, _close, self.fds)
        for path in paths:
            self.fds.append(os.open(path, os.O_RDONLY))
        self.label = ",".join([name, *map(str, self.fds)])
        """An argument for a supervisor that inherits `fds`."""


async def network_for(grant: Grant | None) -> Network | None:
    """None if the grant needs none. Raises KernelError or OSError if it cannot be made."""
    if grant is None or grant.network or sys.platform != "linux":
        return None
    if not grant.network_key:
        return await _create("network")
    name = "network-" + hashlib.sha256(os.fsencode(grant.network_key)).hexdigest()[:32]
    network = _known.get(name) or await asyncio.to_thread(_find, name) or await _create(name)
    return _known.setdefault(name, network)


def _find(name: str) -> Network | None:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            label = Path(f"/proc/{pid}/cmdline").read_bytes().rstrip(b"\0").rpartition(b"\0")[2]
            theirs, *fds = os.fsdecode(label).split(",")
            # A confined process can claim the name too, but it never has the host's mounts.
            if theirs == name and fds and _shares(pid, "mnt") and _owner(pid) == _owner("self"):
                return Network(name, [f"/proc/{pid}/fd/{fd}" for fd in fds])
    return None


async def _create(name: str) -> Network:
    process = await asyncio.create_subprocess_exec(
        *trial_command("network"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=clean_environment(),
        cwd="/",
    )
    assert process.stdin is not None and process.stdout is not None
    try:
        if (said := (await process.stdout.readline()).decode(errors="replace").strip()) != "ok":
            raise KernelError(f"The network cannot be cut off: {said or 'no namespace was made'}.")
        kinds = ("net",) if _shares(str(process.pid), "user") else ("user", "net")
        return Network(name, [f"/proc/{process.pid}/ns/{kind}" for kind in kinds])
    finally:
        process.stdin.close()
        await process.wait()


def _shares(pid: str, kind: str) -> bool:
    return os.path.samefile(f"/proc/{pid}/ns/{kind}", f"/proc/self/ns/{kind}")


def _owner(pid: str) -> int:
    return os.stat(f"/proc/{pid}").st_uid


def _close(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)
