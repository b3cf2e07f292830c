"""Python functions that the embedding program offers to the agent, or sets as its gates."""

import asyncio
import inspect
import keyword
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from banyan.core.errors import UsageError
from banyan.guest.remote import HELPERS

Function = Callable[..., Any]

_TAKEN_NAMES = {*HELPERS, "attach_image", "bash", "context", "context_paths", "edit"}


class Callables:
    """Plain functions run one at a time on one thread, so they need not be thread-safe or quick."""

    def __init__(self, tools: Iterable[Function] = (), gates: Iterable[Function] = ()) -> None:
        self.gates = list(gates)
        self.tools: dict[str, Function] = {}
        for tool in tools:
            name = name_of(tool)
            if not callable(tool) or not name.isidentifier() or keyword.iskeyword(name):
                raise UsageError(f"The tool {tool!r} must be a function with a name. Define it with def.")
            if name in self.tools or name in _TAKEN_NAMES:
                raise UsageError(f"The name {name!r} is taken in the REPL. Give the tool another.")
            self.tools[name] = tool
        self._thread = ThreadPoolExecutor(1, "banyan-tool")

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.tools, *(f"gate {name_of(gate)}" for gate in self.gates))

    def describe(self) -> list[dict[str, Any]]:
        """What a kernel needs to make a stand-in for each tool."""
        return [_describe(name, tool) for name, tool in self.tools.items()]

    def brief(self) -> str:
        lines = (
            f"- await {name}{inspect.signature(tool)}: {(inspect.getdoc(tool) or '').partition(chr(10))[0]}"
            for name, tool in self.tools.items()
        )
        return "[Tools] These functions are in the REPL too; help() says more.\n" + "\n".join(lines)

    async def run(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        call = partial(function, *args, **kwargs)
        result = await asyncio.get_running_loop().run_in_executor(self._thread, call)
        return await result if inspect.isawaitable(result) else result


def name_of(function: Function) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", ""))


def _describe(name: str, tool: Function) -> dict[str, Any]:
    def annotation(value: Any) -> str | None:
        if value is inspect.Parameter.empty:
            return None
        return value if isinstance(value, str) else inspect.formatannotation(value)

    signature = inspect.signature(tool)
    parameters = [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
            "annotation": annotation(each.annotation),
        }
        for each in signature.parameters.values()
    ]
    returns = annotation(signature.return_annotation)
    return {"name": name, "doc": inspect.getdoc(tool), "parameters": parameters, "returns": returns}
