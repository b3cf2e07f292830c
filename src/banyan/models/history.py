"""What every protocol needs of a history: usable call ids, no blanks, and valid Unicode."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from banyan.core.messages import AssistantMessage, Image, Message, Text, ToolResult, UserMessage
from banyan.core.text import valid_unicode

PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
NINE_CHARACTER_ID = re.compile(r"[A-Za-z0-9]{9}")
IMAGES_HEADING = "Images from the output above:"

_BRIDGE = AssistantMessage((Text("(Reading on.)"),))


class CallIds:
    """Gives each call an id that the target accepts, and its result the same one.

    An id depends only on the history before it, so a longer history keeps the same ids.
    """

    def __init__(self, accepted: re.Pattern[str] = PORTABLE_ID) -> None:
        self._accepted = accepted
        self._used: set[str] = set()
        self._latest: dict[str, str] = {}

    def for_call(self, call_id: str, *, keep: bool) -> str:
        """`keep` is for the target's own id. A trainer's server knows a rollout by it, though it may repeat."""
        sent = call_id
        while not keep and (sent in self._used or not self._accepted.fullmatch(sent)):
            sent = hashlib.sha256(f"{len(self._used)} {sent!a}".encode()).hexdigest()[:9]
        self._used.add(sent)
        self._latest[call_id] = sent
        return sent

    def for_result(self, call_id: str) -> str:
        return self._latest[call_id]


def sendable(history: Sequence[Message]) -> Iterator[Message]:
    """Without blank replies. A result holds only text, so its images follow the results, as the user's."""
    images: tuple[Image, ...] = ()
    for message in history:
        if isinstance(message, ToolResult):
            images += message.images
            yield ToolResult(message.call_id, message.text) if message.images else message
            continue
        if images:
            yield UserMessage(IMAGES_HEADING, images)
            images = ()
        if isinstance(message, UserMessage) or message.calls or not is_blank(message.text):
            yield message
    if images:
        yield UserMessage(IMAGES_HEADING, images)


def with_strict_roles(history: Sequence[Message]) -> list[Message]:
    """For chat templates that take a user message only at the start, or after the assistant's."""
    strict: list[Message] = []
    for message in sendable(history):
        last = strict[-1] if strict else None
        if isinstance(message, UserMessage) and isinstance(last, UserMessage):
            strict[-1] = UserMessage(f"{last.text}\n\n{message.text}", last.images + message.images)
        elif isinstance(message, UserMessage) and isinstance(last, ToolResult):
            strict += (_BRIDGE, message)
        else:
            strict.append(message)
    return strict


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
