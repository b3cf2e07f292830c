"""Finding a benchmark by its name. A module is imported only when its benchmark is asked for."""

import difflib
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from banyan import plugins
from banyan.core.errors import UsageError
from banyan.core.setting_values import usual_name
from banyan.core.text import listing
from banyan.evals.benchmark import Benchmark

_BUILT_IN = {
    "oolong_synth": "oolong:OolongSynth",
    "oolong_real": "oolong:OolongReal",
    "oolong_pairs": "oolong:OolongPairs",
    "obliq_bench": "obliq:ObliqBench",
    "longbench_v2": "longbench:LongBenchV2",
    "longbench_pro": "longbench:LongBenchPro",
    "manyih_coding": "manyih:ManyIHCoding",
    "manyih_if": "manyih:ManyIHIF",
    "longcot_mini": "longcot:LongCoTMini",
    "aggregation": "aggregation:Aggregation",
    "arc_agi_3": "arc:ArcAgi3",
    "mazebench": "maze:MazeBench",
    "workspaces": "workspaces:Workspaces",
    "chip8": "chip8:Chip8",
    "pmpp_hard": "pmpp:PmppHard",
    "nanogpt": "nanogpt:NanoGPT",
    "factorio": "factorio:Factorio",
}


def names() -> list[str]:
    """The built-in benchmarks, then those of installed packages."""
    return list(dict.fromkeys([*_BUILT_IN, *plugins.names("benchmarks")]))


def canonical(name: str) -> str | None:
    """The registered name that `name` stands for, in any case and with hyphens for underscores."""
    return next((each for each in names() if usual_name(each) == usual_name(name)), None)


def source_file(name: str) -> Path | None:
    """The file in `file.py:Class`."""
    file = name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


def find(name: str) -> type[Benchmark]:
    """The class for a registered name or for `file.py:Class`."""
    if file := source_file(name):
        found = _from_file(file, name.rpartition(":")[2])
    elif (known := canonical(name)) is None:
        close = difflib.get_close_matches(usual_name(name), names(), n=1)
        hint = f"Did you mean {close[0]}?" if close else "`banyan eval list` shows the benchmarks."
        hint = f"Name its class too: {name}:CLASS." if name.endswith(".py") else hint
        raise UsageError(f"There is no benchmark, file or folder named {name!r}. {hint}")
    elif known in _BUILT_IN:
        module, _, attribute = _BUILT_IN[known].partition(":")
        found = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    else:
        found = plugins.load("benchmarks", known)
    if not (isinstance(found, type) and issubclass(found, Benchmark)) or inspect.isabstract(found):
        raise UsageError(f"{name} is not a subclass of banyan.evals.Benchmark with a `tasks` method.")
    return found


def create(kind: type[Benchmark], data: Path | None, options: Mapping[str, Any]) -> Benchmark:
    """An instance with these options, which must be parameters of its `__init__`."""
    arguments = {key.replace("-", "_"): value for key, value in options.items()}
    arguments |= {} if data is None else {"data": data}
    signature = inspect.signature(kind)
    try:
        signature.bind(**arguments)
        return kind(**arguments)
    except (TypeError, ValueError) as error:
        known = listing(name for name in signature.parameters if name != "data") or "none"
        raise UsageError(f"{kind.__name__}: {error}. Its options: {known}.") from None


def _from_file(file: Path, attribute: str) -> object:
    try:
        source = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    name = f"_banyan_benchmark_{hashlib.sha256(bytes(file.resolve()) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Not through its loader, which would leave the scorer's bytecode where an agent can read it.
            exec(compile(source, file.resolve(), "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise UsageError(f"{file} cannot be loaded: {error!r}") from error
    if not hasattr(sys.modules[name], attribute):
        raise UsageError(f"{file} has no class {attribute}.")
    return getattr(sys.modules[name], attribute)
