"""This machine's Python, packed to run in any Linux container of the same architecture.

It brings the system's loader and C libraries, so it needs nothing of the image but `sh`, and no network.
"""

import io
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import IO

FOLDER = "/opt/banyan-python"
PYTHON = f"{FOLDER}/bin/python3"
_LEFT_OUT = re.compile(
    r"(site|dist)-packages|test|idlelib|tkinter|_tkinter\..*|turtledemo|config-.*|sitecustomize\..*"
    r"|EXTERNALLY-MANAGED|.*\.opt-\d\.pyc"
)
# Wheels from an index expect these of the system, and they must be of one release with the C library.
_FOR_WHEELS = ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2")
_FOR_WHEELS_IN_CPP = ("libstdc++.so.6", "libgcc_s.so.1")
_LAUNCHER = f"""#!/bin/sh
exec {FOLDER}/system/loader --argv0 "$0" --library-path {FOLDER}/system {FOLDER}/system/python "$@"
"""


def pack(file: IO[bytes]) -> None:
    """Write a tar archive, to be unpacked at `/`. Raises OSError if this Python cannot be lent."""
    if sys.platform != "linux":
        raise OSError("this machine does not run Linux")
    import sysconfig
    import tarfile

    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    home = f"{sys.platlibdir}/python{sysconfig.get_python_version()}"
    modules = Path(sysconfig.get_config_var("DESTSHARED") or "")
    modules = library / "lib-dynload" if (library / "lib-dynload").is_dir() else modules
    compiled = [each for each in modules.glob("*.so") if not _LEFT_OUT.fullmatch(each.name)]
    system = {"python": python, **_shared_libraries([python, *compiled])}

    def public(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid, member.gid, member.uname, member.gname, member.mode = 0, 0, "", "", 0o755
        return None if _LEFT_OUT.fullmatch(os.path.basename(member.name)) else member

    top = FOLDER.lstrip("/")
    with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
        archive.add(library, f"{top}/{home}", filter=public)
        if modules.parent != library:
            archive.add(modules, f"{top}/{home}/lib-dynload", filter=public)
        for name, path in system.items():
            archive.add(path, f"{top}/system/{name}", filter=public)
        launcher = tarfile.TarInfo(PYTHON.lstrip("/"))
        launcher.size, launcher.mode = len(_LAUNCHER), 0o755
        archive.addfile(launcher, io.BytesIO(_LAUNCHER.encode()))


def _shared_libraries(programs: list[Path]) -> dict[str, Path]:
    """By the names that they are asked for, and the loader as "loader"."""
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = {name: Path(path) for name, path in re.findall(r"^\s([^\s/]+) => (/.*) \(0x", listed, re.M)}
    if not (loader := re.search(r"^\s(/\S*/ld-\S+)", listed, re.M)):
        raise OSError(f"ldd names no loader for {programs[0]}")
    beside = found.get("libc.so.6", Path(loader[1])).parent
    usual = {name: beside / name for name in (*_FOR_WHEELS, *_FOR_WHEELS_IN_CPP) if (beside / name).exists()}
    return {**usual, **found, "loader": Path(loader[1])}
