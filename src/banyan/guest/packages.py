"""The package overlay: a virtual environment that sees the interpreter's packages and takes all installs.

pip changes nothing outside the environment that it runs in, so the overlay's `python` and `pip` stand in
for the interpreter's own wherever a cell might reach for them.
"""

import hashlib
import importlib.util
import os
import shlex
import shutil
import site
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

from .disk import write_atomically

_VERSION = "{}.{}".format(*sys.version_info)
_SITE = Path("lib", f"python{_VERSION}{'t' if 't' in sys.abiflags else ''}", "site-packages")
_KEY = f"python{_VERSION}-{hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:12]}"
_BASE_SITES = [
    folder for folder in sys.path if folder in (*site.getsitepackages(), site.getusersitepackages())
]


VENV_VARIABLE = "BANYAN_VENV"
"""The project's own environment."""
INHERITED_VARIABLE = "BANYAN_INHERITED_PACKAGES"
"""The root of other overlays, whose packages are seen too."""
CELLS_ONLY_VARIABLE = "BANYAN_OVERLAY_FOR_CELLS_ONLY"
"""Set in a container, whose own `python` and `pip` commands are there to be used and changed."""
_SITES_VARIABLE = "BANYAN_SITES"
# Read before `_base.pth`. Sessions with different environments share an overlay, so it names none itself.
_SITES_FILE = "_added.pth"
_ADD_SITES = (
    "import itertools, os, site, sys; list(map(site.addsitedir, itertools.filterfalse(sys.path.__contains__, "
    f"filter(None, os.getenv({_SITES_VARIABLE!r}, '').split(':')))))\n"
)
# For an environment that has no pip, as uv's have not. The next `pip` on PATH would install somewhere else.
_VENV_PIP = '#!/bin/sh\nexec "$' + VENV_VARIABLE + '/bin/python" "${0%/*}/../lent/pip" "$@"\n'


class Overlay:
    def __init__(self, root: Path, pip: Path) -> None:
        self._folder = root / _KEY
        self._pip = pip
        self._sites = [self._folder / _SITE]
        self._read: set[Path] = set()

    def activate(self) -> None:
        """Create the overlay if need be, and put it and the project's packages on the import path and on PATH."""
        if not self._folder.exists():
            self._create()
        path = os.environ.get("PATH", os.defpath).split(os.pathsep)
        overlays = [self._folder]
        if (inherited := os.environ.get(INHERITED_VARIABLE)) and Path(inherited, _KEY).is_dir():
            overlays.append(Path(inherited, _KEY))
        self._sites = [each / _SITE for each in overlays]
        venv = os.environ.get(VENV_VARIABLE)
        # Where pip is lent from, Banyan itself is installed. That environment is still kept from changes.
        if venv and not self._pip.resolve().is_relative_to(os.path.realpath(venv)):
            # The project's commands stay its own, so that they do what a gate's will.
            self._sites.append(Path(venv, _SITE))
            self._write("venv-bin/pip", _VENV_PIP)
            self._write("venv-bin/pip3", _VENV_PIP)
            path[1:1] = [str(self._folder / "venv-bin"), *(str(each / "bin") for each in overlays)]
        elif CELLS_ONLY_VARIABLE not in os.environ:
            at = next((index for index, folder in enumerate(path) if _offers_interpreter(folder)), len(path))
            path[at:at] = [str(each / "bin") for each in overlays]
            if os.path.realpath(os.environ.get("VIRTUAL_ENV", "/")) == os.path.realpath(sys.prefix):
                os.environ["VIRTUAL_ENV"] = str(self._folder)
        os.environ["PATH"] = os.pathsep.join(path)
        if others := self._sites[1:]:
            self._write(_SITE / _SITES_FILE, _ADD_SITES)
            os.environ[_SITES_VARIABLE] = os.pathsep.join(map(str, others))
        sys.executable = str(self._folder / "bin" / "python")

        # The project comes after the standard library, so that a file named `json.py` breaks nothing.
        extra = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        source = [os.path.abspath("src")] if os.path.isdir("src") else []
        at = min(map(sys.path.index, _BASE_SITES), default=len(sys.path))
        sys.path[at:at] = ["", *extra, *source, *map(str, self._sites)]
        self._read_new_paths()
        sys.meta_path.append(self)

    def refresh(self) -> None:
        """Make what was just installed importable, editable installs included."""
        self._read.clear()
        self._read_new_paths()
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Asked when an import is about to fail. A command may have made an editable install meanwhile."""
        return importlib.util.find_spec(name) if path is None and self._read_new_paths() else None

    def _read_new_paths(self) -> bool:
        files = [file for each in self._sites for file in _path_files(each) if file not in self._read]
        self._read.update(files)
        before = len(sys.path)
        for file in files:
            if file.name not in ("_base.pth", _SITES_FILE):
                site.addpackage(str(file.parent), file.name, None)
        # An editable install must win over a package of the same name that Banyan itself uses.
        added, sys.path[before:] = sys.path[before:], []
        last = str(self._sites[-1])
        at = sys.path.index(last) + 1 if last in sys.path else before
        sys.path[at:at] = added
        return bool(files)

    def _write(self, name: str | Path, text: str) -> None:
        """An overlay from an earlier release lacks these files. A skill's check may not write them."""
        if not (file := self._folder / name).exists():
            with suppress(OSError):
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, text.encode(), 0o700)

    def pip_command(self, arguments: str) -> str:
        pip = shlex.join([str(self._folder / "bin" / "python"), str(self._pip)])
        settings = "PIP_USER=0 PIP_NO_INPUT=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore"
        if arguments.split()[:1] == ["uninstall"]:
            settings += " PIP_YES=1"
        return f"unset PIP_TARGET PIP_PREFIX PIP_ROOT PIP_PYTHON; {settings} {pip} {arguments}"

    def _create(self) -> None:
        """Built aside and renamed, because the kernels of a project start together."""
        self._folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = Path(tempfile.mkdtemp(dir=self._folder.parent))
        base = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
        settings = f"home = {base.parent}\ninclude-system-site-packages = false\n"
        write_atomically(draft / "pyvenv.cfg", os.fsencode(settings))
        for folder in (_SITE, "bin", "lent"):
            (draft / folder).mkdir(parents=True)
        (draft / "lent" / "pip").symlink_to(self._pip)
        sites = [*_BASE_SITES, str(self._folder / "lent")]
        paths = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in sites)
        write_atomically(draft / _SITE / "_base.pth", paths.encode())
        python = shlex.quote(str(self._folder / "bin" / "python"))
        script = f'#!/bin/sh\nexec {python} -P -m pip "$@"\n'
        for suffix in ("", "3", _VERSION):
            (draft / "bin" / f"python{suffix}").symlink_to(base)
            write_atomically(draft / "bin" / f"pip{suffix}", os.fsencode(script), 0o700)
        try:
            draft.rename(self._folder)
        except OSError:
            shutil.rmtree(draft)
            if not self._folder.exists():
                raise


def _path_files(folder: Path) -> list[Path]:
    """Without a glob, whose pattern each kernel would have to compile."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(".pth")]
    except OSError:
        return []


def _offers_interpreter(folder: str) -> bool:
    """Whether this entry of PATH leads to the kernel's interpreter, directly or by a version manager."""
    if os.path.basename(folder) == "shims":
        return sys.prefix.startswith(os.path.dirname(folder) + os.sep)
    try:
        return os.path.samefile(folder, os.path.dirname(sys.executable))
    except OSError:
        return False
