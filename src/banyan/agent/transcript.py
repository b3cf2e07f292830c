"""The projection of a session's log into the request that the model sees.

It is a pure fold over events. Between compactions it only grows at the end, and whatever the log holds,
every call in it is followed by exactly one result.
"""

import copy
from collections.abc import Iterable
from typing import NamedTuple, get_args

from msgspec.structs import replace

from banyan.agent.speakers import as_quoted
from banyan.core import events as ev
from banyan.core.messages import (
    AssistantMessage,
    Message,
    Reasoning,
    Recap,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from banyan.core.text import shorten
from banyan.models.estimate import message_tokens, request_tokens
from banyan.models.provider import Request
from banyan.store.log import END, Log

Visible = (
    ev.Delivered
    | ev.Replied
    | ev.CellStarted
    | ev.CellEnded
    | ev.CompactionAsked
    | ev.Compacted
    | ev.Stripped
    | ev.Settled
    | ev.Interrupted
)
_KINDS: tuple[type[Visible], ...] = get_args(Visible)
_STANDING_SOURCES = ("briefing", "person", "parent")
_LEFT_OUT = "[{} is left out: the model's provider would not take a request that held it.]"


class TranscriptEntry(NamedTuple):
    event: int
    message: Message
    tokens: int

    @classmethod
    def of(cls, event: int, message: Message) -> "TranscriptEntry":
        return cls(event, message, message_tokens(message))


class Transcript:
    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.prompt: ev.PromptFixed | None = None
        self.compacted: ev.Compacted | None = None
        self.compaction_focus: str | None = None
        """Not None, though perhaps empty, while a compaction is asked for."""
        self.entries: list[TranscriptEntry] = []
        """The conversation since the last compaction."""
        self.standing: list[ev.Delivery] = []
        """Instructions that must survive compaction word for word."""
        self.unanswered: dict[str, int | None] = {}
        """Calls that have no result yet, each with the id of its cell if that has started."""
        self.in_turn = False
        self.opens_turn = False
        """The next reply is the first of its turn."""
        self.last_event: int | None = None
        self._unread: dict[int, ev.Delivered] = {}  # what has come since the last reply
        self._stopped_at = 0  # when the session last failed in mid-turn, if no reply has followed
        self._messages: list[Message] = []
        self._head_tokens = 0
        self._entry_tokens = 0
        self._counted: tuple[int, int] | None = None  # the server's last count, and our estimate of the same
        for event in events:
            self.apply(event)

    @classmethod
    def load(cls, log: Log, session: str, upto: int = END) -> "Transcript":
        """Read only as much of the log as the last compaction left in the context."""
        compacted = log.latest(session, ev.Compacted, upto)
        start = min(compacted.keep_from or END, compacted.id) if compacted else 0
        events: list[ev.Event] = []
        for event in log.branch(session, *_KINDS, upto=upto):
            if event.id < start:
                break
            if not isinstance(event, ev.Compacted) or event == compacted:
                events.append(event)
        if prompt := log.latest(session, ev.PromptFixed, upto) or log.latest(session, ev.PromptFixed):
            events.append(prompt)
        return cls(reversed(events))

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.PromptFixed():
                self.prompt = event
                self._rebuild(self.entries)
            case ev.Delivered():
                self._add(event.id, UserMessage("\n\n".join(item.text for item in event.items), event.images))
                self.standing += [item for item in event.items if item.source in _STANDING_SOURCES]
                self._unread[event.id] = event
                self.opens_turn |= not self.in_turn
                self.in_turn = True
            case ev.Replied():
                self._add_reply(event)
            case ev.CellStarted() if event.call_id in self.unanswered:
                self.unanswered[event.call_id] = event.id
            case ev.CellEnded() if event.call_id in self.unanswered:
                self._add(event.id, ToolResult(event.call_id, event.output or "(no output)", event.images))
            case ev.CompactionAsked():
                self.compaction_focus = event.focus
            case ev.Compacted():
                self.compaction_focus = None
                self._compact(event)
            case ev.Stripped():
                self._strip(event)
            case ev.Settled() | ev.Interrupted():
                if self.in_turn and isinstance(event, ev.Settled) and event.status == "failed":
                    self._stopped_at = event.id
                self.in_turn = self.opens_turn = False

    def after(self, events: Iterable[ev.Stripped | ev.Compacted]) -> "Transcript":
        """A copy, as these events would leave it. They replace its lists, and change none in place."""
        changed = copy.copy(self)
        for event in events:
            changed.apply(event)
        return changed

    @property
    def has_failed_since_reply(self) -> bool:
        return bool(self._stopped_at)

    @property
    def notes(self) -> str:
        """The last compaction's summary."""
        return self.compacted.summary if self.compacted else ""

    def request(self, thinking: str | None = None, cache_key: str | None = None, origin: str = "") -> Request:
        """For the model with this `origin`. Without one, any model can read it."""
        assert self.prompt, "a session fixes its prompt before its first step"
        recap = self._recap_for(origin)
        return Request(
            "turn",
            self.prompt.system,
            self.messages(origin),
            self.prompt.tool,
            thinking=thinking,
            cache_key=cache_key,
            recap=recap.block if recap else None,
        )

    def messages(self, origin: str, upto: int | None = None) -> list[Message]:
        """As far as the entry at `upto`, or else all of them."""
        head = len(self._messages) - len(self.entries)
        messages = [*self._messages, *self._missing_results()]
        if upto is not None and upto < len(self.entries):
            del messages[head + upto :]
        if not (recap := self._recap_for(origin)):
            return messages
        # Kept reasoning holds only if its steps directly follow the provider's block, so our text comes later.
        new = self.first_new_entry
        place = head + new if new < len(self.entries) else len(messages)
        return [*messages[head:place], UserMessage(recap.text), *messages[place:]]

    @property
    def first_new_entry(self) -> int:
        """The place of the first entry that is no part of a step that the last compaction kept."""
        since = self.compacted.id if self.compacted else 0
        places = (
            place
            for place, entry in enumerate(self.entries)
            if entry.event > since and not isinstance(entry.message, ToolResult)
        )
        return next(places, len(self.entries))

    def _recap_for(self, origin: str) -> Recap | None:
        recap = self.compacted.recap if self.compacted else None
        return recap if recap and recap.block.origin == origin else None

    def tokens(self, ratio: float = 1.0) -> int:
        """The size of the next request: the server's last count, and an estimate of what came after."""
        counted, estimated = self._counted or (0, 0)
        return counted + round((self.estimate - estimated) * ratio)

    @property
    def counted_tokens(self) -> int:
        return self._counted[0] if self._counted else 0

    @property
    def estimate(self) -> int:
        return self._head_tokens + self._entry_tokens

    @property
    def prompt_tokens(self) -> int:
        prompt = self.prompt
        return request_tokens(Request("turn", prompt.system, prompt.examples, prompt.tool)) if prompt else 0

    def _add_reply(self, event: ev.Replied) -> None:
        calls = event.message.calls
        self._unread, self._stopped_at = {}, 0
        if event.message.parts:
            self._add(event.id, event.message)
            self.unanswered = dict.fromkeys(call.id for call in calls)
        # Some servers report zero, or only the part of the prompt that they did not have cached.
        if event.context_tokens and event.context_tokens >= self.estimate / 3:
            self._counted = event.context_tokens, self.estimate
        if event.correction:
            self._add(event.id, UserMessage(event.correction))
        self.in_turn, self.opens_turn = bool(calls or event.correction), False

    def _add(self, event: int, message: Message) -> None:
        if isinstance(message, ToolResult):
            del self.unanswered[message.call_id]
        else:
            for result in self._missing_results():
                self._add(event, result)
        self.entries.append(entry := TranscriptEntry.of(event, message))
        self._messages.append(message)
        self._entry_tokens += entry.tokens
        self.last_event = event

    def _missing_results(self) -> list[ToolResult]:
        return [ToolResult(call_id, "[The outcome of this cell is unknown.]") for call_id in self.unanswered]

    def _strip(self, event: ev.Stripped) -> None:
        replies = (each.event for each in self.entries if isinstance(each.message, AssistantMessage))
        latest = max(replies, default=0)
        # Whoever sent these has seen the session fail on them. The project's instructions always stay.
        given_up = {key: each.items for key, each in self._unread.items() if key < self._stopped_at}

        def stripped(entry: TranscriptEntry) -> Message:
            match event.what, entry.message:
                case "reasoning" | "summary", message:
                    return _without_reasoning(message) if _has_reasoning(message) else message
                case "image", message:
                    return _without_images(message)
                case "output", ToolResult(call_id):
                    return ToolResult(call_id, _LEFT_OUT.format("The output of this cell"))
                case "reply", AssistantMessage(calls=calls):
                    emptied = [ToolCall(call.id, call.name, '{"code": "..."}') for call in calls]
                    return AssistantMessage((Text(_LEFT_OUT.format("This reply")), *emptied))
                case "message", UserMessage() if entry.event in given_up:
                    kept = [item.text for item in given_up[entry.event] if item.source == "briefing"]
                    return UserMessage("\n\n".join([*kept, _LEFT_OUT.format("A message")]))
            return entry.message

        if event.what in ("reasoning", "summary") and self.compacted:
            self.compacted = replace(self.compacted, recap=None)
        if event.what == "summary" and self.compacted and self.compacted.summary:
            summary = as_quoted(self.compacted.summary)
            text = self.compacted.text.replace(summary, _LEFT_OUT.format("The summary"), 1)
            self.compacted = replace(self.compacted, text=text, summary="")
        if event.what == "message":
            gone = {item for items in given_up.values() for item in items if item.source != "briefing"}
            self.standing = [item for item in self.standing if item not in gone]
        self._rebuild(
            TranscriptEntry.of(entry.event, stripped(entry))
            if event.scope in ("all", "new" if entry.event >= latest else "old")
            else entry
            for entry in self.entries
        )

    def _compact(self, event: ev.Compacted) -> None:
        kept = [entry for entry in self.entries if event.keep_from and entry.event >= event.keep_from]
        while kept and isinstance(kept[0].message, ToolResult):
            del kept[0]
        if not kept:
            self.unanswered = {}
        self.compacted, self.standing, self.in_turn = event, list(event.standing), event.in_turn
        self.last_event = event.id
        origin = event.recap.block.origin if event.recap else None
        self._rebuild(after_compaction(entry, event.trim_chars, origin) for entry in kept)

    def _rebuild(self, entries: Iterable[TranscriptEntry]) -> None:
        summary = [UserMessage(self.compacted.text)] if self.compacted else []
        self.entries = list(entries)
        examples = self.prompt.examples if self.prompt else ()
        self._messages = [*examples, *summary, *(entry.message for entry in self.entries)]
        recap = self.compacted.recap if self.compacted else None
        recap_tokens = recap.tokens + message_tokens(UserMessage(recap.text)) if recap else 0
        self._head_tokens = self.prompt_tokens + max(sum(map(message_tokens, summary)), recap_tokens)
        self._entry_tokens = sum(entry.tokens for entry in self.entries)
        self._counted = None


def after_compaction(
    entry: TranscriptEntry, trim_chars: int | None, by: str | None = None
) -> TranscriptEntry:
    """Reasoning is bound to the conversation before it. It outlives only a compaction `by` its own model."""
    is_its_own = isinstance(entry.message, AssistantMessage) and entry.message.origin == by
    message = entry.message if is_its_own else _without_reasoning(entry.message)
    if trim_chars is not None and isinstance(message, ToolResult):
        text = shorten(message.text, trim_chars, f"await history.get({entry.event}) has it")
        message = _without_images(replace(message, text=text))
    return TranscriptEntry.of(entry.event, message)


def _has_reasoning(message: Message) -> bool:
    parts = message.parts if isinstance(message, AssistantMessage) else ()
    return any(isinstance(part, Reasoning) or part.opaque for part in parts)


def _without_reasoning(message: Message) -> Message:
    if isinstance(message, AssistantMessage) and message.origin:
        return replace(message, origin="", former_origin=message.origin)
    return message


def _without_images(message: Message) -> Message:
    if not isinstance(message, AssistantMessage) and message.images:
        note = f"\n[{len(message.images)} image(s) left out: the model could not take them.]"
        return replace(message, text=message.text + note, images=())
    return message
