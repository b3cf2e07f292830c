"""A tree's events as a file. The names in `__all__` are public."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from banyan.core.errors import UsageError
from banyan.core.events import Event
from banyan.core.report import Report
from banyan.core.results import EXPORT_FORMAT, ExportHeader
from banyan.core.text import counted
from banyan.core.version import VERSION

__all__ = ["FORMATS", "read", "write"]

FORMATS = ("jsonl", "html", "atif", "sft", "tokens")
NOT_REDACTED = "The export has recorded tokens, which bypass redaction and may spell out secrets."


def write(
    format: str,
    events: Sequence[Event],
    output: BinaryIO,
    *,
    reward: float | None = None,
    labels: Mapping[str, Any] | None = None,
    per_step: bool = False,
    report: Report | None = None,
) -> None:
    """Write a whole tree's stored events, oldest first, in one of `FORMATS`.

    `reward` and `labels` (JSON data) are recorded in `atif`, `sft` and `tokens`. `per_step` gives the last two
    a line for every step, where a line otherwise holds as many steps as extend one another. `html` opens with
    the root's `report`. Without one, it opens with the ending and the warnings that the events hold.
    """
    if per_step and format not in ("sft", "tokens"):
        raise UsageError("Only the sft and tokens formats can have a line for each step.")
    match format:
        case "jsonl":
            _write_lines([ExportHeader(EXPORT_FORMAT, VERSION, len(events)), *events], output)
        case "html":
            from banyan.exports.page import page

            output.write(page(events, report))
        case "atif":
            from banyan.exports.atif import trajectory

            _write_lines([trajectory(events, reward, labels)], output)
        case "sft":
            from banyan.exports.sft import records

            _write_lines(records(events, reward, labels, per_step=per_step), output)
        case "tokens":
            from banyan.exports import tokens

            _write_lines(tokens.records(events, reward, labels, per_step=per_step), output)
        case _:
            raise UsageError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    output.flush()


def cautions(format: str, events: Sequence[Event]) -> Iterator[str]:
    """What to tell whoever exports these events."""
    from banyan.views.members import count_integrity_events, count_unrecorded_calls, has_tokens

    if format in ("atif", "sft", "tokens") and (count := count_integrity_events(events)):
        yield f"This tree has {counted(count, 'integrity event')}. Read its log before training on it."
    if format in ("jsonl", "atif", "tokens") and has_tokens(events):
        yield NOT_REDACTED
        if format == "tokens" and (count := count_unrecorded_calls(events)):
            yield f"It lacks {counted(count, 'call')} whose tokens were not recorded."


def read(path: str | os.PathLike[str]) -> list[Event]:
    """The events of a `jsonl` export. Raises UsageError if it is damaged or from a newer release."""
    from banyan.runtime.commands.export_file import read_export

    return read_export(Path(path))


def _write_lines(values: Iterable[object], output: BinaryIO) -> None:
    for value in values:
        output.write(msgspec.json.encode(value) + b"\n")
