"""Entering mount and network namespaces, by way of a user namespace where that takes one."""

import fcntl
import os
import socket
import struct
from collections.abc import Sequence

from .linux import call

_MOUNT, _USER, _NETWORK = 0x20000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def new_mounts(*, new_user: bool = False) -> bool:
    """Take a private copy of the mounts. Returns whether that made a user namespace."""
    return _unshare(_MOUNT, new_user)


def new_network() -> None:
    """Move to a network that has only a loopback interface."""
    _unshare(_NETWORK, False)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def join(fds: Sequence[int]) -> None:
    """Enter these namespaces in order, and close the descriptors."""
    for fd in fds:
        call("setns", fd, 0)
        os.close(fd)


def _unshare(kind: int, new_user: bool) -> bool:
    if not new_user:
        try:
            call("unshare", kind)
        except PermissionError:
            pass
        else:
            return False
    uid, gid = os.geteuid(), os.getegid()
    call("unshare", _USER | kind)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())
    return True
