"""Installed tools that a gate is about to run, and that were altered during the run.

Checkpoints leave environments out, so a file's change time says whether to look at it. A program cannot set that.
What an installer wrote is no alteration.
"""

import base64
import csv
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from banyan.changes.concerns.commands import programs, words
from banyan.changes.store import read_if_any

_INSTALL_RECORDS = ".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"
_SCRIPT_RUNNERS = {"make", "just", "tox", "nox", "sh", "bash"}
_START_UP = re.compile(r".*\.pth|(site|user)customize(\.py)?")


def altered(folder: Path, command: str, path: str, since: float) -> list[str]:
    """`path` is the gate's PATH. Files in `folder` are named from there."""
    started = programs(command)
    names = {os.path.basename(each) for each in started}
    if names & _SCRIPT_RUNNERS or any(each.endswith(".sh") for each in names):
        started += ["pytest", "python", "npm"]  # What a script runs is not known.
        names |= {"pytest", "test"}
    path = os.pathsep.join(str(folder / each) for each in path.split(os.pathsep))
    on_path = {Path(file) for each in started if "/" not in each and (file := shutil.which(each, path=path))}
    by_path = {Path(os.path.normpath(folder / each)) for each in started if "/" in each}
    prefixes = {each.parent.parent for each in on_path | by_path}
    prefixes |= {folder / ".venv"} if "uv" in names else set()
    sites = [_Site(each, since) for prefix in prefixes for each in prefix.glob("lib/python3*/site-packages")]
    found = {each for site in sites for each in site.altered(names)}
    for program in on_path | {each for each in by_path if (each.parent.parent / "pyvenv.cfg").exists()}:
        if _is_replaced(program, since) and not any(site.vouches_for(program) for site in sites):
            found.add(program)
    found.update(_altered_in_node(folder, names | set(words(command)), since))
    paths = (each.relative_to(folder) if each.is_relative_to(folder) else each for each in found)
    return sorted(os.fsencode(each).decode(errors="replace") for each in paths)


def _changed_at(path: Path) -> float:
    """0 if it is not there. Installers link to their caches, and each new link changes the change time."""
    try:
        status = path.lstat()
    except OSError:
        return 0
    return status.st_mtime if status.st_nlink > 1 and not path.is_dir() else status.st_ctime


def _is_replaced(program: Path, since: float) -> bool:
    target = Path(os.path.realpath(program))
    is_new_environment = program.name.startswith("python") and target.name.startswith("python")
    if "node_modules" in program.parts:
        return False
    return _changed_at(target) > since or (_changed_at(program) > since and not is_new_environment)


def _text(path: Path) -> str:
    return read_if_any(path).decode(errors="replace")


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if each not in ("__pycache__", "node_modules", ".cache")]
        yield from (Path(parent, name) for name in names)


class _Site:
    """A folder of Python packages. Each has a RECORD with its files' digests."""

    def __init__(self, folder: Path, since: float) -> None:
        self._folder, self._since = folder, since
        self._packages = {_normal(each.name.partition("-")[0]): each for each in folder.glob("*.dist-info")}

    def altered(self, names: set[str]) -> Iterator[Path]:
        """Of these tools, of what they need and load, and of what Python runs as it starts."""
        wanted = {_normal(each) for each in names}
        if "pytest" in wanted:
            wanted |= {
                name
                for name, each in self._packages.items()
                if "[pytest11]" in _text(each / "entry_points.txt")
            }
        tops = {each for each in self._folder.iterdir() if _START_UP.fullmatch(each.name)}
        digests: dict[Path, str] = {}
        for package in self._with_needs(wanted):
            if _changed_at(package / "entry_points.txt") > self._since and not self._is_from_index(package):
                yield package
            digests |= (own := self._record(package))
            inside = {
                each.relative_to(self._folder).parts[0] for each in own if each.is_relative_to(self._folder)
            }
            stems = {each.removesuffix(".py") for each in inside} - {"__pycache__", package.name}
            tops |= {self._folder / (stem + end) for stem in stems for end in ("", ".py")}
        files = {each for top in tops for each in (_files(top) if top.is_dir() else [top])}
        for file in files | digests.keys():
            is_code = file.suffix in (".py", ".pth", ".so", "") and file.parent.suffix != ".dist-info"
            if is_code and _changed_at(file) > self._since and not self.vouches_for(file):
                yield file

    @cached_property
    def _digests(self) -> dict[Path, str]:
        """A RECORD that was rewritten without an installation vouches for nothing."""
        return {
            path: digest
            for each in self._packages.values()
            if _changed_at(each / "RECORD") <= self._since or _changed_at(each / "INSTALLER") > self._since
            for path, digest in self._record(each).items()
        }

    def vouches_for(self, file: Path) -> bool:
        digest = base64.urlsafe_b64encode(hashlib.sha256(read_if_any(file)).digest()).rstrip(b"=").decode()
        return self._digests.get(file) == f"sha256={digest}"

    def _is_from_index(self, package: Path) -> bool:
        origin = _text(package / "direct_url.json")
        return (package / "INSTALLER").exists() and (not origin or '"editable"' in origin)

    def _with_needs(self, names: set[str]) -> Iterator[Path]:
        waiting, seen = list(names), set(names)
        while waiting:
            if package := self._packages.get(waiting.pop()):
                yield package
                needs = re.findall(
                    r"^Requires-Dist: *([\w.-]+)(?!.*extra *==)", _text(package / "METADATA"), re.M
                )
                waiting += (new := set(map(_normal, needs)) - seen)
                seen |= new

    def _record(self, package: Path) -> dict[Path, str]:
        with suppress(csv.Error):
            rows = (
                row for row in csv.reader(_text(package / "RECORD").splitlines()) if len(row) > 1 and row[1]
            )
            return {
                Path(os.path.normpath(self._folder / row[0])): row[1] for row in rows if "\0" not in row[0]
            }
        return {}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _altered_in_node(folder: Path, names: set[str], since: float) -> Iterator[Path]:
    scripts = _manifest(folder, "scripts")
    names |= {"test"} if "t" in names else set()
    while more := {word for name in names & scripts.keys() for word in words(str(scripts[name]))} - names:
        names |= more
    for modules in (each / "node_modules" for each in (folder, *folder.parents)):
        links = [
            link
            for name in names
            if os.path.lexists(link := modules / ".bin" / os.path.basename(name)) and not link.is_dir()
        ]
        installed_at = max(since, *(_changed_at(modules / each) for each in _INSTALL_RECORDS))
        yield from (each for each in links if _changed_at(each) > installed_at)
        for package in _node_packages(modules, links):
            # One that an installer has just written has a new manifest too.
            after = installed_at if _changed_at(package / "package.json") > since else since
            yield from (each for each in _files(package) if _changed_at(each) > after)


def _node_packages(modules: Path, links: Iterable[Path]) -> set[Path]:
    """Those of these programs, and all that they need."""
    found: set[Path] = set()
    waiting = [modules / link.name for link in links]
    waiting += [
        next((each for each in link.resolve().parents if (each / "package.json").is_file()), modules)
        for link in links
    ]
    while waiting:
        package = Path(os.path.realpath(waiting.pop()))
        if package not in found and "node_modules" in package.parts[:-1]:
            found.add(package)
            for name in _manifest(package, "dependencies"):
                places = (each / "node_modules" / name for each in (package, *package.parents))
                waiting += [each for each in places if os.path.isdir(each)][:1]
    return found


def _manifest(package: Path, key: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return dict(json.loads(read_if_any(package / "package.json"))[key])
    return {}
