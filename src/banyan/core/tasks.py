"""Starting and ending asyncio tasks, and sharing the loop among them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def detach(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Start work that may outlast all who wait for it. Its failure is theirs to tell, so it is not logged."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def give_way() -> None:
    """Pause between the parts of long work. One turn of the loop is too little, since a step takes many."""
    await asyncio.sleep(0.001)


async def cancel_all(tasks: "list[asyncio.Task[Any]]") -> None:
    """Cancel these, and wait until they have cleaned up."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)
