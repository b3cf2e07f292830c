"""Child agents. `child = await rlm(task)` starts one and returns at once; see `run`.

A child is a full session with its own REPL. It sees its task and its `context`, not your conversation.
Take its answer with `await child.result()`, or end your turn: each child that finishes wakes you.
"""

import asyncio
import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .. import host
from . import harness, mcp
from .calling import as_json, as_list, ask, make_callable

__all__ = [
    "Child",
    "delete_subagent",
    "find_models",
    "gather",
    "harness",
    "host_request",
    "list_subagents",
    "run",
]


class Child:
    """A handle on a child. It stays valid across compaction and restarts."""

    def __init__(self, session_id: str, facts: dict[str, str] | None = None) -> None:
        self.id = self.rlm_child_id = self.session_id = self.active_session_id = session_id
        self._facts = facts

    async def result(self, timeout_s: float | None = None) -> Any:
        """Wait until the child is done; return what it submitted, else its last text. Can be repeated.

        Raises RuntimeError if it failed, was cancelled or ran out of budget. After `timeout_s` it raises
        TimeoutError, and the child goes on.
        """
        return await ask("rlm.result", child=self.id, timeout_s=timeout_s)

    async def cancel(self) -> None:
        """Stop the child and its descendants."""
        await ask("rlm.cancel", child=self.id)

    @property
    def status(self) -> str:
        """running, completed or error."""
        self._facts = None
        return self._fact("status")

    @property
    def name(self) -> str:
        return self._fact("name")

    session_name = name

    @property
    def model(self) -> str:
        return self._fact("model")

    @property
    def session_dir(self) -> Path:
        return Path(self._fact("session_dir"))

    @property
    def branch(self) -> str | None:
        """The git branch of a child started with `worktree=True`."""
        return self._fact("branch") or None

    def _fact(self, key: str) -> str:
        if self._facts is None:
            self._facts = host.request_blocking("rlm.describe", {"child": self.id})
        return self._facts[key]

    def __reduce__(self) -> tuple[type["Child"], tuple[str]]:
        return Child, (self.id,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Child) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<child {self._facts['name'] if self._facts else self.id}>"


RLMSpawnHandle = RLMSubagent = Child


class RLMModel(NamedTuple):
    provider: str
    id: str
    name: str
    selector: str


async def run(
    prompt: str | None = None,
    name: str | None = None,
    model: str | None = None,
    thinking: str | None = None,
    context: object = None,
    *,
    task: str | None = None,
    spec: str | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
    worktree: bool = False,
    sandbox: str | None = None,
    tools: Iterable[Any] | None = None,
) -> Child:
    """Start a child on a task and return its handle, not its answer. `rlm(...)` is the same call.

    `context` becomes the child's `context` variable: text, JSON data, or a Path or list of Paths to load.
    `spec` names a saved subagent spec (see `rlm.harness`), which gives it a role, model, grant and budget.
    `max_tokens` and `max_cost` (USD) bound the child with its descendants, within your own budget.
    `worktree=True` gives it its own git worktree at HEAD; merge `child.branch` when it is done.
    `sandbox="read-only"`, and `tools` (some of the host's tools that you have), give it less than you have.
    """
    items = context if isinstance(context, list | tuple) else [context]
    paths = [os.path.abspath(item) for item in items if isinstance(item, Path)]
    by_path = bool(paths) and len(paths) == len(items)
    facts = await ask(
        "rlm.run",
        task=task if prompt is None else prompt,
        name=name,
        model=model,
        thinking=thinking,
        paths=paths if by_path else [],
        data=None if by_path else as_json(context),
        max_tokens=max_tokens,
        max_cost=max_cost,
        cwd=None if cwd is None else os.path.abspath(cwd),
        worktree=worktree,
        spec=spec,
        sandbox=sandbox,
        tools=None
        if tools is None
        else ["mcp" if each is mcp else getattr(each, "__name__", each) for each in as_list(tools, "tools")],
    )
    return Child(facts["id"], facts)


async def gather(children: Iterable[Any], timeout_s: float | None = None) -> list[Any]:
    """The results of `children`, in order. One that failed is its exception, in place."""

    async def result(child: Any) -> Any:
        handle = await child if inspect.isawaitable(child) else child
        return await ask("rlm.result", child=_target(handle), timeout_s=timeout_s)

    return await asyncio.gather(*map(result, as_list(children, "children")), return_exceptions=True)


async def list_subagents() -> list[Child]:
    """Handles on all your children, oldest first."""
    return [Child(facts["id"], facts) for facts in await ask("rlm.list")]


async def delete_subagent(target: Child | str) -> Child:
    """Stop a child and free its memory and its name. Its log is kept. Deleting twice is harmless."""
    facts = await ask("rlm.delete", child=_target(target))
    return Child(facts["id"], facts)


async def find_models(query: str = "", limit: int = 8) -> list[RLMModel]:
    """Models that you can use. Pass a `selector` as `model=` to `rlm` or `llm`."""
    return [RLMModel(**model) for model in await ask("rlm.find_models", query=query, limit=limit)]


async def host_request(request_type: str, payload: dict[str, Any] | None = None) -> Any:
    """Send the host a raw request. The other helpers are built on this."""
    return await host.request(request_type, payload)


def _target(child: Child | str) -> str:
    return child.id if isinstance(child, Child) else child


make_callable(__name__, run)
