"""What games and workspace benchmarks need of the machine and of their input. Each raises UsageError."""

import importlib.util
import shutil
from pathlib import Path
from typing import TypeVar

import msgspec

from banyan.core.errors import UsageError

T = TypeVar("T")


def package_folder(module: str, advice: str) -> Path:
    """Where a package is installed, without importing it."""
    spec = importlib.util.find_spec(module)
    if not spec or not spec.origin:
        raise UsageError(f"The package {module} is not installed. {advice}")
    return Path(spec.origin).parent


def program(name: str, purpose: str) -> str:
    if not (path := shutil.which(name)):
        raise UsageError(f"{purpose}, and `{name}` is not on the PATH.")
    return path


def shaped(row: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(row, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{error}.") from None


def words(option: object) -> list[str]:
    """The items of an option that is a list, or text with commas or spaces."""
    items = option if isinstance(option, list | tuple) else [option]
    return [word for item in items for word in str(item).replace(",", " ").split()]
