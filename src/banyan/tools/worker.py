"""The process that runs the functions of `--tools` files: `python -m banyan.tools.worker FILE...`.

With `--plugins NAME...` it runs those entry points instead.
It answers one JSON line with another, and ends when its standard input does. What the tools print goes to
standard error.
"""

import asyncio
import importlib.util
import inspect
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec

from banyan import plugins
from banyan.core.errors import BanyanError, UsageError
from banyan.guest.text import read_text
from banyan.tools.functions import Function, Functions, name_of


def load(path: Path) -> dict[str, Function]:
    """The names in the file's `__all__`, or else the public functions that it defines."""
    spec = importlib.util.spec_from_loader(f"banyan_tools_{path.stem}", None)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    try:
        exec(compile(read_text(path), path, "exec"), vars(module))
        if hasattr(module, "__all__"):
            return {name: getattr(module, name) for name in module.__all__}
    except (Exception, SystemExit) as error:
        raise UsageError(f"The tools in {path} cannot be loaded: {type(error).__name__}: {error}") from error
    found: dict[str, Function] = {
        name: value
        for name, value in vars(module).items()
        if inspect.isroutine(value)
        and not name.startswith("_")
        and getattr(value, "__module__", None) == spec.name
    }
    if not found:
        raise UsageError(f"{path} defines no public function. Define some, or list the tools in __all__.")
    return found


def load_files(paths: list[str]) -> tuple[dict[str, Function], list[str]]:
    """The last file to define a name wins, with a warning: it may displace a tool that needs approval."""
    found: dict[str, Function] = {}
    warnings = []
    for path in dict.fromkeys(paths):
        for name, tool in load(Path(path)).items():
            if found.get(name, tool) is not tool:
                warnings.append(f"The tool {name!r} of {path} takes the place of an earlier file's.")
            found[name] = tool
    return found, warnings


def load_plugins(names: list[str]) -> tuple[dict[str, Function], list[str]]:
    """Each entry point is a function, which takes its name, or a list of functions. A bad one is a warning."""
    found: dict[str, Function] = {}
    warnings = []
    for name in names:
        try:
            offered = plugins.load("tools", name)
            is_list = isinstance(offered, list | tuple)
            tools = {name_of(each): each for each in offered} if is_list else {name: offered}
            if both := Functions(tools).specs.keys() & found.keys():
                raise UsageError(f"Another plug-in has a tool named {both.pop()!r}.")
            found |= tools
        except UsageError as error:
            warnings.append(f"The tools of the plug-in {name} are left out. {error}")
    return found, warnings


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lines: SimpleQueue[bytes] = SimpleQueue()

    def read() -> None:
        for line in requests:
            lines.put(line)
        os._exit(0)

    def send(**reply: Any) -> None:
        replies.write(msgspec.json.encode(reply) + b"\n")
        replies.flush()

    threading.Thread(target=read, daemon=True).start()
    try:
        if sys.argv[1] == "--plugins":
            found, warnings = load_plugins(sys.argv[2:])
        else:
            found, warnings = load_files(sys.argv[1:])
        tools = Functions(found)
    except UsageError as error:
        return send(error=str(error), usage=True)
    send(value=(tools.specs, warnings))
    with asyncio.Runner() as runner:
        while True:
            method, *arguments = msgspec.json.decode(lines.get())
            try:
                send(value=runner.run((tools.bind if method == "bind" else tools.call)(*arguments)))
            except (BanyanError, UnicodeError) as error:
                send(
                    error=ascii(error) if isinstance(error, UnicodeError) else str(error),
                    usage=isinstance(error, UsageError),
                )


if __name__ == "__main__":
    main()
