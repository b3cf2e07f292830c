"""Write a request in Chat's format."""

from collections.abc import Sequence
from typing import Any

import msgspec

from banyan.core.messages import AssistantMessage, Image, Message, Text, ToolCall, ToolResult, UserMessage
from banyan.models.chat.dialect import Dialect
from banyan.models.history import CallIds, is_blank, never_blank, valid_json
from banyan.models.provider import Request

Json = dict[str, Any]


def encode_request(
    request: Request, *, model: str, origin: str, dialect: Dialect, temperature: float | None
) -> bytes:
    system = [] if is_blank(request.system) else [{"role": "system", "content": request.system}]
    body: Json = {
        "model": model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": system + _messages(request.messages, origin, dialect),
    }
    if tool := request.tool:
        body["tools"] = [{"type": "function", "function": msgspec.structs.asdict(tool)}]
    if request.max_output_tokens is not None:
        body[dialect.limit_field] = request.max_output_tokens
    if temperature is not None:
        body["temperature"] = temperature
    if request.schema is not None:
        schema = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.thinking is not None:
        body["reasoning_effort"] = "none" if request.thinking == "off" else request.thinking
        if dialect.software in ("llamacpp", "vllm", "sglang"):
            body["chat_template_kwargs"] = {"enable_thinking": request.thinking != "off"}
    if dialect.software == "llamacpp":
        # Signs of life while a long prompt is read, and usage even for a reply that we cut short.
        body |= {"return_progress": True, "timings_per_token": True}
    for name in dialect.refused_fields:
        body.pop(name, None)
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return msgspec.json.encode(valid_json(body))


def _messages(history: Sequence[Message], origin: str, dialect: Dialect) -> list[Json]:
    messages: list[Json] = []
    ids = CallIds(dialect.call_ids)
    images: list[Image] = []
    for message in history:
        if isinstance(message, ToolResult):
            call_id = ids.for_result(message.call_id)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": never_blank(message.text)})
            images += message.images
            continue
        if images:  # a tool message holds only text, and nothing may come between the results
            messages.append(_showing(images))
            images = []
        if isinstance(message, UserMessage):
            messages.append({"role": "user", "content": never_blank(message.text)})
        elif assistant := _assistant(message, message.origin == origin, ids, dialect):
            messages.append(assistant)
    if images:
        messages.append(_showing(images))
    return _alternating(messages) if dialect.needs_alternating_roles else messages


def _assistant(message: AssistantMessage, is_ours: bool, ids: CallIds, dialect: Dialect) -> Json | None:
    text = ""
    calls = []
    written: Json = {"role": "assistant"}
    for part in message.parts:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": part.arguments}
            call = {"id": ids.for_call(part.id), "type": "function", "function": function}
            calls.append(call | part.opaque if is_ours and part.opaque else call)
        elif isinstance(part, Text):
            text += part.text
        elif is_ours:
            field = (part.opaque or {}).get("field", "reasoning_content")
            written[field] = written.get(field, "") + part.text
    if calls:
        written["tool_calls"] = calls
        if dialect.needs_reasoning_field:
            written.setdefault("reasoning_content", "")
    elif is_blank(text):
        return None
    written["content"] = text
    return written


def _showing(images: list[Image]) -> Json:
    urls = (f"data:{image.media_type};base64,{image.base64}" for image in images)
    parts: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": "Images from the output above:"}, *parts]}


def _alternating(messages: list[Json]) -> list[Json]:
    merged: list[Json] = []
    for message in messages:
        pair = (*merged[-1:], message)
        if merged and all(each["role"] == "user" and isinstance(each["content"], str) for each in pair):
            merged[-1]["content"] += "\n\n" + message["content"]
        else:
            merged.append(message)
    return merged
