"""Put a reply together from Chat's chunks."""

import json
from dataclasses import dataclass, field

from banyan.core.messages import AssistantMessage, Part, Reasoning, Text, ToolCall
from banyan.core.text import valid_unicode
from banyan.core.usage import Tokens
from banyan.models.chat.messages import Json
from banyan.models.chat.tokens import SampleBuilder
from banyan.models.failures import stream_failure
from banyan.models.provider import OnDelta, Reply
from banyan.models.reported import billed_cost, reported_count, reported_tokens
from banyan.models.streams import stop_of


class CallNumbers:
    """Says which call a fragment belongs to, on servers that reuse or omit indexes and ids."""

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._named: set[int] = set()
        self._endings: dict[int, str] = {}
        self._by_index: dict[int | None, int] = {}

    def number(self, fragment: Json) -> int:
        index, call_id = fragment.get("index"), fragment.get("id") or ""
        function = fragment.get("function") or {}
        name, arguments = function.get("name"), _arguments(function).strip()
        number = self._by_index.get(index)
        if number is None:
            is_new = index is not None or not self._ids or bool(name)
            number = len(self._ids) if is_new else len(self._ids) - 1
        elif call_id and self._ids[number] not in ("", call_id):
            number = self._ids.index(call_id) if call_id in self._ids else len(self._ids)
        elif name and number in self._named and self._endings.get(number) == "}" and not call_id:
            # Some servers repeat the name in every fragment, so it starts a call only after a whole one.
            number = len(self._ids) if arguments[:1] in ("", "{") else number
        if number == len(self._ids):
            self._ids.append("")
        self._ids[number] = self._ids[number] or call_id
        self._by_index[index] = number
        if name:
            self._named.add(number)
        if arguments:
            self._endings[number] = arguments[-1]
        return number


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    opaque: Json | None = None


class ReplyBuilder:
    def __init__(self, on_delta: OnDelta, key: str | None, samples: SampleBuilder | None = None) -> None:
        self._samples = samples
        self._on_delta = on_delta
        self._key = key
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = "reasoning_content"
        self._numbers = CallNumbers()
        self._calls: dict[int, _PartialCall] = {}
        self._tokens: Tokens | None = None
        self._cost_usd: float | None = None
        self._refusal: list[str] = []
        self.finish_reason: str | None = None

    def add(self, chunk: Json) -> None:
        raise_for_error(chunk, self._key)
        if self._samples:
            self._samples.add(chunk)
        if usage := chunk.get("usage"):
            self._tokens = reported_tokens(usage) or self._tokens
            self._cost_usd = billed_cost(usage) or self._cost_usd
        elif (timings := chunk.get("timings")) and "cache_n" in timings:
            self._tokens = Tokens(
                *(reported_count(timings[name]) for name in ("prompt_n", "cache_n", "predicted_n"))
            )
        for choice in (chunk.get("choices") or ())[:1]:
            if self.finish_reason is None or not choice.get("finish_reason"):  # not a repeated last chunk
                self._add_delta(choice.get("delta", choice.get("message")) or {})
                self.finish_reason = self.finish_reason or choice.get("finish_reason") or None

    def _add_delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(piece := delta.get(name), str) and piece:
                self._reasoning_field = name
                self._reasoning.append(piece)
                self._on_delta("reasoning", valid_unicode(piece))
                break
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        if content := delta.get("content"):
            if isinstance(content, list):  # Mistral's typed pieces
                content = "".join(piece.get("text", "") for piece in content)
            self._text.append(content)
            self._on_delta("text", valid_unicode(content))
        for fragment in delta.get("tool_calls") or ():
            call = self._calls.setdefault(self._numbers.number(fragment), _PartialCall())
            function = fragment.get("function") or {}
            call.id = call.id or str(fragment.get("id") or "")
            call.name = call.name or function.get("name") or ""
            call.arguments.append(_arguments(function))
            if extra := fragment.get("extra_content"):  # Gemini's signature
                call.opaque = {"extra_content": extra}
            self._on_delta("call", valid_unicode(call.arguments[-1]))

    def reply(self, origin: str) -> Reply:
        parts: list[Part] = []
        if self._reasoning:
            opaque = {"field": "reasoning"} if self._reasoning_field == "reasoning" else None
            parts.append(Reasoning(_joined(self._reasoning), opaque))
        if self._text:
            parts.append(Text(_joined(self._text)))
        for call in self._calls.values():
            parts.append(
                ToolCall(
                    valid_unicode(call.id), valid_unicode(call.name), _joined(call.arguments), call.opaque
                )
            )
        message = AssistantMessage(tuple(parts), origin)
        stop = "refusal" if self._refusal else stop_of(self.finish_reason)
        reason = (_joined(self._refusal) or self.finish_reason) if stop == "refusal" else None
        is_cut = stop == "length" or self.finish_reason is None
        sample = self._samples.sample(self._tokens, is_cut=is_cut) if self._samples else None
        return Reply(message, stop, self._tokens, reason, self._cost_usd, sample)


def raise_for_error(chunk: Json, key: str | None) -> None:
    if chunk.get("error") or chunk.get("object") == "error":
        raise stream_failure(chunk, key)
    for choice in chunk.get("choices") or ():
        if choice.get("error"):
            raise stream_failure(choice, key)
        stop_of(str(choice.get("finish_reason")))


def _arguments(function: Json) -> str:
    arguments = function.get("arguments")
    return json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""


def _joined(pieces: list[str]) -> str:
    return valid_unicode("".join(pieces))
