"""Refinement in the background: when it runs, and applying what it proposes."""

import asyncio
import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from banyan.agent.profile import Profile
from banyan.agent.transcript import Transcript, TranscriptEntry
from banyan.core import events as ev
from banyan.core.errors import BanyanError, KernelError, UsageError
from banyan.core.lessons import Lesson, Scope
from banyan.learning import refinement
from banyan.models.budget import Demand
from banyan.models.gateway import ModelCall
from banyan.models.pacing import PacedModel
from banyan.runtime.lessons import writing
from banyan.runtime.state.tree import Deferred, Session
from banyan.runtime.work import model_calls

_MOST_EXISTING = 30
_BY_THE_AGENT = "asked for by the agent"


class Occasion(NamedTuple):
    """Why a refinement is made, and what it should look at."""

    trigger: str
    focus: str = ""
    scope: Scope | None = None


@dataclass
class _Background:
    task: asyncio.Task[None] | None = None
    is_asked: bool = False
    """The agent asked for the pass that `task` makes."""
    last_request: int = 0
    """The latest request that this process has taken up."""


def start_if_due(session: Session, model: PacedModel) -> None:
    """Called at step boundaries. An automatic pass is cancelled when its session settles."""
    background = session.state(_Background)
    if background.task:
        return
    if asked := _waiting_request(session):
        occasion = Occasion(_BY_THE_AGENT, asked.focus, "global" if asked.is_global else None)
        background.last_request = asked.id
    elif _can_spare(session, model) and (trigger := _trigger(session)):
        occasion = Occasion(trigger)
    else:
        return
    background.task = task = session.host.spawn(_in_background(session, occasion))
    background.is_asked = asked is not None
    session.activity.add_request(task)
    task.add_done_callback(lambda _: setattr(background, "task", None))


async def finish_asked(session: Session) -> None:
    """A refinement that was asked for holds its session open."""
    background = session.state(_Background)
    while _waiting_request(session) or (background.task and background.is_asked):
        if background.task:
            if not background.is_asked:
                background.task.cancel()
            await asyncio.wait([background.task])
        else:
            start_if_due(session, await model_calls.model_for(session))


def _waiting_request(session: Session) -> ev.RefinementAsked | None:
    """One whose pass was cut off by a restart waits again."""
    log, taken = session.host.log, session.state(_Background).last_request
    asked = next(session.since_settling(ev.RefinementAsked), None)
    if not asked or asked.id <= taken:
        return None
    starts = [
        each.id
        for each in log.newest(session.id, ev.Refining, after=asked.id)
        if each.trigger == _BY_THE_AGENT
    ]
    ends = log.newest(session.id, ev.Refined, after=min(starts)) if starts else ()
    return None if any(each.trigger == _BY_THE_AGENT for each in ends) else asked


async def refine(session: Session, occasion: Occasion) -> list[Lesson]:
    """Apply a whole proposal or none of it. Raises BanyanError, having recorded it, if nothing could be."""
    host, transcript = session.host, session.transcript
    if session.tree.root.settings.learn == "off":
        raise UsageError("Learning is off for this run.")
    model = await model_calls.model_for(session)
    entries = _recent_work(session)
    started = await session.persist(ev.Refining(occasion.trigger, cause=transcript.last_event))
    profile = Profile.of(session.settings, model)
    about = " ".join(entry.message.text[:2000] for entry in entries[-10:])
    existing = [*session.visible("prompt"), *host.lessons.search(session.viewer, about, _MOST_EXISTING)]
    request = refinement.request(
        entries, list({each.id: each for each in existing}.values()), occasion.focus, profile
    )
    try:
        answer = await model_calls.ask(session, model, ModelCall(request, started.id))
        edits = refinement.edits(answer.message.text, entries, occasion.scope, profile)
        edits = [edit for edit in edits if edit.kind not in session.viewer.without]
        return await writing.write_for(session, "refiner", edits, occasion.trigger, answer.event)
    except (BanyanError, Deferred) as error:
        reason = f"Nothing was learned: {str(error) or 'the tree paused'}"
        await session.persist(ev.Refined(None, occasion.trigger, (), reason, cause=started.id))
        raise BanyanError(reason) from error


async def run_request(session: Session, instructions: str | None = None, is_global: bool = False) -> Any:
    if session.tree.root.settings.learn == "off":
        return {"scheduled": False, "reason": "Learning is off for this run."}
    await session.persist(ev.RefinementAsked(instructions or "", is_global, cause=session.cell))
    return {"scheduled": True}


async def status_request(session: Session) -> Any:
    in_flight = session.state(_Background).task is not None
    return {"pending": _waiting_request(session) is not None, "in_flight": in_flight}


async def _in_background(session: Session, occasion: Occasion) -> None:
    try:
        await refine(session, occasion)
    except Exception as error:
        if isinstance(error.__cause__, KernelError) or not isinstance(error, BanyanError):
            await session.note_fault("A refinement", error, None)


def _recent_work(session: Session) -> list[TranscriptEntry]:
    """Just after a compaction, the work to learn from includes what it replaced."""
    entries, compacted = list(session.transcript.entries), session.transcript.compacted
    if compacted and compacted.id > _last_pass(session):
        entries += Transcript.load(session.host.log, session.id, compacted.id - 1).entries
    return sorted({entry.event: entry for entry in entries}.values())


def _last_pass(session: Session) -> int:
    last = next(session.host.log.newest(session.id, ev.Refining), None)
    return last.id if last else 0


def _trigger(session: Session) -> str | None:
    log, since, every = session.host.log, _last_pass(session), session.settings.refine_every
    if (compacted := session.transcript.compacted) and compacted.id > since:
        return "a compaction"
    passed = set()
    for ran in islice(log.newest(session.id, ev.GateRan), 20):
        if ran.passed and ran.id > since:
            passed.add(ran.gate)
        elif not ran.passed and ran.gate in passed:
            return f"the gate {ran.gate} failed and then passed"
    return f"{every} steps" if log.count(session.id, "replied", after=since) >= every else None


def _can_spare(session: Session, model: PacedModel) -> bool:
    """Whether an automatic pass could run without making a step wait for a slot or for budget."""
    settings = session.settings
    if (
        session.parent
        or settings.learn == "off"
        or not settings.refine_every
        or "refinement" in settings.without
        or Profile.of(settings, model).kind != "full"
    ):
        return False
    if min(settings.max_concurrency, model.info.max_concurrency or math.inf) < 2:
        return False
    size = session.transcript.tokens(model.token_ratio) + model.window // 3
    most = Demand(2 * size, 0, model.provider.cost_usd, 0, 0).at(2 * model.max_output_tokens)
    return session.account.has_room_for(most)
