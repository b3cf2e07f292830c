"""Telling documents from other files, and running the converter on them. The host and the kernel share this.

The converter is `banyan.documents`. It is a process of its own, on Banyan's interpreter, inside the sandbox.
So a kernel on any interpreter can use it, and a parser that crashes or hangs costs no variables.
Its libraries are compiled, so another machine sends its documents home to be converted.
"""

import base64
import hashlib
import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .disk import write_atomically
from .text import is_text

TIME_LIMIT_S = 100  # Under the time that a kernel may take to start.
PDF, ZIP, OLE = b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
"""How files start. Word and Excel files are zip archives, unless they are old or encrypted."""
# What the converter writes. The report comes last.
TEXT, REPORT, PAGE = "text.txt", "report.json", "page-{}.png"
ENCRYPTED = "it is encrypted. Save a copy without a password"
CONVERT = "document.convert"
"""The request that has a document converted at home."""
_MOST_SENT_BYTES = 100_000_000
_SUFFIXES = (".pdf", ".doc", ".docx", ".docm", ".dotx", ".ods", ".xls", ".xlsb", ".xlsx", ".xlsm", ".xltx")


class DocumentError(ValueError):
    """A document or a URL cannot be read. The text is the cause, as a clause such as "it is damaged"."""


def is_url(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)


def is_document(path: str, head: bytes) -> bool:
    """`head` is how the file starts. Text is text, whatever its name: many an ".xls" is an exported table."""
    suffix = Path(path).suffix.lower()
    if head.startswith(PDF):
        return True
    if suffix in _SUFFIXES:
        return not head or PDF in head[:1024] or not is_text(head)
    is_office = head.startswith(ZIP) and re.search(
        rb"word/|xl/|\[Content_Types\]|opendocument\.spreadsheet", head
    )
    return not suffix and bool(is_office or head.startswith(OLE))


class Report(NamedTuple):
    kind: str
    """Such as "a PDF of 3 pages"."""
    notes: list[str]
    """What the text leaves out."""
    has_text: bool
    download: str = ""
    """The name under which a URL's content was saved."""
    page_lines: Sequence[int] = ()
    """The line on which each page of a PDF starts, from 1."""

    @classmethod
    def parse(cls, data: bytes) -> "Report":
        return cls(*json.loads(data))


def failure(returncode: int | None, output: str) -> DocumentError:
    """Why the converter did not succeed. Its last line says so, unless it was killed."""
    if returncode == -signal.SIGALRM or returncode == 128 + signal.SIGALRM:
        return DocumentError(f"it is too large or complex to read in {TIME_LIMIT_S} s")
    if returncode == 1 and output.strip():
        return DocumentError(output.strip().rpartition("\n")[2][:500])
    return DocumentError("its parser crashed, so it is damaged or too large for the memory")


@dataclass(frozen=True)
class Converter:
    python: str | None
    """None on another machine."""
    root: str
    """Where a session's conversions are kept."""
    offline: bool

    def folder(self, source: str) -> Path:
        """Where the results for a URL or an absolute path go. A file that has changed gets a new one."""
        status = None if is_url(source) else os.stat(source)
        version = (os.path.realpath(source), status.st_size, status.st_ctime_ns) if status else source
        return Path(self.root, hashlib.sha256(ascii(version).encode()).hexdigest()[:16])

    def command(self, source: str, pages: Sequence[int] = (), download: Sequence[str] = ()) -> list[str]:
        assert self.python
        order: Mapping[str, Any] = {
            "source": source,
            "folder": str(self.folder(source)),
            "pages": list(pages),
            "offline": self.offline,
            "download": list(download),
        }
        return [self.python, "-E", "-P", "-X", "utf8", "-m", "banyan.documents", json.dumps(order)]

    def convert(self, source: str) -> tuple[Report, Path]:
        """For a kernel. Returns the report and its folder. A file is converted once, and a URL fetched anew."""
        folder = self.folder(source)
        if is_url(source) or not (folder / REPORT).exists():
            self._run(source)
        return Report.parse((folder / REPORT).read_bytes()), folder

    def draw(self, pdf: str, pages: Sequence[int]) -> list[Path]:
        """For a kernel. Returns an image file for each page."""
        self._run(pdf, pages)
        return [self.folder(pdf) / PAGE.format(page) for page in pages]

    def _run(self, source: str, pages: Sequence[int] = ()) -> None:
        if self.python is None:
            return self._run_at_home(source, pages)
        done = subprocess.run(self.command(source, pages), stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise failure(done.returncode, done.stderr.decode(errors="replace"))

    def _run_at_home(self, source: str, pages: Sequence[int]) -> None:
        from .host import request_blocking

        if is_url(source):
            order = _fetched(source)
        else:
            with open(source, "rb") as file:
                order = order_for_home(source, file)
        files = files_from_home(request_blocking(CONVERT, {**order, "pages": list(pages)}))
        (folder := self.folder(source)).mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)


def order_for_home(path: str, file: BinaryIO) -> dict[str, Any]:
    if len(data := file.read(_MOST_SENT_BYTES + 1)) > _MOST_SENT_BYTES:
        raise DocumentError(
            f"it is too large: on another machine the limit is {_MOST_SENT_BYTES / 1e6:.0f} MB"
        )
    return {"name": os.path.basename(path), "data": base64.b64encode(data).decode()}


def files_from_home(answer: str | dict[str, str]) -> dict[str, bytes]:
    """The results, with the report last. A text is the cause of a failure."""
    if isinstance(answer, str):
        raise DocumentError(answer)
    return {name: base64.b64decode(answer[name]) for name in sorted(answer, key=REPORT.__eq__)}


def _fetched(url: str) -> dict[str, Any]:
    """By the kernel itself, so that it reaches its own machine's network and never that of home."""
    from http.client import HTTPException
    from urllib.parse import urlsplit
    from urllib.request import Request, urlopen

    try:
        with urlopen(Request(url, headers={"User-Agent": "banyan"}), timeout=60) as reply:
            name = reply.headers.get_filename() or urlsplit(reply.url).path
            kinds = reply.headers.get_content_type(), reply.headers.get_content_charset("")
            return order_for_home(name, reply) | {"download": [reply.url, *kinds]}
    except (OSError, HTTPException) as error:
        raise DocumentError(f"it could not be fetched: {error}") from None
