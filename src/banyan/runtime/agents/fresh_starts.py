"""A clean context for an agent that has stalled at a gate. It keeps its variables, its files and a note."""

import dataclasses
import re
from itertools import islice

from msgspec.structs import replace

from banyan.agent import compaction
from banyan.agent.profile import Profile
from banyan.core import events as ev
from banyan.models.gateway import ModelAnswer, ModelCall
from banyan.models.pacing import PacedModel
from banyan.models.provider import Request
from banyan.runtime.state.tree import Session
from banyan.runtime.work import model_calls

_FOCUS = (
    "It is stuck, and will start again from these notes. List each approach that was tried, and what came of it. "
    "Keep observed facts, and leave out its theories and its plan."
)
_INCIDENTAL = re.compile(
    r"\b\d+(\.\d+)? ?m?s\b|\d:\d\d:\d\d(\.\d+)?|0x[0-9a-f]+|/tmp\S*|(?<=:)\d+|(?<=line )\d+"
)
"""Times, addresses, temporary paths and line numbers, which differ while the failure stays the same."""


def is_due(session: Session, prod: ev.MessageQueued) -> bool:
    if not (count := session.settings.fresh_start) or prod.source != "gate":
        return False
    began = next((each.id for each in session.since_settling(ev.Compacted) if each.is_fresh_start), 0)
    failures = (each for each in session.since_settling(ev.GateRan) if not each.passed and each.id > began)
    # A gate that is run again after a restart has judged the same turn, so it counts once.
    by_turn = {
        each.cause: (each.gate, _INCIDENTAL.sub("", each.output)) for each in islice(failures, 2 * count)
    }
    latest = list(by_turn.values())[:count]
    return len(latest) == count and len(set(latest)) == 1


async def make(session: Session, state: str) -> None:
    transcript = session.transcript

    async def summarise(model: PacedModel) -> ev.Compacted:
        async def ask(request: Request) -> ModelAnswer:
            call = ModelCall(dataclasses.replace(request, purpose="fresh_start"), transcript.last_event)
            return await model_calls.call(session, model, call)

        profile = Profile.of(session.settings, model)
        return await compaction.compact(transcript, model, profile, ask, state, _FOCUS, None, "fresh_start")

    made = await model_calls.with_current_model(session, summarise)
    await session.persist(replace(made, keep_from=None, trim_chars=None, is_fresh_start=True))
