"""A process confines itself: a kernel before it reads anything of the project, or a job before it runs."""

import ctypes
import os
import resource
import sys
from collections.abc import Sequence

from . import landlock, linux, mounts, namespaces
from .plan import Plan, Walls


def confine(plan: Plan, network: Sequence[int]) -> None:
    """Apply `plan` to this process, which must have one thread, and join the namespaces in `network`.

    Raises OSError if any part fails. The process is then half confined, and must run nothing.
    """
    own_user = False
    if plan["linux"] is not None:
        own_user = _confine_linux(plan["linux"], network)
    if plan["seatbelt"] is not None:
        _confine_macos(plan["seatbelt"])
    if sys.platform == "linux":  # There, this limit leaves out the address space that is only reserved.
        _lower(resource.RLIMIT_DATA, plan["memory_limit"])
    if own_user:  # Elsewhere it would count all of the user's processes.
        _lower(resource.RLIMIT_NPROC, plan["process_limit"])


def _confine_linux(walls: Walls, network: Sequence[int]) -> bool:
    """Returns whether the process now has a user namespace to itself."""
    own_user = False
    keep = linux.CAP_DAC_OVERRIDE  # Root can go on working in a project that another user owns.
    namespaces.join(network)
    if walls["mounts"]:
        own_user = namespaces.new_mounts(new_user=len(network) > 1)
        mounts.arrange(walls)
        keep |= linux.CAP_CHOWN | linux.CAP_FOWNER  # Only read-only mounts hold these two to the grant.
    linux.drop_privileges(keep if os.geteuid() == 0 else 0)
    landlock.restrict(walls)
    return own_user


def _confine_macos(profile: str) -> None:
    error = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(os.fsencode(profile), ctypes.c_uint64(0), ctypes.byref(error)):
        raise OSError(f"sandbox_init: {(error.value or b'failed').decode(errors='replace')}")


def _lower(kind: int, limit: int | None) -> None:
    if limit is not None:
        limit = min([limit, *(each for each in resource.getrlimit(kind) if each != resource.RLIM_INFINITY)])
        resource.setrlimit(kind, (limit, limit))
