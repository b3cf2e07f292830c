"""Downloading a URL. A web page becomes Markdown; anything else is then read as a file."""

import asyncio
import codecs
import mimetypes
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from aiohttp import ClientResponse
from bs4.dammit import EncodingDetector
from yarl import URL

from banyan.core.errors import UsageError
from banyan.documents.markup import markdown
from banyan.guest.disk import write_atomically
from banyan.guest.documents import DocumentError, Report, is_document, is_url
from banyan.guest.text import SNIFF_BYTES, NotTextError, decode, guess_warning
from banyan.network.endpoint import Endpoint, is_loopback
from banyan.network.http import HttpClient

MAX_BYTES = 100_000_000
TIME_LIMIT_S = 60
_MAX_PAGE_BYTES = 20_000_000
_MOST_REDIRECTS = 10
_OFFLINE = "this run has no network (--no-network), except the sandbox's own loopback"


class Download(NamedTuple):
    url: URL
    """After any redirects."""
    name: str
    media_type: str
    charset: str | None
    data: bytes


def fetch(url: str, folder: Path, offline: bool) -> tuple[str, Report]:
    try:
        got = asyncio.run(asyncio.wait_for(_follow(url, offline), TIME_LIMIT_S))
    except TimeoutError:
        raise DocumentError(f"it did not arrive within {TIME_LIMIT_S} s") from None
    except OSError as error:
        raise DocumentError(f"the connection failed: {error}{f'; {_OFFLINE}' if offline else ''}") from None
    except DocumentError:
        raise
    except (UsageError, ValueError) as error:
        raise DocumentError(f"its address, or its proxy's, is not valid: {error}".rstrip(".")) from None
    return read(got, folder)


def read(got: Download, folder: Path) -> tuple[str, Report]:
    write_atomically(folder / got.name, got.data)
    as_file = "", Report("a download", [], has_text=False, download=got.name)
    if got.data and is_document(got.name, got.data[:SNIFF_BYTES]):
        return as_file
    is_page = got.media_type in ("text/html", "application/xhtml+xml")
    declared = got.charset or (EncodingDetector.find_declared_encoding(got.data, is_page))
    try:
        decoded = decode(got.data, _codec(declared))
    except NotTextError:
        return as_file
    notes = [guess_warning("It", decoded.encoding)] if decoded.guessed else []
    if not is_page:
        return decoded.text, Report("text", notes, has_text=True, download=got.name)
    if len(got.data) > _MAX_PAGE_BYTES:
        raise DocumentError(f"it is too large: a web page may have {_MAX_PAGE_BYTES / 1e6:.0f} MB")
    if not (text := markdown(decoded.text, str(got.url.with_user(None)))):
        notes.append("It has no text. It may need JavaScript, which is not run.")
    return text, Report("a web page", notes, has_text=True, download=got.name)


async def _follow(address: str, offline: bool) -> Download:
    url = URL(address)
    for _ in range(_MOST_REDIRECTS + 1):
        if not is_url(str(url)):
            raise DocumentError("it redirects to an address that is not http or https")
        site = Endpoint.site_of(str(url), os.environ)
        if offline and not is_loopback(site.url):
            raise DocumentError(_OFFLINE)
        async with HttpClient(site) as client, client.request("GET", str(url)) as response:
            if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                url = url.join(URL(response.headers["Location"]))
                continue
            if response.status >= 300:
                raise DocumentError(f"the server answered HTTP {response.status} {response.reason or ''}")
            name = _name(url, response)
            return Download(url, name, response.content_type, response.charset, await _body(response))
    raise DocumentError(f"it redirects more than {_MOST_REDIRECTS} times")


async def _body(response: ClientResponse) -> bytes:
    body = bytearray()
    while max(len(body), response.content_length or 0) <= MAX_BYTES:
        if not (data := await response.content.readany()):
            return bytes(body)
        body += data
    raise DocumentError(f"it is too large: a download may have {MAX_BYTES / 1e6:.0f} MB")


def _name(url: URL, response: ClientResponse) -> str:
    """A name to save it under. The media type decides the suffix, since a URL may end in ".php"."""
    offered = response.content_disposition and response.content_disposition.filename
    path = PurePosixPath(re.sub(r"[^\w.-]", "_", offered or url.name, flags=re.ASCII)[-80:])
    is_vague = response.content_type in ("application/octet-stream", "application/zip", "text/plain")
    suffix = path.suffix if is_vague else mimetypes.guess_extension(response.content_type) or path.suffix
    return f"download-{path.stem or 'index'}{suffix}"


def _codec(charset: str | None) -> str | None:
    """As in browsers, Latin-1 stands for Windows' superset of it, and an unknown name counts for nothing."""
    with suppress(LookupError):
        "".encode(name := codecs.lookup(charset or "?").name)
        return "cp1252" if name in ("iso8859-1", "ascii") else name
    return None
