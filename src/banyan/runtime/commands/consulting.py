"""Commands that call a session's model outside its turns: compact, refine, and a question on the side."""

import dataclasses
from functools import partial

from banyan.agent import compaction
from banyan.agent.profile import Profile
from banyan.agent.prompts import render
from banyan.agent.recap import Recapper
from banyan.agent.state import step_request
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import BanyanError, UsageError
from banyan.core.lessons import Lesson, Scope
from banyan.core.messages import UserMessage
from banyan.models.gateway import ModelAnswer, ModelCall
from banyan.models.pacing import PacedModel
from banyan.runtime.agents import auditing
from banyan.runtime.agents.attempts import race
from banyan.runtime.commands import intake
from banyan.runtime.commands.caller import Caller, require_settled
from banyan.runtime.control import audits
from banyan.runtime.engine.driver import live_state
from banyan.runtime.lessons import refining
from banyan.runtime.setup import ablation
from banyan.runtime.state.tree import Deferred, Session
from banyan.runtime.work import model_calls


def _require_model(session: Session, origin: c.Origin) -> None:
    intake.adopt_environment(session.tree, origin)
    if session.tree.root.row.is_paused:
        raise UsageError("The tree is paused, so its model cannot be asked.")


async def refine(caller: Caller, command: c.Refine) -> list[Lesson]:
    session = caller.session(command.session)
    _require_model(session, command.origin)
    scope: Scope | None = "global" if command.is_global else None
    return await refining.refine(
        session, refining.Occasion("asked for by a person", command.instructions, scope)
    )


async def audit(caller: Caller, command: c.Audit) -> ev.GateRan:
    root, log = caller.session(command.session), caller.host.log
    if root.parent:
        raise UsageError(f"{root.row.name} is a child. Audit its root, {root.tree.id}.")
    require_settled(root)
    if race.is_on(root) or not log.latest(root.id, ev.Settled):
        raise UsageError(f"{root.row.name} has no finished work to audit.")
    intake.adopt_environment(root.tree, command.origin, take_keys=True)
    if not await root.has_folder():
        raise UsageError(root.why_no_folder)
    await root.machine.call(audits.require_sandbox)
    with caller.scheduler.standstill(root.tree):
        auditor = await auditing.start(root, command.model)
        intake.keep_environment(root.tree)
    await caller.host.feed.until_at_rest(auditor.row)
    if ran := log.first(root.id, ev.GateRan, after=auditor.started.id):
        return ran
    raise BanyanError(
        f"The auditor gave no verdict. {root.row.reason if root.row.is_paused else auditor.row.reason}"
    )


async def _model(session: Session, origin: c.Origin) -> PacedModel:
    _require_model(session, origin)
    if not session.transcript.prompt:
        raise UsageError("The session has no history yet.")
    return await model_calls.model_for(session)


async def _ask(session: Session, model: PacedModel, call: ModelCall) -> ModelAnswer:
    try:
        return await model_calls.ask(session, model, call)
    except Deferred:
        raise UsageError("The tree paused, so its model cannot be asked.") from None


async def compact(caller: Caller, command: c.Compact) -> bool:
    session = caller.session(command.session)
    ablation.require(session.settings, "compaction")
    model = await _model(session, command.origin)
    if session.activity.driver or session.activity.is_held:
        session.record(ev.CompactionAsked(command.instructions))
        return False
    if not compaction.can_help(session.transcript, model):
        raise UsageError("There is nothing to compact.")
    with caller.scheduler.holding(session):
        compacted = await compaction.compact(
            session.transcript,
            model,
            Profile.of(session.settings, model),
            lambda request: _ask(session, model, ModelCall(request, None)),
            await live_state(session),
            command.instructions,
            Recapper(session, model, partial(_ask, session, model)),
        )
        await session.persist(compacted)
    return True


async def aside(caller: Caller, command: c.Aside) -> str:
    session = caller.session(command.session)
    if not command.question.strip():
        raise UsageError("The question is empty.")
    model = await _model(session, command.origin)
    # The same start as the next step's request, so the provider's cache serves it.
    usual = step_request(session, model)
    messages = [*usual.messages, UserMessage(render("aside", question=command.question))]
    request = dataclasses.replace(usual, purpose="other", messages=messages)
    answer = await _ask(session, model, ModelCall(request, None))
    return answer.message.text.strip() or "It cannot answer that without running code."
