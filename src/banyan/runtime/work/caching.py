"""Which sessions pay for a provider's longer cache."""

import time
from dataclasses import replace

from banyan.models.gateway import ModelCall
from banyan.runtime.state.tree import Session

_USUAL_CACHE_S = 300


class _Pace:
    last_step: float | None = None
    waits: bool = False


def suited(session: Session, call: ModelCall) -> ModelCall:
    """A session that has had children or jobs to wait for, or has outwaited the cache, will probably again."""
    if call.request.is_one_off:
        return call
    pace, tables, now = session.state(_Pace), session.host.tables, time.time()
    was_away = now - (pace.last_step or now) > _USUAL_CACHE_S
    pace.waits = pace.waits or was_away or tables.is_waiting(session.id) or tables.has_children(session.id)
    pace.last_step = now
    return replace(call, request=replace(call.request, long_cache=True)) if pace.waits else call
