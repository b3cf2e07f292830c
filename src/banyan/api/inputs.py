"""On a client's side, from what a person or a program gives as input to what a command carries."""

import base64
import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from banyan.core.commands import Input
from banyan.core.errors import UsageError
from banyan.core.messages import Image
from banyan.core.text import valid_unicode
from banyan.core.units import format_bytes
from banyan.guest.documents import is_document, is_url, without_login
from banyan.guest.text import SNIFF_BYTES, NotTextError, decode, unix_lines

IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_MOST_IMAGE_BYTES = 20_000_000


@dataclass(frozen=True)
class Url:
    """An http or https address to load as `context`, where a plain str would be the data itself."""

    address: str


def url_input(address: str) -> Input | None:
    """None if it is not a URL. The model is not told a user name or password in it."""
    address = valid_unicode(address)
    return Input(address, without_login(address)) if is_url(address) else None


def inputs_and_data(context: object) -> tuple[tuple[Input, ...], Any]:
    """What the Python API's `context` stands for."""
    if isinstance(context, Iterator) and not isinstance(context, io.IOBase):  # Such as `Path.glob()`.
        context = list(context)
    elif isinstance(context, set | frozenset) and any(
        isinstance(each, os.PathLike | Url) for each in context
    ):
        context = sorted(context, key=str)
    items = context if isinstance(context, list | tuple) else [context]
    inputs = tuple(_input(item) for item in items if isinstance(item, os.PathLike | Url))
    if not inputs:
        from banyan.guest.crossing import as_json

        try:
            return (), valid_unicode(context) if isinstance(context, str) else as_json(context)
        except TypeError as error:
            raise UsageError(f"context: {error}") from None
    if len(inputs) < len(items):
        raise UsageError("context: pass only Paths, or only data.")
    return inputs, None


def _input(item: os.PathLike[str] | Url) -> Input:
    if not isinstance(item, Url):
        return Input(os.path.abspath(item), os.fspath(item))
    if url := url_input(item.address):
        return url
    raise UsageError("context: a Url must start with http:// or https://.")


def task_text(data: bytes, source: str) -> str:
    if data and is_document(source, data[:SNIFF_BYTES]):
        raise UsageError(
            f'{source} is a document, so it needs a task, as in: --context FILE "Summarise this"'
        )
    try:
        return unix_lines(decode(data).text).strip()
    except NotTextError:
        raise UsageError(f"The task in {source} is not text. To load a file, use --context.") from None


def read_file(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def read_image(path: str | Path) -> Image:
    """Of a file whose suffix is one of `IMAGE_TYPES`."""
    if os.path.getsize(path) > _MOST_IMAGE_BYTES:
        most = format_bytes(_MOST_IMAGE_BYTES)
        raise UsageError(f"The image {Path(path).name} is over {most}. Shrink or crop it first.")
    kind = IMAGE_TYPES["." + str(path).rpartition(".")[2].lower()]
    return Image(f"image/{kind}", base64.b64encode(read_file(path)).decode())


def path_names(paths: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    """As a diff spells them, where a byte that is not text is escaped."""
    return tuple(os.fsencode(each).decode(errors="backslashreplace") for each in paths)
