"""The model's variables: their sizes, and moving them to disk and back."""

import gc
import json
import shutil
import sys
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from . import pickling, unpickling
from .blobs import StorageError
from .disk import write_atomically
from .namespace import Namespace

_MEASURE_S = 0.5
_SAMPLE = 64
_MAX_DEPTH = 8
_OBJECTS_PER_VALUE = 20_000

_namespace: Namespace
_folder: Path


def connect(namespace: Namespace, folder: Path) -> None:
    global _namespace, _folder
    _namespace, _folder = namespace, folder / "dropped"


def usage() -> list[dict[str, Any]]:
    """The model's variables, largest first: `name`, `type`, `size_bytes` (estimated), `last_used_cell`."""
    deadline = time.monotonic() + _MEASURE_S
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "type": type(value).__name__,
            "size_bytes": _size(value, set(), _MAX_DEPTH if time.monotonic() < deadline else 0),
            "last_used_cell": _namespace.last_used.get(name, _namespace.cell),
        }
        for name, value in _namespace.own().items()
    ]
    return sorted(rows, key=lambda row: -row["size_bytes"])


def _size(value: Any, seen: set[int], depth: int) -> int:
    """The size of `value` with what it holds, scaled up from a sample of each large container."""
    kind = type(value)
    if id(value) in seen or issubclass(kind, ModuleType | type):
        return 0
    seen.add(id(value))
    try:
        size = sys.getsizeof(value)
        if hasattr(kind, "nbytes"):
            return max(size, int(value.nbytes))
        if hasattr(kind, "memory_usage"):  # A pandas frame has counted its columns already.
            return size
    except Exception:
        return 0
    if not depth or kind is FunctionType or len(seen) > _OBJECTS_PER_VALUE:
        return size
    if kind is dict:
        count, sample = 2 * len(value), [part for item in islice(value.items(), _SAMPLE) for part in item]
    elif kind in (set, frozenset):
        count, sample = len(value), list(islice(value, _SAMPLE))
    else:
        held = value if kind in (list, tuple) else gc.get_referents(value)
        count, sample = len(held), held[:: len(held) // _SAMPLE + 1]
    return size + sum(_size(item, seen, depth - 1) for item in sample) * count // max(len(sample), 1)


def drop(names: Iterable[str]) -> list[str]:
    """Save these variables to disk and delete them. Returns those dropped: one that cannot be saved stays."""
    own = _namespace.own()
    dropped = [name for name in _listed(names) if name in own and _put_away(name, own[name])]
    for name in dropped:
        del _namespace.values[name], own[name]
        if name in _namespace.helpers:
            _namespace.values[name] = _namespace.helpers[name]
    gc.collect()
    return dropped


def restore(names: Iterable[str]) -> list[str]:
    """Bring dropped variables back, replacing any of the same name. Returns those restored."""
    restored = []
    for name in _listed(names):
        folder = _folder / name
        if not (folder / "blobs.json").exists():
            continue
        if not unpickling.load(
            folder, json.loads((folder / "blobs.json").read_bytes()), [name], _namespace.values
        ):
            restored.append(name)
    return restored


def _listed(names: Iterable[str]) -> list[str]:
    return [
        name for name in dict.fromkeys([names] if isinstance(names, str) else names) if name.isidentifier()
    ]


def _put_away(name: str, value: object) -> bool:
    """An earlier value of this name stays on disk until the new one is complete."""
    folder = _folder / name
    index = folder / "blobs.json"
    try:
        _folder.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        saved = pickling.save({name: value}, folder)
        if saved.names:
            write_atomically(index, json.dumps(saved.blobs).encode())
    except (OSError, StorageError):
        return False
    if not saved.names:
        if not index.exists():
            shutil.rmtree(folder)
        return False
    for path in folder.iterdir():
        if path != index and path.name not in saved.blobs:
            path.unlink()
    return True
