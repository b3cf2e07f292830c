"""Reading text as people save it. The host and the kernel share this, so both see the same string."""

import codecs
from pathlib import Path
from typing import NamedTuple

SNIFF_BYTES = 8192

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LATIN_PAGES = ["cp1252", "cp1250", "cp1254", "cp1257"]
_OTHER_PAGES = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]
_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1a\x1b\x1c\x1d\x1e\x1f"))
_ASCII = bytes(range(128))


class NotTextError(ValueError):
    """The bytes are not text in any encoding."""


class Decoded(NamedTuple):
    text: str
    """With the file's own line ends, and without its byte order mark."""
    encoding: str
    mark: bytes = b""
    guessed: bool = False
    """The file is in a legacy code page, which no file declares."""


def read_text(path: Path) -> str:
    """The file's text with `\\n` line ends, whatever its encoding. Raises NotTextError or OSError."""
    return unix_lines(decode(path.read_bytes()).text)


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def is_text(head: bytes) -> bool:
    """Whether a file that starts with these bytes is text."""
    head = head[:SNIFF_BYTES]
    if any(head.startswith(mark) for mark, _ in _MARKS) or _unmarked_utf16(head):
        return True
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return not head.startswith(b"%PDF-") and head.count(0) <= len(head) // 1000 and controls <= len(head) // 5


def decode(data: bytes) -> Decoded:
    if not is_text(data):
        raise NotTextError("it is not a text file")
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return Decoded(data[len(mark) :].decode(encoding, "replace"), encoding, mark)
    if wide := _unmarked_utf16(data[:SNIFF_BYTES]):
        return Decoded(data.decode(wide, "replace"), wide)
    try:
        return Decoded(data.decode(), "utf-8")
    except UnicodeDecodeError:
        pass
    # A log with a few damaged bytes is still UTF-8: in a code page, hardly any sequence is valid.
    text = data.decode("utf-8", "replace")
    damaged = text.count("\ufffd")
    if len(text) - len(text.encode("ascii", "ignore")) - damaged >= 2 * damaged:
        return Decoded(text, "utf-8")
    page = _code_page(data)
    return Decoded(data.decode(page, "replace"), page, guessed=True)


def _unmarked_utf16(head: bytes) -> str | None:
    half = len(head) // 2
    even, odd = head[::2].count(0), head[1::2].count(0)
    if half < 2 or min(even, odd) > half // 50 or max(even, odd) <= half // 5:
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    # An array of small 16-bit numbers has the same zeros, but decodes to control characters.
    encoded = head.decode(encoding, "ignore").encode()
    return encoding if len(encoded.translate(None, _CONTROLS)) == len(encoded) else None


def _code_page(data: bytes) -> str:
    """The likeliest Windows code page. Western European wins unless another fits clearly better."""
    from charset_normalizer import from_bytes

    lines: dict[bytes, None] = {}
    for line in data.splitlines():
        if not line.isascii():
            lines[line] = None
            if len(lines) == 400:
                break
    sample = b"\n".join(lines)
    # Accents stand alone among ASCII letters; other scripts come in runs of high bytes.
    high = len(sample.translate(None, _ASCII))
    runs = len(sample.translate(b" " * 128 + b"x" * 128).split())
    pages = _LATIN_PAGES if high < 1.6 * runs else _LATIN_PAGES + _OTHER_PAGES
    matches = from_bytes(sample, cp_isolation=pages, threshold=0.5, preemptive_behaviour=False)
    best = matches.best()
    if best is None:
        return "cp1252"
    for match in matches:
        western = "cp1252" in match.could_be_from_charset
        if western and match.chaos <= best.chaos + 0.02 and match.coherence >= best.coherence - 0.1:
            return "cp1252"
    return best.encoding
