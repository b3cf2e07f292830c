"""Chat JSON Lines for fine-tuning: the requests that the model was sent, each with its reply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from banyan.agent.transcript import Transcript
from banyan.core import events as ev
from banyan.core.messages import AssistantMessage
from banyan.models.chat.dialect import Dialect
from banyan.models.chat.messages import HistoryEncoder
from banyan.models.chat.request import encode_request
from banyan.models.provider import Request
from banyan.models.text_protocol import written_out
from banyan.views.members import Member, count_integrity_events, root_of


class _Manner(NamedTuple):
    """What steps must have in common to share a line."""

    model: str | None
    origin: str
    text_calls: bool
    abandoned: bool


class _Stretch(NamedTuple):
    """Consecutive steps, where each request is the last one with more messages at its end."""

    manner: _Manner
    conversation: Request
    """The last request, and its reply."""
    replies: dict[int, int]
    """The event of each step's reply, by its place in the conversation."""


def records(
    events: Sequence[ev.Event],
    reward: float | None = None,
    labels: Mapping[str, Any] | None = None,
    *,
    per_step: bool = False,
) -> Iterator[dict[str, Any]]:
    """What precedes a reply of weight 1 is exactly the request that it answered.

    The exception is a provider's own compaction, for which the readable summary stands.
    """
    root = root_of(events)
    shared = {**(labels or {}), "tree": root.id, "integrity_events": count_integrity_events(events)}
    for member in root.subtree():
        for stretch in _stretches(member, per_step):
            metadata = shared | {
                "session": member.id,
                "name": member.name,
                "parent": member.started.parent,
                "model": stretch.manner.model,
                "events": list(stretch.replies.values()),
                "abandoned": stretch.manner.abandoned,
            }
            yield _chat(stretch) | {
                "reward": None if stretch.manner.abandoned else reward,
                "metadata": metadata,
            }


def _stretches(member: Member, per_step: bool) -> Iterator[_Stretch]:
    stretch: _Stretch | None = None
    for request, reply in _steps(member):
        model = member.models.get(reply.id, member.started.settings.model)
        manner = _Manner(model, reply.message.origin, reply.text_calls, reply.id not in member.current)
        if stretch and (per_step or stretch.manner != manner or not _extends(request, stretch.conversation)):
            yield stretch
            stretch = None
        replies = stretch.replies if stretch else {}
        replies[len(request.messages)] = reply.id
        stretch = _Stretch(manner, replace(request, messages=[*request.messages, reply.message]), replies)
    if stretch:
        yield stretch


def _steps(member: Member) -> Iterator[tuple[Request, ev.Replied]]:
    """Leaves out replies that were cut off or empty, which the log does not keep as they were written."""
    transcript = Transcript()
    for event in member.events:
        if isinstance(event, ev.Replied) and not event.correction and transcript.prompt:
            yield transcript.request(), event
        if isinstance(event, ev.Rewound):
            transcript = Transcript(member.leading_to(event))
        else:
            transcript.apply(event)


def _extends(request: Request, earlier: Request) -> bool:
    return replace(request, messages=request.messages[: len(earlier.messages)]) == earlier


def _chat(stretch: _Stretch) -> dict[str, Any]:
    """Written by the code that writes real requests, so that the two cannot drift apart."""
    origin = stretch.manner.origin
    request = written_out(stretch.conversation, origin) if stretch.manner.text_calls else stretch.conversation
    pieces = encode_request(request, "", HistoryEncoder(origin, Dialect()), None)
    body = msgspec.json.decode(b"".join(pieces))
    places = (place for place, each in enumerate(request.messages) if isinstance(each, AssistantMessage))
    for message in body["messages"]:
        if message["role"] == "assistant":
            message["weight"] = int(next(places) in stretch.replies)
    return {name: body[name] for name in ("messages", "tools") if name in body}
