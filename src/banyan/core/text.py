"""Small operations on text that every layer needs."""

import json
import re
from collections.abc import Iterable


class Excerpt(str):
    """The head and tail of a longer text."""

    whole_chars: int


def shorten(text: str, max_chars: int, rest: str = "", *, dropped: int = 0) -> str:
    """The head and tail of `text`, with the amount omitted.

    `rest` says where the whole can be found. `dropped` counts what `text` itself lacks.
    """
    if len(text) <= max_chars:
        return text
    half = max(max_chars // 2, 1)
    head, tail = text[:half], text[-half:]
    # Cut at line ends, where that costs little.
    if (end := head.rfind("\n")) > half * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < half * 0.2:
        tail = tail[start + 1 :]
    whole_chars = text.whole_chars if isinstance(text, Excerpt) else len(text) + dropped
    where = f"; {rest}" if rest else ""
    return f"{head}\n[... {whole_chars - len(head) - len(tail):,} characters omitted{where} ...]\n{tail}"


def one_line(text: str, max_chars: int) -> str:
    line = " ".join(text[: max_chars * 8].split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"


def listing(items: Iterable[str], most: int = 20) -> str:
    every = list(items)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def counted(number: float, noun: str, plural: str = "") -> str:
    """Such as `1 file` or `1,200 files`."""
    return f"{number:,.0f} {noun if number == 1 else plural or noun + 's'}"


def backticks(text: str, least: int = 3) -> str:
    """The shortest Markdown fence that `text` cannot close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def valid_unicode(text: str) -> str:
    """`text` without lone surrogates, which file names and command lines can carry and JSON cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(answer: object) -> str:
    """An answer for reading: text as it is, data as JSON."""
    if answer is None or isinstance(answer, str):
        return answer or ""
    return json.dumps(answer, ensure_ascii=False)
