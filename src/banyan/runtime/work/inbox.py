"""Handing a session its messages, in one batch at a step boundary."""

from banyan.agent.profile import Profile
from banyan.agent.speakers import as_quoted, with_user_label
from banyan.core.bulk import Bulk
from banyan.core.events import Delivered, Delivery, MessageQueued, MessageWithdrawn, Mode
from banyan.core.messages import Image
from banyan.core.text import shorten
from banyan.models.estimate import text_tokens
from banyan.runtime.state.tree import Session

_SHOWN_WHOLE = ("person", "parent", "briefing", "lessons", "goal")


class _Taken(set[int]):
    """The events with results that the running cell has taken, whose notices need not be delivered."""


def tell(session: Session, label: str, text: str, cause: int | None = None) -> None:
    """Queue a word from the harness. It is read at the next step, and does not cause one."""
    if label:
        session.record(MessageQueued.labelled(label, text, "harness", "note", cause=cause))
    else:
        session.record(MessageQueued(text, "harness", "note", cause=cause))


def deliver(session: Session, profile: Profile) -> None:
    """Deliver all that is due. What would crowd the window stays queued for the next step."""
    in_turn = session.transcript.in_turn
    if not in_turn and not session.host.tables.has_mail(session.id):
        return
    items: list[Delivery] = []
    images: list[Image] = []
    room = profile.window // 5
    for message in session.host.tables.inbox(session.tree.id, session.id):
        if in_turn and message.mode == "follow_up":
            continue
        item = _as_read(session, message, profile)
        if message.source not in _SHOWN_WHOLE:
            if room <= 0:
                continue
            room -= text_tokens(item.text)
        items.append(item)
        images += message.images
    if items:
        cause = items[-1].message
        items.sort(key=lambda item: item.source not in ("briefing", "lessons"))
        # A message that stands alone after the model's own reply can only be the person's.
        is_plain = len(items) == 1 and not in_turn and not items[0].text.lstrip().startswith("[")
        is_like_example = profile.kind != "full" and not session.transcript.entries
        if not (is_plain or is_like_example):
            items = [with_user_label(item) for item in items]
        session.record(Delivered(tuple(items), tuple(images), cause=cause))


def news_mode(session: Session, began_at: float) -> Mode:
    """How to announce the end of a child or a job. A waiting cell may have been set aside, and still want it.

    The news then wakes nobody, just as if that cell were still running in front.
    """
    tables, log = session.host.tables, session.host.log
    aside = (log.get(job.tree, job.event) for job in tables.jobs(session.id) if job.kind == "cell")
    return "note" if any(each and each.at > began_at for each in aside) else "steer"


def note_taken(session: Session, result: int) -> None:
    """The running cell has been given the result that this event announced."""
    session.state(_Taken).add(result)


def forget_taken(session: Session) -> None:
    session.state(_Taken).clear()


def withdraw_taken(session: Session, cause: int) -> None:
    """Withdraw the notices of results that the cell took. Call it in the transaction that ends the cell."""
    if taken := session.state(_Taken):
        for message in session.host.tables.inbox(session.tree.id, session.id):
            if message.source in ("child", "job") and message.cause in taken:
                session.record(MessageWithdrawn(message.id, cause=cause))


def _as_read(session: Session, message: MessageQueued, profile: Profile) -> Delivery:
    text, label = message.text, message.label
    if message.source not in _SHOWN_WHOLE or isinstance(text, Bulk):
        text = str(shorten(text, profile.output_chars, f"await history.get({message.id}) has all of it"))
    if message.source != "person":
        text, label = as_quoted(text), as_quoted(label)
    if message.source in ("agent", "parent") and message.sender:
        sender = session.host.tables.session(message.sender)
        role = (
            "parent" if message.source == "parent" else "child" if sender.parent == session.id else "sibling"
        )
        label = as_quoted(f"Message from {role} {sender.name}")
        text = f"[{label}]\n{text}"
    return Delivery(message.id, message.source, text, label, message.sender)
