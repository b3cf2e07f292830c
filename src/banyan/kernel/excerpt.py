"""Turning raw output into text for a model."""

import re

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\([B0])")
_OVERWRITTEN = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)


def plain(text: str) -> str:
    """Without terminal escapes, and with only the last state of each progress bar."""
    if "\x1b" in text:
        text = _ESCAPES.sub("", text).replace("\x1b", "\ufffd")
    if "\r" in text:
        text = _OVERWRITTEN.sub("", text).replace("\r", "")
    return text.replace("\0", "\ufffd")


def excerpt(text: str, max_chars: int, *, dropped: int = 0, advice: str = "") -> str:
    """The head and tail of `text`, with the amount omitted. `dropped` counts what `text` itself lacks."""
    if len(text) <= max_chars:
        return text
    half = max(max_chars // 2, 1)
    head, tail = text[:half], text[-half:]
    # Cut at line ends, where that costs little.
    if (end := head.rfind("\n")) > half * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < half * 0.2:
        tail = tail[start + 1 :]
    omitted = len(text) - len(head) - len(tail) + dropped
    return f"{head}\n[... {omitted:,} characters omitted{advice} ...]\n{tail}"
