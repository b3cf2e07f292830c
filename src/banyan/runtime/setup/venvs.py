"""The project's own Python environment. It is known by its files alone, since the host runs nothing of it."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from banyan.guest.packages import VENV_VARIABLE
from banyan.runtime.setup.config import project_folders
from banyan.runtime.setup.git_folders import small_text

_NAMES = (".venv", "venv")
_SITES = "lib/python3.*/site-packages"
_OLDEST_FOR_CELLS = (3, 11)
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b.*", re.MULTILINE)  # {package: its folder}


@dataclass(frozen=True)
class Venv:
    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @cached_property
    def site(self) -> Path | None:
        # Conda has a link named python3.1 beside python3.1x.
        return next((each for each in self.path.glob(_SITES) if not each.parent.is_symlink()), None)

    @property
    def version(self) -> tuple[int, int] | None:
        named = self.site and re.match(r"python3\.(\d+)", self.site.parent.name)
        return (3, int(named[1])) if named else None

    @property
    def works(self) -> bool:
        return os.access(self.python, os.X_OK)

    @property
    def suits_cells(self) -> bool:
        return self.works and (self.version or (0, 0)) >= _OLDEST_FOR_CELLS

    @property
    def kernel_python(self) -> str | None:
        """None if Banyan's own interpreter, whose kernels start far sooner, can load the packages or must do."""
        is_alike = self.site and self.site.parent.name == "python{}.{}".format(*sys.version_info)
        return str(self.python) if self.suits_cells and not is_alike else None

    def activated(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables to add to `env`."""
        if not self.works:
            return {}
        programs = str(self.python.parent)
        others = [each for each in env.get("PATH", os.defpath).split(os.pathsep) if each != programs]
        added = {"PATH": os.pathsep.join([programs, *others]), VENV_VARIABLE: str(self.path)}
        return added if env.get("CONDA_PREFIX") == str(self.path) else added | {"VIRTUAL_ENV": str(self.path)}


def find(cwd: Path, env: Mapping[str, str], python: str | None) -> str | None:
    """The active environment, or else the nearest in the project. One in the project is named from `cwd`.

    One that is active only because Banyan is installed in it does not count. Nor does any but that of `python`.
    """
    folders = project_folders(cwd)
    conda = env.get("CONDA_PREFIX") if env.get("CONDA_DEFAULT_ENV") != "base" else None
    active = [Path(each) for each in (env.get("VIRTUAL_ENV"), conda) if each and each.startswith("/")]
    found = [each for each in active if os.path.realpath(each) != os.path.realpath(sys.prefix)]
    nearby = (folder / name for folder in folders for name in _NAMES)
    found += [each for each in nearby if os.path.isfile(each / "pyvenv.cfg")]
    for path in found:
        if os.path.lexists(Venv(path).python) and (python is None or Path(python).parent.parent == path):
            return os.path.relpath(path, cwd) if path.is_relative_to(folders[-1]) else str(path)
    return None


def sites_in_use(venv: Venv | None, env: Mapping[str, str]) -> list[Path]:
    """Where cells and commands may find packages: in `venv`, Banyan's Python, the one on PATH, or the user's."""
    prefixes = [*([venv.path] if venv else []), Path(sys.prefix), Path(env.get("HOME", "/"), ".local")]
    if python := shutil.which("python3", path=env.get("PATH")):
        prefixes.append(Path(python).parent.parent)
    return [site for prefix in dict.fromkeys(prefixes) for site in prefix.glob(_SITES)]


def editable_roots(site: Path) -> Iterator[Path]:
    """The folders from which the editable installs in `site` import."""
    for file in sorted((*site.glob("*.pth"), *site.glob("__editable__*finder.py"))):
        with suppress(OSError):
            text = small_text(file)
            if file.suffix == ".pth":
                yield from (Path(line.rstrip()) for line in text.splitlines() if line.startswith("/"))
            elif mapping := _SETUPTOOLS_MAPPING.search(text):
                for name, folder in re.findall(r"'([\w.]+)': '(/[^']*)'", mapping[0]):
                    yield from Path(folder).parents[name.count(".") :][:1]
