"""A tree's events as a file. The names in `__all__` are public."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from banyan.core.errors import UsageError
from banyan.core.events import Event
from banyan.core.version import VERSION
from banyan.core.views import EXPORT_FORMAT, ExportHeader

__all__ = ["FORMATS", "read", "write"]

FORMATS = ("jsonl",)


def write(format: str, events: Sequence[Event], output: BinaryIO) -> None:
    """Write a whole tree's stored events, oldest first, in one of `FORMATS`."""
    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    encoder = msgspec.json.Encoder()
    output.write(encoder.encode_lines([ExportHeader(EXPORT_FORMAT, VERSION, len(events)), *events]))
    output.flush()


def read(path: Path) -> list[Event]:
    """The events of a `jsonl` export. Raises UsageError if it is damaged or from a newer release."""
    from banyan.runtime.transfer import _events, _lines

    return list(_events(path, _lines(path)))
