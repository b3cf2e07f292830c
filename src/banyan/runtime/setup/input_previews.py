"""What a model is told of the shape of its input, so that its first cell can read it."""

import csv
import json
import re
from typing import Any

from banyan.core.text import listing, one_line
from banyan.core.units import format_bytes

_MAX_PARSED_BYTES = 20_000_000


def of_text(text: str, preview_chars: int) -> str:
    if not text:
        return "it is empty."
    lines = text.count("\n") + (not text.endswith("\n"))
    size = f"{len(text):,} characters in {lines:,} lines."
    if len(text) <= _MAX_PARSED_BYTES and text[:100].lstrip()[:1] in ("[", "{"):
        try:
            return f"{size} It is JSON: json.loads(context) is {_shape(json.loads(text), preview_chars)}"
        except (ValueError, RecursionError):
            pass
    head = text[: min(preview_chars, len(text) // 2)]
    whole_lines = head.rpartition("\n")[0]
    # Control characters cost six bytes each on the wire, and tell the model nothing.
    head = re.sub(r"[\x00-\x08\x0b-\x1f]", "?", whole_lines if len(whole_lines) > len(head) / 2 else head)
    return f"{size}{_how_to_parse(text)} It starts:\n{head}\n..."


def _how_to_parse(text: str) -> str:
    lines = text[:20_000].split("\n")[:-1][:20]
    if len(lines) < 3:
        return ""
    if all(line.startswith("{") and line.endswith("}") for line in lines):
        return " It is JSON Lines: rows = [json.loads(line) for line in context.splitlines()]."
    for delimiter in ",;\t":
        try:
            header, *rows = csv.reader(lines, delimiter=delimiter)
        except csv.Error:
            continue
        is_header = len(header) > 1 and all(re.fullmatch(r"\D.{0,40}", name) for name in header)
        if is_header and all(len(row) == len(header) for row in rows):
            option = "" if delimiter == "," else f", delimiter={delimiter!r}"
            return f" It is CSV: rows = list(csv.DictReader(io.StringIO(context){option}))."
    return ""


def of_files(files: dict[str, str], size: int, preview_chars: int) -> str:
    shown = max(1, preview_chars // 2 // (sum(map(len, list(files)[:20])) // 20 + 12))
    return (
        f"`context` is a mapping of file name to text, like a dict: {len(files):,} files, "
        f"{format_bytes(size)}. Its keys: {listing(map(repr, files), min(shown, 20))}. "
        "Read them with: for name, text in context.items()"
    )


def of_data(data: Any, preview_chars: int) -> str:
    if isinstance(data, str):
        return f"`context` is a str: {of_text(data, preview_chars)}"
    return f"`context` is {_shape(data, preview_chars)}"


def _shape(value: Any, max_chars: int) -> str:
    for depth in (4, 3, 2, 1):
        if len(shape := _sketch(value, depth)) <= max_chars:
            break
    return one_line(shape, max_chars)


def _sketch(value: Any, depth: int) -> str:
    if isinstance(value, list):
        items = f", the first {_sketch(value[0], depth - 1)}" if value and depth else ""
        return f"a list of {len(value):,} items{items}"
    if isinstance(value, dict):
        if not depth or not value:
            return "a dict"
        fields = (f"{key!r}: {_sketch(item, depth - 1)}" for key, item in list(value.items())[:25])
        more = f", and {len(value) - 25:,} more keys" if len(value) > 25 else ""
        return f"a dict {{{', '.join(fields)}{more}}}"
    return type(value).__name__
