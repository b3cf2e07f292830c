"""Loading what `pickling` saved, so that a value that cannot be rebuilt costs only the names that hold it."""

import gc
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .blobs import open_blobs
from .pickling import reason

# The opcodes that run foreign code, and how many stack items each takes.
_MAKERS = {pickle.STACK_GLOBAL: 2, pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3}
_FILLERS = {pickle.BUILD: 1, pickle.APPEND: 1, pickle.SETITEM: 2}
_MARKED_FILLERS = (pickle.APPENDS, pickle.SETITEMS, pickle.ADDITEMS)


def load(folder: Path, blobs: Sequence[str], names: Sequence[str], into: dict[str, Any]) -> dict[str, str]:
    """Bind `names` in `into`, and return those lost, with the reason. Raises if the data is damaged.

    Each name is bound as soon as it is read, since rebuilding a later value may call code that uses it.
    """
    before = {name: into[name] for name in names if name in into}
    try:
        with open_blobs(folder, blobs) as file:
            unpickler = pickle.Unpickler(file)
            for name in names:
                into[name] = unpickler.load()
        return {}
    except Exception:
        pass  # Later pickles refer to objects of the failed one by position, so it cannot just be skipped.
    with open_blobs(folder, blobs) as file:
        salvager = _Salvager(file)
        for name in names:
            into[name] = salvager.load()
    lost = {name: why for name in names if (why := salvager.damage(into[name]))}
    for name in lost:
        del into[name]
    into.update({name: before[name] for name in lost.keys() & before.keys()})
    return lost


class _Hole:
    """Stands where an object could not be made."""


class _Salvager(pickle._Unpickler):
    """The slow, pure Python unpickler, made to note a failure and go on."""

    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._broken: dict[int, tuple[object, str]] = {}
        table: dict[int, Any] = dict(self.dispatch)
        for opcode in (*_MAKERS, *_FILLERS, *_MARKED_FILLERS):
            table[opcode[0]] = self._guard(opcode, table[opcode[0]])
        self.dispatch = table  # type: ignore[misc]

    def _guard(self, opcode: bytes, step: Callable[[Any], None]) -> Callable[[Any], None]:
        def guarded(_: Any) -> None:
            if opcode in _MARKED_FILLERS:
                stack, taken = self.metastack[-1], []
            else:
                stack, taken = self.stack, self.stack[-(_MAKERS | _FILLERS)[opcode] :]
            depth = len(stack) - len(taken)
            try:
                step(self)
            except Exception as error:
                del stack[depth:]
                if opcode in _MAKERS:
                    stack.append(_Hole())
                causes = (
                    self._broken[id(item)][1] for item in (*taken, stack[-1]) if id(item) in self._broken
                )
                self._broken[id(stack[-1])] = stack[-1], next(causes, reason(error))

        return guarded

    def damage(self, value: object) -> str | None:
        """Why `value` is incomplete, if anything that it holds failed to load."""
        # Modules and their globals lead everywhere, and were not loaded from the pickle.
        seen = {id(vars(module)) for module in list(sys.modules.values()) if isinstance(module, ModuleType)}
        frontier = [value]
        while frontier:
            item = frontier.pop()
            if id(item) in self._broken:
                return self._broken[id(item)][1]
            if id(item) not in seen and not isinstance(item, ModuleType):
                seen.add(id(item))
                frontier.extend(gc.get_referents(item))
        return None
