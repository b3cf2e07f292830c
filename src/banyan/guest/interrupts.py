"""Keeps an interrupt out of the few steps that must not be left half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _State(threading.local):
    depth = 0
    pending = False


_state = _State()


@contextmanager
def held() -> Iterator[None]:
    """Delay an interrupt of this thread until the block ends."""
    _state.depth += 1
    try:
        yield
    finally:
        _state.depth -= 1
        if _state.pending and not _state.depth:
            _state.pending = False
            signal.raise_signal(signal.SIGINT)


def postpone() -> bool:
    """For the signal handler: whether interrupts are held, in which case this one is raised again later."""
    _state.pending = _state.depth > 0
    return _state.pending
