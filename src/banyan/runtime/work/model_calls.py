"""A session's model calls, and what the tree does when the provider is out of quota or down."""

import dataclasses
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from banyan.core.errors import ProviderError
from banyan.core.events import CallEnded, Notice, Paused, Settled
from banyan.core.messages import UserMessage
from banyan.core.settings import Settings
from banyan.models.gateway import ModelAnswer, ModelCall
from banyan.models.naming import with_model
from banyan.models.pacing import PacedModel
from banyan.models.provider import Request
from banyan.runtime.state.models import require_price
from banyan.runtime.state.tree import Deferred, Session

T = TypeVar("T")

_FALLBACK_S = 1800
_LONGEST_PAUSE_S = 900
_PROBE = Request("other", "", [UserMessage("Reply with OK.")], max_output_tokens=32)


class _RefusedUntil(dict[str, float]):
    """For each model that refused a step of this session, how long the fallback takes its steps."""


async def model_for(session: Session, settings: Settings | None = None) -> PacedModel:
    """The model to call now. Waits while the tree is paused."""
    refused_until = {} if settings else session.state(_RefusedUntil)
    tree, settings = session.tree, settings or session.settings
    await tree.unpaused.wait()
    notify = partial(session.announce, "status")
    model = await tree.models.open(settings, tree.environment.variables, notify)
    has_refused = refused_until.get(model.info.selector, 0) > time.monotonic()
    if tree.models.is_set_aside(model) or (has_refused and _has_fallback(session, model)):
        fallback = with_model(tree.root.settings, tree.root.settings.fallback_model)
        model = await tree.models.open(fallback, tree.environment.variables, notify)
    if settings.max_cost is not None or any(each.settings.max_cost is not None for each in session.lineage()):
        require_price(model)
    return model


async def with_current_model(
    session: Session, work: Callable[[PacedModel], Awaitable[T]], settings: Settings | None = None
) -> T:
    """Do `work` with the model to call now, and again whenever a pause or a fallback puts its call off."""
    while True:
        with suppress(Deferred):
            return await work(await model_for(session, settings))


async def call(session: Session, model: PacedModel, call: ModelCall) -> ModelAnswer:
    """For use within `with_current_model`, since it raises Deferred after a pause or a fallback."""
    try:
        return await _call_or_diagnose(session, model, call)
    except _Unavailable as trouble:
        await _give_way(session, model, trouble.error, call.cause)
        raise Deferred from None


async def ask(session: Session, model: PacedModel, call: ModelCall) -> ModelAnswer:
    """A call that pauses nothing. If the model refuses, the fallback is asked."""
    gateway, settings, request = session.tree.gateway, session.tree.root.settings, call.request
    if request.purpose == "turn" and session.started.duty in ("learn", "audit"):
        call = dataclasses.replace(call, request=dataclasses.replace(request, duty=session.started.duty))
    # No other model can read or make a provider's compaction. A step is built again for the fallback.
    is_for_this_model = request.purpose != "turn" and (request.recap or request.compact is not None)
    try:
        return await gateway.call(session, model, call)
    except ProviderError as error:
        if error.fault != "refusal" or is_for_this_model or not _has_fallback(session, model):
            raise
        await session.persist(Notice(f"Asking {settings.fallback_model} instead: {error}", cause=call.cause))
    if request.purpose == "turn":  # A step is made for its model, and the next would be refused too.
        session.state(_RefusedUntil)[model.info.selector] = time.monotonic() + _FALLBACK_S
        raise Deferred
    fallback = await model_for(session, with_model(settings, settings.fallback_model))
    return await gateway.call(session, fallback, call)


class _Unavailable(Exception):
    def __init__(self, error: ProviderError) -> None:
        self.error = error


async def _call_or_diagnose(session: Session, model: PacedModel, call: ModelCall) -> ModelAnswer:
    """Tell a provider that is down, which pauses the tree, from one request that it cannot serve."""
    try:
        return await ask(session, model, call)
    except ProviderError as error:
        if error.fault == "quota":
            raise _Unavailable(error) from None
        if error.fault not in ("transient", "rate_limit") or not _can_outlast(session, model):
            raise
        if error.fault == "rate_limit":
            raise _Unavailable(error) from None
        try:
            await session.tree.gateway.call(session, model, ModelCall(_PROBE, call.cause, retry=False))
        except ProviderError:
            raise _Unavailable(error) from None
    try:
        return await ask(session, model, dataclasses.replace(call, retry=False))
    except ProviderError as error:
        if (
            error.fault == "transient" and error.status == 500
        ):  # The server is up, so the request is at fault.
            raise ProviderError("rejected", str(error), status=error.status) from None
        raise


def _has_fallback(session: Session, model: PacedModel) -> bool:
    return session.tree.root.settings.fallback_model not in (None, model.name)


def _can_outlast(session: Session, model: PacedModel) -> bool:
    """A server that has never answered is more likely a wrong address than an outage."""
    root = session.tree.root
    return _has_fallback(session, model) or bool(root.account.spent.steps and root.settings.outage_wait)


async def _give_way(session: Session, model: PacedModel, error: ProviderError, cause: int | None) -> None:
    tree, now = session.tree, time.time()
    settings = tree.root.settings
    if _has_fallback(session, model):
        if not tree.models.is_set_aside(model):
            tree.models.set_aside(model, error.retry_after_s or _FALLBACK_S)
            text = f"Switching from {model.info.selector} to {settings.fallback_model}: {error}"
            await session.persist(Notice(text, cause=cause))
        return
    if not tree.unpaused.is_set():
        return
    since = None
    if error.fault == "quota":
        reason = f"The quota for {model.info.selector} is used up: {error}"
        until = None if error.retry_after_s is None else now + max(error.retry_after_s, settings.retry_delay)
    else:
        since = _outage_start(tree.root) or now
        down_s = now - since
        reason = f"{model.info.selector} is unavailable: {error}"
        wait_s = max(min(max(down_s, 60 * settings.retry_delay), _LONGEST_PAUSE_S), error.retry_after_s or 0)
        until = now + wait_s if down_s < settings.outage_wait else None
    await tree.root.persist(Paused(reason, until, since, cause=cause))


def _outage_start(root: Session) -> float | None:
    """That of the last pause, if no call has succeeded since and the tree has not settled."""
    paused = next(root.host.log.newest(root.id, Paused), None)
    if not paused or not paused.outage_since:
        return None
    last = paused.id
    while events := root.host.log.after(root.id, last, 64):
        for event in events:
            has_settled = isinstance(event, Settled) and event.session == root.id
            if has_settled or (isinstance(event, CallEnded) and event.outcome == "ok"):
                return None
        last = events[-1].id
    return paused.outage_since
