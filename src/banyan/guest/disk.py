"""Writing files so that neither a kill nor a power cut leaves one half written."""

import os
from pathlib import Path

DRAFT_SUFFIX = ".draft"


def write_atomically(path: Path, data: bytes | bytearray | memoryview, mode: int = 0o600) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}{DRAFT_SUFFIX}")
    draft.unlink(missing_ok=True)  # It may be a link that an agent has left.
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
