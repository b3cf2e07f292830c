"""What benchmarks need of the machine, of their options and of their input. Each raises UsageError."""

import importlib.util
import shutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import msgspec

from banyan.core.errors import UsageError
from banyan.core.text import listing

T = TypeVar("T")


def package_folder(module: str, advice: str) -> Path:
    """Where a package is installed, without importing it."""
    spec = importlib.util.find_spec(module)
    if not spec or not spec.origin:
        raise UsageError(f"The package {module} is not installed. {advice}")
    return Path(spec.origin).parent


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {module}. Install it with: pip install 'banyan-agent[{extra}]'"
        ) from error


def program(name: str, purpose: str) -> str:
    if not (path := shutil.which(name)):
        raise UsageError(f"{purpose}, and `{name}` is not on the PATH.")
    return path


def shaped(row: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(row, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{error}.") from None


def choice(option: str, value: object, allowed: Sequence[str]) -> str:
    """The allowed spelling of an option's value."""
    for each in allowed:
        if each.lower() == str(value).lower():
            return each
    raise UsageError(f"{option} cannot be {value!r}. Choose from {listing(allowed)}.")


def switch(option: str, value: object) -> bool:
    return choice(option, value, ("true", "false")) == "true"


def words(option: object) -> list[str]:
    """The items of an option that is a list, or text with commas or spaces."""
    items = option if isinstance(option, list | tuple) else [option]
    return [word for item in items for word in str(item).replace(",", " ").split()]
