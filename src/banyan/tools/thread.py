"""One thread for a program's plain functions, which is left behind if one of them hangs."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_Work = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class CallThread:
    """Unlike an executor's, this thread does not keep the interpreter from exiting."""

    def __init__(self) -> None:
        self._work: _Work | None = None
        self._turn = asyncio.Lock()

    async def run(self, call: Callable[[], Any]) -> Any:
        async with self._turn:
            if self._work is None:
                self._work = SimpleQueue()
                threading.Thread(target=_serve, args=(self._work,), name="banyan-tool", daemon=True).start()
                weakref.finalize(self, self._work.put, None)
            outcome: Future[Any] = Future()
            self._work.put((call, outcome))
            try:
                return await asyncio.wrap_future(outcome)
            finally:
                if outcome.running():
                    self._work.put(None)
                    self._work = None


def _serve(work: _Work) -> None:
    while job := work.get():
        call, outcome = job
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except BaseException as error:
                # A future can carry neither StopIteration nor, without ending the loop, SystemExit.
                is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome.set_exception(error if is_plain else RuntimeError(repr(error)))
