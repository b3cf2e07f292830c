"""Tool calls as text: the model writes a fenced `python` block, and its output returns as a user message."""

import io
import json
import re
import tokenize
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from banyan.core.messages import (
    AssistantMessage,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from banyan.core.text import backticks
from banyan.core.usage import Tokens
from banyan.models.history import is_blank, never_blank
from banyan.models.markup import unmark, without_markup
from banyan.models.provider import DeltaKind, ModelProvider, OnDelta, Reply, Request
from banyan.models.streams import EnoughRead

INSTRUCTION = Path(__file__).with_suffix(".md").read_text(encoding="utf-8").strip()

_OPENINGS = {
    language: re.compile(rf"(`{{3,}})[ \t]*(?:{labels})[ \t]*\r?\n", re.IGNORECASE)
    for language, labels in {"python": "python3?|py|ipython", "bash": "bash|sh|shell"}.items()
}
_MOST_READINGS = 200  # Each reads the whole reply, and a model in a loop can write thousands of fences.
_MAYBE_OPENING = re.compile(r"`+[ \t]*\w*[ \t\r]*\Z")


class TextProtocol:
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner
        self.info = replace(inner.info, text_calls=True)

    def cost_usd(self, tokens: Tokens) -> float | None:
        return self._inner.cost_usd(tokens)

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        plain = written_out(request, self.info.origin)
        if request.tool is None:
            return await self._inner.complete(plain, on_delta)
        thinks = request.thinking != "off" and not (request.thinking is None and self.info.small)
        watcher = _CodeBlockWatcher(on_delta, request, _language(request.tool.name), thinks)
        reply = await self._inner.complete(plain, watcher.on_delta)
        with suppress(EnoughRead):
            watcher.flush()
        reply = without_markup(reply, request)
        has_thought = any(isinstance(part, Reasoning) for part in reply.message.parts)
        return _with_call(reply, request.tool.name, may_be_thought=thinks and not has_thought)

    async def aclose(self) -> None:
        await self._inner.aclose()


def written_out(request: Request, origin: str) -> Request:
    """The request as the model reads it. Even without a tool, its history may hold calls."""
    system = request.system
    if request.tool:
        instruction = INSTRUCTION.replace("python", _language(request.tool.name))
        system = f"{system.rstrip()}\n\n{instruction}".lstrip()
    return replace(
        request, system=system, messages=[_as_text(each, origin) for each in request.messages], tool=None
    )


@dataclass(frozen=True, slots=True)
class _Block:
    """A reply, cut into consecutive pieces."""

    before: str
    opening: str
    code: str
    closing: str
    after: str


def _language(tool_name: str) -> str:
    return tool_name if tool_name in _OPENINGS else "python"


def _find_block(text: str, language: str) -> _Block | None:
    opening = _OPENINGS[language].search(text)
    if opening is None:
        return None
    before, start = text[: opening.start()], opening.end()
    closings = re.compile(rf"\n[ \t]*{opening[1]}`*(?=[ \t\r]*$)", re.MULTILINE)
    for closing in closings.finditer(text, start - 1):
        code = text[start : closing.start()]
        if not _ends_inside_string(code):
            return _Block(before, opening[0], code, closing[0], text[closing.end() :])
    if closing_on_last_line := re.search(rf"{opening[1]}\s*\Z", text[start:]):
        code = text[start:][: closing_on_last_line.start()]
        if not _ends_inside_string(code):
            return _Block(before, opening[0], code, closing_on_last_line[0], "")
    return _Block(before, opening[0], text[start:], "", "")


def _ends_inside_string(code: str) -> bool:
    """Code that writes Markdown has fences of its own."""
    if '"""' not in code and "'''" not in code:
        return False
    try:
        for _ in tokenize.generate_tokens(io.StringIO(code).readline):
            pass
    except (tokenize.TokenError, SyntaxError) as error:
        return "multi-line string" in str(error) or "triple-quoted" in str(error)
    return False


class _CodeBlockWatcher:
    """Passes a stream on, with code as a call's deltas, and ends it if the model writes past the block.

    A stop sequence would do less well: it also fires on a fence in a final answer, or in a string.
    Thinking may have no opening tag, so a block may be a draft until the model's thinking is seen to be over.
    """

    def __init__(self, on_delta: OnDelta, request: Request, language: str, thinks: bool) -> None:
        self._request = request
        self._may_be_thinking = thinks
        self._forward = on_delta
        self._language = language
        self._text = ""
        self._shown = self._readings = 0
        self._in_block = False
        self._maybe_closed = False

    def on_delta(self, kind: DeltaKind, piece: str) -> None:
        if kind != "text":
            self._may_be_thinking = False
            self._forward(kind, piece)
            return
        self._text += piece
        if self._in_block:
            self._forward("call", piece)
        elif opening := _OPENINGS[self._language].search(self._text, self._shown):
            self._in_block = True
            self._show(opening.start())
            self._forward("call", self._text[opening.end() :])
        else:
            undecided = _MAYBE_OPENING.search(self._text, self._shown)
            self._show(undecided.start() if undecided else len(self._text))
        may_have_closed = self._maybe_closed or "```" in self._text[-len(piece) - 2 :]
        if self._in_block and may_have_closed and self._readings < _MOST_READINGS:
            self._readings += 1
            thoughts, answer, _ = unmark(self._text, self._request)
            is_answer = thoughts or not self._may_be_thinking
            block = _find_block(answer, self._language) if is_answer else None
            self._maybe_closed = bool(block and block.closing)
            if block and not is_blank(block.after):
                raise EnoughRead

    def flush(self) -> None:
        if not self._in_block and self._shown < len(self._text):
            self._show(len(self._text))

    def _show(self, end: int) -> None:
        piece, self._shown = self._text[self._shown : end], end
        self._forward("text", piece)


def _with_call(reply: Reply, tool_name: str, *, may_be_thought: bool) -> Reply:
    block = _find_block(reply.message.text, _language(tool_name))
    if block is None or reply.stop == "refusal":
        return reply
    if reply.stop == "length" and (not block.closing or (may_be_thought and not is_blank(block.after))):
        return reply
    parts: list[Part] = [part for part in reply.message.parts if isinstance(part, Reasoning)]
    if block.before:
        parts.append(Text(block.before))
    written = [block.opening, block.closing or _fences("", block.code, tool_name)[1]]
    opaque = None if written == _fences(block.before, block.code, tool_name) else {"fences": written}
    parts.append(ToolCall("", tool_name, json.dumps({"code": block.code}, ensure_ascii=False), opaque))
    return replace(reply, message=AssistantMessage(tuple(parts), reply.message.origin), stop="end")


def _fences(before: str, code: str, tool_name: str) -> list[str]:
    """The usual way to open and close a block around this code."""
    fence = backticks(code)
    line_break = "\n" if before and not before.endswith("\n") else ""
    return [f"{line_break}{fence}{_language(tool_name)}\n", f"\n{fence}"]


def _as_text(message: Message, origin: str) -> Message:
    if not isinstance(message, AssistantMessage):
        text = f"Output:\n{never_blank(message.text)}" if isinstance(message, ToolResult) else message.text
        return UserMessage(f"{text}\n(Images cannot be shown to this model.)" if message.images else text)
    if not message.calls:
        return message
    text = message.text
    for call in message.calls:
        code = str(json.loads(call.arguments).get("code", ""))
        written = call.opaque.get("fences") if call.opaque and message.origin == origin else None
        opening, closing = written or _fences(text, code, call.name)
        text += opening + code + closing
    reasoning = [part for part in message.parts if isinstance(part, Reasoning)]
    return AssistantMessage((*reasoning, Text(text)), message.origin)
