"""Write a history in Chat's format, doing only the work that the last request did not."""

from collections.abc import Sequence
from typing import Any

import msgspec

from banyan.core.messages import AssistantMessage, Image, Message, Text, ToolCall, ToolResult, UserMessage
from banyan.models.chat.dialect import NO_REASONING, Dialect
from banyan.models.history import IMAGES_HEADING, CallIds, is_blank, never_blank, valid_json

Json = dict[str, Any]

_KEPT_CONVERSATIONS = 64
_MIN_KEPT_MESSAGES = 8


def encode_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(valid_json(value))


class HistoryEncoder:
    """Keeps the bytes of recent long conversations, so that a step costs the same however old its session."""

    def __init__(self, origin: str, dialect: Dialect) -> None:
        self.dialect = dialect
        self._origin = origin
        self._recent: dict[str, _Conversation] = {}

    def encode(self, history: Sequence[Message], cache_mark: Json | None = None) -> list[bytes | bytearray]:
        """Pieces that join into JSON objects with commas between. They hold until the next call."""
        messages = list(history)
        opening = messages[0].text
        conversation = self._recent.pop(opening, None)
        if conversation is None or messages[: len(conversation.messages)] != conversation.messages:
            conversation = _Conversation(self._origin, self.dialect)
        for message in messages[len(conversation.messages) :]:
            conversation.add(message)
        if len(messages) >= _MIN_KEPT_MESSAGES:
            self._recent[opening] = conversation
            if len(self._recent) > _KEPT_CONVERSATIONS:
                del self._recent[next(iter(self._recent))]
        images = [b",", encode_json(_showing(conversation.images))] if conversation.images else []
        if cache_mark:
            earlier = conversation.encoded[: conversation.last_start]
            return [earlier, encode_json(marked(conversation.last, cache_mark)), *images]
        return [conversation.encoded, *images]


def marked(message: Json, cache_mark: Json) -> Json:
    """The message as the end of what is to be cached."""
    if message["role"] == "tool":  # The mark belongs on Anthropic's block for the result, not inside it.
        return message | {"cache_control": cache_mark}
    content = message["content"]
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*others, last | {"cache_control": cache_mark}]}


class _Conversation:
    def __init__(self, origin: str, dialect: Dialect) -> None:
        self.messages: list[Message] = []
        self.encoded = bytearray()
        self.last: Json = {}
        self.last_start = 0
        self.images: list[Image] = []
        """Not yet written: a tool message holds only text, and nothing may come between the results."""
        self._origin = origin
        self._dialect = dialect
        self._ids = CallIds(dialect.call_ids)

    def add(self, message: Message) -> None:
        self.messages.append(message)
        if isinstance(message, ToolResult):
            call_id = self._ids.for_result(message.call_id)
            self._write({"role": "tool", "tool_call_id": call_id, "content": never_blank(message.text)})
            self.images += message.images
            return
        if self.images:
            self._write(_showing(self.images))
            self.images = []
        if isinstance(message, UserMessage) and message.images:
            self._write(_showing(message.images, never_blank(message.text)))
        elif isinstance(message, UserMessage):
            self._write({"role": "user", "content": never_blank(message.text)})
        elif message.calls or not is_blank(message.text):
            self._write(self._assistant(message))

    def _assistant(self, message: AssistantMessage) -> Json:
        is_ours = message.origin == self._origin
        keeps_ids = message.is_by(self._origin) and self._dialect.takes_own_ids
        written: Json = {"role": "assistant", "content": message.text}
        for part in message.parts:
            opaque = (part.opaque or {}) if is_ours else {}
            if isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": part.arguments}
                call_id = self._ids.for_call(part.id, keep=keeps_ids)
                call = {"id": call_id, "type": "function", "function": function}
                if "extra_content" in opaque:
                    call["extra_content"] = opaque["extra_content"]
                written.setdefault("tool_calls", []).append(call)
            elif is_ours and not isinstance(part, Text):
                field = opaque.get("field", "reasoning_content")
                written[field] = written.get(field, "") + part.text
        if "tool_calls" in written and self._dialect.needs_reasoning_field:
            written.setdefault("reasoning_content", NO_REASONING)
        if "reasoning_content" in self._dialect.refused_fields:
            written.pop("reasoning_content", None)
        return written

    def _write(self, message: Json) -> None:
        if self.encoded:
            self.encoded += b","
        self.last, self.last_start = message, len(self.encoded)
        self.encoded += encode_json(message)


def _showing(images: Sequence[Image], text: str = IMAGES_HEADING) -> Json:
    urls = (f"data:{image.media_type};base64,{image.base64}" for image in images)
    parts: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}
