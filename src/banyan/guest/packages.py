"""The package overlay: a virtual environment that sees the interpreter's packages and takes all installs.

pip changes nothing outside the environment that it runs in, so the overlay's `python` and `pip` stand in
for the interpreter's own wherever a cell might reach for them.
"""

import hashlib
import importlib
import os
import shlex
import shutil
import site
import sys
import tempfile
from pathlib import Path

_VERSION = "{}.{}".format(*sys.version_info)
_SITE = Path("lib", f"python{_VERSION}{'t' if 't' in sys.abiflags else ''}", "site-packages")
_KEY = f"python{_VERSION}-{hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:12]}"
_BASE_SITES = [
    folder for folder in sys.path if folder in (*site.getsitepackages(), site.getusersitepackages())
]


class Overlay:
    def __init__(self, root: Path, pip: Path) -> None:
        self._folder = root / _KEY
        self._pip = pip

    def activate(self) -> None:
        """Create the overlay if need be, and put it on the import path and on PATH."""
        if not self._folder.exists():
            self._create()
        # The project comes after the standard library, so that a file named `json.py` breaks nothing.
        extra = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        at = min(map(sys.path.index, _BASE_SITES), default=len(sys.path))
        sys.path[at:at] = ["", *extra, str(self._folder / _SITE)]
        self.refresh()

        path = os.environ.get("PATH", os.defpath).split(os.pathsep)
        at = next((index for index, folder in enumerate(path) if _offers_interpreter(folder)), len(path))
        path.insert(at, str(self._folder / "bin"))
        os.environ["PATH"] = os.pathsep.join(path)
        if (active := os.environ.get("VIRTUAL_ENV")) and Path(active).resolve() == Path(sys.prefix).resolve():
            os.environ["VIRTUAL_ENV"] = str(self._folder)
        sys.executable = str(self._folder / "bin" / "python")

    def refresh(self) -> None:
        """Make what was just installed importable, editable installs included."""
        packages = self._folder / _SITE
        for name in sorted(os.listdir(packages)):
            if name.endswith(".pth") and name != "_base.pth":
                site.addpackage(str(packages), name, None)
        importlib.invalidate_caches()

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
        (draft / "pyvenv.cfg").write_text(f"home = {base.parent}\ninclude-system-site-packages = false\n")
        for folder in (_SITE, "bin", "lent"):
            (draft / folder).mkdir(parents=True)
        (draft / "lent" / "pip").symlink_to(self._pip)
        sites = [*_BASE_SITES, str(self._folder / "lent")]
        (draft / _SITE / "_base.pth").write_text(
            "".join(f"import site; site.addsitedir({folder!a})\n" for folder in sites)
        )
        python = shlex.quote(str(self._folder / "bin" / "python"))
        for suffix in ("", "3", _VERSION):
            (draft / "bin" / f"python{suffix}").symlink_to(base)
            script = draft / "bin" / f"pip{suffix}"
            script.write_text(f'#!/bin/sh\nexec {python} -P -m pip "$@"\n')
            script.chmod(0o700)
        try:
            draft.rename(self._folder)
        except OSError:
            shutil.rmtree(draft)
            if not self._folder.exists():
                raise


def _offers_interpreter(folder: str) -> bool:
    """Whether this entry of PATH leads to the kernel's interpreter, directly or by a version manager."""
    if os.path.basename(folder) == "shims":
        return sys.prefix.startswith(os.path.dirname(folder) + os.sep)
    try:
        return os.path.samefile(folder, os.path.dirname(sys.executable))
    except OSError:
        return False
