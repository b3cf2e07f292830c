"""A session's input for the profiles that have no REPL: as files for a shell, or in the prompt for one call."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from banyan.agent.profile import Profile
from banyan.agent.summary import fit
from banyan.core.commands import Input
from banyan.core.errors import UsageError
from banyan.core.text import valid_unicode
from banyan.guest.documents import TEXT, DocumentError
from banyan.guest.text import MAX_TEXT_BYTES, NotTextError, decode, unix_lines
from banyan.models.estimate import text_tokens
from banyan.runtime.setup import input_documents, input_files
from banyan.runtime.setup.access import Access, Reader
from banyan.runtime.setup.input_files import Warn
from banyan.store.home import write_private

_MOST_REPLY_TOKENS = 32_000


async def describe(
    access: Access,
    folder: Path,
    inputs: Sequence[Input],
    data: Any,
    profile: Profile,
    task: str,
    warn: Warn,
) -> list[str]:
    if not inputs and data is None:
        return []
    text = None if inputs else data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    inputs, _ = await input_documents.download(access, folder, inputs, warn)
    if profile.kind == "shell":
        paths = [input_files.kept(folder, each).path for each in inputs]
        if text is not None:
            write_private(folder / "input.txt", text.encode())
        return [f"[Input] It is in: {', '.join(paths) or folder / 'input.txt'}"]
    whole = await _text_of(access, inputs, profile, warn) if text is None else text
    prompt = task + profile.prompt(None).system
    room = profile.window - min(profile.window // 4, _MOST_REPLY_TOKENS) - text_tokens(prompt) - 100
    shown = await asyncio.to_thread(fit, whole, max(room, 0))
    if shown != whole:
        warn(
            f"The input does not fit the window, so its middle is left out: {len(shown) / len(whole):.0%} remains."
        )
    return [shown]


async def _text_of(access: Access, inputs: Sequence[Input], profile: Profile, warn: Warn) -> str:
    reader = access.reader()
    try:
        files = await asyncio.to_thread(lambda: dict(input_files.files_of(inputs)))
        documents = await asyncio.to_thread(_documents_among, reader, files.values())
    except OSError as error:
        raise UsageError(f"The context cannot be put in a prompt: {error}") from None
    results = await input_documents.convert(access, documents)
    for name, path in files.items():
        if isinstance(result := results.get(path), DocumentError):
            raise UsageError(f"The context {name} cannot be put in a prompt: {result}.")
        if result:
            files[name] = str(result.folder / TEXT)
            for note in result.report.notes:
                warn(f"{name}: {note}")
    return await asyncio.to_thread(_read, reader, files, profile, warn)


def _documents_among(reader: Reader, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if input_files.examine(reader, path)[1] == input_files.DOCUMENT]


def _read(reader: Reader, files: dict[str, str], profile: Profile, warn: Warn) -> str:
    texts = {}
    for name, path in files.items():
        try:
            with reader.open(path) as file:
                decoded = decode(file.read(MAX_TEXT_BYTES), profile.settings.encoding)
        except (OSError, NotTextError) as error:
            raise UsageError(f"The context {name} cannot be put in a prompt: {error}") from None
        texts[name] = unix_lines(decoded.text)
        if decoded.guessed:
            warn(input_files.guess_notice(name, decoded.encoding))
    return valid_unicode(
        "\n\n".join(f"[{name}]\n{text}" if len(texts) > 1 else text for name, text in texts.items())
    )
