"""Translate between our messages and pydantic-ai's."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from pydantic_ai import messages as theirs
from pydantic_core import to_jsonable_python

from banyan.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from banyan.core.text import valid_unicode
from banyan.models.history import CallIds, is_blank, never_blank, sendable

# The fields of a part that only its provider understands, and wants back.
_OPAQUE_FIELDS = ("id", "signature", "provider_name", "provider_details")
_BLOCK_FIELDS = ("id", "provider_name", "provider_details", "encrypted_content")


def to_history(
    history: Sequence[Message], *, origin: str, provider: str, model: str, takes_own_ids: bool
) -> list[theirs.ModelMessage]:
    translated: list[theirs.ModelMessage] = []
    ids = CallIds()
    tool_names: dict[str, str] = {}
    pending: list[theirs.ModelRequestPart] = []
    for message in sendable(history):
        if isinstance(message, ToolResult):
            text, call_id = never_blank(valid_unicode(message.text)), ids.for_result(message.call_id)
            pending.append(theirs.ToolReturnPart(tool_names[message.call_id], text, call_id))
        elif not isinstance(message, AssistantMessage):
            pending.append(_prompt(never_blank(valid_unicode(message.text)), message.images))
        else:
            tool_names |= {call.id: call.name for call in message.calls}
            is_ours, keeps_ids = message.origin == origin, takes_own_ids and message.is_by(origin)
            parts = [part for ours in message.parts if (part := _to_part(ours, is_ours, ids, keeps_ids))]
            author = (provider, model) if is_ours else (None, None)
            if pending:
                translated.append(theirs.ModelRequest(pending))
                pending = []
            translated.append(theirs.ModelResponse(parts, provider_name=author[0], model_name=author[1]))
    return [*translated, theirs.ModelRequest(pending)] if pending else translated


def from_compaction(response: theirs.ModelResponse, origin: str) -> AssistantMessage:
    blocks = [part for part in response.parts if isinstance(part, theirs.CompactionPart)]
    parts = (Reasoning(valid_unicode(each.content or ""), _opaque(each, _BLOCK_FIELDS)) for each in blocks)
    return AssistantMessage(tuple(parts), origin)


def to_compaction(recap: AssistantMessage, *, provider: str, model: str) -> theirs.ModelResponse:
    blocks = [
        theirs.CompactionPart(part.text or None, **part.opaque or {})
        for part in recap.parts
        if isinstance(part, Reasoning)
    ]
    return theirs.ModelResponse(blocks, provider_name=provider, model_name=model)


def _prompt(text: str, images: Sequence[Image]) -> theirs.UserPromptPart:
    content = [theirs.BinaryContent(base64.b64decode(i.base64), media_type=i.media_type) for i in images]
    return theirs.UserPromptPart([text, *content] if content else text)


def _to_part(part: Part, is_ours: bool, ids: CallIds, keeps_ids: bool) -> theirs.ModelResponsePart | None:
    opaque = (part.opaque or {}) if is_ours else {}
    fields = {name: opaque[name] for name in _OPAQUE_FIELDS if name in opaque}
    if isinstance(part, ToolCall):
        call_id = ids.for_call(part.id, keep=keeps_ids)
        return theirs.ToolCallPart(part.name, valid_unicode(part.arguments), call_id, **fields)
    if isinstance(part, Text):
        is_needed = not is_blank(part.text) or "provider_details" in fields
        return theirs.TextPart(valid_unicode(part.text), **fields) if is_needed else None
    # With neither a signature nor a field of its own, pydantic-ai would pass reasoning off as text.
    is_replayable = fields.keys() - {"provider_name"}
    return theirs.ThinkingPart(valid_unicode(part.text), **fields) if is_replayable else None


def from_response(response: theirs.ModelResponse, origin: str) -> AssistantMessage:
    parts: list[Part] = []
    for part in response.parts:
        if isinstance(part, theirs.TextPart):
            parts.append(Text(valid_unicode(part.content), _opaque(part)))
        elif isinstance(part, theirs.ThinkingPart):
            parts.append(Reasoning(valid_unicode(part.content), _opaque(part)))
        elif isinstance(part, theirs.ToolCallPart):
            arguments = valid_unicode(arguments_text(part.args))
            parts.append(ToolCall(part.tool_call_id, part.tool_name, arguments, _opaque(part)))
    return AssistantMessage(tuple(parts), origin)


def arguments_text(arguments: object) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def _opaque(part: theirs.ModelResponsePart, names: Sequence[str] = _OPAQUE_FIELDS) -> dict[str, Any] | None:
    fields = {name: value for name in names if (value := getattr(part, name, None))}
    return to_jsonable_python(fields) or None
