"""An evaluation's config: a TOML file, flags, or both. It is stored with the results, with every path absolute."""

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct

from banyan.core.errors import UsageError
from banyan.core.lessons import Kind
from banyan.core.setting_values import SETTING_NAMES, apply, usual_name
from banyan.core.settings import LIMITS, Feature, Settings
from banyan.core.text import listing
from banyan.core.usage import Price
from banyan.evals import benchmarks
from banyan.models.naming import with_model
from banyan.runtime.setup.config import SettingsFile, layer

Positive = Annotated[int, Meta(ge=1)]
Table = dict[str, Any]

REFERENCE_ARM = "oracle"
BUILT_IN_ARMS: dict[str, Table] = {
    "repl": {},
    "plain": {"profile": "plain"},
    "shell": {"profile": "shell"},
    **{f"best-of-{count}": {"best_of": count} for count in (2, 4, 8)},
    "audit": {"audit": True},
    "fresh-start": {"fresh_start": 3},
    **{f"no-{feature}": {"without": [feature]} for feature in get_args(Feature)},
    REFERENCE_ARM: {},
    "no-lessons": {"without": ["refinement", *get_args(Kind)]},
}
MAY_CHANGE = ("max_tokens", "max_cost", "concurrency", "retries", "keep_workspaces", "file")
"""What may differ when an evaluation is resumed, since no score depends on it."""


class ArmConfig(Struct, frozen=True, omit_defaults=True):
    settings: Table = {}
    command: str | None = None
    """Another harness, to run in place of Banyan's agent."""
    metered: bool = True
    """Whether that harness calls its model through our proxy."""
    lessons: str | None = None
    """A folder, or "" for none. None leaves it to the config."""
    is_reference: bool = False
    """It runs each task's own solution, and no model."""
    continual: bool | None = None


class Config(Struct, frozen=True, kw_only=True):
    benchmark: str
    data: str | None = None
    options: Table = {}
    tasks: tuple[str, ...] = ()
    limit: Positive | None = None
    shuffle: bool = False
    seed: int = 0
    repeats: Positive = 1
    lessons: str | None = None
    """A folder of lessons that attempts start from."""
    continual: bool = False
    judge: str | None = None
    settings: Table = {}
    """Of each attempt."""
    arms: dict[str, ArmConfig] = {}
    max_tokens: int | None = None
    max_cost: float | None = None
    """Like `max_tokens`, for the whole evaluation."""
    concurrency: Positive | None = None
    retries: Annotated[int, Meta(ge=0)] = 1
    keep_workspaces: bool = False
    file: str | None = None
    """The TOML file that it came from, which attempts may not read."""

    def settings_of(self, arm: str) -> Table:
        """What is said of the config's model does not hold for an arm that names another provider's."""
        own = self.arms[arm].settings
        return merged(for_model(self.settings, None if "base_url" in own else own.get("model")), own)

    def limits_of(self, arm: str) -> Table:
        return {name: value for name, value in self.settings_of(arm).items() if name in LIMITS}

    def is_continual(self, arm: str) -> bool:
        own = self.arms[arm].continual
        return self.continual if own is None else own

    def lessons_of(self, arm: str) -> str | None:
        own = self.arms[arm].lessons
        return self.lessons if own is None else own or None


def unequal_budgets(limits: Mapping[str, Table]) -> str | None:
    """A warning, if these arms' limits differ."""
    said = {arm: ", ".join(f"{name} {each[name]:,}" for name in sorted(each)) for arm, each in limits.items()}
    if len(set(said.values())) < 2:
        return None
    return "The arms' budgets differ. " + " ".join(
        f"{arm}: {each or 'the usual'}." for arm, each in said.items()
    )


def read_config(path: Path) -> Table:
    """A file's values, checked as far as they can be alone. Paths start from its folder."""
    file, folder = SettingsFile.read(path), path.resolve().parent
    values = {key.replace("-", "_"): value for key, value in file.values.items()}
    for table in ("settings", "options"):
        if not isinstance(values.get(table, {}), dict):
            raise UsageError(f"{file.where(table)} must be a table, written [{table}].")
    _refuse_strays(values, path)
    # A setting may also stand outside its table.
    loose = {key: values.pop(key) for key in list(values) if key not in Config.__struct_fields__}
    for key in loose.keys() - set(SETTING_NAMES):
        close = difflib.get_close_matches(key, [*Config.__struct_fields__, *SETTING_NAMES], n=1)
        raise UsageError(
            f"{file.where(key)}: there is no such key." + "".join(f" Did you mean {each}?" for each in close)
        )
    values["settings"] = checked(loose | values.get("settings", {}), folder, file.where)
    values |= checked({key: values.get(key) for key in ("max_tokens", "max_cost")}, folder, file.where)
    if not isinstance(values.get("benchmark"), str):
        raise UsageError(f'{path} needs a line such as: benchmark = "tasks.jsonl"')
    values |= {"benchmark": located(values["benchmark"], folder), "file": str(path.resolve())}
    values |= {key: _absolute(values[key], folder) for key in ("data", "lessons") if key in values}
    if isinstance(values.get("tasks"), list):
        values["tasks"] = list(map(str, values["tasks"]))
    arms = values.get("arms", {})
    arms = {str(name): {} for name in arms} if isinstance(arms, list) else arms
    if not isinstance(arms, dict) or not all(isinstance(each, dict) for each in arms.values()):
        raise UsageError(f"{file.where('arms')} must be a list of names, or tables written [arms.NAME].")
    values["arms"] = {name: make_arm(name, table, folder) for name, table in arms.items()}
    return values


def _absolute(path: Any, folder: Path) -> Any:
    """What is no path is left for the config's types to refuse."""
    is_path = path and isinstance(path, str | Path)
    return str((folder / os.path.expanduser(path)).resolve()) if is_path else path


def _refuse_strays(values: Table, path: Path) -> None:
    """In TOML, a key that is added at the end of the file falls into the last table."""
    arms = values["arms"] if isinstance(values.get("arms"), dict) else {}
    tables = {"settings": values.get("settings"), **{f"arms.{name}": each for name, each in arms.items()}}
    for name, table in tables.items():
        belongs = {*SETTING_NAMES, *(() if name == "settings" else ArmConfig.__struct_fields__)}
        for key in table if isinstance(table, dict) else ():
            if usual_name(key) in set(Config.__struct_fields__) - belongs:
                raise UsageError(f"{key} in {path} is inside [{name}]. Move it above the first [table].")


def make_config(values: Table) -> Config:
    try:
        config = msgspec.convert(
            msgspec.to_builtins(values | {"arms": values.get("arms") or {"repl": {}}}), Config
        )
    except msgspec.ValidationError as error:
        raise UsageError(f"The config is wrong: {str(error).replace('$.', '')}.") from None
    has_budget = config.max_tokens is not None or config.max_cost is not None
    for name, arm in config.arms.items():
        if has_budget and not arm.metered:
            raise UsageError(f"The arm {name} is not metered, so no budget could hold it. Limit its time.")
    return config


def make_arm(name: str, table: Mapping[str, Any], folder: Path) -> ArmConfig:
    """An arm with a built-in name starts from that arm's settings."""
    if not re.fullmatch(r"\w[\w.+-]{0,39}", name):
        raise UsageError(f"{name!r} cannot name an arm. Use up to 40 letters, digits, hyphens and dots.")
    values, built_in = dict(table), BUILT_IN_ARMS.get(name.replace("_", "-"))
    if built_in is None and not values:
        raise UsageError(f"The arm {name} has no settings and is not one of {listing(BUILT_IN_ARMS)}.")
    command, metered = values.pop("command", None), values.pop("metered", True)
    if isinstance(command, str) and not command.strip():
        raise UsageError(f"The command of the arm {name} is empty.")
    lessons, continual = values.pop("lessons", None), values.pop("continual", None)
    lessons = "" if lessons is False else _absolute(lessons, folder)
    settings = checked((built_in or {}) | values, folder, lambda key: f"{key} of the arm {name}")
    is_reference = name == REFERENCE_ARM and not table
    return ArmConfig(settings, command, metered or command is None, lessons, is_reference, continual)


def located(benchmark: str, folder: Path) -> str:
    """A registered name, which comes before a file of that name, or else an absolute path."""
    if known := benchmarks.canonical(benchmark):
        return known
    path = folder / os.path.expanduser(benchmark)
    return str(path.resolve()) if path.exists() or benchmarks.source_file(benchmark) else benchmark


def checked(values: Mapping[str, Any], folder: Path, where: Callable[[str], str]) -> Table:
    """These settings in their stored form, so that `2h` and `120m` are the same config."""
    names = [usual_name(key) for key, value in values.items() if value is not None]
    if foreign := set(names) & (set(SETTING_NAMES) - set(Settings.__struct_fields__)):
        raise UsageError(f"{where(foreign.pop())}: an evaluation does not take this setting.")
    return picked(layer(Settings(), values, folder, os.environ, where), names)


def picked(settings: Settings, names: Sequence[str]) -> Table:
    """Those of the named settings that are set, as JSON data that `apply` takes back."""

    def plain(value: Any) -> Any:
        if isinstance(value, Price):
            return [each for each in msgspec.structs.astuple(value) if each is not None]
        return list(value) if isinstance(value, tuple) else value

    return {name: plain(value) for name in names if (value := getattr(settings, name)) is not None}


def for_model(table: Table, model: str | None) -> Table:
    """Without what holds only for the table's own model, if `model` is another provider's."""
    return picked(with_model(as_settings(table), model), list(table))


def merged(*tables: Mapping[str, Any]) -> Table:
    """Later tables win, except that lists of paths and features add up, as does `append_system_prompt`."""
    found: Table = {}
    for table in tables:
        for name, value in table.items():
            if name == "append_system_prompt" and found.get(name):
                found[name] = "\n\n".join(filter(None, (found[name], value)))
            elif isinstance(getattr(_DEFAULTS, name, None), tuple):
                items = value if isinstance(value, list | tuple) else [value]
                found[name] = list(dict.fromkeys([*found.get(name, ()), *map(str, items)]))
            elif value is not None:
                found[name] = value
    return found


def as_settings(table: Mapping[str, Any]) -> Settings:
    return apply(_DEFAULTS, table, str)


_DEFAULTS = Settings()
