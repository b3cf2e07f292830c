"""What a user can set. One name serves as flag, `BANYAN_*` variable, config key and Python keyword."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar, get_args

from msgspec import Struct, structs, to_builtins

from banyan.core.errors import UsageError
from banyan.core.lessons import Learn
from banyan.core.text import valid_unicode
from banyan.core.units import parse_bytes, parse_count, parse_dollars, parse_duration
from banyan.core.usage import Price

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
LIMITS = ("max_tokens", "max_cost", "max_time", "max_steps", "max_turns")
MOST_SCHEMA_CHARS = 1_000_000
# Fields of a request that the budget or the log depends on, each with the setting to use instead.
_OWN_FIELDS = {
    **dict.fromkeys(("messages", "input", "system", "instructions", "tools", "stream", "n", "n_cmpl"), ""),
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"), "max_output_tokens"
    ),
    "model": "model",
    "temperature": "temperature",
}
Sandbox = Literal["workspace", "read-only", "off"]
ProfileName = Literal["full", "small", "shell", "plain"]
"""The REPL with the full or the short prompt; or as baselines, only a shell, or one call with no tool."""
Feature = Literal[
    "children", "messaging", "llm", "compaction", "provider-compaction", "refinement",
    "prompt", "memory", "skill", "subagent",
]  # fmt: skip
"""What an ablation can switch off. The last four are the kinds of lesson."""


LOCAL = "local"
"""The spec of the machine that Banyan runs on."""


class ListedMachine(Struct, frozen=True):
    name: str
    spec: str
    workdir: str | None = None


class Settings(Struct, frozen=True, kw_only=True):
    """A session's settings, stored with it. Durations are seconds; a limit of None is no limit."""

    model: str | None = None
    base_url: str | None = None
    child_model: str | None = None
    fallback_model: str | None = None
    thinking: Thinking | None = None
    temperature: float | None = None
    top_p: float | None = None
    sampling_seed: int | None = None
    extra_body: str | None = None
    """The text of a JSON object, whose fields are added to each request."""
    record_tokens: bool = False
    """Keep each call's token ids and log-probabilities, which are not redacted."""
    context_window: int | None = None
    max_output_tokens: int | None = None
    price: Price | None = None
    tool_calls: Literal["native", "text"] | None = None
    profile: ProfileName | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    without: tuple[Feature, ...] = ()
    bare: bool = False
    """Take no saved settings but the model's, and no instructions, skills on disk, MCP or plug-in tools."""
    encoding: str | None = None
    """Of `context` files that are not Unicode. By default it is guessed."""

    max_tokens: int | None = None
    max_cost: float | None = None
    max_time: float | None = None
    max_steps: int | None = None
    max_turns: int | None = None
    max_depth: int = 2
    max_agents: int = 2000
    max_concurrency: int = 16

    max_retries: int = 5
    retry_delay: float = 0.5
    first_token_timeout: float = 600.0
    stall_timeout: float = 180.0
    outage_wait: float = 6 * 3600.0

    machine: str | None = None
    """Where cells, jobs and gates run: a spec such as "ssh:HOST", or the name of one of `machines`."""
    workdir: str | None = None
    machines: tuple[ListedMachine, ...] = ()
    """Those on which an agent may start a child."""

    python: str | None = None
    cell_timeout: float = 300.0
    pass_env: tuple[str, ...] = ()
    checkpoint_limit: int = 500_000_000

    sandbox: Sandbox | None = None
    """None is "workspace" for a root, and its parent's for a child."""
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    no_network: bool = False
    memory_limit: int | None = None
    """Bytes for one kernel or job; by default three quarters of the machine's memory."""
    process_limit: int = 2048
    tools: tuple[str, ...] = ()
    mcp_config: tuple[str, ...] = ()
    """Files of `mcpServers` JSON, besides the user's own."""
    protect: tuple[str, ...] = ()

    autonomous: bool = False
    unattended: bool = False
    """Nobody will answer, so an agent that asks is told so at once."""
    plan: bool = False
    """The tree is read-only until a person approves the root's plan, which turns this off."""
    worktree: bool = False
    goal: bool = False
    schema: str | None = None
    """The text of a JSON Schema that the answer must fit."""
    gate: tuple[str, ...] = ()
    gate_timeout: float = 1800.0
    gate_attempts: int | None = None
    best_of: int = 1
    """How many attempts at the first request work at once, each in a copy of the project."""
    attempt_model: tuple[str, ...] = ()
    """The attempts take these models in turn."""
    first_pass: bool = False
    """The first attempt that passes the gates wins, and the others are stopped."""
    audit: bool = False
    """Before the run may end as done, a fresh read-only agent checks the work against the task."""
    audit_model: str | None = None
    audit_rounds: int = 3
    fresh_start: int | None = None
    """The agent gets a clean context when one gate has failed in the same way this many times in a row."""

    learn: Learn = "review"
    refine_every: int = 50
    """Steps between automatic refinements. 0 turns off every automatic one."""

    notify: str | None = None
    """A shell command, run outside the sandbox when the tree settles or needs a person."""
    notify_timeout: float = 30.0

    trace: bool = False
    """Send OpenTelemetry spans to the collector that the `OTEL_*` variables name."""

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set, by what they count: tokens, cost, time, steps or turns."""
        return {
            name.removeprefix("max_"): most for name in LIMITS if (most := getattr(self, name)) is not None
        }

    @property
    def has_limit(self) -> bool:
        return bool(self.limits)

    def machine_named(self, name: str) -> tuple[str, str | None]:
        """Its spec and its folder. What is not a listed name is a spec itself."""
        return next(((each.spec, each.workdir) for each in self.machines if each.name == name), (name, None))


class HostSettings(Struct, frozen=True, kw_only=True):
    """Settings of the process that hosts sessions, read when it starts."""

    idle_unload: float = 1800.0
    kernel_memory: int | None = None
    """Bytes for all kernels together; by default half of the machine's memory."""
    idle_exit: float = 300.0


def _text(value: object) -> str:
    if isinstance(value, bool | int | float | list | tuple | dict) or not str(value).strip():
        raise UsageError(f"expected some text, got {value!r}.")
    return str(value)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list | tuple) else [value]))


def _names(value: object) -> tuple[str, ...]:
    return tuple(name for item in _texts(value) for name in item.replace(",", " ").split())


def _features(value: object) -> tuple[str, ...]:
    return tuple(map(_choice(*get_args(Feature)), _names(value)))


def _switch(value: object) -> bool:
    return _choice("true", "1", "yes", "on", "false", "0", "no", "off")(value) in ("true", "1", "yes", "on")


def _choice(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise UsageError(f"{value!r} is not one of {', '.join(choices)}.")
        return choice

    return parse


def _positive(parse: Callable[[object], float]) -> Callable[[object], float]:
    def checked(value: object) -> float:
        if (number := parse(value)) <= 0:
            raise UsageError("it must be more than 0.")
        return number

    return checked


def _up_to(most: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        with suppress(ValueError):
            if 0 <= (number := float(str(value))) <= most:
                return number
        raise UsageError(f"{value!r} is not a number from 0 to {most}.")

    return parse


def _seed(value: object) -> int:
    if not (re.fullmatch(r"[0-9]{1,10}", text := str(value).strip()) and int(text) < 2**31):
        raise UsageError(f"{value!r} is not a whole number from 0 to {2**31 - 1}.")
    return int(text)


def _encoding(value: object) -> str:
    try:
        b"text".decode(name := _text(value).strip(), "replace")
    except (LookupError, ValueError):
        raise UsageError(f"{value!r} is not an encoding. Examples: cp1252, cp1251, shift_jis, gbk.") from None
    return name


def _json_object(value: object, example: str) -> str:
    try:
        data = json.loads(value) if isinstance(value, str | bytes) else value
        text = json.dumps(data, ensure_ascii=False, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"it is not JSON: {error}.") from None
    if not isinstance(data, dict):
        raise UsageError(example)
    return valid_unicode(text)


def _schema(value: object) -> str:
    return _json_object(value, 'a JSON Schema is an object, such as {"type": "array"}.')


def _extra_body(value: object) -> str:
    text = _json_object(value, 'give a JSON object, such as {"top_k": 20}.')
    for name in json.loads(text):
        if name in _OWN_FIELDS:
            advice = f"Use {flag(setting)}." if (setting := _OWN_FIELDS[name]) else "Leave it out."
            raise UsageError(f"Banyan sets {name!r} itself. {advice}")
    return text


def read_schema(given: str) -> str:
    """The schema that is written out in `given`, or is in the file that it names."""
    if given.lstrip().startswith("{"):
        return _schema(given)
    try:
        with open(given, "rb") as file:
            if len(content := file.read(MOST_SCHEMA_CHARS + 1)) > MOST_SCHEMA_CHARS:
                raise UsageError("it is over 1 MB.")
        return _schema(content)
    except (OSError, UsageError) as error:
        raise UsageError(f"The schema {given} cannot be used: {getattr(error, 'strerror', error)}") from None


def _price(value: object) -> Price:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    if len(parts) not in (2, 3, 4):
        raise UsageError("give US dollars per million tokens as INPUT,OUTPUT[,CACHED[,CACHE_WRITE]].")
    price = Price(*map(parse_dollars, parts))
    if price.cache_write is not None and price.cache_write < price.input:
        raise UsageError("the fourth is a written token's whole price, so it is at least that of input.")
    return price


def _machines(value: object) -> tuple[ListedMachine, ...]:
    """A table of names, each with a spec or with a table of its own. Or texts of the form NAME=SPEC."""
    if isinstance(value, Mapping):
        entries = [
            {**each, "name": name} if isinstance(each, Mapping) else {"name": name, "spec": each}
            for name, each in value.items()
        ]
    else:
        entries = [
            dict(zip(("name", "spec"), map(str.strip, each.split("=", 1)), strict=False))
            if isinstance(each, str)
            else to_builtins(each)
            for each in (value if isinstance(value, list | tuple) else [value])
        ]
    for entry in entries:
        if not isinstance(entry, dict) or not {"name", "spec"} <= entry.keys() <= {"name", "spec", "workdir"}:
            raise UsageError(
                "give each machine as NAME=SPEC, or as a table with `spec` and perhaps `workdir`."
            )
    return tuple(
        ListedMachine(**{key: _text(text) for key, text in entry.items() if text is not None})
        for entry in entries
    )


_PARSERS: dict[str, Callable[[object], object]] = {
    "model": _text,
    "base_url": _text,
    "child_model": _text,
    "fallback_model": _text,
    "thinking": _choice(*get_args(Thinking)),
    "temperature": _up_to(2),
    "top_p": _positive(_up_to(1)),
    "sampling_seed": _seed,
    "extra_body": _extra_body,
    "record_tokens": _switch,
    "context_window": _positive(parse_count),
    "max_output_tokens": _positive(parse_count),
    "price": _price,
    "tool_calls": _choice("native", "text"),
    "profile": _choice(*get_args(ProfileName)),
    "system_prompt": _text,
    "append_system_prompt": _text,
    "without": _features,
    "bare": _switch,
    "encoding": _encoding,
    "max_tokens": parse_count,
    "max_cost": parse_dollars,
    "max_time": parse_duration,
    "max_steps": parse_count,
    "max_turns": parse_count,
    "max_depth": parse_count,
    "max_agents": _positive(parse_count),
    "max_concurrency": _positive(parse_count),
    "max_retries": parse_count,
    "retry_delay": parse_duration,
    "first_token_timeout": _positive(parse_duration),
    "stall_timeout": _positive(parse_duration),
    "outage_wait": parse_duration,
    "machine": _text,
    "workdir": _text,
    "machines": _machines,
    "python": _text,
    "cell_timeout": _positive(parse_duration),
    "pass_env": _names,
    "checkpoint_limit": parse_bytes,
    "sandbox": _choice(*get_args(Sandbox)),
    "allow_read": _texts,
    "allow_write": _texts,
    "hide": _texts,
    "no_network": _switch,
    "memory_limit": _positive(parse_bytes),
    "process_limit": _positive(parse_count),
    "tools": _texts,
    "mcp_config": _texts,
    "protect": _texts,
    "autonomous": _switch,
    "unattended": _switch,
    "worktree": _switch,
    "plan": _switch,
    "goal": _switch,
    "schema": _schema,
    "gate": _texts,
    "gate_timeout": _positive(parse_duration),
    "gate_attempts": _positive(parse_count),
    "best_of": _positive(parse_count),
    "attempt_model": _texts,
    "first_pass": _switch,
    "audit": _switch,
    "audit_model": _text,
    "audit_rounds": _positive(parse_count),
    "fresh_start": _positive(parse_count),
    "learn": _choice(*get_args(Learn)),
    "refine_every": parse_count,
    "notify": _text,
    "notify_timeout": _positive(parse_duration),
    "trace": _switch,
    "idle_unload": parse_duration,
    "kernel_memory": parse_bytes,
    "idle_exit": parse_duration,
}
SETTING_NAMES = tuple(_PARSERS)
CONFINING = (
    *("sandbox", "allow_read", "allow_write", "hide", "no_network", "plan"),
    *("memory_limit", "process_limit", "pass_env", "tools", "mcp_config", "python"),
)
"""The settings that a kernel is started with. They are the root's, and changing one restarts kernels."""

_S = TypeVar("_S", Settings, HostSettings)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def usual_name(key: str) -> str:
    """A setting's or a benchmark's name, from any spelling that is accepted."""
    return key.strip().lower().replace("-", "_")


def apply(settings: _S, values: Mapping[str, Any], where: Callable[[str], str] = flag) -> _S:
    """`settings` with these unchecked values. `where` names a value's source in an error."""
    changes = {}
    for key, value in values.items():
        name = usual_name(key)
        if name not in _PARSERS:
            import difflib

            close = difflib.get_close_matches(name, _PARSERS, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UsageError(f"{where(key)}: there is no such setting.{hint}")
        if value is not None and name in settings.__struct_fields__:
            try:
                changes[name] = _PARSERS[name](value)
            except UsageError as error:
                raise UsageError(f"{where(key)}: {error}") from None
    return structs.replace(settings, **changes)
