"""Tools and gates that are functions of this process."""

import asyncio
import dataclasses
import inspect
import keyword
import pathlib
import typing
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Reversible
from functools import partial
from typing import Any

import msgspec

from banyan.core.bulk import is_large, unpack
from banyan.core.errors import BanyanError, UsageError
from banyan.guest.crossing import RESERVED, as_json
from banyan.tools.spec import RULES, Bound, Parameter, Rules, ToolSpec
from banyan.tools.thread import CallThread

Function = Callable[..., Any]

_TAKEN_NAMES = {*RESERVED, "asyncio", "attach_image", "context", "context_paths"}
# A module may import these only for its type checker.
_USUAL_TYPES = vars(typing) | {"pathlib": pathlib, "Path": pathlib.Path}


def name_of(function: Function) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", ""))


OUTER_BUDGET = "an evaluation's budget"  # Logs hold these words.


class Functions:
    """Plain functions run one at a time on one thread, so they need not be thread-safe or quick."""

    def __init__(
        self, tools: Iterable[Function] | Mapping[str, Function] = (), gates: Iterable[Function] = ()
    ) -> None:
        self.gates = list(gates)
        self.outer_budget: Function | None = None
        """A `models.budget.OuterBudget`. Being in `names`, it keeps an orphaned tree from spending."""
        self.specs: dict[str, ToolSpec] = {}
        self._tools: dict[str, Function] = {}
        self._thread = CallThread()
        for name, tool in (
            tools.items() if isinstance(tools, Mapping) else ((name_of(each), each) for each in tools)
        ):
            if not callable(tool) or not name.isidentifier() or keyword.iskeyword(name):
                raise UsageError(f"The tool {tool!r} must be a function with a name. Define it with def.")
            if name in self._tools or name in _TAKEN_NAMES:
                raise UsageError(f"The name {name!r} is taken in the REPL. Give the tool another.")
            self._tools[name], self.specs[name] = tool, _spec(name, tool)

    @property
    def names(self) -> tuple[str, ...]:
        gates = (f"gate {name_of(gate)}" for gate in self.gates)
        return (*self._tools, *gates, *([OUTER_BUDGET] if self.outer_budget else []))

    async def bind(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Bound:
        args = [await unpack(each) for each in args]
        kwargs = {key: await unpack(each) for key, each in kwargs.items()}
        try:
            arguments = dict(inspect.signature(self._tools[name]).bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise UsageError(f"{name}(): {error}.") from None
        converted = {key: self._converted(name, key, value) for key, value in arguments.items()}
        return Bound(arguments, {key: paths for key, (_, paths) in converted.items() if paths})

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        tool = self._tools[name]
        bound = inspect.signature(tool).bind_partial()
        bound.arguments.update(
            {key: self._converted(name, key, value)[0] for key, value in arguments.items()}
        )
        try:
            result = await self.run(tool, *bound.args, **bound.kwargs)
            return await asyncio.to_thread(as_json, result) if is_large(result) else as_json(result)
        except (Exception, SystemExit) as error:
            raise BanyanError(f"{name}() raised {type(error).__name__}: {error}") from error

    async def run(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await self._thread.run(partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    def _converted(self, name: str, key: str, value: Any) -> tuple[Any, list[str]]:
        """A JSON argument as the type that the tool declares, and the paths in it."""
        paths: list[str] = []

        def decode(kind: type, part: Any) -> Any:
            if hasattr(kind, "model_validate"):
                model = kind.model_validate(part)
                paths.extend(_paths_in(model))
                return model
            if typing.get_origin(kind) in (Iterable, Container, Reversible):  # msgspec does not look inside.
                item: Any = next(iter(typing.get_args(kind)), Any)
                return msgspec.convert(part, list[item], dec_hook=decode, str_keys=True)
            if issubclass(kind, pathlib.PurePath):
                paths.append(part)
                return kind(part)
            return part

        try:
            hint = _hint(self._tools[name], key)
            return msgspec.convert(value, hint, dec_hook=decode, str_keys=True), paths
        except (msgspec.ValidationError, TypeError) as error:
            raise UsageError(f"{name}(): bad value for {key}: {error}.") from None


def _paths_in(value: Any) -> Iterator[str]:
    """A pydantic model makes its own paths, so they are looked for afterwards."""
    if isinstance(value, pathlib.PurePath):
        yield str(value)
    elif hasattr(value, "model_fields_set"):  # Its defaults are the tool's own choice.
        yield from _paths_in([getattr(value, name) for name in value.model_fields_set])
    elif dataclasses.is_dataclass(value):
        yield from _paths_in(getattr(value, "__dict__", {}))
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _paths_in(each)


def _hint(tool: Function, key: str) -> Any:
    """The type of a bound argument. Any, if it has no annotation that can be evaluated."""
    parameter = _signature(tool).parameters[key]
    hint: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    if isinstance(hint, str):  # One bad annotation leaves them all as text, and must not cost the others.
        own = getattr(inspect.unwrap(getattr(tool, "func", tool)), "__globals__", {})
        try:
            hint = eval(hint, _USUAL_TYPES | own)
        except Exception:
            hint = Any
    if parameter.kind is parameter.VAR_POSITIONAL:
        return list[hint]
    return dict[str, hint] if parameter.kind is parameter.VAR_KEYWORD else hint


def _signature(tool: Function) -> inspect.Signature:
    try:
        return inspect.signature(tool, eval_str=True)
    except Exception:  # Evaluating an annotation runs the user's code.
        try:
            return inspect.signature(tool)
        except ValueError:
            raise UsageError(
                f"The tool {name_of(tool)} does not say what it takes. Wrap it in a def."
            ) from None


def _spec(name: str, tool: Function) -> ToolSpec:
    def source(hint: Any) -> str | None:
        if hint is inspect.Parameter.empty:
            return None
        return hint if isinstance(hint, str) else inspect.formatannotation(hint)

    signature = _signature(tool)
    parameters = tuple(
        Parameter(
            each.name,
            each.kind.name,
            None if each.default is each.empty else repr(each.default),
            source(each.annotation),
        )
        for each in signature.parameters.values()
    )
    doc, returns = inspect.getdoc(tool) or "", source(signature.return_annotation)
    return ToolSpec(name, doc, str(signature), parameters, returns, getattr(tool, RULES, Rules()))
