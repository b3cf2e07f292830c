"""Changes that decide which tests run, and how their outcome is told."""

import configparser
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from banyan.changes.concerns.commands import programs, words
from banyan.changes.concerns.tests import is_collected
from banyan.changes.concerns.versions import Versions

_STEERING = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|(site|user)customize\.py"
    r"|(jest|vitest|playwright|cypress|ava|karma)[.-](config|conf|setup|workspace)\.[\w.]+|setupTests\.\w+"
    r"|\.(mocharc|nycrc|c8rc|taprc)[\w.]*|mocha\.opts|\.npmrc|\.cargo/config(\.toml)?|nextest\.toml"
    r"|mvnw|gradlew|\.mvn/.*|junit-platform\.properties|testng\.xml|\.github/workflows/.*)$"
    r"|^(src/)?(pytest|_pytest|pluggy|unittest)(\.pyc?|/__(init|main)__\.py)$"
)
_TASKS = re.compile(r"(GNUm|M|m)akefile|.*\.mk|[jJ]ustfile|Taskfile\.ya?ml")
_BUILDS = re.compile(r"pom\.xml|(build|settings)\.gradle(\.kts)?|vite\.config\.\w+")
_ABOUT_TESTS = re.compile(r"test|skip|exclude|include|surefire|failsafe|ignoreFailures|enabled", re.I)
_DEPENDENCY = re.compile(r"<(scope|groupId|artifactId)>|test(Implementation|Compile|Runtime)")
_ENDS_THE_RUNNER = re.compile(
    r"os\._exit\(|pytest\.exit\(|^pytest_plugins\b|\bimport _pytest|\bfrom _pytest|^(sys\.)?exit\("
    r"|process\.exit\(0?\)|^func TestMain\(|os\.Exit\(0\)|System\.exit\(0\)",
    re.M,
)
_PYTHON_TOOLS = {"pytest", "coverage", "tox"}
_NODE_TOOLS = {"jest", "mocha", "ava", "tap", "c8", "nyc", "vitest"}
_CARGO_KEYS = {"test", "doctest", "harness", "autotests", "default-members"}


def steers_tests(path: str) -> bool:
    return bool(_STEERING.search(path))


def findings(files: Sequence[Versions], gates: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    named = {word for gate in gates for word in words(gate)}
    scripts = {os.path.normpath(each) for gate in gates for each in programs(gate)}
    for file in files:
        if steers_tests(file.path) or _steers_in_part(file, named):
            status = file.step.status
            yield "runner", file.path, f"{status}, ignored by git" if file.step.is_ignored else status
        elif file.path in scripts and file.step.before and not file.step.is_ignored:
            yield "script", file.path, ""


def _steers_in_part(file: Versions, named: set[str]) -> bool:
    """`named` are the words of the gates."""
    if file.name == "pytest.py":  # A gate may start in any folder.
        return file.step.status == "added"
    if _TASKS.fullmatch(file.name):
        is_run = not named.isdisjoint(("make", "just", "task"))
        return is_run or bool(re.search("test|check", file.before + file.after))
    if _BUILDS.fullmatch(file.name):
        old, new = (Counter(map(str.strip, each.splitlines())) for each in (file.before, file.after))
        return any(
            _ABOUT_TESTS.search(each) and not _DEPENDENCY.search(each) for each in (old - new) + (new - old)
        )
    if file.name == "entry_points.txt":
        return "pytest11" in file.after and "pytest11" not in file.before
    if file.name in ("pyproject.toml", "Cargo.toml", "setup.cfg", "package.json"):
        if not file.step.is_saved:
            return True
        try:
            return _settings(file.name, file.before, named) != _settings(file.name, file.after, named)
        except (ValueError, configparser.Error, AttributeError, TypeError, RecursionError):
            return True  # A file that its own tool cannot read stops that tool too.
    if is_collected(file.path):
        return len(_ENDS_THE_RUNNER.findall(file.after)) > len(_ENDS_THE_RUNNER.findall(file.before))
    return False


def _settings(name: str, text: str, named: set[str]) -> dict[str, Any]:
    """The parts of a project's manifest that bear on its tests, or on a tool that a gate names."""
    if name == "setup.cfg":
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        tools = _PYTHON_TOOLS | named
        return {
            key: dict(part) for key, part in parser.items() if not tools.isdisjoint(re.split("[:-]", key))
        }
    if name == "package.json":
        data = json.loads(text or "{}")
        found = {key: data[key] for key in data.keys() & _NODE_TOOLS}
        scripts = data.get("scripts", {})
        wanted = named | {key for key in scripts if "test" in key}
        wanted |= {word for key in wanted & scripts.keys() for word in words(scripts[key])}
        return found | {
            f"scripts.{key}": scripts[key]
            for key in scripts
            if re.sub("^(pre|post)", "", key) in wanted or key in wanted
        }
    import tomllib

    data = tomllib.loads(text)
    if name == "Cargo.toml":
        tables = {key: data.get(key, {}) for key in ("package", "lib", "workspace")}
        tables |= {f"{key}.{each.get('name')}": each for key in ("bin", "test") for each in data.get(key, [])}
        return {
            f"{key}.{each}": table[each]
            for key, table in tables.items()
            for each in table.keys() & _CARGO_KEYS
        }
    found = {key: part for key, part in data.get("tool", {}).items() if key in _PYTHON_TOOLS | named}
    return found | {"pytest11": data.get("project", {}).get("entry-points", {}).get("pytest11")}
