"""The keys that `banyan login` keeps in a home, as the variables that they stand in for."""

import fcntl
from collections.abc import Collection

import msgspec

from banyan.core.errors import UsageError
from banyan.store.home import Home, private, write_private


def read(home: Home) -> dict[str, str]:
    """A home that the sandbox hides has none, so a Banyan run from inside a cell still works."""
    try:
        return msgspec.json.decode(home.keys.read_bytes(), type=dict[str, str])
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (OSError, ValueError):  # The error could quote a key.
        raise UsageError(f"The keys in {home.keys} are damaged. Delete the file, and log in again.") from None


def change(home: Home, *, add: dict[str, str] | None = None, remove: Collection[str] = ()) -> None:
    home.create()
    with open(home.keys.with_suffix(".lock"), "ab", opener=private) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = {name: key for name, key in read(home).items() if name not in remove}
        write_private(home.keys, msgspec.json.encode(kept | (add or {})))
