"""Which project settings files the user has trusted, each by its exact content."""

import hashlib
import json
from pathlib import Path

from banyan.core.errors import StoreError
from banyan.store.home import Home, write_private


def is_trusted(home: Home, path: Path, content: bytes) -> bool:
    return _load(home).get(str(path)) == hashlib.sha256(content).hexdigest()


def set_trust(home: Home, path: Path, content: bytes | None) -> None:
    """Trust this content at this path, or with None, nothing there."""
    trusted = {name: digest for name, digest in _load(home).items() if name != str(path)}
    if content is not None:
        trusted[str(path)] = hashlib.sha256(content).hexdigest()
    home.create()
    write_private(_file(home), json.dumps(trusted, indent=1).encode())


def _file(home: Home) -> Path:
    return home.path / "trusted.json"


def _load(home: Home) -> dict[str, str]:
    try:
        return dict(json.loads(_file(home).read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise StoreError(
            f"{_file(home)} is damaged ({error}). Delete it, and trust your projects again."
        ) from None
