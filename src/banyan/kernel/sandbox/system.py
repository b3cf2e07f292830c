"""What this operating system can enforce."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache

from banyan.kernel.spec import clean_environment, guest_command

_TRIAL_S = 20
_GAPS_BEFORE = {
    2: "Files cannot be renamed or linked from one folder to another, which breaks some tools (Linux 5.19 can).",
    3: "Files outside the grant can be truncated (Linux 6.2 stops that).",
    6: "A kernel can signal your other processes and reach abstract Unix sockets (Linux 6.12 stops that).",
    9: "A kernel can connect to Unix sockets such as Docker's or the session bus, and act through them "
    "(Linux 7.1 stops that).",
}
_GAPS_WITHOUT_MOUNTS = (
    "A writable folder that holds something hidden cannot gain or lose entries, nor can those between the two.",
    "The names in hidden folders can be listed, and your other terminals can be opened.",
    "The mode and times of your files outside the grant can be changed.",
    "To close these gaps, allow user namespaces: on Ubuntu by an AppArmor profile with `userns,` for Banyan's "
    "Python, and in a container by a seccomp profile that allows unshare and mount.",
)
_NO_LANDLOCK = (
    "Nothing is confined. Add landlock to the lsm= list that Linux boots with, or in a container allow the "
    "landlock system calls. Otherwise use a virtual machine."
)
_GAPS_OF_MACOS = (
    "The macOS sandbox is untested.",
    "Without the network, servers on this machine's loopback can still be reached.",
    "System services such as launchd and the keychain can be asked to act for a kernel.",
    "A kernel can write xcrun's cache, by which Apple's git and cc are found.",
    "Memory and process limits are not enforced.",
    "To close these gaps, run Banyan in a Linux virtual machine.",
)


@dataclass(frozen=True, slots=True)
class Support:
    files: bool
    """Whether a grant can be applied at all."""
    network: bool
    """Whether the network can be cut off."""
    summary: str
    gaps: tuple[str, ...]
    mounts: bool = False
    """Whether a kernel gets a private mount namespace."""


@cache
def support() -> Support:
    """On Linux, the first call runs a short process."""
    if sys.platform == "darwin":
        return Support(True, True, "Seatbelt (untested)", _GAPS_OF_MACOS)
    from banyan.guest.confine import landlock

    try:
        if sys.platform != "linux":
            raise OSError(f"this is {sys.platform}")
        version = landlock.version()
    except OSError as error:
        summary = f"none: it needs Linux 5.13 or later with Landlock enabled ({error.strerror or error})"
        return Support(False, False, summary, (_NO_LANDLOCK,))
    gaps = [gap for since, gap in _GAPS_BEFORE.items() if version < since]
    no_network = trial_failure("both")
    no_mounts = no_network and trial_failure("mounts")
    if no_network:
        gaps.append(
            f"The network cannot be cut off, because a namespace was refused ({no_network}). "
            "It needs sysctl user.max_net_namespaces above 0, and the right to make namespaces."
        )
    if no_mounts:
        gaps += _GAPS_WITHOUT_MOUNTS
    kinds = (
        "no namespaces" if no_mounts else "mount namespaces" if no_network else "mount and network namespaces"
    )
    return Support(True, not no_network, f"Landlock ABI {version}, with {kinds}", tuple(gaps), not no_mounts)


def trial_command(task: str) -> list[str]:
    return guest_command("confine.trial", task)


def trial_failure(task: str) -> str | None:
    try:
        done = subprocess.run(
            trial_command(task), input=b"", capture_output=True, env=clean_environment(), timeout=_TRIAL_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stdout.decode(errors="replace").strip()
    return None if said == "ok" else said or f"exit code {done.returncode}"
