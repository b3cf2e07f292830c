"""Calling our own functions on the far side of a link.

What goes there is pickled, since that side trusts home. What comes back is JSON, which must fit the function's
return annotation.
"""

import asyncio
import dataclasses
import inspect
import io
import itertools
import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, get_type_hints

import msgspec

from banyan.core import bulk
from banyan.core.errors import BanyanError
from banyan.core.settings import CONFINING, Settings
from banyan.core.text import valid_unicode
from banyan.kernel.channel import OnRequest, parse_request
from banyan.machines import far
from banyan.machines.link import Body, Link
from banyan.machines.machine import Machine

_SILENCE_S = 30
_SETTINGS_SENT = (
    *CONFINING,
    *("bare", "without", "encoding", "protect", "profile", "system_prompt", "append_system_prompt"),
    *("max_tokens", "max_cost", "max_time", "max_steps", "max_turns", "max_depth"),
)
"""Others stay at home, since a server's address or a command may hold a key."""


@dataclasses.dataclass(frozen=True)
class FarValue:
    """An argument that is worked out when it arrives. At home it is good for nothing else."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Connection:
    """Home's end of a link."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_request: OnRequest
    ) -> None:
        self.link = Link(reader, writer, self._serve, _SILENCE_S)
        self._keys = map(str, itertools.count())
        self._callbacks: dict[str, Callable[..., Any]] = {"home": on_request}

    async def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Raises what the function raises, or `Dropped`.

        A method or a local function among the arguments stays at home, and can be called until this returns.
        A plain one is told a text, and an async one answers requests as for a kernel.
        """
        lent: list[str] = []
        try:
            body = await self.link.request(self._pickled(function, arguments, options, lent))
        finally:
            for key in lent:
                del self._callbacks[key]
        return await bulk.decode(partial(_result, function), body)

    def tell(self, function: Callable[..., Any], /, *arguments: Any) -> None:
        """Start a call now, and forget it."""
        self.link.tell(self._pickled(function, arguments, {}, []))

    def _pickled(
        self, function: object, arguments: Sequence[Any], options: Mapping[str, Any], lent: list[str]
    ) -> Body:
        def lend(callback: Callable[..., Any]) -> str:
            lent.append(next(self._keys))
            self._callbacks[lent[-1]] = callback
            return lent[-1]

        file = io.BytesIO()
        _Pickler(file, lend).dump((function, arguments, options))
        return [file.getvalue()]

    async def _serve(self, body: Body) -> Body:
        address, payload = await bulk.decode(_request, body)
        key, _, name = address.partition(" ")
        if not (callback := self._callbacks.get(key)):
            raise BanyanError("The call that this belongs to has ended.")
        if not inspect.iscoroutinefunction(callback):
            callback(valid_unicode(str(payload["text"])))
            return []
        result = await callback(name, payload)
        try:
            return [piece async for piece in bulk.encode(result)]
        except UnicodeEncodeError:  # Lone surrogates, which only escapes can carry.
            return [json.dumps(result).encode()]


class _Pickler(pickle.Pickler):
    """Names nothing that depends on this Python's version, or on a compiled library."""

    def __init__(self, file: io.BytesIO, lend: Callable[[Callable[..., Any]], str]) -> None:
        super().__init__(file, 5)
        self._lend = lend

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FarValue):
            return value.function, value.arguments
        if isinstance(value, Machine):
            return far.machine, ()
        if isinstance(value, Path):
            return far.path, (str(value),)
        if isinstance(value, bulk.Bulk):
            return json.loads, (b"".join(value.pieces()),)
        if isinstance(value, msgspec.Struct):
            names = _SETTINGS_SENT if isinstance(value, Settings) else value.__struct_fields__
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = tuple(each.name for each in dataclasses.fields(value))
        elif _stays_at_home(value):
            return far.answerer if inspect.iscoroutinefunction(value) else far.listener, (self._lend(value),)
        else:
            return NotImplemented
        kind: Callable[..., Any] = type(value)
        return partial(kind, **{name: getattr(value, name) for name in names}), ()


def _stays_at_home(value: object) -> bool:
    if isinstance(value, MethodType | BuiltinMethodType):
        return not (inspect.ismodule(value.__self__) or inspect.isclass(value.__self__))
    return isinstance(value, FunctionType) and "<" in value.__qualname__


def _request(body: bytes) -> tuple[str, dict[str, Any]]:
    try:
        return parse_request(body)
    except msgspec.DecodeError:  # Lone surrogates, as in the name of a file.
        return parse_request(valid_unicode(json.dumps(json.loads(body), ensure_ascii=False)).encode())


def _result(function: Callable[..., Any], body: bytes) -> Any:
    try:
        return msgspec.convert(json.loads(body), _returned_by(function), dec_hook=_path)
    except (ValueError, RecursionError) as error:
        raise BanyanError(f"The machine's answer to {function.__name__} makes no sense: {error}") from None


@cache
def _returned_by(function: Callable[..., Any]) -> Any:
    return get_type_hints(function, include_extras=True)["return"]


def _path(kind: type, value: Any) -> Path:
    return Path(value)
