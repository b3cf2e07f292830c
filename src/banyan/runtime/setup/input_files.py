"""A session's input: what the kernel will load as `context`, and how it is described to the model."""

import asyncio
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from banyan.agent.profile import Profile
from banyan.core import bulk
from banyan.core.commands import Input
from banyan.core.errors import Denied, UsageError
from banyan.core.offload import offload
from banyan.core.text import listing, valid_unicode
from banyan.core.units import format_bytes
from banyan.guest.documents import TEXT, is_document, is_url
from banyan.guest.text import (
    MAX_TEXT_BYTES,
    NotTextError,
    decode,
    guess_warning,
    head_of,
    is_text,
    unix_lines,
)
from banyan.runtime.setup import input_documents, input_previews
from banyan.runtime.setup.access import Access, Reader
from banyan.runtime.setup.input_documents import Converted
from banyan.store.home import write_private

Warn = Callable[[str], None]

MAX_FILES = 200_000
DOCUMENT = "a document"
_MOST_CONVERTED_AT_START = 12
_SKIPPED_FOLDERS = {".git", ".hg", ".svn", "__pycache__", "node_modules", ".venv", ".mypy_cache"}


def manifest_path(folder: Path) -> Path:
    return folder / "context.json"


def check(inputs: Sequence[Input]) -> None:
    for given in inputs:
        if not (is_url(given.path) or os.path.exists(given.path)):
            raise UsageError(f"The context {given.name} does not exist (looked for {given.path}).")


def guess_notice(name: str, encoding: str) -> str:
    return f"{guess_warning(name, encoding)} If that is wrong, name the right one with --encoding."


async def describe(
    access: Access, folder: Path, inputs: Sequence[Input], data: Any, profile: Profile, warn: Warn
) -> list[str]:
    """Write the manifest into `folder`, and return a paragraph on the input if there is any."""
    if not inputs and data is None:
        return []
    try:
        if inputs:
            description = await _from_files(access, folder, inputs, profile, warn)
        else:
            run = offload if isinstance(data, bulk.Bulk) or bulk.is_large(data) else asyncio.to_thread
            description = await run(_from_data, folder, data, profile.preview_chars)
    except OSError as error:
        raise UsageError(f"The context {error.filename} cannot be read: {error.strerror}.") from None
    return [valid_unicode(description)]


def _from_data(folder: Path, data: Any, preview_chars: int) -> str:
    data = bulk.unpacked(data) if isinstance(data, bulk.Bulk) else data
    _write_manifest(folder, {"data": data, "paths": []})
    return input_previews.of_data(data, preview_chars)


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_private(manifest_path(folder), json.dumps(manifest).encode())


def copy(source: Path, target: Path) -> None:
    """Give another session the same input, with its own copy of anything that came from a pipe."""
    if source.exists():
        shutil.copytree(source, target)
        relocate(target, source, target)


def relocate(folder: Path, old: Path, new: Path) -> None:
    """Have the manifest in `folder`, if there is one, look in `new` for the files that were in `old`."""

    def anew(path: str) -> str:
        return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

    if manifest_path(folder).exists():
        manifest = json.loads(manifest_path(folder).read_bytes())
        manifest["paths"] = list(map(anew, manifest["paths"]))
        if "file" in manifest:
            manifest["file"] = anew(manifest["file"])
        if "files" in manifest:
            manifest["files"] = {name: anew(path) for name, path in manifest["files"].items()}
        if "documents" in manifest:
            manifest["documents"] = list(map(anew, manifest["documents"]))
        _write_manifest(folder, manifest)


def kept(folder: Path, given: Input) -> Input:
    if not given.temporary:
        return given
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Input(str(shutil.move(given.path, folder / Path(given.path).name)), given.name)


@dataclass
class _Found:
    files: dict[str, str] = field(default_factory=dict)
    """The path for each key of `context`."""
    documents: dict[str, str] = field(default_factory=dict)
    """Those of `files` that need converting."""
    left: dict[str, str] = field(default_factory=dict)
    """For each path that is not loaded, why not."""
    hidden: list[str] = field(default_factory=list)
    size: int = 0


async def _from_files(
    access: Access, folder: Path, inputs: Sequence[Input], profile: Profile, warn: Warn
) -> str:
    check(inputs)
    inputs = await asyncio.to_thread(lambda: [kept(folder, each) for each in inputs])
    inputs, originals = await input_documents.download(access, folder, inputs, warn)
    reader = access.reader()
    found = await asyncio.to_thread(_sort_out, reader, inputs)
    converted = await _convert_named(access, inputs, found)
    files, left = found.files, found.left
    notes = [
        f"{name}: {' '.join(each.report.notes)}" for name, each in converted.items() if each.report.notes
    ]
    manifest: dict[str, Any] = {
        "paths": [*left, *found.documents.values(), *originals],
        "documents": list(found.documents.values()),
        "announced": notes,
        "encoding": profile.settings.encoding,
    }
    if not files:
        lines = ["`context` is None."]
    elif len(inputs) == 1 and os.path.isfile(inputs[0].path):
        manifest["file"] = inputs[0].path
        shown = inputs[0]
        if document := converted.get(shown.name):
            shown = Input(str(document.folder / TEXT), f"{shown.name}, {document.report.kind}")
        run = offload if os.path.getsize(shown.path) > bulk.LARGE_CHARS else asyncio.to_thread
        description, guess = await run(_describe_file, reader, shown, profile)
        if guess:
            warn(guess_notice(shown.name, guess))
        lines = [description]
    else:
        manifest["files"] = files
        lines = [await asyncio.to_thread(input_previews.of_files, files, found.size, profile.preview_chars)]
    for note in notes:
        lines.append(note)
        warn(note)
    if found.documents or originals:
        lines.append(
            "Documents and URLs are loaded as text. Their originals are in the list `context_paths`."
        )
    if any(each.report.page_lines for each in converted.values()):
        lines.append("To see a PDF's page as an image: await read(path, pages=1, images=True)")
    if left:
        lines.append(f"Not loaded, but in the list `context_paths`: {listing(left.values(), 4)}.")
        warn(f"Not loaded into the context, so the agent has only the path: {listing(left.values(), 4)}.")
    if found.hidden:
        warn(f"Left out of the context, because the sandbox hides it: {listing(found.hidden, 4)}.")
    await asyncio.to_thread(_write_manifest, folder, manifest)
    return "\n".join(lines)


def _sort_out(reader: Reader, inputs: Sequence[Input]) -> _Found:
    found = _Found()
    for given in inputs:
        reader.require(given.path)
    for name, path in files_of(inputs):
        try:
            length, reason = examine(reader, path)
        except Denied:
            found.hidden.append(name)
            continue
        except OSError as error:
            if any(each.path == path for each in inputs):
                raise
            length, reason = 0, error.strerror or "unreadable"
        if reason == DOCUMENT:
            found.documents[name] = path
        if reason in (None, DOCUMENT):
            found.files[name] = path
            found.size += length
        else:
            found.left[path] = f"{path} ({reason}, {format_bytes(length)})"
        if len(found.files) + len(found.left) > MAX_FILES:
            raise UsageError(
                f"The context has over {MAX_FILES:,} files. Name the folder in the task instead."
            )
    if not found.files and not found.left:
        raise UsageError(f"The context {listing(each.name for each in inputs)} holds no files.")
    return found


async def _convert_named(access: Access, inputs: Sequence[Input], found: _Found) -> dict[str, Converted]:
    """Convert the first documents that the user named, and move those that fail to `left`.

    The others, such as those in a folder, are converted when a cell first uses them.
    """
    named = {each.name: each.path for each in inputs if found.documents.get(each.name) == each.path}
    named = dict(islice(named.items(), _MOST_CONVERTED_AT_START))
    results = await input_documents.convert(access, list(named.values()))
    converted = {}
    for name, path in named.items():
        if isinstance(result := results[path], Converted):
            converted[name] = result
        else:
            del found.files[name], found.documents[name]
            found.left[path] = f"{path} ({result})"
    return converted


def files_of(inputs: Sequence[Input]) -> Iterator[tuple[str, str]]:
    """Each file's key and path. Keys are as the user typed them; in a lone folder, relative to it."""
    for given in inputs:
        if os.path.isfile(given.path):
            yield given.name, given.path
            continue
        os.listdir(given.path)  # os.walk would pass over a missing or unreadable folder in silence
        for parent, folders, names in os.walk(given.path):
            folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
            for path in sorted(os.path.join(parent, name) for name in names):
                if os.path.isfile(path):
                    key = os.path.relpath(path, given.path)
                    yield (key if len(inputs) == 1 else os.path.normpath(f"{given.name}/{key}")), path


def examine(reader: Reader, path: str) -> tuple[int, str | None]:
    """A file's size, and why it is not loaded as it is, if it is not."""
    with reader.open(path) as file:
        length, head = os.fstat(file.fileno()).st_size, head_of(file)
    if is_document(path, head):
        return length, DOCUMENT
    if not is_text(head):
        return length, "binary"
    return length, "text, too large to load" if length > MAX_TEXT_BYTES else None


def _describe_file(reader: Reader, given: Input, profile: Profile) -> tuple[str, str | None]:
    """The description, and the encoding if that had to be guessed."""
    with reader.open(given.path) as file:
        try:
            decoded = decode(file.read(), profile.settings.encoding)
        except NotTextError:
            raise UsageError(f"The context {given.name} starts as text and goes on as binary data.") from None
    shape = input_previews.of_text(unix_lines(decoded.text), profile.preview_chars)
    description = f"`context` is a str with the text of {given.name}: {shape}"
    if decoded.guessed:
        return f"{description} Its encoding was guessed to be {decoded.encoding}.", decoded.encoding
    return description, None
