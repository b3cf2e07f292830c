"""Reading an evaluation's folder."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.text import listing
from banyan.core.usage import Usage
from banyan.evals.results import ATTEMPTS, MANIFEST, RESULTS_FORMAT, Attempt, Manifest

T = TypeVar("T")


class _Format(msgspec.Struct):
    format: int = RESULTS_FORMAT


def read(folder: Path) -> tuple[Manifest, list[Attempt]]:
    """The manifest and every attempt, oldest first, with those that a later line replaces.

    Where a reply was scored again, only the last try at it has the agent's spending and trajectory.
    """
    manifest, attempts = read_manifest(folder), read_lines(folder / ATTEMPTS, Attempt)
    latest: dict[str, int] = {}
    for place, attempt in enumerate(attempts):
        if attempt.reply_of in latest:
            earlier = attempts[before := latest[attempt.reply_of]]
            own = {share: usage for share, usage in earlier.spent.items() if share != "judge"}
            attempts[place] = replace(attempt, spent=own | attempt.spent)
            attempts[before] = replace(
                earlier, spent=earlier.spent | dict.fromkeys(own, Usage()), trajectory=None, seconds=0
            )
        latest[attempt.reply_of or attempt.id] = place
    return manifest, attempts


def read_manifest(folder: Path) -> Manifest:
    try:
        content = (folder / MANIFEST).read_bytes()
        if msgspec.json.decode(content, type=_Format).format > RESULTS_FORMAT:
            raise UsageError(f"{folder} was written by a newer Banyan. Upgrade to read it.")
        return msgspec.json.decode(content, type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        refuse_several(folder)
        raise UsageError(f"{folder} is not a folder of results: it has no {MANIFEST}.") from None
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{folder / MANIFEST} cannot be read: {error}.") from None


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


def refuse_several(folder: Path) -> None:
    """Raises UsageError for a folder that only gathers folders of results."""
    inner = sorted(folder.glob("*/"))
    if inner and all(map(holds_results, inner)):
        raise UsageError(
            f"{folder} is not a folder of results, but holds some. Name one: {listing(map(str, inner), 5)}"
        )


def holds_results(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST) and os.path.isfile(folder / ATTEMPTS)
