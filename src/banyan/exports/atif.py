"""A tree as one ATIF trajectory: the current branch of each session, with children inside their parents."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict

from banyan.core import events as ev
from banyan.core.messages import Image, Tool
from banyan.core.version import VERSION
from banyan.exports.tokens import Recordings
from banyan.views.members import Member, count_integrity_events, reasoning_of, root_of

Json = dict[str, Any]

_SCHEMA_VERSION = "ATIF-v1.8"
_NOTES = (
    "final_metrics covers every model call of the session and its descendants, including llm calls, "
    "compaction, refinement, retries and branches that were rewound, none of which are agent steps."
)


def trajectory(
    events: Sequence[ev.Event], reward: float | None = None, labels: Mapping[str, Any] | None = None
) -> Json:
    found = _trajectory(root_of(events))
    about_tree = {"reward": reward, "integrity_events": count_integrity_events(events)}
    return found | {"notes": _NOTES, "extra": {**(labels or {}), **found["extra"], **about_tree}}


def _trajectory(member: Member) -> Json:
    steps = _StepWriter(member)
    children = [child for child in member.children if not child.is_abandoned]
    for child in children:
        if result := steps.cells.get(child.started.cause or 0):
            reference = {"trajectory_id": child.id, "session_id": child.id}
            result.setdefault("subagent_trajectory_ref", []).append(reference)
    usage, ending = member.total_usage, steps.ending
    tools = [{"type": "function", "function": asdict(steps.tool)}] if steps.tool else None
    return _object(
        schema_version=_SCHEMA_VERSION,
        session_id=member.id,
        trajectory_id=member.id,
        agent=_object(name="banyan", version=VERSION, model_name=member.model, tool_definitions=tools),
        steps=steps.steps,
        final_metrics=_object(
            total_prompt_tokens=usage.input_tokens + usage.cached_tokens,
            total_completion_tokens=usage.output_tokens,
            total_cached_tokens=usage.cached_tokens,
            total_cost_usd=usage.cost_usd,
            total_steps=len(steps.steps),
        ),
        subagent_trajectories=[_trajectory(child) for child in children] or None,
        extra={"name": member.name}
        | ({"status": ending.status, "answer": ending.answer, "reason": ending.reason} if ending else {}),
    )


class _StepWriter:
    def __init__(self, member: Member) -> None:
        self.steps: list[Json] = []
        self.cells: dict[int, Json] = {}
        """Their results, by the event that started the cell."""
        self.tool: Tool | None = None
        self.ending: ev.Settled | None = None
        self._member = member
        self._results: dict[str, Json] = {}
        self._bills = {each.id: each for each in member.events if isinstance(each, ev.CallEnded)}
        self._recordings = Recordings(member)
        for event in member.events:
            if event.id in member.current:
                self._apply(event)
        if not self.steps:
            self._add(member.started, "system", "", {"note": "The session has not taken a step."})

    def _apply(self, event: ev.Event) -> None:
        match event:
            case ev.PromptFixed():
                self.tool = event.tool
                self._add(event, "system", event.system)
            case ev.Delivered():
                self.ending = None
                extra = {"sources": [item.source for item in event.items]} | _images(event.images)
                self._add(event, "user", "\n\n".join(item.text for item in event.items), extra)
            case ev.Replied():
                self._add_reply(event)
            case ev.CellStarted() if event.call_id in self._results:
                self.cells[event.id] = self._results[event.call_id]
            case ev.CellEnded() if result := self._results.get(event.call_id):
                result["content"] = event.output
                ending = {"status": event.status, "duration_s": event.duration_s}
                result["extra"] = ending | _images(event.images)
            case ev.Compacted():
                change = {"type": "compaction", "boundary": "replace"}
                extra = {"context_management": change, "kept_from_event": event.keep_from}
                summary = {"results": [{"content": event.text}]}
                self._add(event, "system", "The context was compacted.", extra, observation=summary)
            case ev.Settled():
                self.ending = event

    def _add_reply(self, event: ev.Replied) -> None:
        message, bill = event.message, self._bills.get(event.cause or 0)
        calls = [
            {"tool_call_id": call.id, "function_name": call.name, "arguments": json.loads(call.arguments)}
            for call in message.calls
        ]
        self._results = {
            call.id: {"source_call_id": call.id, "extra": {"status": "unknown"}} for call in message.calls
        }
        self._add(
            event,
            "agent",
            message.text,
            model_name=self._member.models.get(event.id),
            reasoning_content=reasoning_of(message) or None,
            tool_calls=calls or None,
            observation={"results": list(self._results.values())} if calls else None,
            metrics=_metrics(bill, self._recordings) if bill else None,
            is_copied_context=None if bill else True,  # A fork copies replies without their bills.
        )
        if event.correction:
            self._add(event, "user", event.correction, {"sources": ["harness"]})

    def _add(
        self, event: ev.Event, source: str, message: str, extra: Json | None = None, **fields: Any
    ) -> None:
        step = _object(
            step_id=len(self.steps) + 1,
            timestamp=datetime.fromtimestamp(event.at, UTC).isoformat(),
            source=source,
            message=message,
            extra={"event": event.id} | (extra or {}),
            **fields,
        )
        self.steps.append(step)


def _metrics(bill: ev.CallEnded, recordings: Recordings) -> Json:
    metrics = _object(
        prompt_tokens=bill.usage.input_tokens + bill.usage.cached_tokens,
        completion_tokens=bill.usage.output_tokens,
        cached_tokens=bill.usage.cached_tokens,
        cost_usd=bill.usage.cost_usd,
        extra={"estimated": True} if bill.estimated else None,
    )
    if call := recordings.by_bill.get(bill.id):
        metrics |= _object(
            prompt_token_ids=recordings.ids(call)[: call.prompt_length].tolist(),
            completion_token_ids=call.completion_ids,
            logprobs=None if None in call.logprobs else call.logprobs,  # ATIF cannot say "unknown".
        )
    return metrics


def _images(images: Sequence[Image]) -> Json:
    """ATIF's own image parts name other files, and an export is one file."""
    return {"images": [asdict(image) for image in images]} if images else {}


def _object(**fields: Any) -> Json:
    """A field that does not apply is left out."""
    return {name: value for name, value in fields.items() if value is not None}
