"""What a tool is, wherever it runs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from msgspec import Struct

from banyan.core.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

RULES = "__banyan_rules__"


class Rules(Struct, frozen=True):
    max_calls: int | None = None
    approval: bool = False
    read_only: bool = False


class Parameter(Struct, frozen=True):
    name: str
    kind: str
    default: str | None
    annotation: str | None


class ToolSpec(Struct, frozen=True):
    name: str
    doc: str
    signature: str
    parameters: tuple[Parameter, ...]
    returns: str | None
    rules: Rules


class Bound(NamedTuple):
    arguments: dict[str, Any]
    """By name, checked against the tool's signature and still JSON."""
    paths: dict[str, list[str]]
    """By argument, the texts in it that the tool will get as paths."""


class Toolbox(Protocol):
    """Both methods raise UsageError for bad arguments, and `call` raises BanyanError if the tool fails."""

    @property
    def specs(self) -> dict[str, ToolSpec]: ...

    async def bind(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Bound: ...

    async def call(self, name: str, arguments: dict[str, Any]) -> Any: ...


@overload
def tool(
    function: F, /, *, max_calls: int | None = None, approval: bool = False, read_only: bool = False
) -> F: ...
@overload
def tool(
    *, max_calls: int | None = None, approval: bool = False, read_only: bool = False
) -> Callable[[F], F]: ...
def tool(
    function: Any = None, /, *, max_calls: int | None = None, approval: bool = False, read_only: bool = False
) -> Any:
    """Give a tool rules: how often one tree may call it, and whether a person must approve each call.

    `read_only` promises that it changes nothing, so that an agent may call it before its plan is approved.
    Use it as a decorator, or as `banyan.tool(env.reset, approval=True)`.
    """
    if max_calls is not None and (not isinstance(max_calls, int) or max_calls < 0):
        raise UsageError(f"max_calls must be a whole number, not {max_calls!r}.")
    if function is None:
        return functools.partial(tool, max_calls=max_calls, approval=approval, read_only=read_only)

    def plain(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    ruled = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    setattr(ruled, RULES, Rules(max_calls, approval, read_only))
    return ruled
