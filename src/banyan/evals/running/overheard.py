"""Another harness's model calls, in any of the proxy's three APIs, as the events of a tree."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.messages import AssistantMessage, Text, ToolCall, ToolResult
from banyan.core.settings import Settings
from banyan.core.text import valid_unicode
from banyan.core.usage import Usage
from banyan.evals.results import Ending
from banyan.evals.running.handover import Played
from banyan.evals.running.wire import HarnessCall, json_object, objects_in
from banyan.runtime.setup import names

E = TypeVar("E", bound=ev.Event)

PROFILE = "another harness"
_STATUSES: dict[Ending, ev.Status] = {"scored": "done", "limit": "limit"}


class _Said(NamedTuple):
    role: Literal["system", "user", "assistant"]
    text: str


_Piece = _Said | ToolCall | ToolResult
_ROLES: dict[str, Any] = {"system": "system", "developer": "system", "assistant": "assistant"}


@dataclass
class _Conversation:
    session: str
    heard: list[_Piece] = field(default_factory=list)
    """All that its model has been sent, but for its own replies, which harnesses send back in many forms."""
    has_failed: bool = False


class Overheard:
    """A call that extends an earlier one goes on in its session. Any other starts a child of the first."""

    def __init__(self, name: str, cwd: str, settings: Settings) -> None:
        self._name, self._cwd, self._settings = name, cwd, settings
        self._conversations: list[_Conversation] = []
        self._events: list[ev.Event] = []

    def add(self, call: HarnessCall, reply: bytes, usage: Usage, failure: str | None, began: float) -> None:
        body = call.body
        parts = body.get("system"), body.get("instructions")
        pieces = [
            *_pieces(list(parts), "system"),
            *_pieces([body.get("messages"), body.get("input")], "user"),
        ]
        heard = [each for each in pieces if not _is_models(each)]
        if known := self._extended_by(heard):
            conversation, new = known, heard[len(known.heard) :]
        else:
            conversation, new = self._start(pieces, began), pieces
        conversation.heard, conversation.has_failed = heard, failure is not None
        session = conversation.session
        for piece in new:
            self._tell(session, piece, began)
        started = self._record(session, ev.CallStarted("turn", self._settings.model or "", usage), began)
        ended = ev.CallEnded("turn", "failed" if failure else "ok", usage, error=failure, cause=started.id)
        self._record(session, ended)
        if not failure:
            self._reply(session, list(_pieces(_reply_of(reply), "assistant")), time.time())

    def finish(self, played: Played) -> None:
        """Give `played` the tree, if there was any call."""
        for conversation in reversed(self._conversations[1:]):
            self._record(conversation.session, ev.Settled("done", ""))
        if self._conversations:
            played.session, played.events = self._conversations[0].session, self._events
            for sign in played.integrity:
                self._record(played.session, sign)
            status = _STATUSES.get(played.ending, "failed")
            self._record(played.session, ev.Settled(status, played.response, played.reason))

    def _extended_by(self, heard: list[_Piece]) -> _Conversation | None:
        """The same request again is a retry after a failure, and otherwise another sample."""
        earlier = (
            each
            for each in self._conversations
            if each.heard == heard[: len(each.heard)] and (each.has_failed or len(heard) > len(each.heard))
        )
        return max(earlier, key=lambda each: len(each.heard), default=None)

    def _start(self, pieces: Sequence[_Piece], at: float) -> _Conversation:
        others, conversation = self._conversations, _Conversation(names.new_id())
        name, parent = (
            (f"conversation-{len(others) + 1}", others[0].session) if others else (self._name, None)
        )
        system = "\n\n".join(
            each.text for each in pieces if isinstance(each, _Said) and each.role == "system"
        )
        self._record(conversation.session, ev.SessionStarted(name, parent, self._cwd, self._settings), at)
        self._record(conversation.session, ev.PromptFixed(PROFILE, system, None), at)
        others.append(conversation)
        return conversation

    def _tell(self, session: str, piece: _Piece, at: float) -> None:
        if _is_models(piece):
            self._reply(session, [piece], at)
        elif isinstance(piece, ToolResult):
            self._record(session, ev.CellEnded(piece.call_id, "ok", piece.text), at)
        elif isinstance(piece, _Said) and piece.role == "user":
            queued = self._record(session, ev.MessageQueued(piece.text, "person"), at)
            self._record(session, ev.Delivered((ev.Delivery(queued.id, "person", piece.text),)), at)

    def _reply(self, session: str, pieces: Sequence[_Piece], at: float) -> None:
        parts = tuple(each if isinstance(each, ToolCall) else Text(each.text) for each in pieces)
        replied = self._record(session, ev.Replied(message := AssistantMessage(parts)), at)
        for call in message.calls:
            self._record(
                session, ev.CellStarted(call.id, f"{call.name}({call.arguments})", cause=replied.id), at
            )

    def _record(self, session: str, event: E, at: float | None = None) -> E:
        stored = replace(event, id=len(self._events) + 1, session=session, at=at or time.time())
        self._events.append(stored)
        return stored


def _is_models(piece: _Piece) -> bool:
    return isinstance(piece, ToolCall) or (isinstance(piece, _Said) and piece.role == "assistant")


def _pieces(node: Any, role: str) -> Iterator[_Piece]:
    """The texts, tool calls and tools' results in messages or in their content. Images and reasoning are left out."""
    if isinstance(node, str) and node:
        yield _Said(_ROLES.get(role, "user"), valid_unicode(node))
    elif isinstance(node, list):
        for each in node:
            yield from _pieces(each, role)
    elif isinstance(node, dict):
        yield from _pieces_of_object(node, str(node.get("role") or role))


def _pieces_of_object(node: Mapping[str, Any], role: str) -> Iterator[_Piece]:
    kind = str(node.get("type"))
    ids = (node.get(name) for name in ("call_id", "tool_call_id", "tool_use_id", "id"))
    call_id = _text(next(filter(None, ids), ""))
    if role == "tool" or kind == "tool_result" or kind.endswith("_call_output"):
        texts = _pieces([node.get("content"), node.get("output")], "user")
        yield ToolResult(call_id, "\n".join(each.text for each in texts if isinstance(each, _Said)))
    elif "function" in node or kind == "tool_use" or kind.endswith("_call"):
        call = node["function"] if isinstance(node.get("function"), dict) else node
        arguments = call.get("arguments") or call.get("input") or {}
        yield ToolCall(call_id, _text(call.get("name") or kind), _as_object(arguments))
    elif kind != "reasoning":
        yield from _pieces([node.get("text"), node.get("content"), node.get("tool_calls")], role)


def _text(value: object) -> str:
    return valid_unicode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _as_object(arguments: object) -> str:
    """A history holds a call's arguments as a JSON object, but a harness's tool may take any text."""
    text = _text(arguments)
    return text if text == "{}" or json_object(text.encode()) else _text({"input": arguments})


def _reply_of(content: bytes) -> list[Any]:
    """The reply's content, whether it came whole or as a stream."""
    blocks: dict[object, dict[str, Any]] = {}

    def extend(key: object, more: Any) -> None:
        block = blocks.setdefault(key, {})
        for name, value in more.items() if isinstance(more, dict) else ():
            if name in ("text", "arguments") and isinstance(value, str):
                block[name] = block.get(name, "") + value
            elif value:
                block.setdefault(name, value)

    for event in objects_in(content):
        match event:
            case {"choices": [{"message": whole}, *_]} | {"content": whole} | {"output": whole}:
                return [whole]
            case {"type": "response.completed" | "response.incomplete", "response": {"output": whole}}:
                return [whole]
            case {"choices": [{"delta": dict(delta)}, *_]}:
                extend("text", {"text": delta.get("content")})
                for call in delta.get("tool_calls") or ():
                    extend(call.get("index"), {"type": "tool_use", "id": call.get("id")})
                    extend(call.get("index"), call.get("function"))
            case {"index": int(index), "content_block": block}:
                extend(index, block)
            case {"index": int(index), "delta": dict(delta)}:
                extend(index, {"text": delta.get("text"), "arguments": delta.get("partial_json")})
    return list(blocks.values())
