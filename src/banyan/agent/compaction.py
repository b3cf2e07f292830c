"""Deciding when to compact and what stays. Each part gets a share of the room, so the result always fits."""

from collections.abc import Sequence

from banyan.agent.profile import Profile
from banyan.agent.prompts import render
from banyan.agent.recap import Recapper
from banyan.agent.speakers import as_quoted, with_user_label
from banyan.agent.summary import Ask, fit, summarise
from banyan.agent.transcript import Transcript, TranscriptEntry, after_compaction
from banyan.core.events import Compacted, Delivery
from banyan.core.messages import AssistantMessage, Recap, ToolResult
from banyan.models.estimate import text_tokens
from banyan.models.pacing import PacedModel

_MOST_KEPT_TOKENS = 20_000
_MOST_SUMMARY_TOKENS = 4_000
_LEAST_USEFUL_ROOM = 600


def threshold(model: PacedModel) -> int:
    """A request larger than this leaves too little room for the reply."""
    return model.window - min(max(model.max_output_tokens, model.window // 8), model.window // 4)


def essential_tokens(transcript: Transcript) -> int:
    """What no compaction can remove: the prompt, and the instructions that must be restated."""
    return transcript.prompt_tokens + _tokens(_essential(transcript.standing))


def can_help(transcript: Transcript, model: PacedModel) -> bool:
    has_history = any(isinstance(entry.message, AssistantMessage) for entry in transcript.entries)
    is_large = transcript.estimate > essential_tokens(transcript) + _room(transcript, model) * 0.85
    return _room(transcript, model) >= _LEAST_USEFUL_ROOM and (has_history or is_large)


async def compact(
    transcript: Transcript,
    model: PacedModel,
    profile: Profile,
    ask: Ask,
    state: str,
    focus: str | None,
    recapper: Recapper | None,
    wording: str = "compacted",
) -> Compacted:
    """The event that replaces the older history. `focus` is not None when the agent asked for it."""
    room = _room(transcript, model)
    # Under the threshold, the agent wants less history than it has: keep only the latest step.
    keep_tokens = min(room * 35 // 100, _MOST_KEPT_TOKENS)
    start, trim_chars = _tail(transcript.entries, keep_tokens, only_last=focus is not None)
    summary_tokens = min(room // 5, _MOST_SUMMARY_TOKENS)
    # Reasoning from before the last compaction is bound to that one, so its steps are not kept again.
    upto = max(start, transcript.first_new_entry)
    recapped = await recapper.recap(upto, focus, room // 4, summary_tokens) if recapper else None
    if recapped:
        start, summary = upto, recapped.notes
    else:
        summary = await summarise(
            None if profile.small else ask,  # A small model reads too slowly, and summarises too badly.
            transcript.notes,
            transcript.entries[:start],
            window=round(model.window / model.token_ratio),
            max_tokens=summary_tokens,
            focus=focus,
        )
    standing = _standing(transcript.standing, room // 7)
    restated = [with_user_label(item).text for item in standing]
    if omitted := len(transcript.standing) - len(standing):
        restated.insert(0, f"[{omitted} older message(s) did not fit here; history.search finds them.]")
    besides = {"state": as_quoted(fit(state, room // 10)), "standing": "\n\n".join(restated)}
    return Compacted(
        text=render(wording, summary=as_quoted(summary.text), **besides),
        summary=summary.text,
        standing=tuple(standing),
        keep_from=transcript.entries[start].event if start < len(transcript.entries) else None,
        trim_chars=trim_chars,
        in_turn=transcript.in_turn,
        mechanical=summary.mechanical,
        tokens_before=transcript.tokens(model.token_ratio),
        recap=Recap(recapped.block, recapped.tokens, render("recapped", **besides)) if recapped else None,
        cause=transcript.last_event,
    )


def _room(transcript: Transcript, model: PacedModel) -> int:
    """In our own estimate's tokens, less the wording around the summary."""
    return round(threshold(model) / model.token_ratio) - essential_tokens(transcript) - 150


def _tail(entries: Sequence[TranscriptEntry], max_tokens: int, *, only_last: bool) -> tuple[int, int | None]:
    """Where the kept history starts, and what its cell output is trimmed to. No cut parts a call from its
    result, or splits one event."""
    cuts = [
        index
        for index, entry in enumerate(entries)
        if index and not isinstance(entry.message, ToolResult) and entry.event != entries[index - 1].event
    ]
    start, used = len(entries), 0
    for cut in reversed(cuts[-1:] if only_last else cuts):
        used += sum(entry.tokens for entry in entries[cut:start])
        if used > max_tokens:
            break
        start = cut
    if start < len(entries) or not cuts:
        return start, None
    for trim_chars in (8000, 4000, 2000, 1000, 300):
        if sum(after_compaction(entry, trim_chars).tokens for entry in entries[cuts[-1] :]) <= max_tokens:
            return cuts[-1], trim_chars
    return start, None


def _essential(standing: Sequence[Delivery]) -> list[Delivery]:
    """The briefings, the first request and the latest one."""
    requests = [item for item in standing if item.source != "briefing"]
    return [item for item in standing if item.source == "briefing" or item in requests[:1] + requests[-1:]]


def _standing(standing: Sequence[Delivery], spare_tokens: int) -> list[Delivery]:
    """The essential instructions, and as many of the others as fit, newest first."""
    kept = set(_essential(standing))
    for item in reversed(standing):
        if item not in kept and _tokens([item]) <= spare_tokens:
            spare_tokens -= _tokens([item])
            kept.add(item)
    return [item for item in standing if item in kept]


def _tokens(items: Sequence[Delivery]) -> int:
    return sum(text_tokens(item.text) + 2 for item in items)
