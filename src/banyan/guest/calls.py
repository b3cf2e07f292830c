"""How every helper is called: it takes other names for its arguments, and a wrong call shows the right one."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Generator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self, TypeVar

from . import cells

# A keyword that a helper lacks stands for the word of the same row that it has.
_SYNONYMS: tuple[tuple[str, ...], ...] = (
    ("timeout_s", "timeout", "timeout_seconds", "timeout_sec", "timeout_ms"),
    ("command", "cmd", "args", "script"),
    ("cwd", "workdir", "working_directory", "dir"),
    ("input", "stdin"),
    ("background", "run_in_background"),
    ("path", "path_or_url", "file_path", "file", "filename", "url"),
    ("old_str", "old", "old_string", "old_text"),
    ("new_str", "new", "new_string", "new_text"),
    ("replace_all", "all"),
    ("text", "message", "prompt", "patch", "content"),
    ("system", "system_prompt", "instructions"),
    ("schema", "response_format", "response_model", "output_schema", "output_type"),
    ("receiver_name", "to", "receiver", "name"),
    ("receiver_role", "role"),
    ("children", "targets", "target"),
    ("value", "answer", "result"),
    ("limit", "num_results", "max_results", "n", "lines"),
)
_ROW_OF = {word: row for row in _SYNONYMS for word in row}
_SECONDS_IN = {"timeout_ms": 0.001}

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Adapter = Callable[[tuple[Any, ...], dict[str, Any]], Arguments]
F = TypeVar("F", bound=Callable[..., Any])

by_code: dict[CodeType, "Helper"] = {}


class Helper:
    """A function that cells call. It passes for that function with `inspect` and `pickle`."""

    adapt: Adapter | None = None

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.name, self._function = name, function
        for field in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(self, field, getattr(function, field))
        by_code[function.__code__] = self

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @property
    def usage(self) -> str:
        """Such as `await edit(path, old_str, new_str)`."""
        shown = [
            each.replace(annotation=each.empty)
            for each in self.signature.parameters.values()
            if each.name != "self"
        ]
        return f"{'await ' if inspect.iscoroutinefunction(self) else ''}{self.name}{inspect.Signature(shown)}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._accepted(args, kwargs)
        result = self._function(*args, **kwargs)
        if inspect.iscoroutine(result):
            result.__qualname__ = self.name
            cells.current().add_call(result)
        return result

    def _accepted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if self.adapt:
            args, kwargs = self.adapt(args, kwargs)
        kwargs = self._translated(kwargs)
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            unknown = [word for word in kwargs if not self._takes(word)]
            problem = f"it has no argument {unknown[0]!r}" if unknown else error
            raise TypeError(f"{self.name}(): {problem}.\nUsage: {self.usage}") from None
        return args, kwargs

    def _takes(self, word: str) -> bool:
        parameters = self.signature.parameters
        return word in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def _translated(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        for word in [each for each in kwargs if not self._takes(each)]:
            row = _ROW_OF.get(word, ())
            if meant := next((each for each in row if self._takes(each) and each not in kwargs), None):
                value, scale = kwargs.pop(word), _SECONDS_IN.get(word, 1) / _SECONDS_IN.get(meant, 1)
                kwargs[meant] = value if scale == 1 or value is None else value * scale
        return kwargs

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])

    def __repr__(self) -> str:
        return f"<helper: {self.usage}>"


class Family(ModuleType):
    """A module of helpers. Calling it calls its `run`."""

    __helper_name__: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "run" not in vars(self):
            usages = "\n".join(each.usage for each in members(self))
            raise TypeError(f"{self.__helper_name__} cannot be called itself. It has:\n{usages}")
        return self.run(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)

    def __repr__(self) -> str:
        return f"<helpers; see help({self.__helper_name__})>"


class Ready:
    """For a result that is there at once, so that an `await` before it does no harm."""

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self


def adapted(adapt: Adapter) -> Callable[[F], F]:
    """For a helper that takes forms of call which its signature should not show."""

    def mark(function: F) -> F:
        vars(function)["adapt"] = adapt
        return function

    return mark


def members(owner: object) -> list[Helper]:
    """The helpers of a family or a class. A family's `__all__` may name fewer than it has."""
    names = vars(owner)
    return [names[name] for name in names.get("__all__", names) if isinstance(names.get(name), Helper)]


def dress(name: str, value: object) -> object:
    """Make helpers, in place, of a function, a module's own functions, or a class's documented methods."""
    if isinstance(value, Helper):
        return value
    if isinstance(value, FunctionType):
        helper = Helper(name, value)
        setattr(sys.modules[value.__module__], value.__name__, helper)
        return helper
    if isinstance(value, ModuleType):
        value.__class__ = Family
        vars(value)["__helper_name__"] = name
    for key, member in list(vars(value).items()):
        if isinstance(member, FunctionType) and member.__doc__ and not key.startswith("_"):
            is_own = isinstance(value, type) or member.__module__ == vars(value)["__name__"]
            if is_own or key in getattr(value, "__all__", ()):
                setattr(value, key, Helper(name if key == "run" else f"{name}.{key}", member))
    return value
