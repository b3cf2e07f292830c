"""Settings as people write them: reading each value, and saying what is wrong with it."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, get_args

from msgspec import structs, to_builtins

from banyan.core.errors import UsageError
from banyan.core.lessons import Learn
from banyan.core.settings import (
    MOST_SCHEMA_CHARS,
    Feature,
    HostSettings,
    ListedMachine,
    ProfileName,
    Sandbox,
    Settings,
    Thinking,
    flag,
)
from banyan.core.text import valid_unicode
from banyan.core.units import parse_bytes, parse_count, parse_dollars, parse_duration
from banyan.core.usage import Price

_S = TypeVar("_S", Settings, HostSettings)

# Fields of a request that the budget or the log depends on, each with the setting to use instead.
_OWN_FIELDS = {
    **dict.fromkeys(("messages", "input", "system", "instructions", "tools", "stream", "n", "n_cmpl"), ""),
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"), "max_output_tokens"
    ),
    "model": "model",
    "temperature": "temperature",
}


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
