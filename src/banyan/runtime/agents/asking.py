"""An agent's questions, and its requests for an exception to the sandbox. Waiting for either costs nothing."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.errors import StoreError, UsageError
from banyan.runtime.setup.access import Access
from banyan.runtime.state.tree import Session
from banyan.runtime.tools import tool_calls
from banyan.runtime.work.waiting_cells import Answers

Short = Annotated[str, Meta(max_length=4000)]

_NOBODY = "Nobody can answer in this run. Decide for yourself, and say in your answer what you assumed."
_HOW_TO_ANSWER = "(It waits for you. Answer with a message to it, or end your turn with the answer.)"
_NO_ANSWER = "I ended my turn without answering your question. Decide for yourself."


@dataclass
class _Asker:
    answer: asyncio.Future[str] | None = None


async def request(
    session: Session,
    question: Short,
    options: Annotated[tuple[Short, ...], Meta(max_length=20)] = (),
    write: Short | None = None,
    network: bool = False,
) -> str:
    if not question.strip():
        raise UsageError("The question is empty.")
    if session.started.duty or (session.parent is None and not session.tree.is_attended):
        raise UsageError(_NOBODY)
    if write is not None or network:
        return await _exception(session, question, write, network)
    asker = session.state(_Asker)
    answer = asyncio.Future[str]()

    def record() -> ev.QuestionAsked:
        if session.id in session.host.feed.questions:
            raise UsageError("Your earlier question still waits for its answer. Ask one at a time.")
        unread = session.host.tables.inbox(session.tree.id, session.id)
        if any(
            _is_answer(each) and each.mode == "steer" and each.id not in session.state(Answers)
            for each in unread
        ):
            raise UsageError("Nothing was asked: a message for you has just come, and may hold the answer.")
        asked = session.record(ev.QuestionAsked(question, options, cause=session.cell))
        if session.parent:
            text = f"{asked.with_options}\n{_HOW_TO_ANSWER}"
            session.parent.record(ev.MessageQueued(text, "agent", "steer", session.id, cause=asked.id))
        asker.answer = answer
        return asked

    asked = await session.host.commit(record)
    try:
        text = await answer
    finally:
        asker.answer = None
        if session.host.feed.questions.get(session.id) == asked and not session.host.closing:
            with suppress(StoreError):
                session.record(ev.QuestionWithdrawn(cause=asked.id))
    return _chosen(asked, text)


def _chosen(asked: ev.QuestionAsked, text: str) -> str:
    return {str(number): option for number, option in enumerate(asked.options, 1)}.get(text.strip(), text)


def answer_to(session: Session, asked: ev.QuestionAsked) -> str | None:
    log, after = session.host.log, asked.id
    while (message := log.first(session.id, ev.MessageQueued, after=after)) and not _is_answer(message):
        after = message.id
    ends = (
        log.first(session.id, kind, after=asked.id)
        for kind in (ev.QuestionWithdrawn, ev.Settled, ev.Interrupted)
    )
    if message and not any(end and end.id < message.id for end in ends):
        return _chosen(asked, message.text)
    return None


def observe(session: Session, event: ev.Event) -> None:
    """Keep the host's list of open questions, and pass an answer to the cell that waits for it."""
    questions = session.host.feed.questions
    if isinstance(event, ev.QuestionAsked):
        questions[session.id] = event
    elif session.id in questions and _closes(session, questions[session.id], event):
        del questions[session.id]
        answer = session.state(_Asker).answer
        if answer and not answer.done() and isinstance(event, ev.MessageQueued):
            session.state(Answers).add(event.id)
            answer.set_result(event.text)


def recover(session: Session) -> None:
    if asked := next(session.since_settling(ev.QuestionAsked), None):
        kinds = ev.MessageQueued, ev.QuestionWithdrawn, ev.Interrupted
        later = (
            event for kind in kinds for event in session.host.log.newest(session.id, kind, after=asked.id)
        )
        if not any(_closes(session, asked, each) for each in later):
            observe(session, asked)


def waits_without_cell(session: Session) -> bool:
    """Whether a restart took the cell that asked. The session then sleeps until the answer comes."""
    return session.id in session.host.feed.questions and session.state(_Asker).answer is None


async def answer_with_last_words(session: Session) -> None:
    """For a parent that has read all its mail and goes to sleep. A child would otherwise wait for ever."""
    questions, tree = session.host.feed.questions, session.tree

    def record() -> None:
        if session.id in questions or session.host.tables.has_mail(session.id):
            return
        reply = session.host.log.latest(session.id, ev.Replied)
        for child, asked in list(questions.items()):
            if session.host.tables.session(child).parent == session.id:
                said = reply.message.text.strip() if reply and reply.id > asked.id else ""
                tree.record(
                    child, ev.MessageQueued(said or _NO_ANSWER, "parent", "steer", session.id, cause=asked.id)
                )

    if questions:
        await session.host.commit(record)


def _is_answer(event: ev.BaseEvent) -> bool:
    return (
        isinstance(event, ev.MessageQueued) and event.source in ("person", "parent") and event.mode != "note"
    )


def _closes(session: Session, asked: ev.QuestionAsked, event: ev.BaseEvent) -> bool:
    if session.parent and isinstance(event, ev.MessageQueued) and event.source == "parent":
        read = session.host.log.newest(session.parent.id, ev.Delivered, after=asked.id, upto=event.id)
        if not any(
            item.sender == session.id and item.message > asked.id for each in read for item in each.items
        ):
            return False  # The parent wrote it before it had read the question.
    return _is_answer(event) or isinstance(event, ev.QuestionWithdrawn | ev.Settled | ev.Interrupted)


async def _exception(session: Session, why: str, write: str | None, network: bool) -> str:
    """The person approves one exact change, which no message and no other agent can grant."""
    if session.parent:
        raise UsageError("Only the root can ask the user to widen the sandbox. Ask your parent to.")
    if write is not None and session.settings.plan:
        raise UsageError(
            "Nothing more can be written until the user approves your plan. Say in it what you need."
        )
    if write is not None and network:
        raise UsageError("Ask for one exception at a time.")
    path = None
    if write is not None:
        path = await session.machine.call(_to_be_written, session.access, session.cwd / write)
    if not (session.settings.no_network if write is None else path):
        return "You have that already."
    if session.access.is_isolated:
        # An allowed path would be mounted from home, if the container were made again.
        raise UsageError("What a container may reach is fixed when it is made.")
    wanted = {"allow_write": path} if path else {"network": True}
    approval = await tool_calls.approved(session, "widen_sandbox", wanted | {"because": why})

    def record() -> None:
        now = session.settings
        wider = replace(now, allow_write=(*now.allow_write, path)) if path else replace(now, no_network=False)
        session.record(ev.Configured(wider, cause=approval))

    await session.host.commit(record)
    return "Granted. It applies from your next cell."


def _to_be_written(access: Access, given: Path) -> str | None:
    """Its real path, or None if it can be written already."""
    if access.can_write(path := os.path.realpath(given)):
        return None
    access.reader().require(path)
    if not os.path.exists(path):
        raise UsageError(f"{path} does not exist. Ask for the folder that it is to be in.")
    return path
