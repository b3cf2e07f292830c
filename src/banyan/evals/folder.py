"""The folder of an evaluation or a study: reading it, and writing its files so that a kill damages none."""

import json
import os
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.text import listing
from banyan.core.usage import Usage
from banyan.evals.results import (
    ATTEMPTS,
    MANIFEST,
    RESULTS_FORMAT,
    STUDY,
    Attempt,
    Manifest,
    Share,
    without_score,
)
from banyan.guest.disk import write_atomically

T = TypeVar("T")


class _Format(msgspec.Struct):
    format: int = 1


def read(folder: Path) -> tuple[Manifest, list[Attempt]]:
    """The manifest and every attempt, oldest first, with those that a later line replaces.

    Where a reply was scored again, only the last try at it has the agent's spending and trajectory.
    """
    refuse_study(folder)
    attempts = read_attempts(folder, manifest := read_manifest(folder))
    latest: dict[str, int] = {}
    for place, attempt in enumerate(attempts):
        if attempt.reply_of in latest:
            earlier = attempts[before := latest[attempt.reply_of]]
            own: dict[Share, Usage] = {
                share: usage for share, usage in earlier.spent.items() if share != "judge"
            }
            added = {share: own.get(share, Usage()) + usage for share, usage in attempt.spent.items()}
            attempts[place] = replace(attempt, spent=own | added)
            attempts[before] = replace(
                earlier, spent=earlier.spent | dict.fromkeys(own, Usage()), trajectory=None, seconds=0
            )
        latest[attempt.reply_of or attempt.id] = place
    return manifest, attempts


def read_attempts(folder: Path, manifest: Manifest) -> list[Attempt]:
    """The lines of `attempts.jsonl`. One that stands has no score while that is an earlier scorer's."""
    attempts = read_lines(folder / ATTEMPTS, Attempt)
    for place in {each.slot: place for place, each in enumerate(attempts)}.values():
        if place < manifest.rescored_upto:
            attempts[place] = without_score(attempts[place])
    return attempts


def workspace_of(folder: Path, attempt: Attempt) -> Path:
    return folder / "workspaces" / f"{attempt.reply_of or attempt.id}.tar"


def read_manifest(folder: Path) -> Manifest:
    if not os.path.exists(folder / MANIFEST):
        refuse_several(folder)
        raise UsageError(f"{folder} is not a folder of results: it has no {MANIFEST}.")
    return read_record(folder / MANIFEST, Manifest, RESULTS_FORMAT)


def read_record(path: Path, kind: type[T], newest_format: int) -> T:
    """A JSON file that names its format. That is read first, since a newer file may not fit `kind`."""
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Format).format > newest_format:
            raise UsageError(f"{path.parent} was written by a newer Banyan. Upgrade to read it.")
        return msgspec.json.decode(content, type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, content, 0o666)


def read_lines(path: Path, kind: type[T]) -> list[T]:
    """A last line that a kill cut short is passed over. Any other damage is an error."""
    try:
        lines = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    found, decoder = [], msgspec.json.Decoder(kind)
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                found.append(decoder.decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if number < len(lines):
                raise UsageError(f"{path}, line {number} is damaged: {error}.") from None
    return found


def appending(path: Path) -> BinaryIO:
    """Open a file of lines, first ending or removing a last line that a kill cut short."""
    file = path.open("a+b")
    file.seek(0)
    whole, newline, last = file.read().rpartition(b"\n")
    if last:
        try:
            json.loads(last)
            file.write(b"\n")
        except ValueError:
            file.truncate(len(whole + newline))
    file.flush()
    return file


def refuse_several(folder: Path) -> None:
    """Raises UsageError for a folder that only gathers folders of results."""
    inner = sorted(folder.glob("*/"))
    if inner and all(map(holds_results, inner)):
        raise UsageError(
            f"{folder} is not a folder of results, but holds some. Name one: {listing(map(str, inner), 5)}"
        )


def holds_results(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST) and os.path.isfile(folder / ATTEMPTS)


def holds_study(folder: Path) -> bool:
    return os.path.isfile(folder / STUDY)


def refuse_study(folder: Path) -> None:
    if holds_study(folder):
        raise UsageError(f"{folder} is a study, which only `banyan learn` and `banyan eval report` take.")
