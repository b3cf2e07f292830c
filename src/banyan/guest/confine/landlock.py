"""Landlock rules for a set of zones.

A rule can only allow, and holds for all that is below it. So a folder that contains something stricter is
split: it gets no rule, and each of its other entries gets one.
"""

import os
import stat
import struct
from contextlib import suppress

from .linux import Call, call, open_path
from .plan import DEV, HIDE, READ, WRITE, Walls, ancestors

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK = 1 << 6, 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_FOR_DEVICES = _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_RIGHTS = {READ: _EXECUTE | _READ_FILE, WRITE: ~(_MAKE_CHAR | _MAKE_BLOCK)}
_RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}  # How many rights there are, from each version on.
_SCOPES = 0b11  # abstract Unix sockets and signals
_PATH_BENEATH = 1
_RULE = struct.Struct("=Qi")
_MEMORY_DEVICES = ((1, 1), (1, 2), (1, 4))  # mem, kmem, port

SCOPES_SINCE, SOCKETS_SINCE = 6, 9


def version() -> int:
    """Raises OSError if this system has no Landlock."""
    return call(Call.landlock_create_ruleset, None, 0, 1)


def restrict(walls: Walls) -> None:
    """Confine the calling thread for good. The mounts, if any, must be in place."""
    rules = _Ruleset()
    zones = walls["zones"]
    try:
        rules.allow("/", _READ_DIR)
        barriers = [path for path in zones if _needs_split(walls, path)]
        for zone, access in zones.items():
            if access != HIDE:
                split = {up for path in barriers if zones[path] < access for up in ancestors(path)}
                _spread(rules, zone, _RIGHTS[access], split, {*zones})
        for path in walls["devices"]:
            rules.allow(path, _FOR_DEVICES)
        for path in walls["sockets"]:
            rules.allow(path, _RESOLVE_UNIX)
        call(Call.landlock_restrict_self, rules.fd, 0)
    finally:
        os.close(rules.fd)


def _needs_split(walls: Walls, path: str) -> bool:
    zones = walls["zones"]
    if path == DEV:
        return True
    if any(zones.get(up) == WRITE for up in ancestors(path)):
        return not walls["mounts"] and os.path.lexists(path)
    # A mount cannot cover what is absent, and falls off a file that is saved by renaming.
    try:
        return not walls["mounts"] or stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return True


def _spread(rules: "_Ruleset", path: str, rights: int, split: set[str], zones: set[str]) -> None:
    if path not in split:
        rules.allow(path, rights)
        return
    stem = path.rstrip("/")
    try:
        with os.scandir(path) as entries:
            names = [entry.name for entry in entries if not entry.is_symlink()]
    except NotADirectoryError:
        rules.allow(path, rights)
        return
    except FileNotFoundError:
        return
    except PermissionError:  # It may still lead somewhere, as a /home that cannot be listed does.
        names = [each.rpartition("/")[2] for each in split if ancestors(each)[:1] == [path]]
    for name in names:
        if (entry := f"{stem}/{name}") not in zones:
            with suppress(OSError):  # An entry without a rule stays closed.
                _spread(rules, entry, rights, split, zones)


class _Ruleset:
    def __init__(self) -> None:
        abi = version()
        self._handled = (1 << max(count for since, count in _RIGHTS_SINCE.items() if since <= abi)) - 1
        settings = struct.pack("QQQ", self._handled, 0, _SCOPES if abi >= SCOPES_SINCE else 0)
        self.fd = call(Call.landlock_create_ruleset, settings, len(settings), 0)

    def allow(self, path: str, rights: int) -> None:
        if (fd := open_path(path)) is None:
            return
        try:
            status = os.fstat(fd)
            rights &= self._handled if stat.S_ISDIR(status.st_mode) else self._handled & _FOR_FILES
            if rights and not _is_raw(status):
                call(Call.landlock_add_rule, self.fd, _PATH_BENEATH, _RULE.pack(rights, fd), 0)
        finally:
            os.close(fd)


def _is_raw(status: os.stat_result) -> bool:
    if stat.S_ISCHR(status.st_mode):
        return (os.major(status.st_rdev), os.minor(status.st_rdev)) in _MEMORY_DEVICES
    return stat.S_ISBLK(status.st_mode)
