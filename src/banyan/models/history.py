"""What every protocol needs of a history: usable call ids, no blanks, and valid Unicode."""

import hashlib
import re
from typing import Any

from banyan.core.text import valid_unicode

PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
NINE_CHARACTER_ID = re.compile(r"[A-Za-z0-9]{9}")


class CallIds:
    """Gives each call a unique id that the target accepts, and its result the same one.

    An id depends only on the history before it, so a longer history keeps the same ids.
    """

    def __init__(self, accepted: re.Pattern[str] = PORTABLE_ID) -> None:
        self._accepted = accepted
        self._used: set[str] = set()
        self._latest: dict[str, str] = {}

    def for_call(self, call_id: str) -> str:
        sent = call_id
        while sent in self._used or not self._accepted.fullmatch(sent):
            sent = hashlib.sha256(f"{len(self._used)} {sent!a}".encode()).hexdigest()[:9]
        self._used.add(sent)
        self._latest[call_id] = sent
        return sent

    def for_result(self, call_id: str) -> str:
        return self._latest[call_id]


def portable_name(tool: str) -> str:
    """A call's name as every provider takes it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool)[:64] or "unknown"


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def never_blank(text: str) -> str:
    return "(empty)" if is_blank(text) else text


def valid_json(value: Any) -> Any:
    """`valid_unicode` for every string in a JSON value."""
    match value:
        case str():
            return valid_unicode(value)
        case list():
            return [valid_json(item) for item in value]
        case dict():
            return {valid_json(key): valid_json(item) for key, item in value.items()}
        case _:
            return value
